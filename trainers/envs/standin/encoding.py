"""A player's messages, byte for byte as each release of `com.unity.ml-agents` writes them.

Filling message objects costs Python several times what the trainer spends on reading them, which
no C# player does. So the entries are joined from pieces of bytes that NumPy cuts.
"""

import re
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import repeat

import numpy as np

from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings
from trainers.envs.unity import messages
from trainers.errors import GameError
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

# The first package of each API version, and the capabilities that it brought.
_APIS = {
    (1, 0): ("1.0.0", ["baseRLCapabilities"]),
    (1, 4): ("1.1.0", ["concatenatedPngObservations"]),
    (1, 5): ("1.2.0", ["compressedChannelMapping"]),
    (1, 7): ("1.3.0", ["hybridActions"]),
    (1, 8): ("1.4.0", ["trainingAnalytics"]),
    (1, 9): ("1.5.0", ["variableLengthObservation", "multiAgentGroups"]),
}
NONE, TRANSLATIONAL, VARIABLE_SIZE = 1, 2, 4  # dimension properties

_HEADER: bytes = messages.UnityMessageProto(header={"status": messages.OK}).SerializeToString()
_DONE = messages.AgentInfoProto(done=True).SerializeToString()
_INTERRUPTED = messages.AgentInfoProto(done=True, max_step_reached=True).SerializeToString()
_REWARD, _GROUP_REWARD = 7, 15  # field numbers
_NO_REWARD = bytes(4)


class Package:
    """One release, named by its version, such as `3.0.0` or `1.9.1-preview`."""

    def __init__(self, version: str) -> None:
        parts = re.fullmatch(r"([1-9]\d*)\.(\d+)\.(\d+)(-[\w.]+)?", version)
        if not parts:
            raise ValueError(version)
        self.version = version
        self._number = number = tuple(map(int, parts.groups()[:3]))
        apis = [api for first, api in _APIS.items() if number >= first]
        self.api_version = apis[-1][0]
        self.capabilities = [name for _, names in apis for name in names]
        self.has_samplers = number >= (1, 2)
        self.has_hybrid_actions = number >= (1, 7)
        self.names_sensors = self.has_groups = number >= (1, 9)
        self.has_goals = number >= (2,)
        self.floats_are_channels_first = number >= (4, 0, 1)

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return a sensor's declared shape. Only an image's (height, width, channels) moves."""
        return (shape[-1], *shape[:-1]) if self._number >= (3,) and len(shape) == 3 else shape

    def dimension_properties(self, rank: int) -> tuple[int, ...]:
        """Return the dimension properties of a vector, a buffer sensor or a camera, by rank."""
        if rank == 2:
            return VARIABLE_SIZE, NONE
        if rank == 1:
            return (NONE,) if self._number >= (2,) else ()
        return self.shape((TRANSLATIONAL, TRANSLATIONAL, NONE)) if self._number >= (1, 8) else ()


class Encoder:
    """Writes one player's steps. It knows the behaviors announced, and agents' masks and groups."""

    def __init__(
        self,
        behaviors: Mapping[BehaviorId, BehaviorSpec],
        package: Package,
        *,
        uncompressed: bool,
        trainer_has_hybrid_actions: bool,
    ) -> None:
        self._package = package
        self._deprecated_spec = not (package.has_hybrid_actions and trainer_has_hybrid_actions)
        self._keys = {behavior: _field(1, behavior.wire_name.encode()) for behavior in behaviors}
        self._sensors = {
            behavior: [
                _SensorEncoder(sensor, package, uncompressed) for sensor in spec.observations
            ]
            for behavior, spec in behaviors.items()
        }
        self._masks: dict[BehaviorId, dict[int, bytes]] = {behavior: {} for behavior in behaviors}
        self._groups: dict[int, bytes] = {}
        self.announced: set[BehaviorId] = set()

    def encode(self, steps: Sequence[BehaviorStep], side_channel: bytes) -> bytes:
        """Serialize a `UnityMessageProto`, with a list for every behavior, empty or not."""
        entries = dict.fromkeys(self._keys, b"")
        declared = b""
        for behavior, spec, decisions, endings in steps:
            if behavior not in self.announced:
                self.announced.add(behavior)
                declared += _field(5, self._brain_parameters(behavior, spec.actions))
            if endings:
                flags = [_INTERRUPTED if flag else _DONE for flag in endings.interrupted.tolist()]
                left = map(self._groups.pop, endings.ids, repeat(b""))
                entries[behavior] += self._entries(behavior, endings, flags, left)
            if decisions:
                self._update_masks(behavior, decisions)
                groups = self._update_groups(decisions)
                entries[behavior] += self._entries(behavior, decisions, repeat(b""), groups)

        step = [_field(2, self._keys[key] + _field(2, listed)) for key, listed in entries.items()]
        if side_channel:
            step.append(_field(3, side_channel))
        output = _field(1, b"".join(step)) + (_field(2, declared) if declared else b"")
        return _HEADER + _field(2, output)

    def _brain_parameters(self, behavior: BehaviorId, actions: ActionSpec) -> bytes:
        parameters = messages.BrainParametersProto(brain_name=behavior.wire_name, is_training=True)
        if self._package.has_hybrid_actions:
            parameters.action_spec.num_continuous_actions = actions.continuous
            parameters.action_spec.num_discrete_actions = len(actions.branches)
            parameters.action_spec.discrete_branch_sizes.extend(actions.branches)
        if self._deprecated_spec:
            if actions.continuous and actions.branches:
                raise GameError(
                    f"{behavior.name} has hybrid actions, which the trainer does not support."
                )
            parameters.vector_action_size_deprecated[:] = actions.branches or [actions.continuous]
            kind = messages.DISCRETE if actions.branches else messages.CONTINUOUS
            parameters.vector_action_space_type_deprecated = kind
        return bytes(parameters.SerializeToString())

    def _update_masks(self, behavior: BehaviorId, decisions: Decisions) -> None:
        """Keep each agent's mask field. It has none until it first forbids an action."""
        masks = self._masks[behavior]
        if masks or not decisions.masks.all():
            for agent, forbidden in zip(decisions.ids, _rows(~decisions.masks), strict=True):
                if agent in masks or any(forbidden):
                    masks[agent] = _field(11, forbidden)

    def _update_groups(self, decisions: Decisions) -> Iterable[bytes]:
        """Return each agent's group field, and keep it for the agent's ending."""
        if decisions.groups is None:
            return repeat(b"")
        fields = list(map(_group_field, decisions.groups.tolist()))
        self._groups.update(zip(decisions.ids, fields, strict=True))
        return fields

    def _entries(
        self,
        behavior: BehaviorId,
        agents: Decisions | Endings,
        flags: Iterable[bytes],
        groups: Iterable[bytes],
    ) -> bytes:
        columns = [
            _reward_fields(_REWARD, agents.rewards),
            flags,
            map(_id_field, agents.ids),
            map(self._masks[behavior].get, agents.ids, repeat(b"")),
            *map(_SensorEncoder.fields, self._sensors[behavior], agents.observations),
            groups,
            _reward_fields(_GROUP_REWARD, agents.group_rewards),
        ]
        bodies = map(b"".join, zip(*columns, strict=False))
        return b"".join([_prefix(1, len(body)) + body for body in bodies])


