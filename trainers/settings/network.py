"""The settings of a network, and the limits on sizes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter, field_validator, model_validator

from trainers.settings.base import (
    OURS,
    Count,
    Integer,
    Section,
    ValidRange,
)

Encoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]

# Sizes past these limits would exhaust memory, or take hours to start, so they do not load.
MAX_WIDTH = 8192
MAX_LAYERS = 64
MAX_WEIGHTS = 100_000_000
MAX_BATCH = 1_000_000
MAX_REPEATS = 10_000

Batch = Annotated[Count, Field(le=MAX_BATCH)]
Repeats = Annotated[Count, Field(le=MAX_REPEATS)]
Width = Annotated[Integer, Field(le=MAX_WIDTH)]

_WIDTH = TypeAdapter[int](Width)
_WIDTHS = TypeAdapter[tuple[int, ...]](tuple[Annotated[Width, Field(gt=0)], ...])


def check_weights(widths: Sequence[int], keys: str, networks: int = 1) -> None:
    """Refuse dense layers whose sizes are each within their limit, but too large together."""
    weights = networks * sum(inputs * outputs for inputs, outputs in pairwise(widths))
    if weights > MAX_WEIGHTS:
        raise ValueError(f"{keys} make {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")


class MemorySettings(Section):
    """The recurrent state encoder: an LSTM of `memory_size / 2` units."""

    lenient = True

    sequence_length: Repeats = 64
    memory_size: Annotated[Integer, Field(gt=0, le=MAX_WIDTH, multiple_of=2)] = 128


class NetworkSettings(Section):
    """The shape of the policy and critic networks."""

    lenient = True

    normalize: bool = False
    hidden_units: Annotated[int | tuple[int, ...], ValidRange(1)] = 128
    num_layers: Annotated[Integer, ValidRange(0), Field(le=MAX_LAYERS)] = 2
    activation: Annotated[Literal["swish", "relu", "leaky_relu", "tanh"], OURS] = "swish"
    vis_encode_type: Encoder = "simple"
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    initial_log_sigma: Annotated[float, OURS] = 0.0
    scale_actions: Annotated[bool, OURS] = True

    @property
    def widths(self) -> tuple[int, ...]:
        """Give the width of each dense layer. As in ML-Agents, 0 layers still builds one."""
        if isinstance(self.hidden_units, tuple):
            return self.hidden_units
        return (self.hidden_units,) * max(self.num_layers, 1)

    @property
    def sequence_length(self) -> int:
        """Give the steps in a training sequence, which is 1 without memory."""
        return self.memory.sequence_length if self.memory else 1

    @field_validator("hidden_units", mode="before")
    @classmethod
    def _one_width_or_many(cls, value: object) -> int | tuple[int, ...]:
        if not isinstance(value, list | tuple):
            return _WIDTH.validate_python(value)
        if not value:
            raise ValueError("should list at least one width")
        if len(value) > MAX_LAYERS:
            raise ValueError(f"should list at most {MAX_LAYERS} widths")
        return _WIDTHS.validate_python(value)

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        check_weights(self.widths, "hidden_units and num_layers")
        return self
