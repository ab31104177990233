"""How well predicted values match realised returns. Steps stand episode after episode; ``lengths`` divides them."""

from typing import Any

import numpy as np

from evalkit.stats.intervals import CONFIDENCE

_RESAMPLES = 2000
# A spread this small beside the returns themselves is rounding in a float32 network.
_NO_SPREAD = 1e-6


def discounted_sums(rewards: np.ndarray, lengths: np.ndarray, gamma: float) -> np.ndarray:
    """For each step, the discounted sum of its own reward and the later ones of its episode."""
    sums, ends = rewards.astype(np.float64), lengths.cumsum()
    for back in range(2, lengths.max() + 1):
        rows = ends[lengths >= back] - back
        sums[rows] += gamma * sums[rows + 1]
    return sums


def calibrate(values: np.ndarray, returns: np.ndarray, lengths: np.ndarray, bins: int) -> dict[str, Any]:
    """Bias (value less return), RMSE, explained variance, and the mean return in each quantile bin of the values.

    Every step weighs the same. The steps of an episode share its luck, so the intervals resample whole episodes.
    What is undefined, such as the explained variance of constant returns, is NaN.
    """
    episode = np.repeat(np.arange(len(lengths)), lengths)
    errors, centred = values - returns, returns - returns.mean()
    deviations = errors - errors.mean()
    columns = (np.ones(len(values)), deviations, deviations**2, centred, centred**2)
    count, *sums = _resampled(np.column_stack([np.bincount(episode, column) for column in columns])).T
    deviation, squared_deviation, shift, squared_shift = sums / count
    bias = errors.mean() + deviation
    error_variance = np.maximum(squared_deviation - deviation**2, 0)
    variance = squared_shift - shift**2
    variance[variance <= (_NO_SPREAD * np.abs(returns).max()) ** 2] = np.nan
    enough = len(lengths) > 1
    return {
        "mean_value": values.mean(),
        "mean_return": returns.mean(),
        "bias": _estimate(bias, enough),
        "rmse": _estimate(np.sqrt(error_variance + bias**2), enough),
        "explained_variance": _estimate(1 - error_variance / variance, enough),
        "calibration": _table(values, returns, episode, bins),
    }


def _table(values: np.ndarray, returns: np.ndarray, episode: np.ndarray, bins: int) -> list[dict[str, Any]]:
    edges = np.quantile(values, np.arange(1, bins) / bins, method="inverted_cdf")
    row_of = np.searchsorted(edges, values)
    cell, cells = episode * bins + row_of, (episode[-1] + 1) * bins
    counts, sums = (np.bincount(cell, weights, cells).reshape(-1, bins) for weights in (None, returns))
    drawn_counts, drawn_sums = np.hsplit(_resampled(np.hstack([counts, sums])), 2)
    means = drawn_sums / np.where(drawn_counts > 0, drawn_counts, np.nan)
    rows = []
    for row in np.flatnonzero(counts.any(axis=0)):
        own = values[row_of == row]
        mean_return = _estimate(means[:, row], enough=len(np.flatnonzero(counts[:, row])) > 1)
        span = {"value_low": own.min(), "value_high": own.max(), "mean_value": own.mean()}
        rows.append({"steps": len(own), **span, "mean_return": mean_return})
    return rows


def _resampled(per_episode: np.ndarray) -> np.ndarray:
    """The columns' totals: in row 0 over the sample itself, and in each other row over a resample of its episodes."""
    count, random = len(per_episode), np.random.default_rng(0)
    weights = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    return np.array([per_episode.sum(axis=0), *(np.einsum("e,ec->c", times, per_episode) for times in weights)])


def _estimate(statistics: np.ndarray, enough: bool) -> dict[str, float]:
    """The sample's own statistic, which comes first, with the percentile interval of the resamples'."""
    value, tail = statistics[0], (1 - CONFIDENCE) / 2
    low, high = np.nanquantile(statistics[1:], [tail, 1 - tail]) if enough and not np.isnan(value) else (np.nan, np.nan)
    return {"value": value, "ci_low": low, "ci_high": high}
