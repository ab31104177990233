"""What tells each library's files apart, and where it keeps its config. Imports no torch."""

import os
import re
from pathlib import Path

from evalkit.checkpoints.names import has_word
from evalkit.checkpoints.safe_io.detection import HDF5, NPY, PICKLE, Glimpse, is_tensorflow

RLLIB_ARGUMENTS, RLLIB_WEIGHTS = "class_and_ctor_args.pkl", "module_state.pkl"
RLLIB_MODULES = ("learner_group", "learner", "rl_module")
RLLIB_RUNNER = "env_runner"
ISAAC_LAB_CONFIG = "params/agent.yaml"

_MEMO = rb"(\x94|q.)"
# An array, a defaultdict, a dict whose first key is no text, or a list of lists of numbers.
_TABLE = PICKLE + (
    rb"(\x95.{8})?((\x8c.|c)(numpy|collections.{1,4}defaultdict)"
    rb"|\}" + _MEMO + rb"\(?([KMJ(]|(\x8c.|c)numpy)|\]" + _MEMO + rb"\(\]" + _MEMO + rb"\([GK])"
)


def is_onnx(file: Glimpse) -> bool:
    begins = file.starts(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")
    return begins and not file.container() and not is_tensorflow(file.path)


def is_rsl_rl(file: Glimpse) -> bool:
    """Many scripts save a ``model_state_dict``, so it also takes rsl_rl's own two entries, or its normaliser."""
    own = file.pickles(rb"\0iter[qr]", rb"\0infos[qr]") or file.pickles(
        rb"obs_norm(_state_dict|alizer\._mean)", b"_std"
    )
    return own and file.pickles(rb"(model|actor|student)_state_dict", rb"\0(actor|student|mlp)\.")


def is_brax(file: Glimpse) -> bool:
    return file.pickles(rb"brax\.training\.acme\.running_statistics")


def is_d3rlpy(file: Glimpse) -> bool:
    """A ``.d3``, or the weights of ``save_model``."""
    if file.starts(PICKLE + rb".{,16}torch.{,12}PK\x03\x04"):
        return True
    return file.container() == "torch" and file.pickles(rb"\0(0\.)?_encoder\._(\w+_)?layers\.0\.weight")


def is_flax(file: Glimpse) -> bool:
    if file.container() is None:
        return file.starts(rb"([\x81-\x8f]|\xde..)[\xa1-\xbf][ -~]")  # a msgpack map whose first key is text
    return file.container() == "pickle" and file.pickles(b"kernel", rb"jax\._src|Dense_\d")


def is_keras(file: Glimpse) -> bool:
    if file.starts(HDF5):  # one that is shorter than its header says may have lost the signs
        is_cut = file.head[8:9] == b"\0" and int.from_bytes(file.head[40:48], "little") > file.path.stat().st_size
        return is_cut or re.search(rb"keras_version|layer_names|model_config|\0vars\0", file.start) is not None
    return file.holds(r"model\.weights\.h5") and file.holds(r"config\.json")


def is_table(file: Glimpse) -> bool:
    is_pickled = file.container() == "pickle" and (file.starts(_TABLE) or file.pickles(rb"(?i)q_?table"))
    return file.starts(NPY) or (is_pickled and not file.pickles(b"torch"))


def is_named_table(file: Glimpse) -> bool:
    """A log of rewards is an array too, so among other files only one that is called a table counts."""
    is_called_one = has_word(file.path.stem, r"q|q?tables?\d*|q(values?|learning)|sarsa")
    is_array = file.starts(NPY) and re.search(rb"'shape': \((\d+, \d|\))", file.head) is not None
    is_pickled = file.container() == "pickle" and is_table(file)
    return (is_called_one and (is_array or is_pickled)) or (is_pickled and file.pickles(rb"(?i)q_?table"))


def is_sbx(file: Glimpse) -> bool:
    return file.holds("data") and file.holds("_stable_baselines3_version") and not file.holds(r"policy\.pth")


def is_orbax_folder(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in ("_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt"))  # noqa: PTH113


def is_rllib_folder(path: Path) -> bool:
    """An algorithm's checkpoint, or a module's."""
    names = ("rllib_checkpoint.json", RLLIB_WEIGHTS, "module_state.msgpack")
    return any(os.path.isfile(path / name) for name in names)  # noqa: PTH113 - pathlib raises where it may not look


def is_rllib(file: Glimpse) -> bool:
    path = file.path
    return is_rllib_folder(path) or (path.name == RLLIB_WEIGHTS and path.with_name(RLLIB_ARGUMENTS).is_file())


def rllib_algorithm(path: Path) -> Path | None:
    """The algorithm's checkpoint that the path lies in, if it names a module within one."""
    parts = Path(os.path.abspath(path)).parts  # noqa: PTH100 - resolve would leave a download cache's folders
    for below in range(3):
        if parts[-3 - below :][:3] == RLLIB_MODULES:
            return _from(path, "../" * (3 + below))
    return None


def rllib_side_files(path: Path) -> list[Path]:
    """What a module's folder, or its weights, lack."""
    root = rllib_algorithm(path)
    own = [path.with_name(RLLIB_ARGUMENTS)] if path.name == RLLIB_WEIGHTS else []
    return own + ([root / RLLIB_ARGUMENTS, root / RLLIB_RUNNER] if root else [])


def sidecar_path(path: Path) -> Path:
    """Where the settings for a checkpoint may be kept."""
    named = path if path.name not in ("", "..") else path.resolve()
    return named.with_name(f"{named.name}.yaml")


def rsl_rl_config(path: Path) -> list[Path]:
    return _until_found(path, ISAAC_LAB_CONFIG, "agent.yaml")


def rl_games_config(path: Path) -> list[Path]:
    above = [f"../{ISAAC_LAB_CONFIG}"] if _from(path, "..").absolute().name == "nn" else []
    return _until_found(path, *above, ISAAC_LAB_CONFIG, "agent.yaml")


def sample_factory_config(path: Path) -> list[Path]:
    """It lies above ``checkpoint_p0``, in which milestones have a folder of their own."""
    folders = path.absolute().parent.parts[::-1][:2]
    up = next((at + 1 for at, name in enumerate(folders) if re.fullmatch(r"checkpoint_p\d+", name)), 0)
    return _until_found(path, *("../" * up + name for name in ("config.json", "cfg.json")))


def d3rlpy_config(path: Path) -> list[Path]:
    return [path.with_name("params.json")] if Glimpse(path).container() != "pickle" else []


def keras_config(path: Path) -> list[Path]:
    """Where ``to_json`` is usually written for weights that were saved alone."""
    return [path.with_name(re.sub(r"([._]weights)?(\.\w+)?$", "", path.name, count=1) + ".json")]


def _until_found(path: Path, *places: str) -> list[Path]:
    """The places, from the file's folder, up to the first that is taken. So the last is the one to read."""
    paths = [_from(path, f"../{place}") for place in places]
    return paths[: next((at + 1 for at, each in enumerate(paths) if each.is_file()), None)]


def _from(path: Path, way: str) -> Path:
    return Path(os.path.normpath(path / way))
