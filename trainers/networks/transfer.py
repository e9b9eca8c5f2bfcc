"""Starting a network from another's weights, after sensors or actions may have been added."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainers.settings.behavior import RewardSignals
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec, unstacked

LOG_SIGMA = "actor/head/log_sigma"  # the name of the Gaussians' variable
SENSOR = re.compile(r"sensor_(\d+)")
RAYS = re.compile("Ray|(?<![A-Za-z])ray")  # in a sensor's name, as in `RayPerceptionSensor`
FROZEN_COUNT = 1e30  # moments with this count no longer move
NEW_CHOICE_LOGIT = -2.0  # of a branch's new choices together, beside the mean of its old ones


class Transfer(NamedTuple):
    """The new network's arrays, and which of them were kept whole, kept in part, or not found."""

    arrays: dict[str, Array]
    kept: list[str]
    widened: list[str]
    fresh: list[str]


def transfer(
    old: Mapping[str, Array],
    old_spec: BehaviorSpec,
    new: Mapping[str, Array],
    new_spec: BehaviorSpec,
) -> Transfer:
    """Keep every weight that still fits.

    New inputs start at zero, so they change no action, and new actions start out rare or small.
    """
    old_sensors, new_sensors = old_spec.observations, new_spec.observations
    origins = match_sensors(old_sensors, new_sensors)
    old = _with_goal_conditioning(with_raw_moments(old, old_spec), new)
    result = Transfer({}, [], [], [])
    for name, array in new.items():
        sensor = int(found[1]) if (found := SENSOR.search(name)) else None
        origin = origins.get(sensor) if sensor is not None else None
        source = old.get(SENSOR.sub(f"sensor_{origin}", name))
        is_input = (
            re.search(r"(dense_0|hidden|context|embedding)/from_\w+/kernel$", name) is not None
        )
        blank = np.zeros_like(array) if is_input else array.copy()

        if (head := _grown_head(name, source, array)) is not None:
            result.arrays[name] = head
            (result.fresh if source is None else result.widened).append(name)
        elif source is None:
            # A whole new critic or hypernetwork must not be zero: it would never start to learn.
            joins_old_layer = name.rsplit("/from_", 1)[0] + "/bias" in old
            result.arrays[name] = blank if joins_old_layer else array
            result.fresh.append(name)
        elif (
            moved := _realigned(name, source, old_spec.actions, array, new_spec.actions)
        ) is not None:
            result.arrays[name] = moved
            result.widened.append(name)
        elif source.shape == array.shape:
            result.arrays[name] = source
            result.kept.append(name)
        elif (
            sensor is not None
            and origin is not None
            and (axis := _input_axis(name, source, array, old_sensors[origin], new_sensors[sensor]))
            is not None
        ):
            frames = new_sensors[sensor].stack, old_sensors[origin].stack
            zeros = blank if name.startswith("normalizer/") else np.zeros_like(array)
            result.arrays[name] = _overlay(zeros, source, axis, frames)
            result.widened.append(name)
        else:
            result.arrays[name] = array
            result.fresh.append(name)
    return result


def has_grown(old: BehaviorSpec, new: BehaviorSpec) -> bool:
    """Return whether a behavior has gained sensors, inputs or actions, and has lost none.

    A ray sensor cannot grow: a new tag moves its inputs, and a new ray turns the others.
    """

    def holds(was: ObservationSpec, now: ObservationSpec) -> bool:
        same_size = was.kind != "image" or was.shape[:2] == now.shape[:2]
        gained = now.shape[-1] // now.stack - was.shape[-1] // was.stack
        fits = was.stack <= now.stack and (gained == 0 if RAYS.search(was.name) else gained >= 0)
        return (was.kind, was.is_goal) == (now.kind, now.is_goal) and same_size and fits

    origins = match_sensors(old.observations, new.observations)
    kept = [holds(old.observations[was], new.observations[now]) for now, was in origins.items()]
    was, now = ((spec.actions.continuous, *spec.actions.branches) for spec in (old, new))
    kept += map(operator.le, was, now)
    return len(kept) == len(old.observations) + len(was) and all(kept) and not old.matches(new)


def moments_name(sensor: int | str) -> str:
    """Return the name under which the moments of the sensor at this position are stored."""
    return f"normalizer/sensor_{sensor}/moments"


def with_raw_moments(arrays: Mapping[str, Array], spec: BehaviorSpec) -> dict[str, Array]:
    """Give images and buffer sensors that were trained with no moments ones that leave them raw.

    ML-Agents normalizes only vectors, and so did Brainyard before 0.3.0.
    """
    reward_models = {name.partition("/")[0] for name in arrays} & RewardSignals.model_fields.keys()
    raw = {
        scope + moments_name(i): np.outer([FROZEN_COUNT, 0, 1], np.ones(sensor.shape[-1]))
        for scope in ("", *(f"{name}/" for name in reward_models))
        for i, sensor in enumerate(spec.observations)
        if sensor.kind != "vector"
    }
    return raw | dict(arrays)


def match_sensors(old: Sequence[ObservationSpec], new: Sequence[ObservationSpec]) -> dict[int, int]:
    """Map new sensors' positions to old ones.

    Unity sorts sensors by name and writes sizes into names, so a change can move them all.
    Match by name, then by name without sizes, then by shape, then by kind, each in order.
    """
    keys: list[Callable[[ObservationSpec], object]] = [
        lambda sensor: (sensor.name, sensor.shape),
        lambda sensor: (re.sub(r"_size\d+", "", unstacked(sensor.name)), sensor.kind),
        lambda sensor: sensor.shape,
        lambda sensor: sensor.kind,
    ]
    origins: dict[int, int] = {}
    for key in keys:
        for index, sensor in enumerate(new):
            free = (
                i for i, s in enumerate(old) if i not in origins.values() and key(s) == key(sensor)
            )
            if index not in origins and (origin := next(free, None)) is not None:
                origins[index] = origin
    return origins


