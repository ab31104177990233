"""The config and the arrays in Keras' files, whichever of its layouts they have."""

import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit._util.errors import InputError
from evalkit._util.imports import import_extra
from evalkit.checkpoints.names import natural_order
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.detection import Glimpse

_TRAINING_STATE = r"(.*/)?_?(\w*optimizer\w*|\w*metrics\w*|\w*loss_tracker|seed_generator)/"
_LISTS_OF_LAYERS = r"(^|/)(layers|_layer_checkpoint_dependencies)(?=/)"


@dataclass
class Saved:
    """A file's contents.

    Attributes:
        layers: Each layer's arrays in Keras' order. Layers without any are there too.
        by_class: Layers are named after their class and counted, as in ``sequential/dense_1``. Otherwise they have
            their own names and their order, and the arrays of a nested model are those of one layer.
    """

    config: Any
    layers: dict[str, dict[str, Tensor]]
    by_class: bool
    taken: set[str] = field(default_factory=set)

    def take(self, way: list[tuple[str, str, int]]) -> list[Tensor]:
        """A layer's arrays. ``way`` has its and its models' names and classes, and how many of each came before."""
        if not self.by_class:
            own = self.layers.get(way[0][0], {})
            names = [name for name in own if len(way) == 1 or f"/{way[-1][0]}/" in f"/{name}"]
            self.taken |= {f"{way[0][0]}/{name}" for name in names}
            return [own[name] for name in names]
        place = ""
        for _, kind, count in way:
            inner = {name.removeprefix(place).partition("/")[0] for name in self.layers if name.startswith(place)}
            alike = sorted((name for name in inner if class_of(name) == kind.lower()), key=natural_order)
            if count >= len(alike):
                return []
            place += f"{alike[count]}/"
        own = self.layers.get(place[:-1], {})
        self.taken |= {place + name for name in own}
        return list(own.values())

    def leftovers(self) -> list[str]:
        names = (f"{layer}/{name}" for layer, own in self.layers.items() for name in own)
        return [name for name in names if name not in self.taken]


def class_of(name: str) -> str:
    """The class, in lower case, after which Keras has named a layer."""
    return re.sub(r"_\d+$|_", "", name.rpartition("/")[2])


def read_saved(path: Path) -> Saved:
    h5py = import_extra("h5py", "keras", "reading Keras' files")
    source: Any = path
    config = None
    with archives.reading(path):
        if Glimpse(path).members:
            with archives.open_archive(path, path) as archive:
                config = archives.read_member(archive, "config.json")
                source = io.BytesIO(archives.read_member(archive, "model.weights.h5"))
        with h5py.File(source, "r", locking=False) as file:
            config = json.loads(config or file.attrs.get("model_config", "null"))
            items: dict[str, Any] = {}
            file.visititems(lambda name, item: items.update({name.replace("\\", "/"): item}))  # it follows no links
            items = {name: item for name, item in items.items() if not re.match(_TRAINING_STATE, f"{name}/")}
            arrays = _arrays({name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}, path)
            root = "model_weights/" * ("model_weights" in items)
            names = list(_names(items[root[:-1]] if root else file, "layer_names"))
            if not names:
                return Saved(config, _by_class(list(items), arrays), True)
            names += [name for name in ["top_level_model_weights"] if root + name in items]
            layers = {
                layer: {name: arrays[f"{root}{layer}/{name}"] for name in _names(items[root + layer], "weight_names")}
                for layer in names
            }
            return Saved(config, layers, False)


def _arrays(datasets: dict[str, Any], path: Path) -> dict[str, Tensor]:
    size = sum(math.prod(each.shape) * each.dtype.itemsize for each in datasets.values())
    archives.check_unpacked_size(path, size, path.stat().st_size)
    if outside := [name for name, each in datasets.items() if each.is_virtual or each.external]:
        raise InputError(f"{path} keeps {outside[0]} in another file, as Keras never does", "Save the model again.")
    if odd := [name for name, each in datasets.items() if each.dtype.kind not in "biuf"]:
        raise InputError(f"{path} keeps {odd[0]} in a type that evalkit cannot read", "Save the model in float32.")
    return {name: torch.from_numpy(np.array(each[()], np.float32)) for name, each in datasets.items()}


def _names(group: Any, attribute: str) -> Iterator[str]:
    """Keras cuts a long list into numbered pieces."""
    for key in sorted((key for key in group.attrs if re.fullmatch(rf"{attribute}\d*", key)), key=natural_order):
        yield from (name.decode() if isinstance(name, bytes) else str(name) for name in group.attrs[key])


def _by_class(names: list[str], arrays: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    layers: dict[str, dict[str, Tensor]] = {}
    for name in sorted(names, key=natural_order):
        if name in arrays or name.endswith("/vars"):
            layer, _, number = re.sub(_LISTS_OF_LAYERS, "", name).strip("/").partition("/vars")
            layers.setdefault(layer, {}).update({number.strip("/"): arrays[name]} if name in arrays else {})
    return layers
