"""The player's end of the parameter, engine and statistics channels."""

import logging
import struct
from collections.abc import Iterable
from io import BytesIO
from typing import Any
from uuid import UUID

from trainers.envs.base import Statistic
from trainers.envs.standin.package import Package
from trainers.errors import GameError
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Sampler, Uniform

logger = logging.getLogger(__name__)

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
ANALYTICS = UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356").bytes_le

_AGGREGATIONS = ("average", "most_recent", "sum", "histogram")
_ENGINE_SETTINGS = {
    0: ("resolution", "ii"),
    1: ("quality level", "i"),
    2: ("time scale", "f"),
    3: ("target frame rate", "i"),
    4: ("capture frame rate", "i"),
}


def write_statistics(statistics: Iterable[Statistic]) -> bytes:
    """Make one record for each statistic."""
    records = []
    for name, value, aggregation in statistics:
        text, kind = name.encode("ascii"), _AGGREGATIONS.index(aggregation)
        payload = struct.pack(f"<i{len(text)}sfi", len(text), text, value, kind)
        records.append(STATISTICS + struct.pack("<i", len(payload)) + payload)
    return b"".join(records)


def read_records(data: bytes, package: Package) -> dict[str, Sampler]:
    """Log a reply's records, and return the parameters among them."""
    parameters = {}
    records = BytesIO(data)
    try:
        while records.tell() < len(data):
            channel, length = _unpack(records, "16si")
            payload = BytesIO(*_unpack(records, f"{length}s"))
            if channel == PARAMETERS:
                parameters.update(_read_parameter(payload, package))
            elif channel == ENGINE:
                name, layout = _ENGINE_SETTINGS[_unpack(payload, "i")[0]]
                logger.info("Engine: %s %s", name, " x ".join(map(str, _unpack(payload, layout))))
            elif channel != ANALYTICS:
                logger.warning("Unknown side channel %s", UUID(bytes_le=channel))
    except (struct.error, KeyError, ValueError) as error:
        raise GameError(f"A side channel record is cut off or malformed: {error!r}") from error
    return parameters


def _read_parameter(payload: BytesIO, package: Package) -> dict[str, Sampler]:
    [length] = _unpack(payload, "i")
    text, is_sampler = _unpack(payload, f"{length}si")
    name = text.decode("ascii")
    if is_sampler and not package.has_samplers:
        logger.warning("Package %s has no samplers, so %s is ignored", package.version, name)
        return {}
    sampler = _read_sampler(payload) if is_sampler else Constant(value=_unpack(payload, "f")[0])
    logger.info("Parameter: %s = %r", name, sampler)
    return {name: sampler}


def _read_sampler(payload: BytesIO) -> Sampler:
    seed, kind = _unpack(payload, "ii")
    match kind:
        case 0:
            low, high = _unpack(payload, "ff")
            return Uniform(min_value=low, max_value=high, seed=seed)
        case 1:
            mean, deviation = _unpack(payload, "ff")
            return Gaussian(mean=mean, st_dev=deviation, seed=seed)
        case 2:
            bounds = _unpack(payload, f"{_unpack(payload, 'i')[0]}f")
            intervals = tuple(zip(bounds[::2], bounds[1::2], strict=True))
            return MultiRangeUniform(intervals=intervals, seed=seed)
    raise ValueError(f"sampler type {kind}")


def _unpack(stream: BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))
