"""Acrobot (Sutton, 1996), with the equations of Sutton and Barto's book."""

import math
from math import pi, tau
from types import ModuleType
from typing import Any

import numpy as np

from evalkit.core.spaces import Array
from evalkit.envs.backends.classic.dynamics import Dynamics, State, between, double, observe
from evalkit.envs.backends.classic.squares import pow2

_GRAVITY = 9.8
# A run ends with its few longest episodes. For so few, the same equations are quicker on plain numbers.
_FEW_SLOTS = 10


class Acrobot(Dynamics):
    """State: the angles of the shoulder and the elbow, then their angular speeds."""

    draws = 4

    def supported(self) -> bool:
        model = self.model
        return model.book_or_nips == "book" and not model.torque_noise_max and list(model.AVAIL_TORQUE) == [-1, 0, 1]

    def start(self, uniforms: np.ndarray) -> tuple[State, np.ndarray]:
        state = between(-0.1, 0.1, uniforms).astype(np.float32)  # so the first observation's cosines are float32's
        return list(state.astype(np.float64)), observe(np, _sensed(np, list(state)))

    def advance(self, xp: ModuleType, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        model, torque = self.model, double(xp, action - 1)
        if xp is np and len(torque) <= _FEW_SLOTS:
            slots = zip(*(values.tolist() for values in (*state, torque)), strict=True)
            moved: Any = np.array([self._integrate(math, own, own_torque) for *own, own_torque in slots]).T
        else:
            moved = self._integrate(xp, state, torque)
        shoulder, elbow, shoulder_spin, elbow_spin = moved
        state = [
            _wrap(xp, shoulder),
            _wrap(xp, elbow),
            shoulder_spin.clip(-model.MAX_VEL_1, model.MAX_VEL_1),
            elbow_spin.clip(-model.MAX_VEL_2, model.MAX_VEL_2),
        ]
        sensed = _sensed(xp, state)
        raised = -sensed[0] - xp.cos(state[1] + state[0]) > 1.0
        return state, observe(xp, sensed), double(xp, raised) - 1.0, raised

    def _integrate(self, xp: ModuleType, state: State, torque: Array) -> State:
        """One step of fourth-order Runge-Kutta."""
        dt = self.model.dt
        slopes = [self._rates(xp, state, torque)]
        for span in (dt / 2.0, dt / 2.0, dt):
            trial = [value + span * rate for value, rate in zip(state, slopes[-1], strict=True)]
            slopes.append(self._rates(xp, trial, torque))
        return [
            value + dt / 6.0 * (k1 + 2 * k2 + 2 * k3 + k4) for value, k1, k2, k3, k4 in zip(state, *slopes, strict=True)
        ]

    def _rates(self, xp: ModuleType, state: State, torque: Array) -> State:
        model = self.model
        mass1, mass2, length1, inertia = model.LINK_MASS_1, model.LINK_MASS_2, model.LINK_LENGTH_1, model.LINK_MOI
        centre1, centre2 = model.LINK_COM_POS_1, model.LINK_COM_POS_2
        shoulder, elbow, spin1, spin2 = state
        cos, sin = xp.cos(elbow), xp.sin(elbow)
        reach = length1**2 + centre2**2 + 2 * length1 * centre2 * cos
        whole_inertia = mass1 * centre1**2 + mass2 * reach + inertia + inertia
        coupling = mass2 * (centre2**2 + length1 * centre2 * cos) + inertia
        lever = mass2 * length1 * centre2
        weight2 = mass2 * centre2 * _GRAVITY * xp.cos(shoulder + elbow - pi / 2.0)
        weight1 = (mass1 * centre1 + mass2 * length1) * _GRAVITY * xp.cos(shoulder - pi / 2)
        load = -lever * pow2(xp, spin2) * sin - 2 * lever * spin2 * spin1 * sin + weight1 + weight2
        drive = torque + coupling / whole_inertia * load - lever * pow2(xp, spin1) * sin - weight2
        elbow_acceleration = drive / (mass2 * centre2**2 + inertia - pow2(xp, coupling) / whole_inertia)
        return [spin1, spin2, -(coupling * elbow_acceleration + load) / whole_inertia, elbow_acceleration]


def _sensed(xp: ModuleType, state: State) -> list[Array]:
    return [xp.cos(state[0]), xp.sin(state[0]), xp.cos(state[1]), xp.sin(state[1]), state[2], state[3]]


def _wrap(xp: ModuleType, angle: Array) -> Array:
    if xp is not np:  # a loop that depends on the data would make a GPU wait for the host
        return xp.remainder(angle + pi, tau) - pi
    # Gymnasium takes off one turn at a time, and each subtraction rounds.
    while (outside := np.abs(angle) > pi).any():
        angle[outside] -= np.copysign(tau, angle[outside])
    return angle
