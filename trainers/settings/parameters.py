"""Environment parameters: samplers, and the lessons that schedule them."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trainers.settings.base import OURS, Float32, Int32, Section, Text

RANGE_STEPS = 20
TOTAL_REWARD = "total reward"  # a statistic of every episode: its own and its group's reward
EVERY_BEHAVIOR = "*"
"""Stands for all behaviors together, where a gate or an override names one."""


class Constant(Section):
    """A fixed value."""

    value: Float32 = 0.0
    seed: Int32 = -1


class Uniform(Section):
    """A value that the player draws evenly from a range, on every read."""

    min_value: Float32 = 0.0
    max_value: Float32 = 1.0
    seed: Int32 = -1

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_value > self.max_value:
            raise ValueError(f"min_value {self.min_value} is above max_value {self.max_value}")
        return self


class Gaussian(Section):
    """A value that the player draws from a normal distribution, on every read."""

    mean: Float32 = 1.0
    st_dev: Float32 = 1.0
    seed: Int32 = -1


class MultiRangeUniform(Section):
    """A value that the player draws evenly from several ranges, on every read."""

    intervals: tuple[tuple[Float32, Float32], ...] = ((0.0, 1.0),)
    seed: Int32 = -1

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.intervals:
            raise ValueError("intervals should list at least one [min, max]")
        for low, high in self.intervals:
            if low > high:
                raise ValueError(f"the interval [{low}, {high}] ends before it starts")
        return self


Sampler = Constant | Uniform | Gaussian | MultiRangeUniform

SAMPLERS: dict[str, type[Sampler]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": Gaussian,
    "multirangeuniform": MultiRangeUniform,
}


class WrittenSampler(Section):
    """A sampler as a file spells it."""

    lenient = True

    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    sampler_parameters: Sampler

    @field_validator("sampler_parameters", mode="before")
    @classmethod
    def _match_the_type(cls, value: object, info: ValidationInfo) -> Sampler:
        if "sampler_type" not in info.data:  # it is wrong, and reported already
            return Constant()
        return SAMPLERS[info.data["sampler_type"]].model_validate(value, context=info.context)


class CompletionCriteria(Section):
    """The criteria that end a lesson."""

    lenient = True

    behavior: Text
    measure: Literal["reward", "progress", "statistic", "elo"] = "reward"
    statistic: Annotated[Text | None, OURS] = None
    threshold: float = 0.0
    min_lesson_length: Int32 = 0
    signal_smoothing: bool = True
    require_reset: bool = False
    confidence: Annotated[float | None, OURS, Field(gt=0.5, lt=1)] = None
    # If the measure falls below this during the next lesson, this lesson returns.
    step_back_threshold: Annotated[float | None, OURS] = None

    @property
    def reads_one_value(self) -> bool:
        """Whether the measure is one value for the behavior, not a mean over a window."""
        return self.measure in ("progress", "elo")

    @property
    def sign(self) -> int:
        """1 if the measure must rise above the threshold, and -1 if it must fall below."""
        return 1

    @field_validator("measure", mode="before")
    @classmethod
    def _any_case_of_elo(cls, measure: object) -> object:
        return "elo" if measure in ("Elo", "ELO") else measure

    @field_validator("threshold")
    @classmethod
    def _reachable(cls, threshold: float, info: ValidationInfo) -> float:
        if info.data.get("measure") == "progress" and not 0 <= threshold <= 1:
            raise ValueError("should be from 0 to 1 when the measure is progress")
        return threshold

    @model_validator(mode="after")
    def _fits_the_measure(self) -> Self:
        if (self.measure == "statistic") != (self.statistic is not None):
            raise ValueError("`measure: statistic` and `statistic: NAME` go together")
        if self.reads_one_value and self.confidence is not None:
            raise ValueError(
                f"confidence applies to a reward or a statistic, not to {self.measure}"
            )
        if self.step_back_threshold is not None:
            if self.reads_one_value:
                raise ValueError(f"step_back_threshold does not apply to {self.measure}")
            if self.step_back_threshold >= self.threshold:
                raise ValueError(f"step_back_threshold should be below {self.threshold:g}")
        return self


def _read_sampler(value: object, info: ValidationInfo) -> Sampler:
    if isinstance(value, Sampler):
        return value
    if value is None:
        raise ValueError("should be a number or a sampler")
    if isinstance(value, dict):
        return WrittenSampler.model_validate(value, context=info.context).sampler_parameters
    return Constant.model_validate({"value": value})


def _write_sampler(value: Sampler) -> dict[str, object]:
    name = next(name for name, kind in SAMPLERS.items() if isinstance(value, kind))
    return {"sampler_type": name, "sampler_parameters": value.model_dump()}


ParameterValue = Annotated[Sampler, BeforeValidator(_read_sampler), PlainSerializer(_write_sampler)]
"""A number or a sampler, as a file spells it."""


class Lesson(Section):
    """One stage of a parameter's curriculum."""

    name: Text
    value: ParameterValue
    completion_criteria: CompletionCriteria | None = None


class ParameterSettings(Section):
    """A parameter's lessons. A plain value or sampler is a curriculum of one lesson."""

    curriculum: tuple[Lesson, ...]

    @model_validator(mode="after")
    def _leads_to_the_end(self) -> Self:
        if not self.curriculum:
            raise ValueError("the curriculum should list at least one lesson")
        dead_ends = [one.name for one in self.curriculum[:-1] if one.completion_criteria is None]
        if dead_ends:
            raise ValueError(f"every lesson but the last needs completion_criteria: {dead_ends}")
        return self


class ParameterRange(Section):
    """A parameter that moves from `easy` to `hard` for as long as `target` is met."""

    easy: Float32
    hard: Float32
    target: float  # for the mean of `statistic`, or else of the behavior's success or reward
    behavior: Text = EVERY_BEHAVIOR
    statistic: Text | None = None
    min_lesson_length: Annotated[Int32, Field(ge=10)] = 40

    @property
    def curriculum(self) -> tuple[Lesson, ...]:
        """The range as evenly spaced lessons."""
        gate = CompletionCriteria(
            behavior=self.behavior,
            measure="statistic",
            statistic=self.statistic or TOTAL_REWARD,
            threshold=self.target,
            min_lesson_length=self.min_lesson_length,
            signal_smoothing=False,
        )
        return tuple(
            Lesson(
                name=f"{share:.0%} of the range",
                value=Constant(value=(1 - share) * self.easy + share * self.hard),
                completion_criteria=gate if share < 1 else None,
            )
            for share in (step / RANGE_STEPS for step in range(RANGE_STEPS + 1))
        )

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.easy == self.hard:
            raise ValueError("easy and hard should differ")
        return self


Parameter = ParameterSettings | ParameterRange
