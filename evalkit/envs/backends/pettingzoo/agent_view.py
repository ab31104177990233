"""``policy.wrappers`` in a game: Gymnasium's wrappers, around what one agent sees and does."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from evalkit.core.spaces import leaves, supported_space
from evalkit.envs.backends.gymnasium.gym_compat import step_parts
from evalkit.envs.backends.gymnasium.layers import layers_of
from evalkit.envs.backends.pettingzoo.table import Outcome
from evalkit.envs.lineup import Agent
from evalkit.envs.wrapping import wrapped, wrapper_named


class _Replay(gymnasium.Env):
    """Gives the wrappers the outcome of a move that has been made."""

    played: Any = None
    outcome: Outcome | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        assert self.outcome
        return self.outcome.observation, dict(self.outcome.info)

    def step(self, action: Any) -> Any:
        outcome, self.outcome = self.outcome, None
        if outcome is None or not all(map(np.array_equal, leaves(action), leaves(self.played))):
            raise ValueError(
                "in a game, a policy's wrappers must take one step for each move, and change actions only as a "
                "deterministic ActionWrapper does"
            )
        return outcome._replace(info=dict(outcome.info))


class AgentView:
    """For one game. The wrappers go around "observation", if a mask stands beside that.

    A wrapper cannot wait in its ``step`` while the others move. So it is stepped when the agent's next turn comes.

    Attributes:
        agent: The spaces that the policy has.
    """

    def __init__(self, agent: Agent, wrappers: Sequence[Any]) -> None:
        space: Any = agent.observation_space
        self._holds_mask, self._replay, self._chosen = agent.holds_mask, _Replay(), list[Any]()
        self._replay.observation_space = space["observation"] if agent.holds_mask else space
        self._replay.action_space = agent.action_space
        self._view = wrapped(self._replay, list(map(wrapper_named, wrappers)))
        self._changers = [each for each in layers_of(self._view) if isinstance(each, gymnasium.ActionWrapper)]
        if self._changers and agent.holds_mask:
            raise ValueError("a wrapper that changes actions would leave the game's action mask behind")
        seen = supported_space(self._view.observation_space)
        seen = spaces.Dict({**space.spaces, "observation": seen}) if agent.holds_mask else seen
        self.agent, self.keeps_actions = Agent(seen, supported_space(self._view.action_space)), not self._changers

    def see(self, outcome: Outcome, seed: int) -> Any:
        whole = outcome.observation
        self._replay.outcome = outcome._replace(observation=whole["observation"]) if self._holds_mask else outcome
        seen = step_parts(self._view.step(self._chosen.pop()))[0] if self._chosen else self._view.reset(seed=seed)[0]
        return {**whole, "observation": seen} if self._holds_mask else seen

    def do(self, action: Any) -> Any:
        """The action as the game takes it."""
        self._chosen = [action]
        for wrapper in self._changers:
            action = wrapper.action(action)
        self._replay.played = action
        return action
