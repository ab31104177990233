"""Why a state dict cannot be played as it is, and what there is evidence for."""

import shlex
from pathlib import Path
from typing import get_args

from gymnasium import spaces

from evalkit._util.errors import InputError, one_of
from evalkit._util.wording import counted, listed
from evalkit.checkpoints import nearby_source
from evalkit.checkpoints.formats.signs import sidecar_path
from evalkit.checkpoints.formats.state_dict import layer_orders
from evalkit.checkpoints.formats.state_dict.candidates import Candidates
from evalkit.checkpoints.formats.state_dict.chains import find_chains
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import has_word, last_part, role_of
from evalkit.checkpoints.normalizers.choose import saved_statistics
from evalkit.checkpoints.normalizers.files import statistics_beside
from evalkit.checkpoints.questions import OPEN, as_settings, named_as_critic, question
from evalkit.checkpoints.weights import Weights
from evalkit.core.spaces import leaves
from evalkit.policies.network.features import FlatFeatures
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.policy import Activation, PolicySettings

FACTORY_HINT = "Any architecture loads as policy=module:factory with policy.weights set to this file."
MOST_KEYS = 12


def noted_activation(weights: Weights) -> str:
    """The hidden activation among the saved arguments, if they name exactly one. Otherwise the choices."""
    known = {name.replace("_", ""): name for name in get_args(Activation)}
    noted = {
        known.get(last_part(str(value)).lower().replace("_", "").removesuffix("()"))
        for name, value in weights.values.items()
        if has_word(name, "activation|nonlinearity") and not has_word(name, "out(put)?|final|last|head|mu")
        if not role_of(name)
    }
    return (noted.pop() if len(noted) == 1 else None) or OPEN["policy.activation"]


def unsaid(
    weights: Weights, candidates: Candidates, unknown: dict[str, str], task: Task, settings: PolicySettings
) -> InputError:
    """The question for the ``unknown`` settings."""
    chain, details, notes = layer_orders.layers_in(next(iter(candidates.by_key.values()))), "", []
    if not candidates.settled:
        details = f": {candidates.doubt}" if candidates.doubt else ". It can be read as:"
        for key, reading in list(candidates.by_key.items())[:MOST_KEYS]:
            details += f"\n  policy.key={key}   {layer_orders.describe(reading, settings.activation)}"
    if unknown.get("policy.squash") == one_of(["beta"]):
        details += "\nIt has the two heads of a Beta distribution."
        notes.append("policy.squash=beta is right if alpha and beta are 1 + softplus of those, and the mean is played.")
    if "policy.head" in unknown:
        details += f"\nIt has {chain[-1].outputs} outputs for {task.env_id}'s {task.action_space.n} actions."  # type: ignore[attr-defined]
    if unknown.get("policy.activation") not in (None, OPEN["policy.activation"]):
        notes.append(f"The arguments saved in it name {unknown['policy.activation']}.")
    if named_as_critic(Path(weights.source).stem, isinstance(task.action_space, spaces.Discrete)):
        notes.append("The file is named like a critic. If it is one, give the actor's file instead.")
    error = question(weights.source, unknown, details, notes)
    return needs_class(error, weights, [layer.name for layer in chain], task, settings)


