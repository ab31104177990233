"""The batched environment over a task's array dynamics, and the check that they match the installed Gymnasium."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium.envs import classic_control

from evalkit.core.spaces import Array
from evalkit.envs.backends.arrays import ArrayEnv
from evalkit.envs.backends.classic.acrobot import Acrobot
from evalkit.envs.backends.classic.cartpole import CartPole
from evalkit.envs.backends.classic.dynamics import Dynamics
from evalkit.envs.backends.classic.mountain_car import MountainCar, MountainCarContinuous
from evalkit.envs.backends.classic.pendulum import Pendulum
from evalkit.envs.backends.classic.seeding import first_uniforms
from evalkit.envs.batched import Rows, Step

DYNAMICS: dict[type, type[Dynamics]] = {
    classic_control.CartPoleEnv: CartPole,
    classic_control.AcrobotEnv: Acrobot,
    classic_control.PendulumEnv: Pendulum,
    classic_control.MountainCarEnv: MountainCar,
    classic_control.Continuous_MountainCarEnv: MountainCarContinuous,
}
_CHECKED_SEEDS = np.arange(32)
_CHECKED_SLOTS = (1, 32)  # in each checked episode, as few slots may take another route than many
_CHECKED_STEPS = 32


class ClassicEnv(ArrayEnv):
    """All slots of a classic-control task in one set of arrays."""

    flat_cost = True

    def __init__(
        self, dynamics: Dynamics, time_limit: int | None, slots: int, array_device: torch.device | None = None
    ) -> None:
        super().__init__(
            (dynamics.model.observation_space, dynamics.model.action_space), time_limit, slots, array_device
        )
        self.dynamics = dynamics
        self.variables = [self.to_array(values) for values in dynamics.start(np.zeros((dynamics.draws, slots)))[0]]

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        state, observation = self.dynamics.start(first_uniforms(seeds, self.dynamics.draws))
        rows = self.to_array(rows)
        for variable, values in zip(self.variables, state, strict=True):
            variable[rows] = self.to_array(values)
        self.elapsed[rows] = 0
        return observation

    def step_slots(self, rows: Rows, action: Array) -> Step:
        before = [variable[rows] for variable in self.variables]
        state, observation, reward, terminated = self.dynamics.advance(self.xp, before, action)
        for variable, values in zip(self.variables, state, strict=True):
            variable[rows] = values
        return self._timed(rows, observation, reward, terminated)


def matching_dynamics(model: Any) -> Dynamics | None:
    """The array form of Gymnasium's environment ``model``, if a short trial agrees bit for bit."""
    dynamics = DYNAMICS[type(model)](model)
    try:
        return dynamics if dynamics.supported() and _agrees(dynamics, copy.deepcopy(model)) else None
    except (ArithmeticError, AttributeError, TypeError, ValueError):  # another Gymnasium, or unusual arguments
        return None


def _agrees(dynamics: Dynamics, reference: Any) -> bool:
    starts, first_observations = dynamics.start(first_uniforms(_CHECKED_SEEDS, dynamics.draws))
    reference.action_space.seed(0)
    for seed, copies in enumerate(_CHECKED_SLOTS):
        state = [values[seed].repeat(copies) for values in starts]
        if not np.array_equal(reference.reset(seed=seed)[0], first_observations[seed]):
            return False
        for _ in range(_CHECKED_STEPS):
            action = reference.action_space.sample()
            state, *ours = dynamics.advance(np, state, np.array([action] * copies))
            theirs = reference.step(action)[:3]
            same_state = all(mine[0] == other for mine, other in zip(state, reference.state, strict=False))
            if not same_state or not all(map(np.array_equal, (values[0] for values in ours), theirs)):
                return False
            if theirs[2]:
                break
    return True