def _with_goal_conditioning(old: Mapping[str, Array], new: Mapping[str, Array]) -> dict[str, Array]:
    """Extend an old network that had no goal sensor, so that adding one changes no output.

    Goal conditioning mixes several candidates for the last layer. Each becomes a copy of the old
    layer, and the goals' say in the mixture starts at zero.
    """
    arrays = dict(old)
    for name, array in new.items():
        body, _, rest = name.partition("/")
        if f"{body}/goal/mixture/bias" in old or f"{body}/goal/mixture/bias" not in new:
            continue
        if rest == "goal/mixture/kernel":
            arrays[name] = np.zeros_like(array)
        elif rest.startswith("dense_") and rest.endswith("/bias"):
            layer = name.removesuffix("bias")
            if name in old and len(array) % len(old[name]) == 0:
                copies = len(array) // len(old[name])
                for part in (each for each in old if each.startswith(layer)):
                    arrays[part] = np.tile(old[part], copies) / np.float32(copies**0.5)
    return arrays


def _grown_head(name: str, source: Array | None, array: Array) -> Array | None:
    """Fit an array of the action head to another number of actions. Return None for any other.

    A new continuous action is centered on 0, and as noisy as the others. A new choice is rare. In
    a new branch the first choice is the usual one, since games make that one do nothing.
    """
    is_branch = name.startswith("actor/head/branch_")
    if source is None and is_branch:
        source = np.zeros_like(array[..., :1])
    if source is None or not name.startswith("actor/head/"):
        return None
    added = array.shape[-1] - source.shape[-1]
    if source.shape[:-1] != array.shape[:-1] or not added:
        return None
    filling = source.mean(-1, keepdims=True) * (is_branch or name.endswith("log_sigma"))
    if is_branch and name.endswith("bias"):
        filling += NEW_CHOICE_LOGIT - np.log(abs(added))
    return _overlay(np.zeros_like(array) + filling, source, -1, (1, 1))


def _action_axis(name: str, actions: ActionSpec) -> tuple[int, tuple[int, ...]] | None:
    """Return the axis along which a critic's array runs over all actions, and its segments."""
    if re.match(r"q\d/head/", name):  # classic SAC: a value for each choice, or else just one
        return -1, (int(not actions.branches), *actions.branches)
    if re.search(r"/q\d/values/", name):  # SAC under `auto`: a common term, and one for each choice
        return -1, (1, *actions.branches)
    if name.endswith("/from_actions/kernel"):
        return 0, (actions.continuous,)
    if name == "critic/action/kernel":  # POCA
        return 0, (actions.continuous, *actions.branches)
    return None


def _realigned(
    name: str, source: Array, before: ActionSpec, array: Array, after: ActionSpec
) -> Array | None:
    """Copy a critic's array segment by segment, or return None unless only its actions changed.

    A new choice starts with the mean value of its branch's old ones, and a new input at zero.
    """
    was, now = _action_axis(name, before), _action_axis(name, after)
    if not (was and now) or was == now:
        return None
    (axis, old_sizes), (_, new_sizes) = was, now
    old, new = (
        np.moveaxis(source, axis, 0),
        np.zeros(np.moveaxis(array, axis, 0).shape, array.dtype),
    )
    if old.shape[1:] != new.shape[1:]:
        return None
    # Each entry is a row, as long as its atoms and the other axis together.
    old_parts = np.split(old.reshape(sum(old_sizes), -1), np.cumsum(old_sizes)[:-1])
    new_parts = np.split(new.reshape(sum(new_sizes), -1), np.cumsum(new_sizes)[:-1])
    for kept, part in zip(old_parts, new_parts, strict=False):
        if axis == -1 and len(kept):
            part[:] = kept.mean(0)
        part[: len(kept)] = kept[: len(part)]
    return np.moveaxis(new, 0, axis)


def _input_axis(
    name: str, source: Array, array: Array, was: ObservationSpec, now: ObservationSpec
) -> int | None:
    """Return the axis that runs over a sensor's inputs or channels, if only its length differs."""
    if name.startswith("normalizer/"):
        return -1
    if name.endswith(("/conv_0/kernel", "/stage_0/conv/kernel")):
        return 2 if source[:, :, 0].shape == array[:, :, 0].shape else None
    # With no convolution, an image is flattened one channel after another.
    is_flat = was.shape[:2] == now.shape[:2] and len(array) == math.prod(now.shape)
    reads = name.endswith("/dense/kernel") and is_flat if now.kind == "image" else "/from_" in name
    return 0 if reads and source.shape[1:] == array.shape[1:] else None


def _overlay(target: Array, source: Array, axis: int, frames: tuple[int, int]) -> Array:
    """Copy `source` into `target` along an axis of stacked frames, (new, old) in number.

    From 2 frames of 3 inputs to 3 frames of 5, it fills the first 3 inputs of the last 2 frames.
    """
    new, old = (
        np.moveaxis(array, axis, 0).reshape(count, array.shape[axis] // count, -1)
        for array, count in zip((target, source), frames, strict=True)
    )
    depth, size = min(frames), min(new.shape[1], old.shape[1])
    new[-depth:, :size] = old[-depth:, :size]
    return np.moveaxis(new.reshape(np.moveaxis(target, axis, 0).shape), 0, axis)