class _SensorEncoder:
    """Writes one sensor's `observations` field, of which only the data changes."""

    def __init__(self, spec: ObservationSpec, package: Package, uncompressed: bool) -> None:
        self._is_image = spec.kind == "image"
        self._is_bytes = spec.dtype == "uint8"
        self._png = self._is_bytes and spec.shape[-1] == 3 and not uncompressed
        self._channels_first = package.floats_are_channels_first
        self._before: bytes = messages.ObservationProto(
            shape=package.shape(spec.shape),
            compression_type=messages.PNG if self._png else messages.NONE,
        ).SerializeToString()
        self._after: bytes = messages.ObservationProto(
            dimension_properties=package.dimension_properties(len(spec.shape)),
            name=spec.name if package.names_sensors else "",
            observation_type=messages.GOAL_SIGNAL if spec.is_goal and package.has_goals else None,
        ).SerializeToString()

    def fields(self, values: Array) -> list[bytes]:
        """Return the field for each agent's values [N, *shape]."""
        before, after = self._before, self._after
        if self._png:
            return [_field(13, before + _field(3, png) + after) for png in _png_files(values)]
        if self._is_image and self._channels_first:
            values = values.transpose(0, 3, 1, 2)
        if self._is_bytes:
            values = values / 255
        rows = _rows(values.astype("<f4", copy=False))
        first = _field(13, before + _field(4, _field(1, rows[0])) + after)
        before = first[: -len(rows[0]) - len(after)]
        return [before + row + after for row in rows]


def _reward_fields(number: int, rewards: Array) -> Iterable[bytes]:
    """Return a float field for each agent. Protobuf leaves out a zero."""
    if not any(rewards.tobytes()):
        return repeat(b"")
    tag = bytes([number << 3 | 5])
    return [
        b"" if reward == _NO_REWARD else tag + reward for reward in _rows(rewards.astype("<f4"))
    ]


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
    """Return the tag and the length that open a length-delimited field."""
    encoded = [number << 3 | 2]
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


@lru_cache(maxsize=2**17)  # an agent that is disabled takes its id with it
def _id_field(agent: int) -> bytes:
    return bytes(messages.AgentInfoProto(id=agent).SerializeToString())


@cache
def _group_field(group: int) -> bytes:
    return bytes(messages.AgentInfoProto(group_id=group).SerializeToString())
