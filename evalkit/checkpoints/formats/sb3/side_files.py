"""Finds the files that belong with a Stable-Baselines3 zip. Imports no torch.

People keep them in a few ways::

    rl_model_2000_steps.zip   rl_model_vecnormalize_2000_steps.pkl             CheckpointCallback
    Ant-v4.zip                Ant-v4/{args.yml,config.yml,vecnormalize.pkl}    the RL Zoo
    ppo-Ant-v4.zip            args.yml, config.yml, vec_normalize.pkl          the Hugging Face Hub, or by hand
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import by_folder
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.detection import Glimpse, is_vecnormalize

ZOO_ARGUMENTS = "args.yml"
ZOO_CONFIG = "config.yml"
DATA_MEMBER, WEIGHTS_MEMBER = "data", "policy.pth"
_NEIGHBOURS = (ZOO_ARGUMENTS, ZOO_CONFIG, f"*/{ZOO_ARGUMENTS}", f"*/{ZOO_CONFIG}", "*.pkl")
PATTERNS = tuple("{folder}" + name for name in _NEIGHBOURS)

_MAX_POLICY_PICKLE_BYTES = 2**24
_STATISTICS_WORD = re.compile(r"vec(env)?norm(ali[sz]e[dr]?|ali[sz]ation)?(stats|env)?")
_STEP_NAME = re.compile(r"(.*)_\d+_steps")


@dataclass(frozen=True)
class SideFiles:
    """What lies beside a zip.

    Attributes:
        statistics: The VecNormalize pickle that is this zip's by its name or place.
        sharers: How many other zips have the same claim on ``statistics``.
        other_steps: Its series has statistics for other steps, which never stand in for its own.
        candidates: Statistics files that may be its own, though their names don't settle it.
    """

    statistics: Path | None
    sharers: int
    other_steps: bool
    candidates: tuple[Path, ...]
    arguments: Path | None
    config: Path | None


def model_folder(members: list[str]) -> str | None:
    """Where in a zip the model is: "" as saved, "folder/" if somebody unpacked and zipped it again, or None."""
    folders = {name.removesuffix(WEIGHTS_MEMBER) for name in members if name.rpartition("/")[2] == WEIGHTS_MEMBER}
    found = [folder for folder in folders if folder + DATA_MEMBER in members]
    return found[0] if len(found) == 1 else None


def is_policy_file(file: Glimpse) -> bool:
    """Whether a policy's own ``save`` wrote it: a torch file with a state dict and a dummy schedule."""
    pickles = [name for name in file.members if re.fullmatch(r"[^/]+/data\.pkl", name)]
    if not (pickles and file.starts(rb"PK.{,400}X\n\0\0\0state_dict")):
        return False
    with archives.open_archive(file.path, file.path) as archive, archives.reading(file.path):
        is_small = archive.getinfo(pickles[0]).file_size < _MAX_POLICY_PICKLE_BYTES
        return is_small and b"_dummy_schedule" in archives.read_member(archive, pickles[0])


def _may_be_a_model(path: Path) -> bool:
    """The Zoo also puts its training logs into a zip. A damaged one may be anything."""
    with suppress(InputError):
        return not (members := Glimpse(path).members) or model_folder(members) is not None
    return True


class _Listing:
    """A folder's contents by name, sorted out once for all the zips in it."""

    def __init__(self, folder: Path) -> None:
        pickles = sorted(folder.glob("*.pkl"))
        self.folders = sorted(folder.glob("*/"))
        self.zips = {_plain(file.stem) for file in folder.glob("*.zip") if _may_be_a_model(file)}
        self.by_owner: dict[str, list[Path]] = {}
        self.series: set[str] = set()
        for file in filter(lambda file: is_statistics_name(file.name), pickles):
            for owner in _owners(file.stem):
                self.by_owner.setdefault(owner, []).append(file)
            self.series |= _owners(_series(file) or "")
        self.unnumbered = [file for file in pickles if _series(file) is None]
        self.unprovided = self.zips - self.by_owner.keys()


_listing = by_folder(_Listing)


def find_side_files(path: Path) -> SideFiles:
    """The side files of the zip at ``path``. Only a name makes statistics its own."""
    folders, name, series = [*_zoo_folders(path), path.parent], _plain(path.stem), _series(path)
    *zoo, beside = listings = list(map(_listing, folders))
    other_steps = series is not None and any(_plain(series) in each.series for each in listings)
    own = [file for each in listings for file in each.by_owner.get(name, [])]
    unnamed = [] if other_steps else next((each.by_owner[""] for each in listings if "" in each.by_owner), [])
    best = own or unnamed
    statistics = best[0] if len(best) == 1 else None
    unclaimed = [
        file
        for each in ([] if statistics or other_steps else listings)
        for file in each.unnumbered
        if (is_statistics_name(file.name) or (each is beside and is_vecnormalize(file)))
        and not any(owner in beside.zips for owner in (_owners(file.stem) or {_plain(file.stem)}) - {name})
    ]
    provided = {name, *(owner for each in zoo for owner in each.by_owner)}
    return SideFiles(
        statistics=statistics,
        sharers=len(beside.unprovided) - len(provided & beside.unprovided) if statistics and not own else 0,
        other_steps=other_steps,
        candidates=() if statistics else tuple(best or unclaimed),
        arguments=_first_file(folders, ZOO_ARGUMENTS),
        config=_first_file(folders, ZOO_CONFIG),
    )


def candidates(path: Path) -> list[Path]:
    """Every file whose content or presence could change how the zip at ``path`` loads."""
    files = find_side_files(path)
    return [file for file in (files.statistics, files.arguments, files.config, *files.candidates) if file]


def is_statistics_name(name: str) -> bool:
    """Whether a file is named as VecNormalize pickles are."""
    return name.endswith(".pkl") and _STATISTICS_WORD.search(_plain(name)) is not None


def usual_statistics_name(path: Path) -> str:
    """What the statistics of the zip at ``path`` would be called."""
    if _STEP_NAME.fullmatch(path.stem):
        return re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1.pkl", path.stem)
    return "vecnormalize.pkl"


def _zoo_folders(path: Path) -> list[Path]:
    """The Zoo names its folder after the env, as it does the final model; best and periodic models share it."""
    if (path.parent / path.stem).is_dir():
        return [path.parent / path.stem]
    folders = _listing(path.parent).folders
    found = [folder for folder in folders if (folder / ZOO_CONFIG).is_file() and (folder / ZOO_ARGUMENTS).is_file()]
    from_zoo = path.stem == "best_model" or _STEP_NAME.fullmatch(path.stem)
    return found if len(found) == 1 and (from_zoo or path.stem.startswith(found[0].name)) else []


def _first_file(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _plain(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())


def _owners(stem: str) -> set[str]:
    """The rest of a statistics file's name, which is that of its zip, or empty. The zip's may hold the word too."""
    name = _plain(stem)
    return {name[: word.start()] + name[word.end() :] for word in _STATISTICS_WORD.finditer(name)}


def _series(file: Path) -> str | None:
    numbered = _STEP_NAME.fullmatch(file.stem)
    return numbered[1] if numbered else None
