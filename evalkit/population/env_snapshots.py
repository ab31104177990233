"""Pauses episodes as plain arrays, and takes them up again exactly. A deep copy of an environment does neither."""

import numpy as np

from evalkit.core.spaces import leaves, map_tree, take_rows
from evalkit.envs.backend import Backend
from evalkit.envs.batched import BatchedEnv, Detached, SlotError
from evalkit.population.state import Paused
from evalkit.rollout.observers import Transition
from evalkit.rollout.slots import Slots

_NO_REPLAY = (
    "the same seed and actions led somewhere else this time, so its paused episode cannot be restored. "
    "env_transfer needs an environment that draws all its randomness from the seed of its reset"
)


class Keeper:
    """Saves and restores the environments of a batch by its backend's snapshots.

    Attributes:
        method: Names the form of ``Paused.env_state`` in state files.
    """

    def __init__(self, method: str) -> None:
        self.method = method

    def restore(self, env: BatchedEnv, episodes: dict[int, Paused]) -> None:
        """Put each of these slots in the state of its episode. Called before each batch, even with none."""
        paused = episodes.values()
        seeds, steps = [episode.env_seed for episode in paused], [episode.length for episode in paused]
        env.restore(list(episodes), seeds, steps, [episode.env_state for episode in paused])

    def observe(self, transition: Transition) -> None:
        """Sees the steps between ``restore`` and ``pause``."""

    def pause(self, slots: Slots, count: int) -> list[Paused]:
        """The running episodes of the first ``count`` slots."""
        numbers = (column[:count].tolist() for column in (slots.env_seed, slots.returns, slots.length))
        observations = map(list, zip(*(leaf[:count].copy() for leaf in leaves(slots.observation)), strict=True))
        return list(map(Paused, *numbers, observations, self._env_states(slots, count)))

    def release(self, keep: list[Paused | None]) -> None:
        """Let go of whatever is held for episodes other than these."""

    def _env_states(self, slots: Slots, count: int) -> list[list[np.ndarray]]:
        return slots.env.save(count)


class ReplayKeeper(Keeper):
    """Any environment: its state is the running episode's actions, which are replayed from the episode's seed.

    Where it can, it also holds on to the environment, which spares the replay for the first agent that goes on with it.
    """

    def __init__(self) -> None:
        super().__init__("replay")
        self._live: dict[int, tuple[Paused, Detached]] = {}  # by the id of the episode, which this keeps in use
        self._restored: dict[int, Paused] = {}
        self._actions: list[list[np.ndarray]] = []

    def restore(self, env: BatchedEnv, episodes: dict[int, Paused]) -> None:
        self._restored, self._actions = episodes, []
        for slot, episode in episodes.items():
            if id(episode) in self._live:
                env.attach(slot, self._live.pop(id(episode))[1])
            else:
                self._replay(env, slot, episode)

    def observe(self, transition: Transition) -> None:
        self._actions.append([leaf.copy() for leaf in leaves(transition.action)])

    def pause(self, slots: Slots, count: int) -> list[Paused]:
        episodes = super().pause(slots, count)
        for slot, episode in enumerate(episodes):
            if detached := slots.env.detach(slot):
                self._live[id(episode)] = episode, detached
        return episodes

    def release(self, keep: list[Paused | None]) -> None:
        for key in self._live.keys() - set(map(id, keep)):
            self._live.pop(key)[1].close()

    def _replay(self, env: BatchedEnv, slot: int, episode: Paused) -> None:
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

    def _env_states(self, slots: Slots, count: int) -> list[list[np.ndarray]]:
        # Every slot took every step of the budget, so the last actions of the log are its running episode's.
        budget, logs = len(self._actions), [np.stack(leaf, 1) for leaf in zip(*self._actions, strict=True)]
        return [
            [np.concatenate([old, log[slot]]) for old, log in zip(self._restored[slot].env_state, logs, strict=True)]
            if length > budget
            else [log[slot, budget - length :].copy() for log in logs]
            for slot, length in enumerate(slots.length[:count].tolist())
        ]


def keeper_for(backend: Backend) -> Keeper:
    """The cheapest keeper that is exact for this environment."""
    return Keeper(backend.traits.snapshots) if backend.traits.snapshots else ReplayKeeper()
