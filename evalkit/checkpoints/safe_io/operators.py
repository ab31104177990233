"""The operators that a saved graph may use without trust: arithmetic on tensors, and nothing that reaches outside."""

_ATEN = """
abs acos acosh adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d add addcdiv addcmul addmm
addmv alias all alpha_dropout amax amin any arange argmax argmin argsort asin asinh atan atan2 atanh atleast_1d
atleast_2d avg_pool1d avg_pool2d baddbmm batch_norm bernoulli bilinear bitwise_and bitwise_not bitwise_or bitwise_xor
bmm broadcast_tensors broadcast_to bucketize cat ceil celu chunk clamp clamp_max clamp_min clip clone concat
concatenate constant_pad_nd contiguous conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution copy cos cosh
cumprod cumsum detach diag diag_embed diagonal div dot dropout einsum elu embedding empty empty_like eq erf erfinv exp
expand expand_as expm1 exponential eye feature_dropout fill flatten flip floor floor_divide fmod frobenius_norm full
full_like gather ge gelu glu group_norm gru gru_cell gt hardshrink hardsigmoid hardswish hardtanh hstack index
index_put index_select instance_norm isfinite isinf isnan item layer_norm le leaky_relu lerp lift_fresh lift_fresh_copy
linalg_norm linalg_vector_norm linear linspace log log10 log1p log2 log_sigmoid log_softmax logical_and logical_not
logical_or logical_xor logit logsumexp lstm lstm_cell lt masked_fill matmul max max_pool1d max_pool2d
max_pool2d_with_indices maximum mean median min minimum mish mm movedim mul multinomial mv nan_to_num narrow
native_batch_norm native_dropout native_group_norm native_layer_norm ne neg new_empty new_full new_ones new_zeros norm
normal one_hot ones ones_like outer pad permute pow prelu prod rand rand_like randint randn randn_like reciprocal relu
relu6 remainder repeat repeat_interleave reshape reshape_as rms_norm rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell roll
round rsqrt rsub scalar_tensor scaled_dot_product_attention scatter scatter_add select select_scatter selu sigmoid sign
silu sin sinh slice slice_scatter softmax softplus softshrink sort split split_with_sizes sqrt square squeeze
stack std sub sum sym_numel sym_size t take_along_dim tan tanh tensor_split threshold tile to topk transpose tril triu
true_divide trunc type_as unbind unflatten uniform unsafe_chunk unsqueeze upsample_bilinear2d upsample_nearest2d var
var_mean view view_as vstack where zero zeros zeros_like
_adaptive_avg_pool2d _convolution _is_all_true _local_scalar_dense _log_softmax _native_batch_norm_legit_no_training
_softmax _to_copy _unsafe_view _weight_norm __and__ __or__ __xor__
"""
# What TorchScript needs for Python's own numbers, lists, dicts and control flow.
_SCRIPT_ATEN = """
Bool Float FloatImplicit Int IntImplicit ScalarImplicit append as_tensor cpu device dict dim extend floordiv format
is_floating_point is_grad_enabled items keys len list numel set_grad_enabled size str tensor values warn _set_item
__contains__ __derive_index __getitem__ __is__ __isnot__ __not__ __range_length
"""
_SCRIPT_PRIM = """
Constant ConstantChunk DictConstruct GetAttr If ListConstruct ListUnpack Loop NumToTensor RaiseException SetAttr
TupleConstruct TupleIndex TupleSlice TupleUnpack Uninitialized abs data device dtype is_cuda is_nested isinstance layout
max min CreateObject Enter Exit requires_grad shape type unchecked_cast
"""

_TENSOR_OPERATORS = {f"aten::{name}{in_place}" for name in _ATEN.split() for in_place in ("", "_")}

EXPORT_OPERATORS = frozenset(_TENSOR_OPERATORS)
SCRIPT_OPERATORS = frozenset(
    _TENSOR_OPERATORS
    | {f"aten::{name}" for name in _SCRIPT_ATEN.split()}
    | {f"prim::{name}" for name in _SCRIPT_PRIM.split()}
)
