"""What a checkpoint holds: named arrays and JSON, never pickled objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainers.specs import Array, BehaviorSpec

Json = dict[str, Any]


@dataclass(frozen=True)
class BehaviorState:
    """All that one behavior needs to go on learning."""

    step: int
    spec: BehaviorSpec
    arrays: Mapping[str, Array]
    values: Json
    model: bytes | None  # the `.onnx` file for Unity; None if exporting failed
    reward: float | None = None  # the mean over recent episodes of the latest lesson
    stage: int = 0  # the curriculum's stage when that lesson began
    requested: bool = True  # whether the behavior's own `checkpoint_interval` asked for this step
    rated: bool = True  # false once self-play is off, when a rating in `values` no longer moves


@dataclass(frozen=True)
class Checkpoint:
    """One consistent state of every behavior and the curriculum."""

    brains: Mapping[str, BehaviorState]
    curriculum: Json
