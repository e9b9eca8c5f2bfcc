"""One launch's TensorBoard event file, and the trimming of those before it."""

import contextlib
import io
import itertools
import os
import time
from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from trainers.runs.append import AppendOnlyFile
from trainers.runs.event_records import read_events
from trainers.summaries.values import Value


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

    def write(self, step: int, values: Iterable[Value]) -> None:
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
