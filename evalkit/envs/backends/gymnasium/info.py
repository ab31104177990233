"""Info readers: which entries of an environment's info reach its TensorDicts and recordings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torchrl.data import Categorical, Composite, TensorSpec, Unbounded

from evalkit._util.errors import InputError
from evalkit.tensors.tensordicts import info_key


class InfoReader:
    """Copies the named entries. Subclass it and override ``read`` to derive entries instead.

    A tensor cannot be absent, so where an entry is, its value is 0 and ("has_info", key) is false.

    Args:
        specs: One for each key; by default an unbounded float64 scalar.
    """

    def __init__(self, keys: Sequence[str], specs: Sequence[TensorSpec] | None = None) -> None:
        if specs is not None and len(specs) != len(keys):
            raise InputError(f"an info reader has {len(keys)} keys but {len(specs)} specs", "Give one spec a key.")
        self.specs = dict(zip(keys, specs or [Unbounded((), dtype=torch.float64) for _ in keys], strict=True))

    def read(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """The entries that this reader takes from one info."""
        return {key: info[key] for key in self.specs if info.get(key) is not None}

    def spec(self) -> Composite:
        """The unbatched spec of what ``tensors`` gives."""
        entries = {info_key(key): spec for key, spec in self.specs.items()}
        return Composite({**entries, "has_info": {key: Categorical(2, dtype=torch.bool) for key in self.specs}})

    def tensors(self, infos: Sequence[Mapping[str, Any]]) -> dict[Any, torch.Tensor]:
        """TensorDict entries for a batch of infos."""
        entries: dict[Any, torch.Tensor] = {}
        rows = [self.read(info) for info in infos]
        for key, spec in self.specs.items():
            values = [np.reshape(row[key], spec.shape) if key in row else np.zeros(spec.shape) for row in rows]
            entries[info_key(key)] = torch.tensor(np.array(values), dtype=spec.dtype)
            entries["has_info", key] = torch.tensor([key in row for row in rows])
        return entries
