"""Meta-World's tasks as ``metaworld/<task>-v3``, in which a seed names a goal, and its scripted experts."""

import warnings
from functools import cache
from typing import Any

import gymnasium
import metaworld
import numpy as np
from metaworld import env_dict
from metaworld.policies import ENV_POLICY_MAP
from metaworld.wrappers import AutoTerminateOnSuccessWrapper, OneHotWrapper

from evalkit._util.errors import InputError, did_you_mean
from evalkit.settings.parsing import require

# Each benchmark's tasks, in the order of their one-hot ids.
_TASKS = {"MT10": list(env_dict.MT10_V3), "MT25": list(env_dict.MT25_V3), "MT50": list(env_dict.MT50_V3)}
_STATE_SIZE = 39


class Goals(gymnasium.Wrapper):
    """Sets the goal by the seed, which Meta-World's own reset ignores. Consecutive seeds go through all the goals."""

    def __init__(self, env: Any, goals: list[Any]) -> None:
        super().__init__(env)
        env.set_task(goals[0])
        # The env's own space dates from before it had a goal, and says that the goal is always at the origin.
        self.observation_space = env.sawyer_observation_space
        self._goals, self._goal = goals, -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._goal = (self._goal + 1 if seed is None else seed) % len(self._goals)
        self.env.unwrapped.set_task(self._goals[self._goal])  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)


def make(
    task: str, benchmark: str, goal_seed: int, one_hot: bool, terminate_on_success: bool, **arguments: Any
) -> gymnasium.Env:
    """One task, with the 50 goals that ``benchmark`` draws from ``goal_seed``. ``arguments`` are Meta-World's own."""
    holders = ["MT1", *(name for name, tasks in _TASKS.items() if task in tasks)]
    require(benchmark in holders, "env.kwargs.benchmark", f"one that has {task}: {', '.join(holders)}", benchmark)
    is_seed = isinstance(goal_seed, int) and 0 <= goal_seed < 2**32
    require(is_seed, "env.kwargs.goal_seed", f"a whole number from 0 to {2**32 - 1:,}", goal_seed)
    if one_hot and benchmark == "MT1":
        message = "env.kwargs.one_hot needs a benchmark of several tasks"
        raise InputError(message, retry_with=[f"env.kwargs.benchmark={holders[1]}"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered")  # of Meta-World's own spaces
        drawn = _drawn(benchmark, goal_seed, task if benchmark == "MT1" else None)
        bare = env_dict.ALL_V3_ENVIRONMENTS[task](**arguments)
        env: gymnasium.Env = Goals(bare, [goal for goal in drawn if goal.env_name == task])
        env = AutoTerminateOnSuccessWrapper(env) if terminate_on_success else env
        return OneHotWrapper(env, _TASKS[benchmark].index(task), len(_TASKS[benchmark])) if one_hot else env


@cache
def _drawn(benchmark: str, seed: int, task: str | None) -> list[Any]:
    """Meta-World resets a task once for each goal that it draws, which takes seconds."""
    return (metaworld.MT1(task, seed) if task else getattr(metaworld, benchmark)(seed)).train_tasks


class Expert:
    """Meta-World's scripted policy for ``task``, or else for the one that the observation's one-hot id names."""

    def __init__(self, observation_space: gymnasium.Space, task: str | None = None) -> None:
        width = (observation_space.shape or (0,))[0] - _STATE_SIZE
        by_width = {len(tasks): tasks for tasks in _TASKS.values()}
        if width and width not in by_width:
            raise InputError("Meta-World's experts play only its tasks", "Give an env such as metaworld/reach-v3.")
        if task is None and not width:
            hint = "Name it, as in policy.kwargs.task=reach-v3, or set env.kwargs.one_hot=true."
            raise InputError("the observation has no one-hot id to tell the expert its task", hint)
        if task is not None and task not in ENV_POLICY_MAP:
            raise InputError(f"Meta-World has no expert for {task}", did_you_mean(str(task), ENV_POLICY_MAP))
        kinds: list[Any] = [ENV_POLICY_MAP[name] for name in ([task] if task else by_width[width])]
        self._scripts = [kind() for kind in kinds]

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        script = self._scripts[observation[_STATE_SIZE:].argmax() if len(self._scripts) > 1 else 0]
        # The scripts leave it to the environment to clip their actions, and warn that they do.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return np.clip(script.get_action(observation[:_STATE_SIZE].copy()), -1, 1)


for _task, _kind in env_dict.ALL_V3_ENVIRONMENTS.items():
    _kwargs = {"task": _task, "benchmark": "MT1", "goal_seed": 42, "one_hot": False, "terminate_on_success": True}
    gymnasium.register(
        f"metaworld/{_task}", f"{__name__}:make", max_episode_steps=_kind.max_path_length, kwargs=_kwargs
    )
