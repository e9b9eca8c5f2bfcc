"""The report's statistics. A seed is one sample, however many episodes it played."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from trainers.confidence import UPPER_95, mean_margin, student_quantile
from trainers.console.wording import figure
from trainers.specs import Array

_BINS, _GRID = 60, 120
_WINDOW = np.hanning(13)[1:-1]


class Estimate(NamedTuple):
    """A mean and half the width of its 95% interval, which one sample does not have."""

    mean: float
    margin: float | None

    def formatted(self) -> list[str]:
        """Format the mean and any margin, leaving off the digits that the margin makes noise."""
        if not self.margin or not 1e-4 < self.margin < 1e6:
            return [figure(value) for value in self if value is not None]
        decimals = max(0, 1 - math.floor(math.log10(self.margin)))
        return [f"{value:,.{decimals}f}" for value in self]


class Line(NamedTuple):
    """Points in order of `x`."""

    x: Array
    y: Array


class Band(NamedTuple):
    """The area between two lines."""

    x: Array
    low: Array
    high: Array


def estimate(samples: Sequence[float]) -> Estimate:
    """Return the mean, with Student's t interval."""
    return Estimate(fmean(samples), mean_margin(samples) if len(samples) > 1 else None)


def welch_difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Return the difference of means, with Welch's t interval (degrees rounded down)."""
    gap = fmean(first) - fmean(second)
    if min(len(first), len(second)) < 2:
        return Estimate(gap, None)
    parts = [(variance(each) / len(each), len(each) - 1) for each in (first, second)]
    total = sum(part for part, _ in parts)
    if total == 0:
        return Estimate(gap, 0.0)
    freedom = 1 / sum((part / total) ** 2 / degrees for part, degrees in parts)
    return Estimate(gap, student_quantile(UPPER_95, int(freedom + 1e-9)) * math.sqrt(total))


def smoothed(x: Array, y: Array, weights: Array) -> Line:
    """Merge near points by their weights, then take a moving average that keeps both ends."""
    bins = bin_numbers(x, _BINS)
    totals = np.bincount(bins, weights)
    x, y = np.bincount(bins, x * weights) / totals, np.bincount(bins, y * weights) / totals
    grid = np.linspace(x[0], x[-1], _GRID)
    padded = np.pad(np.interp(grid, x, y), len(_WINDOW) // 2, "reflect", reflect_type="odd")
    return Line(grid, np.convolve(padded, _WINDOW / _WINDOW.sum(), "valid"))


def across_seeds(lines: Sequence[Line]) -> tuple[Line, Band] | None:
    """Average two or more lines where all have data, so that a run's end does not bend the mean."""
    start, end = max(line.x[0] for line in lines), min(line.x[-1] for line in lines)
    if len(lines) < 2 or start >= end:
        return None
    x = np.linspace(start, end, _GRID)
    heights = np.array([np.interp(x, *line) for line in lines])
    mean, margin = np.array([estimate(column) for column in heights.T.tolist()]).T
    return Line(x, mean), Band(x, mean - margin, mean + margin)


def bin_numbers(x: Array, count: int) -> Array:
    """Number the equal spans that hold a point, from 0, and return each point's number."""
    return np.unique(np.ceil(x / (x.max() or 1) * count), return_inverse=True)[1]
