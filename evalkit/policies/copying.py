"""Deep copies of a policy that is being trained."""

import copy
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# What a Stable-Baselines3 model holds for training alone. Its VecNormalize is kept under another name.
_SB3_TRAINING_STATE = ("env", "_logger", "replay_buffer", "rollout_buffer")


class _Detaching(TorchFunctionMode):
    """A module in training often holds its latest output, which deepcopy refuses because it is part of a graph."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.Tensor.__deepcopy__ and not arguments[0].is_leaf:
            return arguments[0].detach().clone()
        return function(*arguments, **keywords or {})


def deep_copy(policy: Any) -> Any:
    """A copy that further training cannot change."""
    if hasattr(policy, "get_vec_normalize_env"):
        policy = copy.copy(policy)
        vars(policy).update(dict.fromkeys(vars(policy).keys() & _SB3_TRAINING_STATE))
    with _Detaching():
        return copy.deepcopy(policy)
