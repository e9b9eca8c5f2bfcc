"""TensorBoard's event files. Its own reader and writer would import TensorFlow."""

import contextlib
import io
import itertools
import os
import struct
import time
from collections.abc import Generator, Iterable
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from trainers.runs.storage import AppendOnlyFile

_HEAD = struct.Struct("<Q4x")  # a record's length and that length's checksum
_TAIL_SIZE = 4  # the data's checksum


class EventFile:
    """Continues the curves in `folder` from `step`.

    What earlier launches wrote after that step belongs to training that was lost, and is cut
    from their files: TensorBoard's fast loader ignores the restart marker that would hide it.
    """

    def __init__(self, folder: Path, step: int) -> None:
        earlier = sorted(folder.glob(f"events.out.tfevents.{'[0-9]' * 10}.brainyard"))
        # Readers go by name, so the new file must sort last whatever the clock says.
        stamp = max([int(time.time()), *(int(path.name.split(".")[3]) + 1 for path in earlier)])
        restart = Event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        self._file = AppendOnlyFile(
            folder / f"events.out.tfevents.{stamp:010}.brainyard",
            header=_records(Event(file_version="brain.Event:2"), restart),
        )
        try:
            for path in earlier:
                _cut_after(path, step)
        except OSError as error:
            self._file.warn(error)

    def write(self, step: int, values: Iterable[Summary.Value]) -> None:
        """Add one event that holds these summaries."""
        self._file.append(_records(Event(step=step, summary=Summary(value=values))))

    def write_graph(self, step: int, graph_def: bytes) -> None:
        """Add the network that the Graphs tab shows."""
        self._file.append(_records(Event(step=step, graph_def=graph_def)))


def _records(*events: Event) -> bytes:
    buffer = io.BytesIO()
    for event in events:
        event.wall_time = time.time()
        RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def _cut_after(path: Path, step: int) -> None:
    """Truncate a file at its first record that is torn or lies after `step`."""
    with contextlib.closing(read_events(path)) as records:
        kept = itertools.takewhile(lambda record: record[0].step <= step, records)
        end = max((end for _, end in kept), default=0)
    if end < path.stat().st_size:
        os.truncate(path, end)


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
