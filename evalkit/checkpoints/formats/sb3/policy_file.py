"""The file that a policy's own ``save`` writes: its tensors and its constructor's arguments, but not its class."""

from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.imports import import_object
from evalkit.checkpoints.formats.sb3.saved import SavedModel
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME, recorded_space
from evalkit.checkpoints.safe_io.unpickle import load_torch

# By the first of these with which some tensor's name starts.
_CLASSES = {
    "lstm_actor.": "sb3_contrib.common.recurrent.policies.RecurrentActorCriticPolicy",
    "value_net.": "stable_baselines3.common.policies.ActorCriticPolicy",
    "q_net.": "stable_baselines3.dqn.policies.DQNPolicy",
    "quantile_net.": "sb3_contrib.qrdqn.policies.QRDQNPolicy",
    "actor_target.": "stable_baselines3.td3.policies.TD3Policy",
    "actor.": "stable_baselines3.sac.policies.SACPolicy",
}
_MASKABLE = "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy"


def read_policy(path: Path, trust: bool) -> SavedModel:
    """Every name in it stays a stand-in, except that with ``trust`` a custom activation or extractor is imported."""
    payload = load_torch(path, [ANY_NAME])
    with archives.reading(path):
        weights, data = dict(payload["state_dict"]), payload["data"]
        found = next((name for start, name in _CLASSES.items() if any(key.startswith(start) for key in weights)), None)
        if found is None:
            hint = "Load it in a function that returns its predict(), and give that as policy=module:factory."
            raise InputError(f"{path} is a Stable-Baselines3 policy of a class that evalkit cannot rebuild", hint)
        options = data | {
            key: _class(data[key], trust) for key in ("activation_fn", "features_extractor_class") if key in data
        }
        if recurrent := [part for key, part in weights.items() if key.startswith("lstm_actor.weight_hh")]:
            options |= {"lstm_hidden_size": recurrent[0].shape[1], "n_lstm_layers": len(recurrent)}
        return SavedModel(
            name=str(path),
            # Only the maskable policy has no gSDE to record.
            policy_class=_MASKABLE if found == _CLASSES["value_net."] and "use_sde" not in data else found,
            options=options,
            attributes={},
            weights=weights,
            observation_space=recorded_space(data["observation_space"], path),
            action_space=recorded_space(data["action_space"], path),
            rollout_steps=None,
        )


def _class(recorded: StandIn, trust: bool) -> Any:
    is_stock = recorded.name.startswith(("torch.", "stable_baselines3."))
    return import_object(recorded.name) if trust and not is_stock else f"<class '{recorded.name}'>"
