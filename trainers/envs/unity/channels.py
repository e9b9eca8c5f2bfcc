"""Side channels: engine settings and parameters out, statistics in, and users' own both ways."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Final
from uuid import UUID

import trainers.envs.unity.messages  # noqa: F401 (makes the next imports work)

# isort: split
from mlagents_envs.side_channel import IncomingMessage, SideChannel
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from trainers.envs.base import Statistic
from trainers.errors import GameError, SettingsError
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Sampler, Uniform
from trainers.settings.run import EngineSettings

STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")

_STATISTICS = STATISTICS.bytes_le
_HEADER = struct.Struct("<16si")  # channel, length of the payload
_AGGREGATIONS: Final = ("average", "most_recent", "sum", "histogram")


def engine_records(engine: EngineSettings) -> bytes:
    """Encode the window, quality and clock settings."""
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(
        width=engine.width,
        height=engine.height,
        quality_level=engine.quality_level,
        time_scale=engine.time_scale,
        target_frame_rate=engine.target_frame_rate,
        capture_frame_rate=engine.capture_frame_rate,
    )
    return _drain(channel)


def parameter_records(parameters: Mapping[str, Sampler]) -> bytes:
    """Encode environment parameters."""
    channel = EnvironmentParametersChannel()
    for name, sampler in parameters.items():
        queue_parameter(channel, name, sampler)
    return _drain(channel)


def queue_parameter(channel: EnvironmentParametersChannel, name: str, sampler: Sampler) -> None:
    """Queue one environment parameter on a channel."""
    if not name.isascii():
        raise SettingsError(f"Unity accepts only ASCII in parameter names, unlike {name!r}.")
    seed = sampler.seed % 2**31
    match sampler:
        case Constant():
            channel.set_float_parameter(name, sampler.value)
        case Uniform():
            channel.set_uniform_sampler_parameters(name, sampler.min_value, sampler.max_value, seed)
        case Gaussian():
            channel.set_gaussian_sampler_parameters(name, sampler.mean, sampler.st_dev, seed)
        case MultiRangeUniform():
            channel.set_multirangeuniform_sampler_parameters(name, sampler.intervals, seed)


class SideChannels:
    """Reads what the game sends, and serves the user's own `SideChannel` objects."""

    def __init__(self, channels: Iterable[SideChannel]) -> None:
        self._channels: dict[bytes, SideChannel] = {}
        for channel in channels:
            if self._channels.setdefault(channel.channel_id.bytes_le, channel) is not channel:
                raise SettingsError(f"Two side channels have the id {channel.channel_id}.")

    def outgoing(self) -> bytes:
        """Take the messages that the user's channels have queued."""
        return b"".join(map(_drain, self._channels.values()))

    def receive(self, records: bytes) -> list[Statistic]:
        """Deliver each record to its channel, if there is one, and return the statistics."""
        statistics = []
        for channel, payload in _split(records):
            if channel == _STATISTICS:
                statistics.append(_statistic(payload))
            if channel in self._channels:
                self._channels[channel].on_message_received(IncomingMessage(payload))
        return statistics


def _drain(channel: SideChannel) -> bytes:
    queue, records = channel.message_queue, b""
    while queue:  # popping loses nothing that another thread appends meanwhile
        payload = queue.pop(0)
        records += _HEADER.pack(channel.channel_id.bytes_le, len(payload)) + payload
    return records


def _split(records: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = 0
    while offset < len(records):
        start = offset + _HEADER.size
        if start > len(records):
            raise _cut_off(records[offset : offset + 16], "its header is incomplete")
        channel, length = _HEADER.unpack_from(records, offset)
        offset = start + length
        if not start <= offset <= len(records):
            raise _cut_off(channel, f"it declares {length} bytes and has {len(records) - start}")
        yield channel, records[start:offset]


def _statistic(payload: bytes) -> Statistic:
    end = 4 + int.from_bytes(payload[:4], "little")
    if len(payload) < end + 8:
        raise _cut_off(_STATISTICS, "it lacks a name, a value or an aggregation")
    name = payload[4:end].decode("ascii", errors="replace")
    value, aggregation = struct.unpack_from("<fI", payload, end)
    if aggregation >= len(_AGGREGATIONS):
        raise GameError(f"The statistic {name!r} has the unknown aggregation {aggregation}.")
    return Statistic(name, value, _AGGREGATIONS[aggregation])


def _cut_off(channel: bytes, detail: str) -> GameError:
    if channel == _STATISTICS:
        name = "the statistics side channel"
    else:
        name = f"side channel {UUID(bytes_le=channel)}" if len(channel) == 16 else "a side channel"
    return GameError(f"A record of {name} is cut off: {detail}.")
