# TensorBoard's event files (tensorboard extra)
name: tensorboard
