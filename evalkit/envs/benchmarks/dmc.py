"""The DeepMind Control Suite as ``dmc/<domain>-<task>-v0``, with the state as one vector."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

# dm_control settles on a renderer of its own when it is imported, and warns if there is no display.
with warnings.catch_warnings(action="ignore", category=UserWarning):
    from dm_control import suite
    from dm_control.rl.control import FLAT_OBSERVATION_KEY
    from shimmy.dm_control_compatibility import DmControlCompatibilityV0

_STEPS = 1000


class ControlTask(DmControlCompatibilityV0):
    """The observation's parts are in dm_control's own order. Flattening a Gymnasium Dict would sort them by name."""

    def __init__(self, domain: str, task: str, render_mode: str | None = None) -> None:
        env = suite.load(domain, task, environment_kwargs={"flat_observation": True})
        self.metadata = {"render_modes": ["rgb_array"]}
        super().__init__(env, render_mode)
        gymnasium.utils.EzPickle.__init__(self, domain, task, render_mode)
        self.metadata["render_fps"] = 1 / env.control_timestep()
        self.observation_space: Any = self.observation_space[FLAT_OBSERVATION_KEY]
        self.is_benchmark = (domain, task) in suite.BENCHMARKING  # of which every step pays from 0 to 1
        # Named as in Gymnasium's MuJoCo tasks, so that videos and changed physics work as they do there.
        self.model = env.physics.model.ptr
        self.mujoco_renderer = MujocoRenderer(self.model, env.physics.data.ptr, width=640, height=480, camera_id=0)

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(**arguments)
        return observation[FLAT_OBSERVATION_KEY], info

    def step(self, action: np.ndarray) -> Any:
        observation, *rest = super().step(action)
        return observation[FLAT_OBSERVATION_KEY], *rest

    def render(self) -> Any:
        return self.mujoco_renderer.render(self.render_mode)

    def close(self) -> None:
        self.mujoco_renderer.close()
        super().close()


for _domain, _task in suite.ALL_TASKS:
    if _domain != "lqr":  # which has no time limit, and draws its model when it is made
        _kwargs = {"domain": _domain, "task": _task}
        gymnasium.register(
            f"dmc/{_domain}-{_task}-v0", f"{__name__}:ControlTask", max_episode_steps=_STEPS, kwargs=_kwargs
        )
