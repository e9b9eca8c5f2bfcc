"""What a behavior observes and how it acts."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STACKED = re.compile(r"StackingSensor_size([1-9]\d*)_")


def unstacked(name: str) -> str:
    """Return a sensor's name as in the Inspector, without the prefix that stacking adds."""
    return _STACKED.sub("", name)


@dataclass(frozen=True)
class ObservationSpec:
    """One sensor. Its shape is (size,), (entities, features) or (height, width, channels).

    Images are channels-last here whatever the wire said. A `uint8` image stands for its
    value divided by 255. An `interleaved` image comes from a Unity game that writes its floats
    pixel by pixel, which `.demo` files do not record.
    """

    shape: tuple[int, ...]
    name: str = ""
    dtype: Literal["float32", "uint8"] = "float32"
    is_goal: bool = False
    interleaved: bool = field(default=False, compare=False)

    @property
    def kind(self) -> Literal["vector", "entities", "image"]:
        """The kind of sensor, by its rank. A buffer sensor holds entities."""
        if len(self.shape) == 1:
            return "vector"
        return "entities" if len(self.shape) == 2 else "image"

    @property
    def stack(self) -> int:
        """How many readings lie along the last axis, oldest first. Unity puts that in the name."""
        count = int(match[1]) if (match := _STACKED.match(self.name)) else 1
        return 1 if self.shape[-1] % count else count

    @property
    def model_shape(self) -> tuple[int, ...]:
        """The shape of this sensor's ONNX input, in which images are channels-first."""
        return (self.shape[2], *self.shape[:2]) if self.kind == "image" else self.shape

    def __str__(self) -> str:
        return f"{'goal ' * self.is_goal}{self.kind} {'x'.join(map(str, self.shape))}"


@dataclass(frozen=True)
class ActionSpec:
    """A number of continuous actions, and the size of each discrete branch."""

    continuous: int = 0
    branches: tuple[int, ...] = ()

    def __str__(self) -> str:
        parts = [f"{self.continuous} continuous"] if self.continuous else []
        if self.branches:
            parts.append(f"discrete {list(self.branches)}")
        return ", ".join(parts) or "none"


@dataclass(frozen=True)
class BehaviorSpec:
    """A behavior's sensors, in wire order, and its actions."""

    observations: tuple[ObservationSpec, ...]
    actions: ActionSpec

    def matches(self, other: "BehaviorSpec") -> bool:
        """Return whether one network can serve both. Sensors' names don't matter."""
        mine, theirs = ([(s.shape, s.is_goal) for s in spec.observations] for spec in (self, other))
        return mine == theirs and self.actions == other.actions

    def __str__(self) -> str:
        return f"observations: {', '.join(map(str, self.observations))}; actions: {self.actions}"


Array = NDArray[Any]
FloatArray = NDArray[np.float32]
IntArray = NDArray[np.int32]
BoolArray = NDArray[np.bool_]


class RunPosition(NamedTuple):
    """Where a run stands at the start of an update, for a trainer that adapts to it."""

    remaining: float = 1.0  # falls from 1 to 0 while the run anneals into its end
    task: int = 0  # changes at a new lesson, and when a resumed game is found to have changed
