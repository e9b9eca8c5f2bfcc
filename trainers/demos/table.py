"""A recording's records as arrays, in the shapes and types of the behavior that will learn."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trainers.demos.reader import Demo, DemoError
from trainers.envs.unity.decoder import action_spec
from trainers.envs.unity.sensor import ImageLayout, Sensor
from trainers.errors import GameError
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, FloatArray, ObservationSpec

BLOCK_VALUES = 2**22  # decoded at a time


class DemoTable(NamedTuple):
    """R records. The action in each answered the observation in the one before."""

    observations: Sequence[Array]  # per sensor, [R, *shape]
    masks: BoolArray  # [R, sum of branch sizes]; true means allowed
    actions: FloatArray  # [R, continuous + branches], as the game got them
    acted: BoolArray  # [R]; old recorders wrote no action where an episode began
    done: BoolArray  # [R]
    interrupted: BoolArray  # [R]
    rewards: FloatArray  # [R], for the action in the same record


def recorded_spec(demo: Demo) -> BehaviorSpec:
    """Return the sensors and actions that a recording declares."""
    try:
        sensors = tuple(_sensor(demo, index, False).spec for index in range(len(_first(demo))))
        return BehaviorSpec(sensors, action_spec(demo.brain))
    except (ValueError, GameError) as error:
        raise DemoError(f"{demo.path} is damaged: {error}") from error


def tabulate(demo: Demo, spec: BehaviorSpec) -> DemoTable:
    """Decode a recording for a behavior, or raise `DemoError` if it does not fit."""
    recorded, entries = recorded_spec(demo), [record.agent_info for record in demo.records]
    rows = [_action(record.action_info) for record in demo.records]
    sources, targets = (
        {i: sensor.shape for i, sensor in enumerate(each.observations) if all(sensor.shape)}
        for each in (recorded, spec)
    )
    widths = {len(row) for row in rows if row}
    sensors_match = list(sources.values()) == list(targets.values())
    if not (sensors_match and _actions_match(recorded, spec, widths)):
        raise DemoError(
            f"{demo.path} does not fit the behavior.\n  Recorded: {recorded}\n  The game: {spec}"
        )
    width = _width(spec.actions)
    if widths - {width}:
        raise DemoError(f"{demo.path} is damaged: not all of its steps have {width} actions.")

    observations = [np.zeros((len(rows), *s.shape), s.dtype) for s in spec.observations]
    for source, target in zip(sources, targets, strict=True):
        try:
            _decode(demo, source, spec.observations[target], observations[target])
        except (ValueError, IndexError) as error:
            raise DemoError(f"{demo.path} is damaged in observation {source}: {error}.") from error
    masks = np.ones((len(rows), sum(spec.actions.branches)), np.bool_)
    for mask, entry in zip(masks, entries, strict=True):
        if len(entry.action_mask) == len(mask):
            mask[:] = np.logical_not(entry.action_mask[:])
    return DemoTable(
        observations,
        masks,
        actions=np.array([row or [0] * width for row in rows], np.float32),
        acted=np.array([bool(row) for row in rows]),
        done=np.array([entry.done for entry in entries]),
        interrupted=np.array([entry.max_step_reached for entry in entries]),
        rewards=np.nan_to_num(np.array([e.reward + e.group_reward for e in entries], np.float32)),
    )


def _first(demo: Demo) -> Any:
    return demo.records[0].agent_info.observations


def _sensor(demo: Demo, index: int, interleaved: bool) -> Sensor:
    """Read a sensor. No package version is stored, but only old ones leave their axes unnamed."""
    layout = ImageLayout((1,), "hwc" if interleaved else "auto")
    return Sensor(_first(demo)[index].SerializeToString(), layout)


def _decode(demo: Demo, index: int, wanted: ObservationSpec, table: Array) -> None:
    """Fill one sensor's table. The game may since have switched its compression on or off."""
    sensor = _sensor(demo, index, wanted.interleaved)
    size = max(BLOCK_VALUES // math.prod(wanted.shape), 1)
    for start in range(0, len(table), size):
        entries = (record.agent_info for record in demo.records[start : start + size])
        values = sensor.decode([each.observations[index].SerializeToString() for each in entries])
        if values.dtype != table.dtype:
            is_bytes = values.dtype == np.uint8
            values = values / 255 if is_bytes else np.rint(np.nan_to_num(values).clip(0, 1) * 255)
        table[start : start + size] = values


def _action(action: Any) -> list[float]:
    joined = [*action.continuous_actions, *action.discrete_actions]
    return joined or list(action.vector_actions_deprecated)


def _width(actions: ActionSpec) -> int:
    return actions.continuous + len(actions.branches)


def _actions_match(recorded: BehaviorSpec, spec: BehaviorSpec, widths: set[int]) -> bool:
    """Compare actions. A header leaves out those of actuator components, which the steps hold."""
    declared, wanted = recorded.actions, spec.actions
    return declared == wanted or (
        widths == {_width(wanted)}
        and declared.continuous <= wanted.continuous
        and len(declared.branches) <= len(wanted.branches)
        and _width(declared) < _width(wanted)
    )
