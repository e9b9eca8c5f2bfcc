"""Environment parameters as a player holds them."""

from collections.abc import Mapping

import numpy as np

from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Sampler, Uniform
from trainers.specs import Array


class Parameters:
    """Named values, drawn anew on every read. Setting a seeded sampler restarts its sequence."""

    def __init__(self, defaults: Mapping[str, float], random: np.random.Generator) -> None:
        self._random = random
        self._sources: dict[str, tuple[Sampler, np.random.Generator]] = {}
        self.update({name: Constant(value=value) for name, value in defaults.items()})

    def update(self, samplers: Mapping[str, Sampler]) -> None:
        """Replace these parameters. A sampler with a seed of -1 uses the player's generator."""
        for name, sampler in samplers.items():
            seeded = np.random.default_rng(sampler.seed % 2**32)
            self._sources[name] = sampler, self._random if sampler.seed == -1 else seeded

    def draw(self, name: str, count: int) -> Array:
        """Read a parameter `count` times."""
        sampler, random = self._sources[name]
        match sampler:
            case Constant():
                return np.full(count, sampler.value)
            case Uniform():
                return _draw_between([(sampler.min_value, sampler.max_value)], random, count)
            case Gaussian():
                return sampler.mean + sampler.st_dev * random.standard_normal(count)
            case MultiRangeUniform():
                return _draw_between(list(sampler.intervals), random, count)


def _draw_between(
    intervals: list[tuple[float, float]], random: np.random.Generator, count: int
) -> Array:
    """Lay the intervals end to end and draw evenly along them."""
    lows, highs = np.sort(intervals).T
    ends = np.cumsum(highs - lows)
    along = random.uniform(0, ends[-1], count)
    chosen = np.searchsorted(ends, along)
    values: Array = highs[chosen] - (ends[chosen] - along)
    return values
