"""From ``device=...`` to a torch device that is really there."""

import torch

from evalkit._util.errors import InputError


def find_device(name: str) -> torch.device:
    """The device of that name; "auto" is the best that is present."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, index = name.partition(":")
    device = torch.device(kind, min(int(index), 127)) if index else torch.device(kind)
    if device.type == "cpu":
        return device
    if device.type == "mps":
        problem = "" if torch.backends.mps.is_available() else "this machine or its torch has no Metal support"
    elif torch.version.cuda is None and torch.version.hip is None:
        problem = f"torch {torch.__version__} was built without CUDA"
    else:
        count = torch.cuda.device_count()
        problem = "" if (device.index or 0) < count else f"torch sees {count} CUDA devices"
    if problem:
        raise InputError(
            f"device {name} is not available: {problem}", "device=auto takes the best one.", ["device=cpu"]
        )
    return device


def device_label(device: torch.device) -> str:
    """The device as results name it."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
