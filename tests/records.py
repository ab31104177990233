"""Episodes and results with chosen returns, made without playing anything."""

import numpy as np

from evalkit.core.episodes import UNKNOWN_SUCCESS, Episodes
from evalkit.metrics.summary import summarise
from evalkit.results.compare.scores import Scores
from evalkit.results.files import write_result
from evalkit.results.result import Result

ENV = {
    "id": "Toy-v0",
    "kwargs": {},
    "wrappers": [],
    "time_limit": 500,
    "max_steps": None,
    "frame_skip": 1,
    "raw_rewards": True,
    "reward_threshold": 475.0,
}


def episodes_of(returns, **columns):
    """Episodes from distinct starts, with seeds from 0 unless ``env_seed`` gives them."""
    count = len(returns)
    seeds = np.asarray(columns.pop("env_seed", np.arange(count)))
    metrics = {name: np.asarray(values, float) for name, values in columns.pop("metrics", {}).items()}
    defaults = {
        "index": np.arange(count),
        "length": np.full(count, 10),
        "terminated": np.ones(count, bool),
        "truncated": np.zeros(count, bool),
        "capped": np.zeros(count, bool),
        "success": np.full(count, UNKNOWN_SUCCESS, np.int8),
        "first_obs_hash": (seeds + 10**15).astype("S16"),
    }
    given = {name: np.asarray(column, defaults[name].dtype) for name, column in columns.items()}
    return Episodes(env_seed=seeds, returns=np.asarray(returns, float), metrics=metrics, **defaults | given)


def scores_of(name, returns, env=None, **columns):
    return Scores.of_episodes(name, episodes_of(returns, **columns), ENV | (env or {}))


def saved_result(folder, returns, env=None, status="complete", **columns):
    """Write a result into ``folder``, and return the folder."""
    episodes = episodes_of(returns, **columns)
    result = Result(
        status=status,
        error=None,
        evaluator="reward",
        details={},
        config={},
        versions={},
        warnings=[],
        gate=None,
        episodes_planned=len(episodes),
        env=ENV | (env or {}),
        policy={"path": "random"},
        summary=summarise(episodes),
        timing={},
        episodes=episodes,
    )
    folder.mkdir(parents=True)
    write_result(result, folder)
    return folder
