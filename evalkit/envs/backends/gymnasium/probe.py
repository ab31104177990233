"""Checks that an environment's episodes really follow from their seeds."""

import copy
from typing import Any

from evalkit._util.errors import Notice
from evalkit._util.files import plain
from evalkit.envs.backends.gymnasium.maker import EnvMaker
from evalkit.envs.backends.gymnasium.single_env import SlotEnv

_STEPS = 8

IGNORES_SEEDS = Notice(
    "ignores_seed",
    "The environment ignores its seed: two fresh ones given the same seed and actions went different ways. "
    "Episodes will not repeat, cannot be paired, and may depend on num_envs and workers. "
    "Draw all its randomness from self.np_random after super().reset(seed=seed).",
)
LEAKS_STATE = Notice(
    "fresh_instances", "The environment carries state across reset(seed=), so each episode was played on a fresh one."
)
SHARED_LEAKS_STATE = Notice(
    "ignores_seed",
    "The environment ignores its seed or carries state across resets, so episodes depend on what it played before. "
    "Pass a function that makes the environment, and each episode gets a fresh one.",
)


def probe_seeding(maker: EnvMaker, seed: int) -> list[str]:
    """Warnings from playing the start of seeds A, B and A on one environment, and of A on a fresh one."""
    with maker.trial() as env:
        first, _, again = (_opening(maker, env, each) for each in (seed, seed + 1, seed))
    repeats = _same(first, again)
    if maker.shared:
        return [] if repeats else [SHARED_LEAKS_STATE]
    with maker.trial() as fresh:
        if not _same(first, _opening(maker, fresh, seed)):
            return [IGNORES_SEEDS]
    return [] if repeats else [LEAKS_STATE]


def _same(first: list[Any], second: list[Any]) -> bool:
    return plain(first) == plain(second)  # as plain data, NaN equals NaN


def _opening(maker: EnvMaker, env: SlotEnv, seed: int) -> list[Any]:
    actions = copy.deepcopy(maker.action_space)
    actions.seed(seed)
    seen = []
    try:
        seen.append(copy.deepcopy(env.reset(seed)))
        for _ in range(_STEPS):
            seen.append(copy.deepcopy(env.step(actions.sample())))
            if any(seen[-1][2:]):
                break
    except Exception as error:  # a random action may be illegal, which says nothing about seeding
        seen.append(type(error).__name__)
    return seen
