"""The trainer's responses, serialized."""

from collections.abc import Mapping
from importlib.metadata import version

import numpy as np

from trainers.envs.base import Actions
from trainers.envs.unity import messages
from trainers.errors import GameError
from trainers.specs import Array

MAX_REPLY_BYTES = 4 * 2**20  # gRPC's default, which the player does not raise

_OK = messages.UnityMessageProto(header={"status": messages.OK}).SerializeToString()
CLOSING: bytes = messages.UnityMessageProto(header={"status": messages.CLOSING}).SerializeToString()


def initialization(seed: int, areas: int) -> bytes:
    """Answer a player's first request."""
    capabilities = dict.fromkeys(messages.UnityRLCapabilitiesProto.DESCRIPTOR.fields_by_name, True)
    message = messages.UnityRLInitializationInputProto(
        seed=seed % 2**31,
        communication_version=messages.API_VERSION,
        package_version=version("brainyard"),
        capabilities=capabilities | {"trainingAnalytics": False},
        num_areas=max(areas, 1),
    )
    return _reply(_field(2, message.SerializeToString()))


def reset(side_channel: bytes) -> bytes:
    """Restart every episode, after the side-channel records have been applied."""
    command = messages.UnityRLInputProto(command=messages.RESET, side_channel=side_channel)
    return _reply(_field(1, command.SerializeToString()))


def step(actions: Mapping[bytes, Actions], side_channel: bytes) -> bytes:
    """Serialize one action per deciding agent, for each behavior by its wire name."""
    fields = [
        _field(1, _field(1, name) + _field(2, _action_list(batch)))
        for name, batch in actions.items()
    ]
    if side_channel:
        fields.append(_field(5, side_channel))
    return _reply(_field(1, b"".join(fields)))


def _reply(unity_input: bytes) -> bytes:
    reply: bytes = _OK + _field(3, unity_input)
    if len(reply) > MAX_REPLY_BYTES:
        raise GameError(
            f"A reply of {len(reply):,} bytes is over the {MAX_REPLY_BYTES:,} that a player "
            "accepts. Use fewer agents in each player, or smaller side-channel messages."
        )
    return reply


def _action_list(actions: Actions) -> bytes:
    """Serialize `AgentActionProto`s as the rows of one byte matrix."""
    continuous, discrete = actions
    # Packages up to 1.6 read only field 1, which holds both kinds of action as floats.
    payloads = {1: _float_bytes(np.concatenate(actions, axis=1) if discrete.size else continuous)}
    if continuous.size:
        payloads[6] = payloads[1][:, : 4 * continuous.shape[1]]
    if discrete.size:
        payloads[7] = _varint_bytes(discrete)

    blank, ends = b"", []
    for number, payload in payloads.items():
        blank += _field(number, bytes(payload.shape[1]))
        ends.append(len(blank))
    row = _field(1, blank)
    rows = bytearray(row * len(continuous))
    fields = np.frombuffer(rows, np.uint8).reshape(-1, len(row))[:, -len(blank) :]
    for end, payload in zip(ends, payloads.values(), strict=True):
        fields[:, end - payload.shape[1] : end] = payload
    return bytes(rows)


def _float_bytes(values: Array) -> Array:
    return np.ascontiguousarray(values, "<f4").view(np.uint8)


def _varint_bytes(values: Array) -> Array:
    """Encode indices [N, branches] as varints, padded to one width so that rows line up."""
    width = len(_varint(int(values.max())))
    if width == 1:
        return values
    groups = (values[..., None] >> 7 * np.arange(width)) & 0x7F
    groups[..., :-1] |= 0x80
    padded: Array = groups.reshape(len(values), -1)
    return padded


def _field(number: int, payload: bytes) -> bytes:
    """Frame a string, a nested message or a packed array."""
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    if value < 0x80:
        return value.to_bytes()
    return (value & 0x7F | 0x80).to_bytes() + _varint(value >> 7)
