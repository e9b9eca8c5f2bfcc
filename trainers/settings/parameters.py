"""Environment parameters: samplers, and the lessons that schedule them."""

from typing import Literal

from trainers.settings.base import Section


class Constant(Section):
    """A fixed value."""

    value: float = 0.0
    seed: int = -1


class Uniform(Section):
    """A value that the player draws evenly from a range, on every read."""

    min_value: float = 0.0
    max_value: float = 1.0
    seed: int = -1


class Gaussian(Section):
    """A value that the player draws from a normal distribution, on every read."""

    mean: float = 1.0
    st_dev: float = 1.0
    seed: int = -1


class MultiRangeUniform(Section):
    """A value that the player draws evenly from several ranges, on every read."""

    intervals: tuple[tuple[float, float], ...] = ((0.0, 1.0),)
    seed: int = -1


Sampler = Constant | Uniform | Gaussian | MultiRangeUniform


class CompletionCriteria(Section):
    """The gate at the end of a lesson."""

    behavior: str
    measure: Literal["reward", "progress", "statistic"] = "reward"
    statistic: str | None = None
    threshold: float = 0.0
    min_lesson_length: int = 0
    signal_smoothing: bool = True
    require_reset: bool = False
    confidence: float | None = None


class Lesson(Section):
    """One stage of a parameter's curriculum."""

    name: str
    value: Sampler
    completion_criteria: CompletionCriteria | None = None


class ParameterSettings(Section):
    """A parameter's lessons. A plain value or sampler is a curriculum of one lesson."""

    curriculum: tuple[Lesson, ...]
