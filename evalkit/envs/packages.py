"""Finds the package that would register an id, by reading its source and running none of it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from evalkit._util.errors import InputError

# Packages that make up their ids as they run, or that may not be installed: the ids, and what to install.
_WELL_KNOWN = {
    "highway_env": (r"(highway|merge|roundabout|parking|intersection|racetrack|two-way|u-turn|exit)-.*", "highway-env"),
    "gymnasium_robotics": (r"(Fetch|Hand(Reach|Manipulate)|AdroitHand|(Point|Ant)Maze|Franka).*", "gymnasium-robotics"),
    "panda_gym": (r"Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip).*", "panda-gym"),
    "miniworld": (r"MiniWorld-.*", "miniworld"),
    "shimmy": (r"dm_control/.*", "shimmy"),
}
_REGISTERS = re.compile(rb"\bgym[\w.]*\.register\(|\bfrom gymnasium[\w.]* import [\w\s,(]*\bregister\b")
_MOST_FILES, _MOST_BYTES = 2000, 2**20


def unimported(env_id: str) -> InputError | None:
    """The error for an id that some package registers when it is imported, if one seems to."""
    known = next((name for name, (ids, _) in _WELL_KNOWN.items() if re.fullmatch(ids, env_id)), None)
    module = known or next(_modules_naming(env_id), None)
    if module is None:
        return None
    is_there = find_spec(module.partition(".")[0])
    hint = "Name that too:" if is_there else f"Install it with `pip install {_WELL_KNOWN[module][1]}`, and name it:"
    return InputError(f"{env_id} is unknown until {module} is imported", hint, [f"env={module}:{env_id}"])


def _modules_naming(env_id: str) -> Iterator[str]:
    """Those that use Gymnasium's register, and quote the id up to its version, which a format may add."""
    family = re.sub(r"-v\d+$", "", env_id)
    quoted = re.compile(rf"""["']{re.escape(family)}(-v|\{{)""".encode())
    for package, folder in _packages_on_gymnasium() if family != env_id else ():
        for file in islice(folder.rglob("*.py") if folder.is_dir() else [folder], _MOST_FILES):
            with suppress(OSError), file.open("rb") as source:
                if quoted.search(text := source.read(_MOST_BYTES)) and _REGISTERS.search(text):
                    parts = file.relative_to(folder).with_suffix("").parts if folder.is_dir() else ()
                    yield ".".join((package, *parts)).removesuffix(".__init__")


def _packages_on_gymnasium() -> Iterator[tuple[str, Path]]:
    for each in metadata.distributions():
        if each.name != "evalkit" and any(re.match(r"(?i)gymnasium\b[^;]*$", line) for line in each.requires or ()):
            tops = {file.parts[0].removesuffix(".py") for file in each.files or ()} | {each.name.replace("-", "_")}
            for name in sorted(filter(str.isidentifier, tops | set((each.read_text("top_level.txt") or "").split()))):
                with suppress(ValueError):
                    if spec := find_spec(name):
                        places = spec.submodule_search_locations or filter(None, [spec.origin])
                        yield from ((name, Path(place)) for place in places)
