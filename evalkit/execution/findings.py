"""What finished episodes show of the settings: a metric that some lack, a cap, starts that were not all played."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from evalkit._util.errors import InputError, Notice, RunError, did_you_mean
from evalkit._util.wording import counted, listed
from evalkit.core.episodes import UNKNOWN_SUCCESS, Episodes
from evalkit.results.result import EnvInfo
from evalkit.rollout.plan import episode_name
from evalkit.settings import games
from evalkit.settings.metrics import read_metric
from evalkit.settings.run import RunSettings

_MOST_KEYS = 40


def require_metrics(episodes: Episodes, settings: RunSettings, info_keys: Collection[str] | None) -> None:
    """Raises RunError for a metric that has no value in some episode.

    Given the ``info_keys`` that were seen, it first raises InputError for one that no episode has.
    """
    for name, values in ((name, episodes.metrics[name]) for name in settings.metrics if name in episodes.metrics):
        metric, lacking = read_metric(name, settings.metrics[name]), np.flatnonzero(np.isnan(values))
        source = f"an info entry {metric.key!r}" if metric.key else "a value from its function"
        if info_keys is not None and len(lacking) == len(values):
            keys = sorted(info_keys)
            there = f"The keys are: {listed(keys, _MOST_KEYS)}." if keys else "The infos are empty."
            hint = f"{did_you_mean(str(metric.key), keys)} {there}".strip() if metric.key else "It gave None each time."
            hint += " For an entry that is rightly absent, let an fn give 0." * (
                _adds_up(name, settings) and bool(keys)
            )
            raise InputError(f"no step has {source}, for metrics.{name}", hint, code="no_such_key")
        if len(lacking) and not _adds_up(name, settings):
            first = episode_name(int(episodes.index[lacking[0]]), int(episodes.env_seed[lacking[0]]))
            raise RunError(
                f"{first}: no step has {source}, so there is no {metric.reduce} for metrics.{name}",
                "An entry that only some episodes have can be reduced by sum or any, or given a default by an fn.",
            )


def filled_in(episodes: Episodes, settings: RunSettings) -> Episodes:
    """With 0 for a sum of no steps. An episode that lacks another metric is left out, as only a failed run has any."""
    metrics = {n: np.nan_to_num(v) if _adds_up(n, settings) else v for n, v in episodes.metrics.items()}
    own = {name: metrics[name] for name in settings.metrics if name in metrics}
    episodes = replace(episodes, metrics=own | metrics)
    return episodes.select(np.flatnonzero(~np.isnan(list(metrics.values())).any(axis=0))) if metrics else episodes


def episode_warnings(episodes: Episodes, settings: RunSettings, env: EnvInfo) -> Iterator[str]:
    own, count = settings.env, len(episodes)
    if episodes.capped.any() and own.max_steps is None:
        yield Notice(
            "capped",
            f"{episodes.capped.sum():,} of {count:,} episodes were cut at the default cap of {env['max_steps']:,} "
            "steps, as the environment has no time limit. Their returns depend on that cap; env.max_steps sets it.",
        )
    for name, whose in ((games.ILLEGAL, "policy"), (games.OPPONENT_ILLEGAL, "opponent")):
        if name in games.metrics_in(env) and count and (made := episodes.metrics[name]).any():
            yield Notice(
                "illegal_moves",
                f"The {whose} made {counted(int(made.sum()), 'illegal moves')}, in {np.count_nonzero(made):,} of "
                f"{count:,} episodes, and the game dealt with them by its own rules. A mask can be applied only to a "
                "network's logits or values: code that picks its own action must heed it.",
            )
    if (own.success_key or own.success_rule == "any") and count and (episodes.success == UNKNOWN_SUCCESS).all():
        where, key = "last info" if own.success_rule == "last" else "info", own.success_key or "success"
        yield Notice("no_success_flag", f"No episode's {where} had an entry {key!r}. Check env.success_key.")
    if "starts" in env and settings.env_seeds is None and (odd := count % env["starts"]["rows"]):
        how = "were played" if odd == count else "were played once more than the others"
        yield Notice(
            "uneven_starts",
            f"Only the first {odd:,} of the {env['starts']['rows']:,} rows of {own.starts} {how}, so the means lean "
            "towards those. Leave episodes out, or make it a multiple of the rows.",
        )


def _adds_up(name: str, settings: RunSettings) -> bool:
    return name in settings.metrics and read_metric(name, settings.metrics[name]).reduce in ("sum", "any")
