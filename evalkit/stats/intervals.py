"""Estimates from one sample of independent values, each with a two-sided interval."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A value and its interval. What the sample is too small to give is NaN, so it clears no bar."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def within(self, floor: float, ceiling: float) -> "Estimate":
        """With its interval cut to what the true value can be."""
        ends = np.clip(self[1:], min(floor, self.value), max(ceiling, self.value))
        return Estimate(self.value, *ends.tolist())


class _SampleMean(NamedTuple):
    """A sample's mean, and the spread and skewness that the mean itself has from sample to sample."""

    value: float
    error: float
    skew: float


def mean(values: np.ndarray, confidence: float = CONFIDENCE, *, skewed: bool = True) -> Estimate:
    """The mean. The interval needs two values, and has no width when all are equal.

    Without ``skewed`` it is Student's: the skewness of a few training runs is noise.
    """
    if len(values) < 2:
        return Estimate(*map(float, values))
    sample = _sample_mean(values)
    return _skew_aware(sample._replace(skew=sample.skew * skewed), len(values) - 1, confidence)


def difference_of_means(
    values: np.ndarray, reference: np.ndarray, confidence: float = CONFIDENCE, *, skewed: bool = True
) -> Estimate:
    """The mean of ``values`` less that of an independent sample, with Welch's degrees of freedom."""
    if min(len(values), len(reference)) < 2:
        return Estimate(mean(values).value - mean(reference).value)
    first, second = _sample_mean(values), _sample_mean(reference)
    value, error = first.value - second.value, math.hypot(first.error, second.error)
    if error == 0:
        return Estimate(value, value, value)
    first_share, second_share = first.error / error, second.error / error
    freedom = 1 / (first_share**4 / (len(values) - 1) + second_share**4 / (len(reference) - 1))
    skew = first.skew * first_share**3 - second.skew * second_share**3
    return _skew_aware(_SampleMean(value, error, skew * skewed), freedom, confidence)


def median(values: np.ndarray, confidence: float = CONFIDENCE) -> Estimate:
    """The median, between two order statistics. That holds for any distribution; at 95% it needs six values."""
    count = len(values)
    if not count:
        return Estimate()
    ordered = np.sort(values)
    value = float(np.median(ordered))
    tail = (1 - confidence) / 2
    if 0.5**count > tail:
        return Estimate(value)
    outside = int(special.bdtrik(tail, count, 0.5))
    return Estimate(value, float(ordered[outside]), float(ordered[-1 - outside]))


def iqm(values: np.ndarray, confidence: float = CONFIDENCE) -> Estimate:
    """The mean of the middle half, with Tukey and McLaughlin's standard error from winsorised values.

    Returns often come in clusters, and the true quartile may lie across a gap from the sample's. The values are
    therefore winsorised further out, by one standard deviation of the quartile's rank.
    """
    count = len(values)
    cut = count // 4
    if not cut:
        return mean(values, confidence)
    ordered = np.sort(values)
    middle = ordered[cut:-cut]
    edge = cut - round(math.sqrt(count * 1 / 4 * 3 / 4))
    winsorised = _sample_mean(np.clip(ordered, ordered[edge], ordered[-1 - edge]))
    estimate = _SampleMean(_sample_mean(middle).value, winsorised.error * count / len(middle), winsorised.skew)
    return _skew_aware(estimate, len(middle) - 1, confidence)


def worst_tenth_mean(values: np.ndarray, confidence: float = CONFIDENCE) -> Estimate:
    """The mean of the lowest 10% of the values, rounded up to whole ones. The interval needs two such values."""
    count = len(values)
    worst = math.ceil(count / 10)
    ordered = np.sort(values)
    value = mean(ordered[:worst]).value
    if worst < 2:
        return Estimate(value)
    # The estimate is the tail's edge plus the mean of these shortfalls (Rockafellar and Uryasev's form of CVaR).
    shortfall = _sample_mean(np.minimum(ordered - ordered[worst], 0) * count / worst)
    estimate = _skew_aware(shortfall._replace(value=value), worst - 1, confidence)
    # A tail of few values gives a wide interval, but its mean can never lie above that of all the values.
    return estimate._replace(high=min(estimate.high, mean(values, confidence).high))


def rate(hits: float, trials: float, confidence: float = CONFIDENCE) -> Estimate:
    """A proportion with Clopper and Pearson's exact interval."""
    if not trials:
        return Estimate()
    tail = (1 - confidence) / 2
    low = special.betaincinv(hits, trials - hits + 1, tail) if hits else 0
    high = special.betaincinv(hits + 1, trials - hits, 1 - tail) if hits < trials else 1
    return Estimate(hits / trials, float(low), float(high))


