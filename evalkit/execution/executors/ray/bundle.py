"""Carries a run to a machine that shares no files with this one: its checkpoint, side files and the user's code.

The other machine rebuilds the files under a scratch folder, each at the absolute path that it has here, and works in
the copy of our working directory. So relative paths mean what they mean here.
"""

import io
import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.files import existing, expanded, require_exists
from evalkit._util.import_folders import importable
from evalkit.core.plugins import OwnAdditions
from evalkit.execution.inputs import input_files
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.execution.versions import user_modules
from evalkit.settings.marks import Mark, texts_in, walk, with_texts
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings

# A larger file in a user's package is likelier a checkpoint or a data set than something that its code opens.
LARGEST_PACKAGE_FILE = 10 * 2**20

# One for each process, since the modules that it has imported remember where they came from.
_ROOT = Path(tempfile.gettempdir(), f"evalkit-{os.urandom(8).hex()}")


class RayBundle(NamedTuple):
    """Pickled objects, and what they need around them. All paths are the sender's, and absolute."""

    pickled: bytes
    files: dict[str, bytes]
    cwd: str
    import_folders: list[str]


class _Packer(cloudpickle.Pickler):
    """Notes every run, even one deep inside an observer."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.runs: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        from evalkit.execution.loaded import LoadedRun

        if not isinstance(value, LoadedRun):
            return super().reducer_override(value)
        self.runs.append(value)
        return _landed_run, (*_portable(value), value.spec.model, value.spec.env, value.spec.others)


def pack(objects: Any) -> RayBundle:
    """``objects`` with every file that the runs among them read when they were loaded here."""
    packer = _Packer(buffer := io.BytesIO())
    try:
        packer.dump((OwnAdditions(), objects))
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"the policy or the environment cannot be sent to Ray: {describe_exception(error)}",
            "Save the policy to a file, or name each as module:factory.",
        ) from error
    places = {place for run in packer.runs for place in _own_code(run)}
    paths = [*(file for run in packer.runs for file in _inputs(run)), *_code_files(places)]
    try:
        files = {name: Path(name).read_bytes() for name in set(map(os.path.abspath, paths))}
    except OSError as error:
        raise InputError(f"cannot read {error.filename} to send it to Ray: {error.strerror}") from error
    return RayBundle(buffer.getvalue(), files, str(Path.cwd()), sorted({str(place.parent) for place in places}))


@contextmanager
def unpacked(bundle: RayBundle) -> Iterator[None]:
    """Lay the files out and work among them. They are gone afterwards."""
    with ExitStack() as stack:
        _ROOT.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, _ROOT, ignore_errors=True)
        for name, content in bundle.files.items():
            _landed(name).parent.mkdir(parents=True, exist_ok=True)
            _landed(name).write_bytes(content)
        _landed(bundle.cwd).mkdir(parents=True, exist_ok=True)
        stack.enter_context(chdir(_landed(bundle.cwd)))
        for folder in bundle.import_folders:
            stack.enter_context(importable(_landed(folder), named=True))
        yield


def as_sent(text: str) -> str:
    """``text`` with each path of an unpacked file as its sender knows it."""
    return text.replace(str(_ROOT), "")


def _landed(absolute: str) -> Path:
    return _ROOT.joinpath(*Path(absolute).parts[1:])


def _portable(run: Any) -> tuple[RunSettings, dict[str, str]]:
    """The settings, and the absolute path of each name in them that leads out of the working directory."""

    def fetched(player: str, own: PolicySettings) -> PolicySettings:
        path = run.checkpoints[player].path
        return replace(own, path=str(path)) if path and str(own.path).startswith("hf://") else own

    settings = run.spec.settings.with_players(fetched)
    files = input_files(settings) | {f"{name}.path": existing(own.path or "") for name, own in settings.players.items()}
    texts = dict(pair for name, value, _ in walk(settings) for pair in texts_in(name, value))
    outside = {name: path for name, path in files.items() if path and (path.is_absolute() or ".." in path.parts)}
    # With file.py:name, the name travels as if it were the end of the path.
    outside |= {name: Path(text) for name, text in texts.items() if re.fullmatch(r"[/~].*\.py:[\w./-]+", text)}
    # Side files lie beside a link, not beside its target.
    return settings, {texts[name]: os.path.abspath(expanded(path)) for name, path in outside.items() if name in texts}  # noqa: PTH100


def _landed_run(settings: RunSettings, outside: dict[str, str], model: Any, env: Any, others: Any) -> Any:
    def landed(text: str) -> str:
        return str(_landed(outside[text])) if text in outside else text

    return load(
        RunSpec(with_texts(settings, Mark.PATH | Mark.ARGUMENTS | Mark.CODE, landed), model, env, others=others)
    )


def _inputs(run: Any) -> Iterator[Path]:
    settings = run.spec.settings
    read = [path for checkpoint in run.checkpoints.values() for path in (checkpoint.path, *checkpoint.side_files)]
    for path in filter(None, [*read, *input_files(settings).values()]):
        yield from _files_in(path)
    for name in settings.executor.files:
        yield from _files_in(require_exists(name))


def _own_code(run: Any) -> set[Path]:
    """The file or folder of each top-level module of the user's that is loaded and is not installed."""
    settings = run.spec.settings
    # Like a trusted pickle, a live object may come from any module.
    if run.spec.model is not None or run.spec.env is not None or run.spec.others:
        settings = replace(settings, policy=replace(settings.policy, trust=True))
    files = {str(Path(name).absolute()) for name in user_modules(settings) | run.provenance["modules"]}
    modules = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
    packages = {name.partition(".")[0] for name, module in modules.items() if str(module.get("__file__")) in files}
    tops = [modules[name] for name in packages if name in modules]
    places = {Path(place) for top in tops for place in top.get("__path__") or [top.get("__file__")] if place}
    return {place for place in places if not {"site-packages", "dist-packages"} & set(place.parts)}


def _code_files(places: Iterable[Path]) -> Iterator[Path]:
    """Whole packages, and the modules beside them, since an import inside a function may yet ask for those."""
    for folder in {place.parent for place in places}:
        yield from filter(Path.is_file, folder.glob("*.py"))
    for place in places:
        yield from (file for file in _files_in(place) if file.stat().st_size <= LARGEST_PACKAGE_FILE)


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for parent, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        yield from filter(Path.is_file, (Path(parent, name) for name in files))
