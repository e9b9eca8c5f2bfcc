"""From a player's entries to `BehaviorStep`s of NumPy arrays, with no Python statement per agent.

A `Decoder` has a `_BehaviorDecoder` for each behavior, and that a `Sensor` for each observation.
A compressed observation is PNG files back to back, whose channels make up one image.
"""

import io
import math
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings
from trainers.envs.unity import messages
from trainers.envs.unity.messages import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    CONTINUOUS,
    GOAL_SIGNAL,
    NONE,
    PNG,
)
from trainers.errors import GameError
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, IntArray, ObservationSpec

MAX_ACTIONS = 2**20  # continuous actions plus the sizes of all branches
MAX_OBSERVATION_VALUES = 2**26  # a 4096 x 4096 RGBA image
MAX_BATCH_VALUES = 2**28  # of one sensor, over all the agents in a message

_SCALARS = attrgetter("id", "done", "reward", "group_reward")
_FORBIDDEN = attrgetter("forbidden")
_GROUP = attrgetter("group")
_INTERRUPTED = attrgetter("interrupted")

_IS_CHANNELS_FIRST: dict[tuple[int, ...], bool] = {CHANNELS_FIRST: True, CHANNELS_LAST: False}

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8xIIBBxxB4x")  # the IHDR chunk, from its length to its checksum
_COLOR_TYPES = (0, 2, 6)  # gray, RGB and RGBA


class ImageLayout(NamedTuple):
    """How a game lays out its images, which has changed between Unity packages."""

    package: tuple[int, ...]
    float_order: Literal["auto", "hwc", "chw"] = "auto"

    def shape_is_channels_first(self, properties: Sequence[int]) -> bool:
        """Return whether a shape with these dimension properties is (C, H, W)."""
        return _IS_CHANNELS_FIRST.get(tuple(properties), self.package >= (3,))

    def floats_are_channels_first(self, properties: Sequence[int]) -> bool:
        """Return whether uncompressed values come channel by channel."""
        if self.float_order != "auto":
            return self.float_order == "chw"
        # These packages declare (C, H, W) and still write H, W, C.
        mislabeled = (3,) <= self.package < (4, 0, 1)
        return self.shape_is_channels_first(properties) and not mislabeled


def behavior_id(wire_name: str) -> BehaviorId:
    """Split a name such as `Striker?team=1`."""
    name, _, query = wire_name.partition("?")
    team = re.search(r"team=(-?\d{1,10})", query)
    return BehaviorId(name, int(team[1]) if team else 0)


def action_spec(parameters: Any) -> ActionSpec:
    """Read a `BrainParametersProto`, from the deprecated fields if the others are empty."""
    spec, sizes = parameters.action_spec, tuple(parameters.vector_action_size_deprecated)
    if spec.num_continuous_actions or spec.num_discrete_actions:
        actions = ActionSpec(spec.num_continuous_actions, tuple(spec.discrete_branch_sizes))
    elif parameters.vector_action_space_type_deprecated == CONTINUOUS:
        actions = ActionSpec(continuous=sum(sizes[:1]))
    else:
        actions = ActionSpec(branches=sizes)
    if (
        actions.continuous < 0
        or min(actions.branches, default=1) < 1
        or actions.continuous + sum(actions.branches) > MAX_ACTIONS
    ):
        raise GameError(
            f"Behavior {parameters.brain_name!r} declares impossible actions ({actions}). A branch "
            f"needs at least 1 choice, and the limit is {MAX_ACTIONS:,} actions in all."
        )
    return actions


class Decoder:
    """Takes each behavior's spec from its first entry, and checks all later ones against it."""

    def __init__(self, layout: ImageLayout) -> None:
        self.wire_names: dict[BehaviorId, bytes] = {}
        self._layout = layout
        self._actions: dict[bytes, ActionSpec] = {}
        self._behaviors: dict[bytes, _BehaviorDecoder] = {}

    def declare(self, brain_parameters: Iterable[Any]) -> None:
        """Register `BrainParametersProto`s, which a player sends once each."""
        for parameters in brain_parameters:
            name, actions = parameters.brain_name, action_spec(parameters)
            known = self._actions.setdefault(name.encode(), actions)
            if known != actions:
                raise GameError(f"The actions of {name!r} changed from ({known}) to ({actions}).")
            known_name = self.wire_names.setdefault(behavior_id(name), name.encode()).decode()
            if known_name != name:
                raise GameError(f"Behaviors {known_name!r} and {name!r} differ only after '?'.")

    def decode(self, behaviors: Iterable[Any]) -> list[BehaviorStep]:
        """Decode the behaviors of a `messages.RequestView`, leaving out those with no entries."""
        steps = []
        for listed in behaviors:
            name, serialized = listed.name, listed.entries
            if entries := messages.EntriesView.FromString(serialized).each[:]:
                behavior = self._behaviors.get(name) or self._add_behavior(name, serialized)
                steps.append(behavior.decode(entries, serialized))
        return steps

    def _add_behavior(self, name: bytes, serialized: bytes) -> "_BehaviorDecoder":
        text = name.decode(errors="replace")
        if name not in self._actions:
            raise GameError(f"The game sent agents of {text!r} but never described its actions.")
        first = messages.GroupedView.FromString(serialized).each[0].observations
        self._behaviors[name] = _BehaviorDecoder(text, self._actions[name], first, self._layout)
        return self._behaviors[name]


