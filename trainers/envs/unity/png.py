"""Compressed observations: PNG files back to back, whose channels make up one image."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from trainers.specs import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8xIIBBxxB4x")  # the IHDR chunk, from its length to its checksum
_COLOR_TYPES = (0, 2, 6)  # gray, RGB and RGBA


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
