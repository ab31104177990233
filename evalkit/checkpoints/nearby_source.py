"""Finds the class that a state dict came from in the Python files around it. They are parsed, and never run."""

import ast
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import Path

from evalkit._util.files import read_text
from evalkit._util.wording import listed
from evalkit.checkpoints.arguments import is_told
from evalkit.checkpoints.names import joined, unwrapped
from evalkit.checkpoints.questions import named_as_critic
from evalkit.checkpoints.weights import Weights
from evalkit.policies.network.carrying import STATE_NAME
from evalkit.policies.network.layers import ACTIVATIONS

_PARENTS, _MAX_FOLDERS, _MAX_FILES, _MAX_BYTES = 3, 100, 400, 2**18
_ACTIVATIONS = {name.replace("_", ""): name for name in (*ACTIVATIONS, "prelu") if name != "none"} | {"swish": "silu"}
_WITH_WEIGHTS = r"Linear|Conv\dd|LayerNorm|BatchNorm\dd|PReLU|(LSTM|GRU|RNN)(Cell)?"
_ALSO_AT_THE_END = {"tanh", "sigmoid", "softplus"}
_DRAWS = r"r?sample|randn?(_like)?|multinomial|normal_?"
_MODULES = r"Module|Sequential|Model|Net(work)?$|Policy$"
_SCRIPT_CALLS = r"train\w*|learn|run|main|fit|parse_args|save|init"
_SCRIPT = "put its file's script under `if __name__ == '__main__':`, or importing it will run that"
_NORMALISERS = r"NormalizeObservation|VecNormalize|RunningMeanStd|ZFilter|(obs|state)_(rms|norm\w*|mean)|running_state"


@dataclass(frozen=True)
class Definition:
    """A class whose attributes are the layers of a state dict.

    Attributes:
        target: Its ``module:Class``, if there is one that leads to this file.
        obstacle: What its user must see to before it plays as in training, if the source shows anything.
        is_near: It lies where the checkpoint's own source would.
        is_mixed: It has several activations between its layers.
        is_recurrent: Its ``forward`` takes a state.
        normalizes: Its file speaks of observation statistics.
        clips: Its file clips a quotient, as one does with normalised observations.
    """

    file: Path
    name: str
    activations: list[str]
    target: str | None
    obstacle: str
    is_near: bool
    is_mixed: bool
    is_recurrent: bool
    normalizes: bool
    clips: bool
    scales_pixels: bool


def folders_around(path: Path) -> list[Path]:
    """A checkpoint's folder and a few above it, up to its repository's top, but no folder that all users share."""
    folders = []
    for folder in islice(path.absolute().parents, _PARENTS + 1):
        if folder == folder.parent or folder.stat().st_mode & 0o1000:
            break
        folders.append(folder)
        if (folder / ".git").exists() or folder == Path.cwd():
            break
    return folders


def module_folder(name: str, path: Path) -> Path | None:
    """Where a module that is not installed is taken from: the working directory, or else around the weights."""
    top, folders = name.partition(".")[0], [Path.cwd(), *folders_around(path)]
    spec = PathFinder.find_spec(top)
    if top in sys.stdlib_module_names or (spec and spec.origin and Path(spec.origin).parent not in folders):
        return None
    files = (f"{name.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py"))
    return next((folder for file in files for folder in folders if (folder / file).is_file()), None)


def definitions(weights: Weights, names: list[str], is_discrete: bool) -> list[Definition]:
    """The nearest classes that have the layers called ``names`` as attributes, and no layer that the file lacks."""
    path, levels = Path(weights.source), list(_attribute_levels(weights, names))
    roots = list(dict.fromkeys([*folders_around(path), Path.cwd()]))
    below = (sorted(root.glob("[!._]*/"))[:_MAX_FOLDERS] for root in roots)
    groups = [*([root] for root in roots), *([each for each in folders if each not in roots] for folders in below)]
    budget = _MAX_FILES if levels and path.is_file() else 0
    for position, folders in enumerate(groups):
        files = list(islice((file for folder in folders for file in sorted(folder.glob("*.py"))), budget))
        budget -= len(files)
        for attributes in levels:
            is_near = position < len(roots)
            found = [each for file in files for each in _defined_in(file, attributes, names, path, is_near)]
            if found := [each for each in found if not named_as_critic(each.name, is_discrete)]:
                return found
    return []


def _attribute_levels(weights: Weights, names: list[str]) -> Iterator[set[str]]:
    """The attributes of each module that holds all of ``names``, the innermost first."""
    origin = next((weights.origins[name] for name in weights.tensors if name.startswith(names[-1])), "")
    saved = [unwrapped(name) for name in weights.under(origin) if weights.origins[joined(origin, name)] == origin]
    paths = [unwrapped(name.removeprefix(origin)).strip(".").split(".") for name in names]
    for depth in reversed(range(min(map(len, paths)))):
        if len({tuple(parts[:depth]) for parts in paths}) == 1:
            inside = [parts for name in saved if (parts := name.split("."))[:depth] == paths[0][:depth]]
            attributes = {re.sub(r"^_\w+?(?=__)", "", parts[depth]) for parts in inside if parts[depth:]}
            if all(map(str.isidentifier, attributes)) and not attributes <= {"weight", "bias"}:
                yield attributes