class _BehaviorDecoder:
    """One team of one behavior."""

    def __init__(
        self, name: str, actions: ActionSpec, first: Sequence[bytes], layout: ImageLayout
    ) -> None:
        self._name = name
        self._id = behavior_id(name)
        self._choices = sum(actions.branches)
        self._sensors: list[Sensor] = []
        for index, observation in enumerate(first):
            try:
                self._sensors.append(Sensor(observation, layout))
            except ValueError as error:
                raise self._unreadable(index, observation, error) from error
        self._spec = BehaviorSpec(tuple(sensor.spec for sensor in self._sensors), actions)

    def decode(self, entries: list[Any], serialized: bytes) -> BehaviorStep:
        ids, done, *both_rewards = zip(*map(_SCALARS, entries), strict=True)
        rewards, group_rewards = np.array(both_rewards, np.float32)
        merged = messages.MergedView.FromString(serialized).entry
        observations = self._observations(merged.observations[:], serialized, len(entries))
        if not any(done):
            masks, groups = self._masks(entries), _groups(entries) if merged.group else None
            decisions = Decisions(ids, observations, rewards, group_rewards, masks, groups)
            return BehaviorStep(self._id, self._spec, self._checked(decisions), None)

        def select(rows: BoolArray) -> tuple[Sequence[int], list[Array], Array, Array]:
            chosen = [batch[rows] for batch in observations]
            return tuple(compress(ids, rows.tolist())), chosen, rewards[rows], group_rewards[rows]

        ended = np.array(done)
        interrupted = np.array(list(map(_INTERRUPTED, compress(entries, done))))
        endings = Endings(*select(ended), interrupted)
        if all(done):
            return BehaviorStep(self._id, self._spec, None, endings)
        deciding = list(compress(entries, (~ended).tolist()))
        groups = _groups(deciding) if merged.group else None
        decisions = Decisions(*select(~ended), self._masks(deciding), groups)
        return BehaviorStep(self._id, self._spec, self._checked(decisions), endings)

    def _observations(self, merged: list[bytes], serialized: bytes, agents: int) -> list[Array]:
        sensors = len(self._sensors)
        if len(merged) != agents * sensors:
            counts = {
                len(each.observations) for each in messages.GroupedView.FromString(serialized).each
            }
            raise GameError(
                f"The number of sensors of {self._name!r} changed from {sensors} to "
                f"{min(counts - {sensors})}. All agents of a behavior need the same sensors."
            )
        batches = []
        for index, sensor in enumerate(self._sensors):
            try:
                batches.append(sensor.decode(merged[index::sensors]))
            except ValueError as error:
                raise self._unreadable(index, merged[index], error) from error
        return batches

    def _masks(self, entries: list[Any]) -> BoolArray:
        """Turn lists of forbidden actions, which may be empty, into allowed ones [N, choices]."""
        shape = (len(entries), self._choices)
        masks = list(map(_FORBIDDEN, entries)) if self._choices else []
        if not any(masks):
            return np.ones(shape, np.bool_)
        lengths = set(map(len, masks))
        if wrong := lengths - {0, self._choices}:
            raise GameError(
                f"An action mask of {self._name!r} has {min(wrong)} items, "
                f"where its branches have {self._choices} choices."
            )
        if 0 in lengths:
            masks = [mask or bytes(self._choices) for mask in masks]
        allowed: BoolArray = np.frombuffer(b"".join(masks), np.uint8).reshape(shape) == 0
        return allowed

    def _checked(self, decisions: Decisions) -> Decisions:
        if len(set(decisions.ids)) != len(decisions.ids):
            raise GameError(f"An agent of {self._name!r} asked for two decisions at once.")
        return decisions

    def _unreadable(self, index: int, observation: bytes, error: ValueError) -> GameError:
        name = messages.ObservationView.FromString(observation).name.decode(errors="replace")
        sensor = f"{index} ({name!r})" if name else str(index)
        return GameError(f"Cannot read observation {sensor} of {self._name!r}: {error}.")


def _groups(entries: list[Any]) -> IntArray | None:
    groups = list(map(_GROUP, entries))
    return np.array(groups, np.int32) if any(groups) else None


