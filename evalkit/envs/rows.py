"""Between batches and the single observations and actions that a Gymnasium environment has."""

from typing import Any

import numpy as np

from evalkit._util.errors import Notice
from evalkit.core.spaces import Tree, map_tree

CONVERTED = Notice(
    "converted",
    "The environment's observations have another type, kind of number or keys than its observation_space says. The "
    "policy got them as the space says, so check that it reads them the same way.",
)


def write_row(batch: Tree, row: int, value: Any) -> None:
    """Raises LookupError, TypeError or ValueError if ``value`` does not fit."""
    if not isinstance(batch, np.ndarray):
        map_tree(lambda values, part: write_row(values, row, part), batch, value)
    elif batch.size:
        values = np.asarray(value)
        if values.shape != batch.shape[1:]:
            if not values.size == batch[row].size == 1:
                raise ValueError(f"it has shape {values.shape}")
            values = values.reshape(batch.shape[1:])
        batch[row] = values
        if values.dtype != batch.dtype and batch.dtype.kind != "f" and not (batch[row] == values).all():
            raise ValueError(f"its values are not all {batch.dtype}")


def changes_form(batch: Tree, value: Any) -> bool:
    """Whether a row of ``batch`` is another thing to Python code than the ``value`` that was written to it."""
    if isinstance(batch, dict):
        return len(value) != len(batch) or any(changes_form(part, value[key]) for key, part in batch.items())
    if isinstance(batch, tuple):
        return any(map(changes_form, batch, value))
    is_array = isinstance(value, np.ndarray | np.generic | int | float)
    return not is_array or np.asarray(value).dtype.kind != batch.dtype.kind
