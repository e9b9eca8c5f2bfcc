"""Readings gathered between two summaries, in bounded memory."""

import math
import random
from typing import Literal

Aggregation = Literal["average", "most_recent", "sum", "histogram"]

_CAPACITY = 4096
_LARGEST = 3.4e38  # TensorBoard stores 32-bit floats


def is_plottable(value: float) -> bool:
    """Return whether a number is finite, and stays so as a 32-bit float."""
    return abs(value) <= _LARGEST


class RunningStats:
    """The exact count, mean and deviation of some readings, and for a histogram a fair sample."""

    def __init__(self, aggregation: Aggregation = "average") -> None:
        self.aggregation = aggregation
        self.count = 0
        self.sample: list[float] = []
        self._total = self._mean = self._squares = self._latest = 0.0
        self._random: random.Random | None = None

    def add(self, value: float) -> None:
        """Take a reading, unless it is NaN or infinite."""
        if not is_plottable(value):
            return
        self._latest = value = float(value)
        self.count += 1
        self._total += value
        offset = value - self._mean  # Welford's method
        self._mean += offset / self.count
        self._squares += offset * (value - self._mean)
        if self.aggregation != "histogram":
            return
        if self.count <= _CAPACITY:
            self.sample.append(value)
        else:  # reservoir sampling
            self._random = self._random or random.Random(0)
            if (slot := self._random.randrange(self.count)) < _CAPACITY:
                self.sample[slot] = value

    @property
    def value(self) -> float:
        """The sum, the latest reading or the mean, as the aggregation asks."""
        if self.aggregation == "sum":
            return self._total
        return self._latest if self.aggregation == "most_recent" else self._total / self.count

    @property
    def std(self) -> float:
        """The readings' standard deviation."""
        return math.sqrt(self._squares / self.count)