class Sensor:
    """Decodes observations like a first one. Raises `ValueError` for any that is not."""

    def __init__(self, first: bytes, layout: ImageLayout) -> None:
        observation = messages.ObservationView.FromString(first)
        shape = self._wire_shape = tuple(observation.shape)
        if not 1 <= len(shape) <= 3 or min(shape) < 0:
            raise ValueError(f"its shape {list(shape)} is not a vector, a buffer or an image")
        if math.prod(size or 1 for size in shape) > MAX_OBSERVATION_VALUES:
            raise ValueError(
                f"its shape {list(shape)} is over the limit of {MAX_OBSERVATION_VALUES:,} values"
            )
        is_image = len(shape) == 3
        if is_image and layout.shape_is_channels_first(observation.properties):
            shape = (*shape[1:], shape[0])
        self._size = math.prod(shape)
        self._transposed = is_image and layout.floats_are_channels_first(observation.properties)
        self._compression = observation.compression
        if self._compression not in ((NONE, PNG) if is_image else (NONE,)):
            raise ValueError(f"its compression type {self._compression} is not supported")
        if self._compression == PNG and not self._size:
            raise ValueError("it is a PNG of no pixels")
        exact = self._compression == PNG and is_exact(shape[2], observation.mapping)
        self.spec = ObservationSpec(
            shape,
            observation.name.decode(errors="replace"),
            "uint8" if exact else "float32",
            is_goal=observation.type == GOAL_SIGNAL,
            interleaved=is_image and not self._transposed,
        )
        self._envelope = None
        if self._compression == NONE:
            self._envelope = _Envelope.around(self._packed(observation), first)

    def decode(self, observations: Sequence[bytes]) -> Array:
        """Decode one observation per agent to [N, *spec.shape]."""
        count = len(observations)
        if count * self._size > MAX_BATCH_VALUES:
            raise ValueError(f"{count} of them are over the limit of {MAX_BATCH_VALUES:,} values")
        if self._compression == PNG:
            return self._decode_pngs(observations)

        values = self._envelope.cut(observations) if self._envelope else None
        if values is None:
            packed = b"".join(self._packed(self._parse(each)) for each in observations)
            values = np.frombuffer(packed, "<f4")
        if self._transposed:
            height, width, channels = self.spec.shape
            return values.reshape(count, channels, height, width).transpose(0, 2, 3, 1).copy()
        return values.copy().reshape(count, *self.spec.shape)

    def _decode_pngs(self, observations: Sequence[bytes]) -> Array:
        shape = self.spec.shape
        batch = np.empty((len(observations), *shape), self.spec.dtype)
        for row, serialized in enumerate(observations):
            observation = self._parse(serialized)
            mapping = observation.mapping[:]
            if shape[0] * shape[1] * len(mapping) > MAX_BATCH_VALUES:
                raise ValueError(f"its PNGs are over the limit of {MAX_BATCH_VALUES:,} values")
            image = decode_image(observation.png, shape, mapping)
            if image.dtype != batch.dtype:
                raise ValueError("its channel mapping changed")
            batch[row] = image
        return batch

    def _parse(self, serialized: bytes) -> Any:
        observation = messages.ObservationView.FromString(serialized)
        if tuple(observation.shape) != self._wire_shape:
            raise ValueError(
                f"its shape changed from {list(self._wire_shape)} to {list(observation.shape)}"
            )
        if observation.compression != self._compression:
            raise ValueError("its compression type changed")
        return observation

    def _packed(self, observation: Any) -> bytes:
        packed: bytes = observation.floats.packed
        if len(packed) != 4 * self._size:
            raise ValueError(
                f"it holds {len(packed) / 4:.10g} values, "
                f"where its shape {list(self._wire_shape)} needs {self._size}"
            )
        return packed


