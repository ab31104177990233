"""Which environments are known so well that no trial is needed."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from evalkit.envs.backends.gymnasium.layers import PLAIN_WRAPPERS, layers_of

# A seeded reset of these leaves nothing of the last episode.
_RESET_CLEANLY = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "gymnasium.envs.mujoco.", "ale_py.")
# These follow their seed on a fresh instance. Box2D's world keeps a trace of earlier episodes.
_NEED_FRESH = ("gymnasium.envs.box2d.", "minigrid.", "evalkit.envs.benchmarks.dmc")
_OWN_WRAPPERS = "evalkit.envs.wrappers."


def known_way(source: Any, env: gymnasium.Env, kwargs: dict[str, Any]) -> str | None:
    """How instances of a stock environment may play side by side: "reused" or "fresh". None for any other."""
    if not isinstance(source, EnvSpec) or (
        "map_name" in kwargs and not kwargs["map_name"] and kwargs.get("desc") is None
    ):
        return None  # FrozenLake without a map draws one when it is made
    *wrappers, innermost = layers_of(env)
    entry = source.entry_point
    makers = [entry if isinstance(entry, str) else f"{getattr(entry, '__module__', '')}.", type(innermost).__module__]
    added = [type(layer).__module__ for layer in wrappers if type(layer) not in PLAIN_WRAPPERS]
    if all(maker.startswith(_RESET_CLEANLY) for maker in makers) and all(
        f"{each}.".startswith(_OWN_WRAPPERS) for each in added
    ):
        return "reused"
    is_stock = all(maker.startswith((*_RESET_CLEANLY, *_NEED_FRESH)) for maker in makers)
    return "fresh" if is_stock and all(each.startswith((_OWN_WRAPPERS, "minigrid.")) for each in added) else None
