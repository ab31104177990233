"""Finds the checkpoints in a folder, and the files that belong with one. Imports no torch."""

import glob
import os
import re
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.known import FORMATS, built_in, known_format
from evalkit.checkpoints.names import natural_order, words
from evalkit.checkpoints.safe_io.detection import PICKLE, Glimpse, is_torchrl_folder
from evalkit.results.files import EPISODES_FILE, RESULT_FILE

PRT_RL_POLICY = "policy.pt"
_PRT_RL_AGENT = "agent.pt"

_SUFFIXES = set(built_in("suffixes"))
_TEXT_SUFFIXES = {".yaml", ".yml", ".py"}
_SIDE_SUFFIXES = {*_TEXT_SUFFIXES, *built_in("side_suffixes")}
_STATISTICS = r"vec_?norm(alize)?|obs_(rms|stats|norm)|normali[sz]er|(state|observation)_preprocessor"
_TRAINING_STATE = r"optimizers?|scheduler|replay_buffer|rng_state|value_preprocessor|critic(_?\d)?"
_FILLER = r"\d+|best|last|latest|final|checkpoint|ckpt|steps?|epoch|rl|model|target"


def is_checkpoint_folder(path: Path) -> bool:
    """Whether the folder is one checkpoint, as TorchRL and prt-rl write them."""
    return is_torchrl_folder(path) or is_prt_rl_folder(path)


def is_prt_rl_folder(path: Path) -> bool:
    """Whether a prt-rl agent saved itself here; its weights are then in ``PRT_RL_POLICY``."""
    return _is_prt_rl_agent(path / _PRT_RL_AGENT)


def checkpoints_in(folder: Path) -> list[Path]:
    """The checkpoints in and below ``folder``, in natural order. Damaged ones are kept, to be reported."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder):
        inside = [Path(parent, name) for name in folders if not name.startswith((".", "__"))]
        found += filter(is_checkpoint_folder, inside)
        folders[:] = [path.name for path in inside if not is_checkpoint_folder(path) and not _is_output(path)]
        found += filter(_is_checkpoint_file, (Path(parent, name) for name in files))
    return sorted(found, key=lambda path: natural_order(path.relative_to(folder).as_posix()))


def is_side_file(path: Path) -> bool:
    """Whether the file goes with a checkpoint (settings, statistics, training state) rather than being one."""
    return _looks_like_a_side_file(path) and not _is_claimed(path)


def _looks_like_a_side_file(path: Path) -> bool:
    if path.suffix.lower() in _SIDE_SUFFIXES or _is_prt_rl_agent(path):
        return True
    head = b"" if path.suffix.lower() in _SUFFIXES else _head(path)
    if (
        re.match(PICKLE, head)
        and Glimpse(path).container() == "pickle"
        and (b"torch" not in head or b"VecNormalize" in head)
    ):
        return True
    # Only a name that says nothing else counts: "ppo_obs_norm.pt" and "actor_critic.pt" are checkpoints.
    meaning = "_".join(word for word in words(path.stem) if not re.fullmatch(_FILLER, word))
    return re.fullmatch(f"{_STATISTICS}|{_TRAINING_STATE}", meaning) is not None


def sidecar_path(path: Path) -> Path:
    """Where the settings for a checkpoint may be kept."""
    named = path if path.name not in ("", "..") else path.resolve()
    return named.with_name(f"{named.name}.yaml")


def statistics_beside(path: Path) -> list[Path]:
    """The files next to a checkpoint whose names suggest observation statistics."""
    names = glob.glob("*", root_dir=path.parent)  # noqa: PTH207 (a sweep asks for each file, and Paths are slow)
    if not re.search(_STATISTICS, "/".join(names).lower()):
        return []
    named = [path.parent / name for name in sorted(names) if re.search(_STATISTICS, name.lower())]
    return [other for other in named if other != path and other.suffix not in _TEXT_SUFFIXES and is_side_file(other)]


def side_file_candidates(path: Path, name: str | None) -> list[Path]:
    """Every path, existing or not, whose appearance or change could alter how a checkpoint of this format loads."""
    return [sidecar_path(path), *(FORMATS[name].side_files(path) if name else ())]


def _is_claimed(path: Path) -> bool:
    """Whether a plugin takes the file for a checkpoint."""
    return any(path.is_file() and each.value.matches(Glimpse(path)) for each in FORMATS.added().values())


def _head(path: Path) -> bytes:
    try:
        return Glimpse(path).head
    except InputError:
        return b""


def _is_prt_rl_agent(path: Path) -> bool:
    beside_policy = path.name == _PRT_RL_AGENT and path.with_name(PRT_RL_POLICY).is_file()
    return beside_policy and b"agent_format_version" in _head(path)


def _is_output(folder: Path) -> bool:
    return (folder / RESULT_FILE).is_file() and (folder / EPISODES_FILE).is_file()


def _is_checkpoint_file(path: Path) -> bool:
    if path.name.startswith(".") or is_side_file(path):
        return False
    if path.suffix.lower() in _SUFFIXES or _is_claimed(path):
        return True
    return path.is_file() and known_format(path) is not None and Glimpse(path).container() != "npz"