class _Envelope(NamedTuple):
    """The bytes before and after a sensor's floats, which are the same in every observation."""

    head: bytes
    tail: bytes
    record: np.dtype[np.void]

    @classmethod
    def around(cls, packed: bytes, serialized: bytes) -> "_Envelope | None":
        """Find the envelope in one observation, unless it is not laid out as Unity would."""
        field = messages.ObservationView(floats={"packed": packed}).SerializeToString()
        head, found, tail = serialized.partition(field)
        if not found:
            return None
        head += field[: len(field) - len(packed)]
        values = ("values", "<f4", (len(packed) // 4,))
        return cls(
            head, tail, np.dtype([("head", f"V{len(head)}"), values, ("tail", f"V{len(tail)}")])
        )

    def cut(self, observations: Sequence[bytes]) -> Array | None:
        """View the floats [N, size] of all observations at once, if all have this envelope."""
        count, data = len(observations), b"".join(observations)
        if len(data) != count * self.record.itemsize:
            return None
        records = np.frombuffer(data, self.record)
        if records["head"].tobytes() != self.head * count:
            return None
        if self.tail and records["tail"].tobytes() != self.tail * count:
            return None
        return records["values"]


def is_exact(channels: int, mapping: Sequence[int]) -> bool:
    """Return whether an image's channels are copied, and so fit `uint8`, or else averaged."""
    return sum(target >= 0 for target in mapping) == channels if mapping else channels > 1


def decode_image(data: bytes, shape: Sequence[int], mapping: Sequence[int]) -> Array:
    """Decode to `shape` [H, W, C]: as `uint8` if that is exact, or else as floats from 0 to 1.

    `mapping` gives each decoded channel's place in the result, or -1 to drop it. Raises
    `ValueError` if the data is corrupt or does not fit.
    """
    height, width, channels = shape
    wanted = len(mapping) or channels
    files: list[Array] = []
    found = 0
    for pixels in _decode_files(data, height, width):
        if found >= wanted:
            raise ValueError(f"its PNGs hold more than the {wanted} channels expected")
        files.append(pixels)
        found += pixels.shape[2]

    if files and found < len(mapping) and not files[0].any():
        # Before package 4.1, each frame that a stack has yet to fill is a single black PNG
        # however many channels it has. Those frames are the oldest, and so come first.
        files.insert(0, np.zeros((height, width, wanted - found), np.uint8))
        found = wanted
    if found < wanted or (mapping and found > wanted):
        raise ValueError(f"its PNGs hold {found} channels where {wanted} are expected")
    decoded = files[0] if len(files) == 1 else np.concatenate(files, axis=2)

    if not mapping:
        return decoded[..., :channels] if channels > 1 else _mean(decoded, range(min(found, 3)))
    if list(mapping) == list(range(channels)):
        return decoded
    sources: dict[int, list[int]] = {}
    for source, target in enumerate(mapping):
        if target >= 0:
            sources.setdefault(target, []).append(source)
    if len(sources) != channels or max(sources) >= channels:
        raise ValueError(f"its channel mapping does not fill exactly {channels} channels")
    if is_exact(channels, mapping):
        return decoded[..., [sources[target][0] for target in range(channels)]]
    return np.concatenate([_mean(decoded, sources[target]) for target in range(channels)], axis=2)


def _mean(pixels: Array, channels: Sequence[int]) -> Array:
    """Average some channels of `uint8` pixels into floats [H, W, 1]."""
    total = np.zeros(pixels.shape[:2], np.float32)
    for channel in channels:  # several times faster than a reduction over the last axis
        total += pixels[..., channel]
    total /= 255 * len(channels)
    return total[..., None]


def _decode_files(data: bytes, height: int, width: int) -> Iterator[Array]:
    """Walk the chunks, which alone tell where a file ends, and have Pillow decode the pixels."""
    offset = 0
    while offset < len(data):
        if not data.startswith(_SIGNATURE, offset):
            raise ValueError("its PNG is corrupt: the signature is missing")
        offset += len(_SIGNATURE)
        chunks: dict[bytes, list[bytes]] = {b"IHDR": [], b"IDAT": []}
        while b"IEND" not in chunks:
            end = offset + 8 + int.from_bytes(data[offset : offset + 4])
            if end + 4 > len(data):
                raise ValueError("its PNG is corrupt: it is cut off")
            if zlib.crc32(data[offset + 4 : end]) != int.from_bytes(data[end : end + 4]):
                raise ValueError("its PNG is corrupt: a checksum is wrong")
            chunks.setdefault(data[offset + 4 : offset + 8], []).append(data[offset : end + 4])
            offset = end + 4
        header, body = b"".join(chunks[b"IHDR"]), b"".join(chunks[b"IDAT"] + chunks[b"IEND"])
        yield _decode_pixels(header, body, height, width)


def _decode_pixels(header: bytes, body: bytes, height: int, width: int) -> Array:
    """Check a file's header chunk, before Pillow allocates the size that it declares."""
    if len(header) != _HEADER.size:
        raise ValueError("its PNG is corrupt: the header is missing")
    columns, rows, depth, color, interlaced = _HEADER.unpack(header)
    if (rows, columns) != (height, width):
        raise ValueError(f"its PNG is {rows}x{columns} pixels where {height}x{width} is expected")
    if depth != 8 or color not in _COLOR_TYPES or interlaced:
        raise ValueError("its PNG is not plain 8-bit gray, RGB or RGBA")
    try:
        pixels = Image.open(io.BytesIO(_SIGNATURE + header + body), formats=["PNG"]).tobytes()
    except (OSError, SyntaxError) as error:
        raise ValueError("its PNG is corrupt: the pixels do not decode") from error
    return np.frombuffer(pixels, np.uint8).reshape(height, width, -1)
