"""Telling two means apart, and confidence bounds on a mean and on a proportion."""

import functools
import math
from collections.abc import Collection, Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

UPPER_95 = 0.975  # the probability below the upper end of a two-sided 95% interval


class RewardStats(NamedTuple):
    """The rewards of some episodes."""

    episodes: float
    mean: float
    std: float

    @classmethod
    def of(cls, rewards: Sequence[float]) -> "RewardStats":
        """Summarize some rewards."""
        count, mean = len(rewards), fmean(rewards)
        return cls(count, mean, math.dist(rewards, [mean] * count) / math.sqrt(count))

    def error(self, other: "RewardStats") -> float:
        """Return the standard error of the difference between the two means."""
        return math.sqrt(self.std**2 / self.episodes + other.std**2 / other.episodes)

    def exceeds(self, other: "RewardStats", z: float = 3) -> bool:
        """Return whether this mean is higher by `z` standard errors, and by enough to matter."""
        least = max(0.05 * z * other.std, 1e-5 * abs(other.mean))
        return self.mean - other.mean > max(z * self.error(other), least)


def mean_margin(values: Collection[float]) -> float:
    """Return half the width of Student's 95% interval for the mean of two or more values."""
    return student_quantile(UPPER_95, len(values) - 1) * stdev(values) / math.sqrt(len(values))


def lower_bound(values: Collection[float], confidence: float) -> float:
    """Return Student's one-sided lower confidence bound for the mean of `values`."""
    count, mean = len(values), fmean(values)
    error = math.dist(tuple(values), (mean,) * count) / math.sqrt(count * (count - 1))
    # Beyond 200 degrees of freedom, t hardly falls and only takes longer to find.
    return mean - student_quantile(confidence, min(count - 1, 200)) * error


def wilson_interval(share: float, count: int, confidence: float) -> tuple[float, float]:
    """Return Wilson's two-sided interval around a proportion of `count` trials."""
    k = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / count  # z² / n
    center, margin = share + k / 2, math.sqrt(k * share * (1 - share) + k**2 / 4)
    return max(center - margin, 0) / (1 + k), min((center + margin) / (1 + k), 1)


@functools.lru_cache(maxsize=1024)
def student_quantile(probability: float, freedom: int) -> float:
    """Return the t below which this fraction (over a half) of the distribution lies."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        too_narrow = _central_probability(angle, freedom) < 2 * probability - 1
        low, high = (angle, high) if too_narrow else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _central_probability(angle: float, freedom: int) -> float:
    """Return P(|t| < sqrt(freedom) * tan(angle)), a finite series for whole degrees of freedom."""
    odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine**odd
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return 2 / math.pi * (angle + total) if odd else total