def needs_class(
    error: InputError, weights: Weights, names: list[str], task: Task, settings: PolicySettings
) -> InputError:
    """The error, with what the user's source nearby says of the layers or tensors called ``names``.

    A class that can be run as it is becomes the suggestion, since it knows all that a state dict leaves out. If it
    leaves something open too, the error's own question stays: the same word may need another answer for a class. But
    no answer is asked for where the class shows that none would be right.
    """
    path = Path(weights.source)
    found = nearby_source.definitions(weights, names, isinstance(task.action_space, spaces.Discrete))
    if not found:
        return error
    also = _of_observations(weights, found, task, settings)
    asked = dict(setting.split("=", 1) for setting in error.retry_with)
    is_mixed = "policy.activation" in asked and all(each.is_mixed for each in found)
    has_cell = any("weight_hh" in name for name in weights.tensors)
    is_no_chain = bool(asked) and (is_mixed or (not has_cell and all(each.is_recurrent for each in found)))
    asked = {} if is_no_chain else asked and asked | also
    lines = [
        f"{each.file} defines {each.name} with these layer names. It mentions "
        f"{listed(each.activations, 6) or 'no activation'}{', and its file normalises observations' * each.normalizes}."
        for each in found[:3]
    ]
    if is_no_chain:
        reason = "has several activations between its layers" if is_mixed else "takes a recurrent state"
        lines.append(f"That class {reason}, so a chain of layers with one policy.activation would not act like it.")
    if any(isinstance(leaf, spaces.Box) for leaf in leaves(task.action_space)):
        also["policy.squash"] = OPEN["policy.squash"]
    targets = [each.target for each in found[:3] if each.target]
    target = targets[0] if len(found) == 1 and targets else one_of(targets or ["module:Class"])
    own = as_settings({"policy": target, "policy.weights": str(path)} | also)
    # What the user has set, perhaps in a file beside the checkpoint, would not mean the same for a class.
    is_untouched = settings == PolicySettings(settings.path) and not sidecar_path(path).exists()
    is_unscaled = len(task.observation_space.shape or ()) > 1 and not found[0].scales_pixels
    obstacle = found[0].obstacle or "see that it gets observations scaled as in training" * is_unscaled
    runs = len(found) == 1 and targets and found[0].is_near and not obstacle
    how = ["For the class, policy.squash is what remains to be done after forward(): clip, if that gives the action."]
    how *= "policy.squash" in also
    if runs and is_untouched and not (asked and also):
        lines += [f"To play the file without it, add: {' '.join(as_settings(asked))}"] * bool(asked)
        return InputError(error.message, "\n".join([*lines, *how, "To import and play that class:"]), own)
    first = f"{obstacle}. Then " * bool(obstacle)
    lines += [f"To import and play it, {first}give this in place of the policy settings: {shlex.join(own)}", *how]
    return InputError(error.message, "\n".join([*lines, "" if is_no_chain else error.hint]).strip(), as_settings(asked))


def _of_observations(
    weights: Weights, found: list[nearby_source.Definition], task: Task, settings: PolicySettings
) -> dict[str, str]:
    """What the files and the source nearby leave open about how observations were normalised."""
    if settings.normalizer is not None:
        return {}
    if saved := saved_statistics(weights, set(), settings):
        is_open = saved.lacks_clip and settings.normalizer_clip is None and any(each.clips for each in found)
        return {"policy.normalizer_clip": one_of(["NUMBER", "inf"])} if is_open else {}
    files = statistics_beside(Path(weights.source), FlatFeatures(task.observation_space).size)[:3]
    is_open = bool(files) or any(each.normalizes for each in found)
    return {"policy.normalizer": one_of([*(map(str, files) if files else ["FILE"]), "none"])} if is_open else {}


def misfit(weights: Weights, layers: list[Layer], task: Task, error: MisfitError) -> InputError:
    """``error``, unless the file shows a likelier cause than the wrong environment."""
    chains = find_chains([layer for layer in layers if layer.kind != "PReLU"], None)
    size, actions = FlatFeatures(task.observation_space).size, spaces.flatdim(task.action_space)
    if chains and all(chain[-1].outputs == 1 and chain[0].inputs in (size, size + actions) for chain in chains):
        reads = "an observation" if chains[0][0].inputs == size else "as many numbers as an observation and an action"
        return InputError(
            f"{weights.source} looks like a critic: it reads {reads}, and gives one number, where a policy for "
            f"{task.env_id} reads {size} and gives {counted(actions, 'numbers')}",
            f"Give the actor's file. If that one number does choose the action, load the class. {FACTORY_HINT}",
        )
    if any(chain[0].kind == "Convolutions" for chain in chains):
        return MisfitError(error.message, "The atari preset makes such frames; env.id picks the game.")
    return error
