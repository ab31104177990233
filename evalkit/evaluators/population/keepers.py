"""Pauses episodes as plain arrays, and takes them up again exactly. A deep copy of an environment does neither."""

from typing import Any

import numpy as np

from evalkit.envs.batched import SlotError
from evalkit.envs.maker import EnvMaker
from evalkit.envs.registry import find_env
from evalkit.envs.slot import SlotEnv
from evalkit.evaluators.population.state import Paused
from evalkit.policies.batching import take_rows
from evalkit.rollout.observers import Transition
from evalkit.rollout.slots import Slots
from evalkit.spaces import leaves, map_tree

_NO_REPLAY = (
    "the same seed and actions led somewhere else this time, so its paused episode cannot be restored. "
    "env_transfer needs an environment that draws all its randomness from the seed of its reset"
)


class Keeper:
    """Saves and restores the environments of a batch. It also observes the steps between the two.

    Attributes:
        method: Names the form of ``Paused.env_state`` in state files.
    """

    method: str

    def restore(self, env: Any, episodes: dict[int, Paused]) -> None:
        """Put each of these slots in the state of its episode. Called before each batch, even with none."""
        raise NotImplementedError

    def observe(self, transition: Transition) -> None:
        pass

    def pause(self, slots: Slots, count: int) -> list[Paused]:
        """The running episodes of the first ``count`` slots."""
        numbers = (column[:count].tolist() for column in (slots.env_seed, slots.returns, slots.length))
        observations = map(list, zip(*(leaf[:count].copy() for leaf in leaves(slots.observation)), strict=True))
        return list(map(Paused, *numbers, observations, self._env_states(slots, count)))

    def release(self, keep: list[Paused | None]) -> None:
        """Let go of whatever is held for episodes other than these."""

    def _env_states(self, slots: Any, count: int) -> list[list[np.ndarray]]:
        raise NotImplementedError


class ArrayKeeper(Keeper):
    """The vectorised tasks, whose state is a row of numbers."""

    method = "arrays"

    def restore(self, env: Any, episodes: dict[int, Paused]) -> None:
        rows = list(episodes)
        columns = np.array([episode.env_state[0] for episode in episodes.values()]).T
        for variable, values in zip(env.variables, columns, strict=bool(rows)):
            variable[rows] = values
        env.elapsed[rows] = [episode.length for episode in episodes.values()]

    def _env_states(self, slots: Any, count: int) -> list[list[np.ndarray]]:
        return [[row] for row in np.stack(slots.env.variables, 1)[:count]]


class MujocoKeeper(Keeper):
    """Gymnasium's own MuJoCo tasks, unwrapped, where they are not vectorised.

    The simulator's state is not enough: Ant, Humanoid and others begin a step by reading body positions, which the
    last step left one integration behind. So those are saved too.
    """

    method = "mujoco"

    def __init__(self, frame_skip: int) -> None:
        import mujoco

        self._mujoco, self._parts = mujoco, mujoco.mjtState.mjSTATE_INTEGRATION
        self._frame_skip = frame_skip

    def restore(self, env: Any, episodes: dict[int, Paused]) -> None:
        for slot, episode in episodes.items():
            env.reset_slots(np.array([slot]), np.array([episode.env_seed]))
            wrapped = env.slot_envs[slot].env
            model, data = wrapped.unwrapped.model, wrapped.unwrapped.data
            physics, data.xpos, data.xipos = episode.env_state
            self._mujoco.mj_setState(model, data, physics.copy(), self._parts)
            wrapped.set_wrapper_attr("_elapsed_steps", episode.length * self._frame_skip)

    def _env_states(self, slots: Any, count: int) -> list[list[np.ndarray]]:
        states = []
        for task in (slots.env.slot_envs[slot].env.unwrapped for slot in range(count)):
            physics = np.empty(self._mujoco.mj_stateSize(task.model, self._parts))
            self._mujoco.mj_getState(task.model, task.data, physics, self._parts)
            states.append([physics, task.data.xpos.copy(), task.data.xipos.copy()])
        return states


class ReplayKeeper(Keeper):
    """Any environment: its state is the running episode's actions, which are replayed from the episode's seed."""

    method = "replay"

    def __init__(self) -> None:
        self._restored: dict[int, Paused] = {}
        self._actions: list[list[np.ndarray]] = []

    def restore(self, env: Any, episodes: dict[int, Paused]) -> None:
        self._restored, self._actions = episodes, []
        for slot, episode in episodes.items():
            self._restore_one(env, slot, episode)

    def observe(self, transition: Transition) -> None:
        self._actions.append([leaf.copy() for leaf in leaves(transition.action)])

    def _restore_one(self, env: Any, slot: int, episode: Paused) -> None:
        rows, score = np.array([slot]), 0.0
        observation = env.reset_slots(rows, np.array([episode.env_seed]))
        columns = iter(episode.env_state)
        actions = map_tree(lambda _: next(columns), env.action_space)
        for step in range(episode.length):
            observation, reward, *_ = env.step_slots(rows, take_rows(actions, slice(step, step + 1)))
            score += reward[0]
        seen = zip(leaves(observation), episode.observation, strict=True)
        if score != episode.score or any(now.tobytes() != then.tobytes() for now, then in seen):
            raise SlotError(slot, _NO_REPLAY)

    def _env_states(self, slots: Any, count: int) -> list[list[np.ndarray]]:
        # Every slot took every step of the budget, so the last actions of the log are its running episode's.
        budget, logs = len(self._actions), [np.stack(leaf, 1) for leaf in zip(*self._actions, strict=True)]
        return [
            [np.concatenate([old, log[slot]]) for old, log in zip(self._restored[slot].env_state, logs, strict=True)]
            if length > budget
            else [log[slot, budget - length :].copy() for log in logs]
            for slot, length in enumerate(slots.length[:count].tolist())
        ]


class LiveKeeper(ReplayKeeper):
    """Also holds on to the environment itself, which spares the replay for the first agent that goes on with it."""

    def __init__(self, maker: EnvMaker) -> None:
        super().__init__()
        self._maker = maker
        self._live: dict[int, tuple[Paused, SlotEnv]] = {}  # by the id of the episode, which this keeps in use

    def pause(self, slots: Any, count: int) -> list[Paused]:
        episodes = super().pause(slots, count)
        self._live |= {id(episode): (episode, slots.env.slot_envs.pop(slot)) for slot, episode in enumerate(episodes)}
        return episodes

    def release(self, keep: list[Paused | None]) -> None:
        for key in self._live.keys() - set(map(id, keep)):
            self._maker.dispose(self._live.pop(key)[1])

    def _restore_one(self, env: Any, slot: int, episode: Paused) -> None:
        if id(episode) not in self._live:
            super()._restore_one(env, slot, episode)
            return
        if slot in env.slot_envs:
            self._maker.dispose(env.slot_envs[slot])
        env.slot_envs[slot] = self._live.pop(id(episode))[1]


def keeper_for(maker: EnvMaker) -> Keeper:
    """The cheapest keeper that is exact for this environment."""
    if maker.info["perturb"].keys() - {"physics"}:  # noise and delays have state outside the environment
        return ReplayKeeper()
    if maker.backend == "vectorised":
        return ArrayKeeper()
    plain = maker.reusable and not maker.info["wrappers"]
    if plain and str(find_env(str(maker.settings.id)).entry_point).startswith("gymnasium.envs.mujoco."):  # type: ignore[union-attr]
        return MujocoKeeper(maker.info["frame_skip"])
    return LiveKeeper(maker)
