"""A player's messages, byte for byte as a protobuf library writes them.

Filling message objects costs Python several times what the trainer spends on reading them, which
no C# player does. So the entries are joined from pieces of bytes that NumPy cuts.
"""

import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import repeat

import numpy as np

from trainers.arrays import Array
from trainers.envs.base import BehaviorStep, Decisions, Endings
from trainers.envs.standin.package import Package
from trainers.envs.unity import messages
from trainers.errors import GameError
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

_HEADER: bytes = messages.UnityMessageProto(header={"status": messages.OK}).SerializeToString()
_DONE = messages.AgentInfoProto(done=True).SerializeToString()
_TIMED_OUT = messages.AgentInfoProto(done=True, max_step_reached=True).SerializeToString()
_REWARD_TAG = bytes([7 << 3 | 5])
_NO_REWARD = bytes(4)


def wire_name(behavior: str) -> str:
    """Give the key of a behavior, whose agents are all in team 0."""
    return f"{behavior}?team=0"


class Encoder:
    """Writes one player's steps. It knows which behaviors it has announced, and the last masks."""

    def __init__(
        self,
        behaviors: Mapping[str, BehaviorSpec],
        package: Package,
        *,
        uncompressed: bool,
        trainer_has_hybrid_actions: bool,
    ) -> None:
        self._package = package
        self._deprecated_spec = not (package.has_hybrid_actions and trainer_has_hybrid_actions)
        self._keys = {name: _field(1, wire_name(name).encode()) for name in behaviors}
        self._sensors = {
            name: [_Sensor(sensor, package, uncompressed) for sensor in spec.observations]
            for name, spec in behaviors.items()
        }
        self._masks: dict[str, dict[int, bytes]] = {name: {} for name in behaviors}
        self.announced: set[str] = set()

    def encode(self, steps: Sequence[BehaviorStep], side_channel: bytes) -> bytes:
        """Serialize a `UnityMessageProto`, with a list for every behavior, empty or not."""
        entries = dict.fromkeys(self._keys, b"")
        brains = b""
        for (name, _), spec, decisions, endings in steps:
            if name not in self.announced:
                self.announced.add(name)
                brains += _field(5, self._brain_parameters(name, spec.actions))
            if endings:
                flags = [_TIMED_OUT if late else _DONE for late in endings.interrupted.tolist()]
                entries[name] += self._entries(name, endings, flags)
            if decisions:
                self._note_masks(name, decisions)
                entries[name] += self._entries(name, decisions, repeat(b""))

        step = [_field(2, self._keys[name] + _field(2, listed)) for name, listed in entries.items()]
        if side_channel:
            step.append(_field(3, side_channel))
        output = _field(1, b"".join(step)) + (_field(2, brains) if brains else b"")
        return _HEADER + _field(2, output)

    def _brain_parameters(self, name: str, actions: ActionSpec) -> bytes:
        brain = messages.BrainParametersProto(brain_name=wire_name(name), is_training=True)
        if self._package.has_hybrid_actions:
            brain.action_spec.num_continuous_actions = actions.continuous
            brain.action_spec.num_discrete_actions = len(actions.branches)
            brain.action_spec.discrete_branch_sizes.extend(actions.branches)
        if self._deprecated_spec:
            if actions.continuous and actions.branches:
                raise GameError(f"{name} has hybrid actions, which the trainer does not support.")
            brain.vector_action_size_deprecated.extend(actions.branches or [actions.continuous])
            kind = messages.DISCRETE if actions.branches else messages.CONTINUOUS
            brain.vector_action_space_type_deprecated = kind
        return bytes(brain.SerializeToString())

    def _note_masks(self, name: str, decisions: Decisions) -> None:
        """Keep each agent's mask field. It has none until it first forbids an action."""
        masks = self._masks[name]
        if masks or not decisions.masks.all():
            for agent, forbidden in zip(decisions.ids, _rows(~decisions.masks), strict=True):
                if agent in masks or any(forbidden):
                    masks[agent] = _field(11, forbidden)

    def _entries(self, name: str, agents: Decisions | Endings, flags: Iterable[bytes]) -> bytes:
        rewards = _rows(agents.rewards.astype("<f4"))
        columns = [
            [b"" if reward == _NO_REWARD else _REWARD_TAG + reward for reward in rewards],
            flags,
            map(_id_field, agents.ids),
            map(self._masks[name].get, agents.ids, repeat(b"")),
            *map(_Sensor.fields, self._sensors[name], agents.observations),
        ]
        bodies = map(b"".join, zip(*columns, strict=False))
        return b"".join([_prefix(1, len(body)) + body for body in bodies])


class _Sensor:
    """Writes one sensor's `observations` field, of which only the data changes."""

    def __init__(self, spec: ObservationSpec, package: Package, uncompressed: bool) -> None:
        self._is_image = spec.kind == "image"
        self._png = self._is_image and not uncompressed
        self._channels_first = package.floats_are_channels_first
        self._before: bytes = messages.ObservationProto(
            shape=package.shape(spec.shape),
            compression_type=messages.PNG if self._png else messages.NONE,
        ).SerializeToString()
        self._after: bytes = messages.ObservationProto(
            dimension_properties=package.dimension_properties(len(spec.shape)),
            name=spec.name if package.names_sensors else "",
        ).SerializeToString()

    def fields(self, values: Array) -> list[bytes]:
        """Give the field for each agent's values [N, *shape]."""
        before, after = self._before, self._after
        if self._png:
            return [_field(13, before + _field(3, png) + after) for png in _png_files(values)]
        if self._is_image:
            values = (values.transpose(0, 3, 1, 2) if self._channels_first else values) / 255
        rows = _rows(values.astype("<f4", copy=False))
        first = _field(13, before + _field(4, _field(1, rows[0])) + after)
        before = first[: -len(rows[0]) - len(after)]
        return [before + row + after for row in rows]


def _png_files(images: Array) -> list[bytes]:
    """Compress RGB images [N, height, width, 3]. Pillow takes several times as long."""
    count, height, width, _ = images.shape
    lines = np.zeros((count, height, 1 + 3 * width), np.uint8)  # each opens with filter type 0
    lines[:, :, 1:] = images.reshape(count, height, -1)
    start = b"\x89PNG\r\n\x1a\n" + _chunk(
        b"IHDR", struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    )
    end = _chunk(b"IEND", b"")
    return [start + _chunk(b"IDAT", zlib.compress(image, 1)) + end for image in _rows(lines)]


def _chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def _rows(values: Array) -> list[bytes]:
    """Cut an array [N, ...] into the bytes of each of its N rows."""
    rows: list[bytes] = np.frombuffer(values.tobytes(), f"V{values.nbytes // len(values)}").tolist()
    return rows


def _field(number: int, payload: bytes) -> bytes:
    return _prefix(number, len(payload)) + payload


@lru_cache(maxsize=4096)
def _prefix(number: int, length: int) -> bytes:
    """Give the tag and the length that open a length-delimited field."""
    encoded = [number << 3 | 2]
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


@cache
def _id_field(agent: int) -> bytes:
    return bytes(messages.AgentInfoProto(id=agent).SerializeToString())
