"""Finding the `.demo` files of Unity's Demonstration Recorder, and reading them into arrays."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from trainers.envs.unity.decoder import ImageLayout, Sensor, action_spec
from trainers.envs.unity.messages import (
    AgentInfoActionPairProto,
    BrainParametersProto,
    DemonstrationMetaProto,
)
from trainers.errors import BrainyardError, GameError
from trainers.settings.paths import typed_path
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, FloatArray, ObservationSpec

logger = logging.getLogger(__name__)

PARAMETERS_OFFSET = 33  # bytes, which Unity keeps for the metadata
LISTED_PROBLEMS = 5
BLOCK_VALUES = 2**22  # decoded at a time
_API_VERSIONS = (0, 1)
_LFS_POINTER = b"version https://git-lfs"

Used = TypeVar("Used")


class DemoError(BrainyardError):
    """A recording is missing, empty, damaged, in a layout that we do not read, or does not fit."""


class Demo(NamedTuple):
    """One agent's recording. A record's reward and action are those that led to its observation."""

    path: Path
    meta: Any  # DemonstrationMetaProto
    brain: Any  # BrainParametersProto
    records: list[Any]  # AgentInfoActionPairProto
    closed: bool  # false if the game crashed or was killed while it recorded


def read_demo(path: Path) -> Demo:
    """Read a whole recording, or raise `DemoError` with the reason that it is of no use.

    One that was never closed has no count of its steps, and yields as many as were written whole.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DemoError(f"Cannot read {path}: {error.strerror}.") from error
    if not data:
        raise DemoError(f"{path} is empty.")
    if data.startswith(_LFS_POINTER):
        raise DemoError(f"{path} is not a .demo file, but Git LFS's pointer to one: git lfs pull")
    try:
        meta = DemonstrationMetaProto.FromString(_delimited(data, 0)[0])
        serialized, offset = _delimited(data, PARAMETERS_OFFSET)
        brain = BrainParametersProto.FromString(serialized)
    except DecodeError as error:
        raise DemoError(f"{path} is not a .demo file, or its header is damaged.") from error
    if meta.api_version not in _API_VERSIONS:
        raise DemoError(f"{path} has format version {meta.api_version}; we read 0 and 1.")

    # Closing writes the counts, and counts one episode even if there were no steps.
    closed = bool(meta.number_steps or meta.number_episodes)
    records: list[Any] = []
    while not closed or len(records) < meta.number_steps:  # a stray copy of the metadata follows
        try:
            serialized, offset = _delimited(data, offset)
            if not records and _is_bare_entry(serialized):
                raise DemoError(
                    f"{path} is in the layout of 2019, from before ML-Agents 1.0. Record it again."
                )
            records.append(_record(serialized))
        except DecodeError as error:
            if not closed:
                break
            raise DemoError(
                f"{path} is damaged or cut off at step {len(records) + 1} of {meta.number_steps}."
            ) from error
    if not records:
        raise DemoError(f"{path} is empty: it holds no steps.")
    return Demo(path, meta, brain, records, closed)


def _record(serialized: bytes) -> Any:
    record = AgentInfoActionPairProto.FromString(serialized)
    if not record.HasField("agent_info"):
        raise DecodeError("a record has no entry")
    return record


def _is_bare_entry(serialized: bytes) -> bool:
    """Detect the 2019 layout, whose records have an entry's fields beside the pair's own two."""
    return any(field.field_number > 2 for field in UnknownFieldSet(Empty.FromString(serialized)))


def _delimited(data: bytes, offset: int) -> tuple[bytes, int]:
    """Return the bytes that a varint at `offset` gives the length of, and the offset after them."""
    length = 0
    for index, byte in enumerate(data[offset : offset + 5]):
        length |= (byte & 0x7F) << 7 * index
        start = offset + index + 1
        if byte < 0x80:
            if start + length > len(data):
                break
            return data[start : start + length], start + length
    raise DecodeError("a message is cut off")


def check_demos(demo_path: str) -> None:
    """Raise `DemoError` unless at least one of the recordings can be read."""
    next(_usable(demo_path, lambda demo: demo, []))


def load_demos(demo_path: str, use: Callable[[Demo], Used]) -> list[Used]:
    """Apply `use` to each recording. One that raises `DemoError` is left out, unless all do."""
    problems: list[str] = []
    used = list(_usable(demo_path, use, problems))
    if problems:
        total = len(used) + len(problems)
        logger.warning("Left out %d of %d recordings:%s", len(problems), total, _listed(problems))
    return used


def _usable(demo_path: str, use: Callable[[Demo], Used], problems: list[str]) -> Iterator[Used]:
    path = typed_path(demo_path)
    files = _files(path)
    for file in files:
        try:
            yield use(read_demo(file))
        except DemoError as error:
            if len(files) == 1:
                raise
            problems.append(str(error))
    if len(problems) == len(files):
        raise DemoError(f"No recording in {path} can be used:{_listed(problems)}")


def _files(path: Path) -> list[Path]:
    try:
        if path.is_dir():
            if not (files := _inside(path)):
                raise DemoError(f"The folder {path.absolute()} holds no .demo files.")
            return files
        if path.exists():
            return [path]
        beside = _inside(path.parent) if path.parent.is_dir() else []
    except OSError as error:
        raise DemoError(f"Cannot read {path}: {error.strerror}.") from error
    close = get_close_matches(path.name, [file.name for file in beside], n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise DemoError(f"{path.absolute()} does not exist.{hint}")


def _inside(folder: Path) -> list[Path]:
    """List a folder's recordings, without the hidden companions that macOS gives to files."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(entry for entry in entries if entry.suffix.lower() == ".demo")


def _listed(problems: list[str]) -> str:
    lines = problems[:LISTED_PROBLEMS]
    if more := len(problems) - len(lines):
        lines.append(f"and {more} more")
    return "".join("\n  " + line.replace("\n", "\n  ") for line in lines)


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
        first = demo.records[0].agent_info.observations
        sensors = tuple(_sensor(observation).spec for observation in first)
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


def _sensor(observation: Any, interleaved: bool = False) -> Sensor:
    """Read a sensor. No package version is stored, but only old ones leave their axes unnamed."""
    layout = ImageLayout((1,), "hwc" if interleaved else "auto")
    return Sensor(observation.SerializeToString(), layout)


def _decode(demo: Demo, index: int, wanted: ObservationSpec, table: Array) -> None:
    """Fill one sensor's table. The game may since have switched its compression on or off."""
    sensor = _sensor(demo.records[0].agent_info.observations[index], wanted.interleaved)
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
