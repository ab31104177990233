"""The arrays and tables in plain data, each with the Python that reaches it."""

import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from evalkit.checkpoints.safe_io.detection import NPY, Glimpse

_MOST_PARTS = 1000
_TABLE_NAME = r"(?i).*\['(q|q_?(tables?|values?|matrix)|table)'\]"
_STATE_AS_TEXT = r"[-\d(\[][-\d\s,()\[\]|TrueFals]*"


class Entry(NamedTuple):
    """``way`` leads to the value from the whole, as in ``['out'][0]``."""

    way: str
    value: Any


class Contents:
    """What a file holds, in its own order.

    Attributes:
        keyed: The dicts that are keyed by states.
        words: Every piece of text.
    """

    def __init__(self, payload: Any, path: Path) -> None:
        self.path = path
        self.arrays: list[Entry] = []
        self.keyed: list[Entry] = []
        self.words: list[str] = []
        pending = [Entry("", payload)]
        for _ in range(_MOST_PARTS):
            if pending:
                pending += reversed(self._parts(*pending.pop()))

    def table(self) -> Entry | None:
        """The one thing that is named as a Q-table, or else the only thing that could be one."""
        found = [*self.keyed, *self.arrays]
        named = [each for each in found if re.fullmatch(_TABLE_NAME, each.way)]
        found = named or (self.keyed if len(self.keyed) == 1 else found)
        is_bare_vector = (
            len(found) == 1 and getattr(found[0].value, "ndim", 2) == 1 and bool(found[0].way) and not named
        )
        return found[0] if len(found) == 1 and not is_bare_vector else None

    def others_like(self, table: Entry) -> list[str]:
        """The ways to whatever else has the table's form."""
        if isinstance(table.value, dict):
            return [each.way for each in self.keyed if each is not table and each.value.keys() & table.value.keys()]
        return [each.way for each in self.arrays if each is not table and each.value.shape == table.value.shape]

    def loading(self) -> list[str]:
        """The lines that make ``saved`` of the file. NumPy is ``np``."""
        file, name = Glimpse(self.path), repr(str(self.path))
        if file.starts(NPY) or file.container() == "npz":
            return [f"saved = np.load({name}, allow_pickle=True)"]
        if file.container() == "pickle":
            return ["import pickle", f"with open({name}, 'rb') as file:", "    saved = pickle.load(file)"]
        if file.container() == "safetensors":
            return ["import safetensors.numpy", f"saved = safetensors.numpy.load_file({name})"]
        return ["import torch", f"saved = torch.load({name}, 'cpu', weights_only=False)"]

    def _parts(self, way: str, value: Any) -> list[Entry]:
        if isinstance(value, Tensor):
            value = value.detach().double().numpy()
        if isinstance(value, list | tuple) and _are_rows(value):
            value = np.array([list(row) for row in value])
        if isinstance(value, str):
            self.words.append(value)
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            return [Entry(f"{way}.item()", value.item())] if not value.ndim else self._parts(way, list(value))
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim and value.size:
            self.arrays.append(Entry(way, value))
        elif isinstance(value, dict) and value and _is_keyed_by_states(value):
            self.keyed.append(Entry(way, value))
        elif isinstance(value, dict | list | tuple):
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            return [
                Entry(f"{way}[{key!r}]", part) for key, part in islice(pairs, _MOST_PARTS) if isinstance(key, str | int)
            ]
        return []


def _are_rows(rows: Any) -> bool:
    """Equally long lists of numbers, no one of which is there twice: a pickle could repeat one into something huge."""
    if (
        len(rows) < 2
        or not all(isinstance(row, list | np.ndarray) for row in rows)
        or len({*map(id, rows)}) < len(rows)
    ):
        return False
    if any(getattr(row, "ndim", 1) != 1 or len(row) != len(rows[0]) for row in rows):
        return False
    return all(isinstance(number, int | float | np.number) for row in rows for number in row)


def _is_keyed_by_states(table: dict[Any, Any]) -> bool:
    key, value = next(iter(table.items()))
    is_state = (
        re.fullmatch(_STATE_AS_TEXT, key) if isinstance(key, str) else isinstance(key, int | float | tuple | np.number)
    )
    inner = next(iter(value.values()), 0) if isinstance(value, dict) else value
    return bool(is_state) and getattr(inner, "ndim", 0) < 2 and not isinstance(inner, dict | str)
