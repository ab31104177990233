"""Files that hold nothing but observation statistics: reading one, and noticing those beside a checkpoint."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from evalkit._util.errors import InputError
from evalkit._util.files import by_folder, version_of_file
from evalkit.checkpoints.names import has_word, last_part, shared_length, words
from evalkit.checkpoints.normalizers.detect import find_moments, may_be_for_observations, unread_normalizers
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.detection import Glimpse, is_vecnormalize
from evalkit.checkpoints.safe_io.payloads import load_json, load_payload
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME
from evalkit.checkpoints.safe_io.unpickle import load_torch
from evalkit.checkpoints.weights import Weights, flatten

_MAX_NEIGHBOUR_BYTES = 2**20
_MAX_NEIGHBOURS = 32
_NAMED = (
    r"vec_?norm|normali[sz](er|ation)|scaler|preprocessor|running_?(stat|mean)|(\b|_)(rms|z?filter|norm|mean)(\b|_|\d)"
    r"|(obs|observations?|states?)_?(rms|stats|norm)"
)
# Whatever their names, files with these suffixes are looked into.
_DATA = (".json", ".npz", ".npy", ".pkl", ".pickle", ".p")
_TENSORS = ("", ".pt", ".pth", ".bin", ".safetensors")


def read_contents(path: Path, trust: bool = False) -> Weights:
    """All that a file of statistics holds. Objects of any class are read as data, so their code is never needed."""
    file = Glimpse(path)
    with archives.reading(path):
        if file.container() in ("torch", "pickle") and not trust:
            payload = load_torch(path, [ANY_NAME])
        elif path.suffix.lower() == ".json" or file.starts(rb"\s*[{\[]\s*[\"\[]"):
            payload = load_json(path, "Save the statistics by themselves, with json.dump.", parse_int=float)
        else:
            payload = load_payload(path, trust)[0]
        return flatten({path.stem: payload} if isinstance(payload, np.ndarray) else payload, path)


def partner_of(path: Path) -> Path | None:
    """The std.npy or var.npy that goes with a mean.npy."""
    others = (path.with_name(path.name.replace("mean", spread)) for spread in ("var", "std"))
    return next((other for other in others if other != path and path.suffix == ".npy" and other.is_file()), None)


def statistics_beside(path: Path, size: int | None) -> list[Path]:
    """The files next to a checkpoint that seem to hold statistics of ``size`` observations, the most alike first."""
    others = [
        other
        for other, is_named in _neighbours(path.parent)
        if other != path and (is_named or other.suffix != path.suffix)  # the rest of a series is no statistics
    ]
    numbers = set(re.findall(r"\d+", path.stem))

    def likeness(other: Path) -> tuple[int, int, bool]:
        return len(numbers & set(re.findall(r"\d+", other.stem))), shared_length(other.name, path.name), _named(other)

    nearest = sorted(others, key=likeness, reverse=True)[:_MAX_NEIGHBOURS]
    held = {other: _sizes_in(other, version_of_file(other)) for other in nearest}
    return [other for other, sizes in held.items() if sizes is None or (size in sizes if size else sizes)]


def _named(path: Path) -> bool:
    return re.search(_NAMED, "_".join(words(path.stem))) is not None and may_be_for_observations(path.stem)


@by_folder
def _neighbours(folder: Path) -> list[tuple[Path, bool]]:
    files = ((path, _named(path)) for path in sorted(folder.glob("[!.]*")) if path.suffix in (*_DATA, *_TENSORS))
    return [(path, is_named) for path, is_named in files if (is_named or path.suffix in _DATA) and path.is_file()]


@lru_cache(maxsize=1024)
def _sizes_in(path: Path, version: object) -> frozenset[int] | None:
    """The lengths of the statistics in a file. None if only its name or its start says that there are some."""
    with suppress(InputError, OSError):
        if is_vecnormalize(path):
            return None
        if path.stat().st_size > _MAX_NEIGHBOUR_BYTES:
            return frozenset()
        contents = read_contents(path)
        if contents.models or any(last_part(name) == "weight" for name in contents.tensors):
            return frozenset()  # another checkpoint
        names = [name for moments in find_moments(contents, set(), vouched=True) for name in moments.names]
        names += [name for name in unread_normalizers(contents, set()) if name in contents.tensors]
        names += [name for name in contents.tensors if _named(path) and not has_word(name, "low|high")]
        sizes = {size for name in names for part in [contents.tensors[name]] for size in (*part.shape, part.numel())}
        return frozenset(sizes) if sizes or not _named(path) else None
    return None if _named(path) and path.suffix in _DATA else frozenset()
