"""What each locomotion task makes of the simulator's readings. Versions 4 and 5 are covered."""

from types import SimpleNamespace
from typing import Any

import numpy as np

Readings = dict[str, np.ndarray]
"""Fields of MuJoCo's ``MjData`` by name, with a row for each slot."""

_SEEN_SPEED_LIMIT = 10


class Locomotion:
    """A body is paid for its speed along x and for staying healthy, less its costs.

    Everything rounds exactly as in Gymnasium, which fixes the order and the precision of every operation.

    Attributes:
        env: Gymnasium's own environment, from which all constants are read.
        derived: The fields that it reads besides qpos, qvel and ctrl.
        place_size: How many of the first coordinates say where the body is, which it normally doesn't observe.
    """

    derived: tuple[str, ...] = ()
    place_size = 1

    def __init__(self, env: Any) -> None:
        self.env = env
        self._is_v4 = type(env).__module__.endswith("_v4")

    def progress(self, readings: Readings) -> np.ndarray:
        """How far along x each body is."""
        return readings["qpos"][:, 0]

    def outcome(self, readings: Readings, speed: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, ...]:
        """The observation, the reward, and whether the state is terminal."""
        env, healthy = self.env, self._healthy(readings)
        gain, fallen = getattr(env, "_forward_reward_weight", 1) * speed, np.zeros(len(speed), bool)
        if healthy is not None:
            ends = bool(env._terminate_when_unhealthy)
            gain = gain + (healthy | (ends and self._is_v4)) * env._healthy_reward  # v4 pays for the last step too
            fallen = ~healthy & ends
        position = readings["qpos"][:, self.place_size if env._exclude_current_positions_from_observation else 0 :]
        parts = [part.reshape(len(speed), -1) for part in (position, *self._senses(readings))]
        return np.concatenate(parts, axis=1), gain - self._cost(readings, action), fallen

    def _healthy(self, readings: Readings) -> np.ndarray | None:
        return None

    def _senses(self, readings: Readings) -> list[np.ndarray]:
        """What is observed after the position."""
        return [readings["qvel"]]

    def _cost(self, readings: Readings, action: np.ndarray) -> np.ndarray:
        return self.env._ctrl_cost_weight * _sum_of_squares(action)


class Swimmer(Locomotion):
    """Like HalfCheetah, it cannot fall."""

    place_size = 2


class Walker2d(Locomotion):
    """Healthy while its torso is high and upright."""

    def _healthy(self, readings: Readings) -> np.ndarray:
        _, height, lean = readings["qpos"].T[:3]
        return _inside(height, self.env._healthy_z_range) & _inside(lean, self.env._healthy_angle_range)

    def _senses(self, readings: Readings) -> list[np.ndarray]:
        return [readings["qvel"].clip(-_SEEN_SPEED_LIMIT, _SEEN_SPEED_LIMIT)]


class Hopper(Walker2d):
    """Its angles and speeds have bounds too."""

    def _healthy(self, readings: Readings) -> np.ndarray:
        motion = np.concatenate([readings["qpos"][:, 2:], readings["qvel"]], axis=1)
        return super()._healthy(readings) & _inside(motion, self.env._healthy_state_range).all(axis=1)


class Ant(Locomotion):
    """Its contact forces are observed and charged for, in v4 only on request."""

    derived = ("xpos", "cfrc_ext")
    place_size = 2

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._torso = env.data.body("torso" if self._is_v4 else env._main_body).id

    def progress(self, readings: Readings) -> np.ndarray:
        return readings["xpos"][:, self._torso, 0]

    def _healthy(self, readings: Readings) -> np.ndarray:
        height, (low, high) = readings["qpos"][:, 2], self.env._healthy_z_range
        finite = np.isfinite(readings["qpos"]).all(axis=1) & np.isfinite(readings["qvel"]).all(axis=1)
        return finite & (low <= height) & (height <= high)

    def _senses(self, readings: Readings) -> list[np.ndarray]:
        if not (self.env._use_contact_forces if self._is_v4 else self.env._include_cfrc_ext_in_observation):
            return [readings["qvel"]]
        return [readings["qvel"], self._forces(readings)[:, 0 if self._is_v4 else 1 :]]  # v5 leaves the world out

    def _cost(self, readings: Readings, action: np.ndarray) -> np.ndarray:
        effort = super()._cost(readings, action)
        if self._is_v4 and not self.env._use_contact_forces:
            return effort
        return effort + self.env._contact_cost_weight * _sum_of_squares(self._forces(readings))

    def _forces(self, readings: Readings) -> np.ndarray:
        return readings["cfrc_ext"].clip(*self.env._contact_force_range)


class Humanoid(Locomotion):
    """Its speed is that of its centre of mass. Only v5 charges for contact forces."""

    # The further fields that it observes. v5 can drop each, and leaves out this many entries, which are always 0.
    _BLANKS = (("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1))
    derived = ("xipos", *dict(_BLANKS))
    place_size = 2

    def progress(self, readings: Readings) -> np.ndarray:
        from gymnasium.envs.mujoco.humanoid_v5 import mass_center

        return np.array([mass_center(self.env.model, SimpleNamespace(xipos=own))[0] for own in readings["xipos"]])

    def _healthy(self, readings: Readings) -> np.ndarray:
        return _inside(readings["qpos"][:, 2], self.env._healthy_z_range)

    def _senses(self, readings: Readings) -> list[np.ndarray]:
        further = [
            readings[field] if self._is_v4 else readings[field][:, blanks:]
            for field, blanks in self._BLANKS
            if self._is_v4 or getattr(self.env, f"_include_{field}_in_observation")
        ]
        return [readings["qvel"], *further]

    def _cost(self, readings: Readings, action: np.ndarray) -> np.ndarray:
        env, effort = self.env, super()._cost(readings, readings["ctrl"])
        if self._is_v4:
            return effort
        return effort + np.clip(
            env._contact_cost_weight * _sum_of_squares(readings["cfrc_ext"]), *env._contact_cost_range
        )


def _inside(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])


def _sum_of_squares(values: np.ndarray) -> np.ndarray:
    # NumPy adds in pairs only along an axis that is contiguous, as all of Gymnasium's one row is.
    return np.square(values, order="C").reshape(len(values), -1).sum(axis=1)