def share(values: np.ndarray, confidence: float = CONFIDENCE, floor: float = 0) -> Estimate:
    """The mean of a few kinds of value from ``floor`` to 1, such as the share won of two games.

    The interval is Gaffke's, which for zeros and ones is ``rate``. Each end allows for one more value at that extreme,
    so it holds its level however seldom one comes, where an interval from the sample's variance does not.
    """
    if not len(values) or (floor == 0 and np.isin(values, (0, 1)).all()):
        return rate(int(values.sum()), len(values), confidence)
    tail = (1 - confidence) / 2
    low, high = _weighted_quantile(np.append(values, floor), tail), -_weighted_quantile(-np.append(values, 1), tail)
    return Estimate(float(values.mean()), low, high)


def paired_rates(gains: int, losses: int, pairs: int, confidence: float = CONFIDENCE) -> Estimate:
    """The change in a proportion, from the pairs that went from 0 to 1 and those that went the other way.

    Bonett and Price's interval (2012) adds one pair of each kind, so it has a width even if none differed.
    """
    up, down = (gains + 1) / (pairs + 2), (losses + 1) / (pairs + 2)
    reach = float(special.ndtri((1 + confidence) / 2)) * math.sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    value = (gains - losses) / pairs
    return Estimate(value, min(value, up - down - reach), max(value, up - down + reach)).within(-1, 1)


def skewness(values: np.ndarray) -> float:
    """The third standardised moment; 0 when there is no spread."""
    return _sample_mean(values).skew * math.sqrt(len(values)) if len(values) > 1 else 0.0


def corrected(comparisons: int, confidence: float = CONFIDENCE) -> float:
    """The level at which each of several intervals is drawn so that all hold at once (Bonferroni)."""
    return 1 - (1 - confidence) / max(comparisons, 1)


def _weighted_quantile(values: np.ndarray, tail: float) -> float:
    """Of the mean of ``values`` under weights that are drawn uniformly from all that sum to 1.

    That mean is below x when a sum of exponential variables, each times its value less x, is negative. Gil-Pelaez's
    formula gives that chance from the sum's characteristic function, integrated here over the log of the frequency.
    """
    from scipy.optimize import brentq

    kinds, counts = np.unique(values, return_counts=True)
    if len(kinds) == 1:
        return float(kinds[0])
    centre, spread, step = values.mean(), values.std() / math.sqrt(len(values) + 1), 0.025
    frequencies = np.exp(np.arange(-30, 16, step))[:, None] / (spread * len(values))

    def excess(x: float) -> float:
        scaled = frequencies * (kinds - x)
        sizes, angles = np.exp(-np.log1p(scaled**2) @ counts / 2), np.arctan(scaled) @ counts
        return 0.5 - step / math.pi * float(sizes @ np.sin(angles)) - tail

    # Its density is log-concave, so no more than e ** (1 - k) of it lies k deviations out.
    return float(brentq(excess, max(kinds[0], centre - spread * (1 - math.log(tail))), centre + spread))


def _sample_mean(values: np.ndarray) -> _SampleMean:
    count, span = len(values), float(np.ptp(values))
    if span == 0:  # Summing equal values can round, and a bar set at that very value must be met.
        return _SampleMean(float(values[0]), 0.0, 0.0)
    value = float(np.mean(values))
    deviations = (values - value) / span  # Scaled, so that their cubes neither overflow nor vanish.
    squares = deviations * deviations
    second, third = float(squares.sum()), float((squares * deviations).sum())
    return _SampleMean(value, span * math.sqrt(second / (count - 1) / count), third / second**1.5)


def _skew_aware(estimate: _SampleMean, freedom: float, confidence: float) -> Estimate:
    """The union of Student's interval and Hall's.

    Hall (1992, "On the removal of skewness by transformation") moves both ends towards the long tail. The end that
    he pulls in rests on a noisy sample skewness, so Student's is kept there.
    """
    value, error, skew = estimate
    quantile = float(special.stdtrit(freedom, (1 + confidence) / 2))

    def hall(point: float) -> float:
        # The inverse of his cubic, 3 / skew * (root - 1), in a form that is exact as the skew nears 0.
        shifted = point - skew / 6
        root = math.cbrt(1 + skew * shifted)
        return 3 * shifted / (root * root + root + 1)

    return Estimate(
        value, value - error * max(quantile, hall(quantile)), value - error * min(-quantile, hall(-quantile))
    )