def _defined_in(file: Path, attributes: set[str], layers: list[str], path: Path, is_near: bool) -> Iterator[Definition]:
    # A file that is not Python 3, or is nested past the parser's limits, is no evidence.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        text = read_text(file) if file.is_file() and file.stat().st_size <= _MAX_BYTES else ""
        tree = ast.parse(text if all(name in text for name in (*attributes, "torch")) else "")
        defined = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
        for own in (node for node in defined.values() if isinstance(node, ast.ClassDef)):
            bases = [base for name in _names(own.bases) if isinstance(base := defined.get(name), ast.ClassDef)]
            body = [node for each in (*bases, own) for node in each.body]
            methods = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
            start = methods["__init__"].body if "__init__" in methods else []
            parents = _names(parent for each in (*bases, own) for parent in each.bases)
            is_module = "forward" in methods or any(re.search(_MODULES, name) for name in parents)
            if not (is_module and _layers_made(start) <= attributes <= _assigned(body)):
                continue
            used = [*body, *(defined[name] for name in _names(body) & defined.keys() if name != own.name)]
            hidden = _activations(used) - _ALSO_AT_THE_END | _activations(_before_the_end(body, layers))
            taken = [each.arg for each in methods["forward"].args.args[2:]] if "forward" in methods else []
            yield Definition(
                file=file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file,
                name=own.name,
                activations=sorted(_activations(used)),
                target=(module := _module_name(file, path)) and f"{module}:{own.name}",
                obstacle=_SCRIPT if _is_script(tree, defined) else _obstacle(methods),
                is_near=is_near,
                is_mixed=len(hidden) > 1,
                is_recurrent=any(map(STATE_NAME.fullmatch, taken)),
                normalizes=any(re.fullmatch(_NORMALISERS, name) for name in _names([tree])),
                clips=any(map(_clips_a_quotient, _nodes([tree]))),
                scales_pixels=any(getattr(node, "value", None) == 255 for node in _nodes(body)),
            )


def _nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for root in roots for node in ast.walk(root))


def _names(roots: Iterable[ast.AST]) -> set[str]:
    return {name for node in _nodes(roots) if (name := getattr(node, "id", getattr(node, "attr", None)))}


def _activations(roots: Iterable[ast.AST]) -> set[str]:
    words = {name.lower().replace("_", "") for name in _names(roots)}
    return {_ACTIVATIONS[word] for word in words & _ACTIVATIONS.keys()}


def _before_the_end(body: list[ast.stmt], layers: list[str]) -> Iterator[ast.AST]:
    """The assignments that name a hidden layer and not the last, and all but the end of each Sequential."""
    last = set(layers[-1].split("."))
    hidden = {part for name in layers for part in name.split(".")} - last
    for node in _nodes(body):
        if isinstance(node, ast.Assign) and hidden & (named := _names([node])) and not last & named:
            yield node
        elif isinstance(node, ast.Call) and "Sequential" in _names([node.func]):
            yield from node.args[:-1]


def _clips_a_quotient(node: ast.AST) -> bool:
    is_clip = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("clip", "clamp", "clamp_")
    return is_clip and any(isinstance(inner, ast.Div) for inner in ast.walk(node))


def _assigned(body: list[ast.stmt]) -> set[str]:
    """The attributes that are set, or registered by name."""
    nodes = list(_nodes(body))
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.args]
    registered = [call.args[0] for call in calls if re.match("register_|add_module", getattr(call.func, "attr", ""))]
    stored = {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    return stored | {str(node.value) for node in registered if isinstance(node, ast.Constant)}


def _layers_made(start: list[ast.stmt]) -> set[str]:
    """The attributes that hold weights whatever the arguments."""
    plain = [node for node in start if isinstance(node, ast.Assign)]
    return _assigned(
        [node for node in plain if any(re.fullmatch(_WITH_WEIGHTS, name) for name in _names([node.value]))]
    )


def _is_script(tree: ast.Module, defined: Iterable[str]) -> bool:
    """Whether importing it would do more than define things."""
    run = [node for node in tree.body if not isinstance(node, ast.ClassDef | ast.FunctionDef)]
    run = [node for node in run if not (isinstance(node, ast.If) and "__name__" in _names([node.test]))]
    called = _names(node.func for node in _nodes(run) if isinstance(node, ast.Call))
    loops = any(isinstance(node, ast.For | ast.While | ast.With) for node in _nodes(run))
    return loops or any(name in defined or re.fullmatch(_SCRIPT_CALLS, name) for name in called)


def _obstacle(methods: dict[str, ast.FunctionDef]) -> str:
    forward = methods.get("forward")
    if forward is None or len(forward.args.args) < 2 or "__init__" not in methods:
        return "give it a forward() from an observation to the action"
    start = methods["__init__"].args
    arguments = [each.arg for each in (*start.args[1:], *start.kwonlyargs)]
    required = len(start.args) - 1 - len(start.defaults)
    if untold := [name for at, name in enumerate(arguments) if not is_told(name, has_default=at >= required)]:
        return f"add what training gave as {listed([f'policy.kwargs.{name}' for name in untold], 8)}"
    if any(re.fullmatch(_DRAWS, name) for name in _names([forward])):
        return "see that forward() gives the most likely action, and no sample"
    needs_more = not all(STATE_NAME.fullmatch(each.arg) for each in forward.args.args[2:])
    return "see that forward() needs only an observation and a recurrent state" * needs_more


def _module_name(file: Path, path: Path) -> str | None:
    for root in (root for root in (Path.cwd(), *folders_around(path)) if file.is_relative_to(root)):
        parts = file.relative_to(root).with_suffix("").parts
        if all(map(str.isidentifier, parts)) and module_folder(".".join(parts), path) == root:
            return ".".join(parts)
    return None
