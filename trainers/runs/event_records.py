"""Reading a TensorBoard event file. TensorBoard's own reader would import TensorFlow."""

import struct
from collections.abc import Generator
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

_HEAD = struct.Struct("<Q4x")  # a record's length and that length's checksum
_TAIL_SIZE = 4  # the data's checksum


def read_events(path: Path) -> Generator[tuple[Event, int], None, None]:
    """Yield each event and the offset at which its record ends, up to the first that is torn."""
    size, end = path.stat().st_size, 0
    with path.open("rb") as file:
        while end + _HEAD.size <= size:
            file.seek(end)
            (length,) = _HEAD.unpack(file.read(_HEAD.size))
            end += _HEAD.size + length + _TAIL_SIZE
            if not length or end > size:
                return
            try:
                event = Event.FromString(file.read(length))
            except DecodeError:
                return
            yield event, end
