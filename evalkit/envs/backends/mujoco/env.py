"""The batched environment over a MuJoCo environment's array form, and the check that it matches Gymnasium."""

import copy
from typing import Any

import numpy as np

from evalkit._util import heartbeat
from evalkit._util.errors import describe_exception
from evalkit.envs.backends.arrays import ArrayEnv
from evalkit.envs.backends.mujoco.dynamics import Ant, Hopper, Humanoid, Locomotion, Readings, Swimmer, Walker2d
from evalkit.envs.batched import Rows, SlotError, Step

DYNAMICS: dict[str, type[Locomotion]] = {
    f"gymnasium.envs.mujoco.{name}_v{version}": dynamics
    for name, dynamics in [
        ("ant", Ant),
        ("half_cheetah", Locomotion),
        ("hopper", Hopper),
        ("humanoid", Humanoid),
        ("swimmer", Swimmer),
        ("walker2d", Walker2d),
    ]
    for version in (4, 5)
}
_CHECKED_SLOTS = 2
_CHECKED_STEPS = 32  # with random actions, Hopper, Walker2d and Humanoid fall within these


class LocomotionEnv(ArrayEnv):
    """All slots take turns in one simulator, which stays in the cache.

    Up to half of Gymnasium's step is Python around the simulator. Here that part is done once for the batch.

    Attributes:
        variables: Each number of the slots' state: all that MuJoCo needs to go on exactly, then the progress.
    """

    def __init__(self, dynamics: Locomotion, time_limit: int | None, slots: int) -> None:
        import mujoco

        super().__init__((dynamics.env.observation_space, dynamics.env.action_space), time_limit, slots)
        self.dynamics = dynamics
        self._seeds = [0] * slots
        self._mujoco, self._parts = mujoco, int(mujoco.mjtState.mjSTATE_INTEGRATION)
        state = np.zeros((slots, self._size(self._parts) + 1))
        self.variables, self._physics, self._progress = list(state.T), list(state[:, :-1]), state[:, -1]
        self._readings: Readings = {}
        for name in ("qpos", "qvel", "ctrl"):
            part = int(getattr(mujoco.mjtState, f"mjSTATE_{name.upper()}"))
            start = self._size(self._parts & (part - 1))  # the parts of a state stand in the order of their bits
            self._readings[name] = state[:, start : start + self._size(part)]
        self._derived = {name: getattr(dynamics.env.data, name) for name in dynamics.derived}
        self._readings |= {name: np.zeros((slots, *values.shape)) for name, values in self._derived.items()}

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        observations = []
        for slot, seed in zip(rows.tolist(), seeds.tolist(), strict=True):
            self._seeds[slot] = seed
            heartbeat.beat(seed)
            observations.append(self.dynamics.env.reset(seed=seed)[0])
            self._save(slot)
        heartbeat.beat(None)
        self._progress[rows] = self.dynamics.progress(self._read(rows))
        self.elapsed[rows] = 0
        return np.array(observations)

    def step_slots(self, rows: Rows, action: np.ndarray) -> Step:
        mujoco, dynamics, env = self._mujoco, self.dynamics, self.dynamics.env
        model, data, has_forces = env.model, env.data, "cfrc_ext" in dynamics.derived
        self._readings["ctrl"][rows] = action
        for slot in np.arange(self.slots)[rows].tolist():
            heartbeat.beat(self._seeds[slot])
            mujoco.mj_setState(model, data, self._physics[slot], self._parts)
            try:
                mujoco.mj_step(model, data, env.frame_skip)
            except mujoco.FatalError as error:
                raise SlotError(slot, f"the environment's step raised {describe_exception(error)}") from error
            if has_forces:
                mujoco.mj_rnePostConstraint(model, data)
            self._save(slot)
        heartbeat.beat(None)
        readings = self._read(rows)
        progress = dynamics.progress(readings)
        observation, reward, terminated = dynamics.outcome(readings, (progress - self._progress[rows]) / env.dt, action)
        self._progress[rows] = progress
        return self._timed(rows, observation, reward, terminated)

    def _size(self, parts: int) -> int:
        return self._mujoco.mj_stateSize(self.dynamics.env.model, parts)

    def _save(self, slot: int) -> None:
        env = self.dynamics.env
        self._mujoco.mj_getState(env.model, env.data, self._physics[slot], self._parts)
        for name, values in self._derived.items():
            self._readings[name][slot] = values

    def _read(self, rows: Rows) -> Readings:
        return {name: values[rows] for name, values in self._readings.items()}


def matching_locomotion(env: Any) -> type[Locomotion] | None:
    """The array form of Gymnasium's ``env``, if a short trial on ``env`` agrees bit for bit."""
    dynamics = DYNAMICS[type(env).__module__]
    try:
        return dynamics if _agrees(dynamics(env)) else None
    except Exception:  # another Gymnasium or MuJoCo, or bad arguments, which Gymnasium's own step will then report
        return None


def _agrees(dynamics: Locomotion) -> bool:
    actions, expected = copy.deepcopy(dynamics.env.action_space), []
    actions.seed(0)
    dynamics.env.reset(seed=0)
    for _ in range(_CHECKED_STEPS):
        action = actions.sample()
        expected.append((action, dynamics.env.step(action)[:3]))
    ours = LocomotionEnv(dynamics, None, _CHECKED_SLOTS)
    ours.reset_slots(np.arange(_CHECKED_SLOTS), np.arange(_CHECKED_SLOTS)[::-1])
    for action, theirs in expected:
        step = ours.step_slots(slice(None), np.array([action] * _CHECKED_SLOTS))
        if not all(map(np.array_equal, (values[-1] for values in step[:3]), theirs)):
            return False
    return True
