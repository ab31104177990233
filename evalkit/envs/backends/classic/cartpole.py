"""CartPole (Barto, Sutton and Anderson, 1983)."""

from types import ModuleType

import numpy as np

from evalkit.core.spaces import Array
from evalkit.envs.backends.classic.dynamics import Dynamics, State, between, double, observe


class CartPole(Dynamics):
    """State: cart position and speed, pole angle and angular speed."""

    draws = 4

    def supported(self) -> bool:
        return self.model.kinematics_integrator == "euler"

    def start(self, uniforms: np.ndarray) -> tuple[State, np.ndarray]:
        state = list(between(-0.05, 0.05, uniforms))
        return state, observe(np, state)

    def advance(self, xp: ModuleType, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        model = self.model
        position, speed, angle, spin = state
        cos, sin = xp.cos(angle), xp.sin(angle)
        force = double(xp, 2 * action - 1) * model.force_mag
        push = (force + model.polemass_length * (spin * spin) * sin) / model.total_mass
        inertia = model.length * (4.0 / 3.0 - model.masspole * (cos * cos) / model.total_mass)
        angular_acceleration = (model.gravity * sin - cos * push) / inertia
        acceleration = push - model.polemass_length * angular_acceleration * cos / model.total_mass
        rates = (speed, acceleration, spin, angular_acceleration)
        state = [value + model.tau * rate for value, rate in zip(state, rates, strict=True)]
        fallen = (xp.abs(state[0]) > model.x_threshold) | (xp.abs(state[2]) > model.theta_threshold_radians)
        reward = 0.0 - double(xp, fallen) if model._sutton_barto_reward else xp.ones_like(position)
        return state, observe(xp, state), reward, fallen
