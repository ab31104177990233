"""Finds and imports the installed plugins, and keeps what they and the caller's own code have registered."""

import os
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, NamedTuple

from evalkit._util.errors import Notice, describe_exception
from evalkit._util.files import sha256_of

GROUP = "evalkit.plugins"


class Plugin(NamedTuple):
    """An entry point, the module that it names, and the distribution that it came with."""

    name: str
    module: str
    package: str
    version: str


class Addition(NamedTuple):
    """Something that was registered.

    Attributes:
        plugin: None if ``module`` is the caller's own.
        origin: Tells it from another that had this name in an earlier run.
        rival: Another module that has registered the same name, which then stands for neither.
    """

    value: Any
    module: str
    plugin: Plugin | None
    origin: str
    rival: str = ""


_added: dict[tuple[str, str], Addition] = {}
_imported: dict[Plugin, str | None] = {}
_complaints: dict[str, str] = {}


def installed() -> dict[Plugin, str | None]:
    """Import every plugin. Gives for each why it failed, or None."""
    plugins = _entry_points(tuple(sys.path))
    for plugin in (plugin for plugin in plugins if plugin not in _imported):
        _imported[plugin] = None
        try:
            with redirect_stdout(sys.stderr):
                import_module(plugin.module)
        except (Exception, SystemExit) as error:
            _imported[plugin] = describe_exception(error)
            for key in [key for key, each in _added.items() if each.plugin == plugin]:
                del _added[key]
    return {plugin: _imported[plugin] for plugin in plugins}


def additions(kind: str) -> dict[str, Addition]:
    """All of one kind that plugins and the caller have registered, by name."""
    present = installed()
    return {name: each for (own, name), each in _added.items() if own == kind and each.plugin in (None, *present)}


def addition(kind: str, name: str) -> Addition | None:
    """What has been registered under this name so far. It imports nothing."""
    return _added.get((kind, name))


def summary(plugin: Plugin) -> str:
    """What an imported plugin adds, in words."""
    added = [
        "presets" if kind == "presets" else f"{kind} {name}"
        for (kind, name), each in _added.items()
        if each.plugin == plugin
    ]
    return "nothing: it cannot be imported" if _imported[plugin] else ", ".join(dict.fromkeys(added)) or "nothing"


def complain(about: str, what: str, error: BaseException) -> None:
    """Note something that went wrong in a plugin, and that evalkit went on from."""
    _complaints.setdefault(about, f"{what}: {describe_exception(error)}")


def failures() -> list[str]:
    """A warning for each plugin that was asked for and cannot be imported, and each complaint since the last call."""
    texts = [
        f"The plugin {plugin.name} ({plugin.module}, of {plugin.package} {plugin.version}) cannot be imported: {why}. "
        "Its checkpoints are not recognised, and a sweep of a folder leaves them out."
        for plugin, why in _imported.items()
        if why and plugin in _entry_points(tuple(sys.path))
    ]
    texts += [
        f"{each.module} and {each.rival} both add the {' '.join(key)}." for key, each in _added.items() if each.rival
    ]
    while _complaints:
        texts.append(_complaints.popitem()[1])
    return [Notice("plugin", text) for text in texts]


def add(kind: str, name: str, value: Any, module: str) -> None:
    """Register ``value`` for the code in ``module``, which may replace its own and nobody else's."""
    earlier = _added.get((kind, name))
    if earlier and earlier.module != module:
        _added[kind, name] = earlier._replace(rival=module)
        return
    kin = [each for each in _entry_points(tuple(sys.path)) if each.module.split(".")[0] == module.split(".")[0]]
    plugin = max(kin, key=lambda each: (f"{module}.".startswith(f"{each.module}."), len(each.module)), default=None)
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    code = sha256_of(file)[:8] if file.is_file() else os.urandom(4).hex()  # a notebook's code has no file
    _added[kind, name] = Addition(value, module, plugin, f"{name} from {plugin.package if plugin else code}")


class OwnAdditions:
    """Unpickling this in another process registers there what the caller's own code has registered here."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, ({key: each for key, each in _added.items() if each.plugin is None},)


def _adopt(own: dict[tuple[str, str], Addition]) -> None:
    _added.update(own)


@cache
def _entry_points(path: tuple[str, ...]) -> list[Plugin]:
    found = metadata.entry_points(group=GROUP)
    return sorted(Plugin(each.name, each.module, each.dist.name, each.dist.version) for each in found if each.dist)
