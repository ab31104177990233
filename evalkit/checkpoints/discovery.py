"""Finds the checkpoints in a folder, and the files that belong with one. Imports no torch."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.known import FORMATS, built_in, known_format
from evalkit.checkpoints.names import natural_order, words
from evalkit.checkpoints.safe_io.detection import NPY, PICKLE, Glimpse, is_torchrl_folder
from evalkit.results.own_files import EPISODES_FILE, RESULT_FILE

PRT_RL_POLICY = "policy.pt"
_PRT_RL_AGENT = "agent.pt"

_SUFFIXES = set(built_in("suffixes"))
_TEXT_SUFFIXES = {".yaml", ".yml", ".py"}
_SIDE_SUFFIXES = {*_TEXT_SUFFIXES, *built_in("side_suffixes")}
_STATISTICS = r"vec_?norm(alize)?|obs_(rms|stats|norm)|normali[sz]er|(state|observation)_preprocessor"
_TRAINING_STATE = r"optimizers?|scheduler|replay_buffer|rng_state|value_preprocessor"
_CRITIC = r"critic(_?\d)?"
_CONFIGS = {"agent", "env", "params"}  # Isaac Lab and Ray Tune pickle these, beside the same as text
_TOOL_FOLDERS = {".git", ".venv", ".hydra", ".cache", "__pycache__", "__MACOSX"}
_NO_CHECKPOINT = (
    r".*\.(ya?ml|json|py|pyc|csv|mp4|gif|png|jpe?g|pdf|webm|parquet|xlsx|wandb|onnx[._]data)"
    r"|.*tfevents.*|.*replay_buffer.*|evaluations\.npz|episodes\.bin|\.ds_store|\._.*|thumbs\.db"
)
_FILLER = r"\d+|best|last|latest|final|checkpoint|ckpt|steps?|epoch|rl|model|target"


def is_checkpoint_folder(path: Path) -> bool:
    """Whether the folder is one checkpoint, as TorchRL, prt-rl, RLlib and Orbax write them."""
    kinds = (is_torchrl_folder, is_prt_rl_folder, signs.is_rllib_folder, signs.is_orbax_folder)
    return any(is_one(path) for is_one in kinds)


def is_prt_rl_folder(path: Path) -> bool:
    """Whether a prt-rl agent saved itself here; its weights are then in ``PRT_RL_POLICY``."""
    return _is_prt_rl_agent(path / _PRT_RL_AGENT)


class Found(NamedTuple):
    """Checkpoints, damaged ones included, and whatever else could be one or hold one."""

    checkpoints: list[Path]
    left_out: list[Path]


def checkpoints_in(folder: Path) -> Found:
    """What is in and below ``folder``, in natural order."""
    found = Found([], [])
    for parent, folders, files in os.walk(folder, onerror=lambda error: found.left_out.append(Path(error.filename))):
        inside, folders[:] = [Path(parent, name) for name in folders if name not in _TOOL_FOLDERS], []
        for path in inside:
            if path.name.startswith((".", "__")) or _is_output(path):
                found.left_out.extend([path] if checkpoints_in(path).checkpoints else [])
            elif is_checkpoint_folder(path):
                found.checkpoints.append(path)
            elif path.is_symlink():
                found.left_out.extend([] if path.resolve().is_relative_to(folder.resolve()) else [path])
            else:
                folders.append(path.name)
        for path in (Path(parent, name) for name in files):
            if _is_checkpoint_file(path):
                found.checkpoints.append(path)
            elif could_be_checkpoint(path):
                found.left_out.append(path)
    return Found(
        *(sorted(paths, key=lambda path: natural_order(path.relative_to(folder).as_posix())) for paths in found)
    )


def could_be_checkpoint(path: Path) -> bool:
    """Whether neither its name nor its start rules that out, for a file that is not taken for one."""
    if re.fullmatch(_NO_CHECKPOINT, path.name.lower()) or _is_prt_rl_agent(path):
        return False
    has_twin = any(path.with_suffix(each).is_file() for each in (".yaml", ".json") if path.suffix == ".pkl")
    if has_twin and path.stem in _CONFIGS:
        return False
    if re.fullmatch(f"{_STATISTICS}|{_TRAINING_STATE}", _meaning(path)) or b"VecNormalize" in (head := _head(path)):
        return False
    is_text = re.fullmatch(rb"[^\x00-\x08\x0e-\x1a]*", head) and not head.startswith(b"version https://git-lfs")
    return not is_text or not os.access(path, os.R_OK)


def is_side_file(path: Path) -> bool:
    """Whether the file goes with a checkpoint (settings, statistics, training state) rather than being one."""
    return _looks_like_a_side_file(path) and not _is_claimed(path)


def _looks_like_a_side_file(path: Path) -> bool:
    head = _head(path)
    if re.match(b"|".join((NPY, PICKLE)), head) and signs.is_named_table(Glimpse(path)):
        return False
    if path.suffix.lower() in _SIDE_SUFFIXES or _is_prt_rl_agent(path):
        return True
    if (
        path.suffix.lower() not in _SUFFIXES
        and re.match(PICKLE, head)
        and Glimpse(path).container() == "pickle"
        and (b"torch" not in head or b"VecNormalize" in head)
        and known_format(path) not in ("brax", "flax")
    ):
        return True
    return re.fullmatch(f"{_STATISTICS}|{_TRAINING_STATE}|{_CRITIC}", _meaning(path)) is not None


def _meaning(path: Path) -> str:
    """Only a name that says nothing else counts: "ppo_obs_norm.pt" and "actor_critic.pt" are checkpoints."""
    return "_".join(word for word in words(path.stem) if not re.fullmatch(_FILLER, word))


def side_file_candidates(path: Path, name: str | None) -> list[Path]:
    """Every path, existing or not, whose appearance or change could alter how a checkpoint of this format loads."""
    return [signs.sidecar_path(path), *(FORMATS[name].side_files(path) if name else ())]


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
