"""One sensor's observations, from serialized `ObservationProto`s to a NumPy batch.

A compressed observation is PNG files back to back, whose channels make up one image.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from trainers.envs.unity import views
from trainers.envs.unity.messages import GOAL_SIGNAL, NONE, PNG
from trainers.specs import Array, ObservationSpec

MAX_OBSERVATION_VALUES = 2**26  # a 4096 x 4096 RGBA image
MAX_BATCH_VALUES = 2**28  # of one sensor, over all the agents in a message

# By dimension_properties, in which 2 marks the two spatial axes.
_CHANNELS_FIRST: dict[tuple[int, ...], bool] = {(1, 2, 2): True, (2, 2, 1): False}

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8xIIBBxxB4x")  # the IHDR chunk, from its length to its checksum
_COLOR_TYPES = (0, 2, 6)  # gray, RGB and RGBA


class ImageLayout(NamedTuple):
    """How a game lays out its images, which has changed between Unity packages."""

    package: tuple[int, ...]
    float_order: Literal["auto", "hwc", "chw"] = "auto"

    def shape_is_channels_first(self, properties: Sequence[int]) -> bool:
        """Return whether a shape with these dimension properties is (C, H, W)."""
        return _CHANNELS_FIRST.get(tuple(properties), self.package >= (3,))

    def floats_are_channels_first(self, properties: Sequence[int]) -> bool:
        """Return whether uncompressed values come channel by channel."""
        if self.float_order != "auto":
            return self.float_order == "chw"
        # These packages declare (C, H, W) and still write H, W, C.
        mislabeled = (3,) <= self.package < (4, 0, 1)
        return self.shape_is_channels_first(properties) and not mislabeled


class Sensor:
    """Decodes observations like a first one. Raises `ValueError` for any that is not."""

    def __init__(self, first: bytes, layout: ImageLayout) -> None:
        observation = views.Observation.FromString(first)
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
        observation = views.Observation.FromString(serialized)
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
        field = views.Observation(floats={"packed": packed}).SerializeToString()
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
