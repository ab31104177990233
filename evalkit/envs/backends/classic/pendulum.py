"""The pendulum swing-up."""

from math import pi, tau
from types import ModuleType

import numpy as np

from evalkit.core.spaces import Array
from evalkit.envs.backends.classic.dynamics import Dynamics, State, between, double, observe
from evalkit.envs.backends.classic.squares import pow2


class Pendulum(Dynamics):
    """State: angle from upright, and angular speed."""

    draws = 2

    def start(self, uniforms: np.ndarray) -> tuple[State, np.ndarray]:
        angle, spin = between(-pi, pi, uniforms[0]), between(-1.0, 1.0, uniforms[1])
        return [angle, spin], observe(np, [np.cos(angle), np.sin(angle), spin])

    def advance(self, xp: ModuleType, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        model = self.model
        angle, spin = state
        torque = xp.clip(action[:, 0], -model.max_torque, model.max_torque)  # its own terms stay in float32
        tilt = xp.remainder(angle + pi, tau) - pi
        cost = pow2(xp, tilt) + 0.1 * pow2(xp, spin) + double(xp, 0.001 * pow2(xp, torque))
        drive = double(xp, 3.0 / (model.m * model.l**2) * torque)
        spin = spin + (3 * model.g / (2 * model.l) * xp.sin(angle) + drive) * model.dt
        spin = xp.clip(spin, -model.max_speed, model.max_speed)
        angle = angle + spin * model.dt
        observation = observe(xp, [xp.cos(angle), xp.sin(angle), spin])
        return [angle, spin], observation, -cost, xp.zeros_like(angle, dtype=xp.bool)
