"""What a behavior observes and how it acts."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float32]
IntArray = NDArray[np.int32]
BoolArray = NDArray[np.bool_]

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

    def count_allowed(self, masks: Array) -> Array:
        """Map masks [N, choices] to the number of allowed choices in each branch [N, branches]."""
        starts = np.cumsum([0, *self.branches[:-1]])
        return np.add.reduceat(masks, starts, 1, dtype=np.float32)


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


class RunPosition(NamedTuple):
    """Where a run stands at the start of an update, for a trainer that adapts to it."""

    remaining: float = 1.0  # falls from 1 to 0 while the run anneals into its end
    task: int = 0  # changes at a new lesson, and when a resumed game is found to have changed


def ray_layout(sensor: ObservationSpec, readings: Array) -> Array | None:
    """Return a ray sensor's indices [stack, rays, tags + 2], or None if it is not one.

    The game does not send this layout, so it is found from readings [N, size], in which some ray
    must have hit. A sensor has an odd number of rays. Each is a flag for each detectable tag, a
    flag for a miss, and the distance as a share of the ray's length. The number of tags is the
    least that fits.
    """
    if sensor.kind != "vector" or "VectorSensor" in sensor.name:
        return None
    size = sensor.shape[0] // sensor.stack
    for count in reversed(range(1, size // 2 + 1, 2)):
        if size % count:
            continue
        layout = np.arange(sensor.shape[0]).reshape(sensor.stack, count, -1)
        rays = readings[:, layout[-1]]
        flags, missed, distances = rays[..., :-1], rays[..., -2] == 1, rays[..., -1]
        if (
            ("ray" in sensor.name.lower() or (count > 1 and missed.any()))  # it can be renamed
            and np.isin(flags, (0, 1)).all()
            and (flags.sum(-1) <= 1).all()
            and (distances[missed] == 1).all()
            and ((distances >= 0) & (distances <= 1)).all()
            and distances.any(0).all()
            and (distances % 1).any()
        ):
            return layout
    return None
