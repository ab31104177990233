"""Gymnasium's spaces, from their stand-ins in a pickle."""

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space

from evalkit._util.errors import InputError
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn

SPACE_CLASSES = r"gym(nasium)?\.(spaces|utils\.seeding)\.[\w.]+"
ANY_NAME = r".*"


def recorded_space(recorded: StandIn, name: object) -> Space:
    """The Gymnasium space that a pickled one, of any version of gym or Gymnasium, stands for."""
    kind, state = recorded.name.rpartition(".")[2], recorded.state
    if kind == "Box":
        return spaces.Box(state["low"], state["high"], dtype=np.dtype(state["dtype"]).type)
    if kind == "Discrete":
        return spaces.Discrete(int(state["n"]), start=int(state.get("start", 0)))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(state["nvec"])
    if kind == "MultiBinary":
        return spaces.MultiBinary(state["n"])
    if kind == "Dict":
        return spaces.Dict([(key, recorded_space(part, name)) for key, part in state["spaces"].items()])
    raise InputError(
        f"{name} uses a {recorded.name} space", "evalkit reads the spaces that Stable-Baselines3 supports."
    )
