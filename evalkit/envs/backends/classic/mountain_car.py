"""The mountain car (Moore, 1990), with discrete and with continuous actions."""

from types import ModuleType

import numpy as np

from evalkit.core.spaces import Array
from evalkit.envs.backends.classic.dynamics import Dynamics, State, between, double, observe

_CONTINUOUS_GRAVITY = 0.0025


class MountainCar(Dynamics):
    """State: position and speed."""

    draws = 1

    def start(self, uniforms: np.ndarray) -> tuple[State, np.ndarray]:
        state = [between(-0.6, -0.4, uniforms[0]), np.zeros(uniforms.shape[1])]
        return state, observe(np, state)

    def advance(self, xp: ModuleType, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        position, speed = state
        gain = double(xp, action - 1) * self.model.force + xp.cos(3 * position) * -self.model.gravity
        *state, arrived = self._move(xp, position, speed + gain)
        return state, observe(xp, state), xp.full_like(position, -1.0), arrived

    def _move(self, xp: ModuleType, position: Array, speed: Array) -> list[Array]:
        """The next position and speed, and whether the car has arrived, all in the precision of the arguments."""
        model = self.model
        speed = xp.clip(speed, -model.max_speed, model.max_speed)
        position = xp.clip(position + speed, model.min_position, model.max_position)
        speed = xp.where((position == model.min_position) & (speed < 0), 0, speed)
        return [position, speed, (position >= model.goal_position) & (speed >= model.goal_velocity)]


class MountainCarContinuous(MountainCar):
    """State: position, speed, and 1 on an episode's first step, which Gymnasium takes in float64 and not float32."""

    def start(self, uniforms: np.ndarray) -> tuple[State, np.ndarray]:
        state, observation = super().start(uniforms)
        return [*state, np.ones_like(state[0])], observation

    def advance(self, xp: ModuleType, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        is_first, throttle = state[2] == 1, action[:, 0]
        first, later = (self._drive(xp, state, throttle, dtype) for dtype in (xp.float64, xp.float32))
        position, speed, arrived = (xp.where(is_first, *pair) for pair in zip(first, later, strict=True))
        observation = observe(xp, [position, speed])
        reward = 100.0 * double(xp, arrived) - xp.square(double(xp, throttle)) * 0.1
        state = [double(xp, observation[:, 0]), double(xp, observation[:, 1]), xp.zeros_like(state[2])]
        return state, observation, reward, arrived

    def _drive(self, xp: ModuleType, state: State, throttle: Array, dtype: object) -> list[Array]:
        model = self.model
        position, speed = (xp.asarray(values, dtype=dtype) for values in state[:2])
        slope = _CONTINUOUS_GRAVITY * xp.cos(double(xp, 3 * position))
        force = xp.clip(throttle, model.min_action, model.max_action)
        # A throttle within the bounds stays float32 and rounds the slope to that. A clipped one is a Python float.
        within = double(xp, force * model.power - xp.asarray(slope, dtype=force.dtype))
        gain = xp.where(force == throttle, within, double(xp, force) * model.power - slope)
        return self._move(xp, position, speed + xp.asarray(gain, dtype=dtype))
