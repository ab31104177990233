"""The checkpoint formats, and which of them a file has. Imports no torch."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from evalkit._util.errors import InputError
from evalkit._util.imports import on_use
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.sb3 import side_files as sb3
from evalkit.checkpoints.safe_io.detection import Glimpse
from evalkit.core.registry import Registry
from evalkit.settings.policy import PolicySettings

_HINT = "docs/checkpoints.md lists the libraries and formats that evalkit reads."


class Format(NamedTuple):
    """All that the rest of evalkit knows of a format.

    Attributes:
        read: Gives a ``Checkpoint``.
        suffixes: A file with one of these is taken for a checkpoint even when it is too damaged to be recognised.
        side_files: Every path, existing or not, whose appearance or change could alter how a file loads.
        side_suffixes: A file with one of these is no checkpoint.
        side_patterns: What else to download with a file. ``{file}`` stands for it, and ``{folder}`` for its folder.
            Without any, ``side_files`` are.
        is_container: Anybody may keep anything in such a file, so plugins are asked first.
    """

    read: Callable[[Path, PolicySettings], Any]
    matches: Callable[[Glimpse], bool]
    suffixes: tuple[str, ...] = ()
    side_files: Callable[[Path], Iterable[Path]] = lambda path: ()
    side_suffixes: tuple[str, ...] = ()
    side_patterns: tuple[str, ...] = ()
    is_container: bool = False


def _library(reader: str, matches: Callable[[Glimpse], bool], *suffixes: str, **more: Any) -> Format:
    return Format(on_use(f"evalkit.checkpoints.formats.{reader}"), matches, suffixes, is_container=True, **more)


# Plugins may have read these first, so one that claims such a file, or has such a name, goes ahead.
_LIBRARIES = {
    "rsl_rl": _library("libraries.rsl_rl:read", signs.is_rsl_rl, side_files=signs.rsl_rl_config),
    "rl_games": _library(
        "libraries.rl_games:read", lambda file: file.pickles(rb"a2c_network\."), side_files=signs.rl_games_config
    ),
    "sample_factory": _library(
        "libraries.sample_factory:read",
        lambda file: file.pickles(rb"action_parameterization\.distribution_linear"),
        side_files=signs.sample_factory_config,
    ),
    "rllib": _library("libraries.rllib:read", signs.is_rllib, side_files=signs.rllib_side_files),
    "d3rlpy": _library("libraries.d3rlpy:read", signs.is_d3rlpy, ".d3", side_files=signs.d3rlpy_config),
    "keras": _library("keras.reader:read", signs.is_keras, ".keras", side_files=signs.keras_config),
    "brax": _library("libraries.brax:read", signs.is_brax),
    "flax": _library("libraries.flax:read", signs.is_flax),
    "q_table": _library("torch_file:read_table", signs.is_table),
    "sbx": _library("libraries.unread:read_sbx", signs.is_sbx),
    "orbax": _library("libraries.unread:read_orbax", lambda file: signs.is_orbax_folder(file.path)),
}

FORMATS = Registry(
    "format",
    {
        "evalkit": Format(
            on_use("evalkit.checkpoints.formats.torch_file:read"),
            lambda file: file.starts(rb"PK.{,200}\x06\0\0\0format..X\x07\0\0\0evalkit"),
        ),
        "export": Format(
            on_use("evalkit.checkpoints.formats.exported:read"),
            lambda file: file.holds(r"([^/]+/)?(archive_format|serialized_exported_program\.json)"),
            suffixes=(".pt2",),
        ),
        "torchscript": Format(
            on_use("evalkit.checkpoints.formats.torchscript:read"), lambda file: file.holds(r"[^/]+/constants\.pkl")
        ),
        "onnx": Format(
            on_use("evalkit.checkpoints.formats.onnx:read"),
            signs.is_onnx,
            suffixes=(".onnx",),
            side_files=lambda path: [Path(f"{path}.data"), Path(f"{path}_data")],
            side_suffixes=(".data", ".onnx_data"),
            side_patterns=("{file}.data", "{file}_data"),
        ),
        "sb3": Format(
            on_use("evalkit.checkpoints.formats.sb3.reader:read"),
            lambda file: sb3.model_folder(file.members) is not None,
            suffixes=(".zip",),
            side_files=sb3.candidates,
            side_patterns=sb3.PATTERNS,
        ),
        "sb3_policy": Format(
            on_use("evalkit.checkpoints.formats.sb3.reader:read_policy_file"),
            sb3.is_policy_file,
            side_files=sb3.candidates,
            side_patterns=sb3.PATTERNS,
        ),
        **_LIBRARIES,
        "state_dict": Format(
            on_use("evalkit.checkpoints.formats.torch_file:read"),
            lambda file: file.container() is not None,
            suffixes=(".pt", ".pth", ".ckpt", ".safetensors", ".cleanrl_model", ".torchrl"),
            side_suffixes=(".json", ".npz", ".npy"),
            is_container=True,
        ),
    },
    yielding=_LIBRARIES,
)


def built_in(part: str) -> list[str]:
    """The suffixes or patterns of all evalkit's own formats."""
    return [each for own in FORMATS.built_in.values() for each in getattr(own, part)]


def format_of(path: Path) -> str:
    """The name of the file's format.

    Raises:
        InputError: It is damaged, or has none, or two plugins claim it.
    """
    file = Glimpse(path)
    try:
        matching = (name for name, each in FORMATS.built_in.items() if each.matches(file))
        own = next((name for name in matching if not FORMATS.addition(name)), None)
        problem = None
    except InputError as error:  # past our limits on zips, it may still be a plugin's
        own, problem = None, error
    if own and not FORMATS[own].is_container:
        return own
    claims = [name for name, each in FORMATS.added().items() if path.is_file() and each.value.matches(file)]
    if len(claims) > 1:
        hint = "Uninstall one of their plugins; `evalkit list plugins` shows which they are."
        raise InputError(f"the formats {' and '.join(claims)} both claim {path}", hint, code="ambiguous_format")
    if claims or own:
        return claims[0] if claims else str(own)
    raise problem or file.refusal(_HINT)


def known_format(path: Path) -> str | None:
    """As ``format_of``, but None where that refuses."""
    try:
        return format_of(path)
    except InputError:
        return None
