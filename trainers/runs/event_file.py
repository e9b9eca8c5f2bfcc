"""TensorBoard's event files. Its own reader and writer would import TensorFlow."""

import contextlib
import io
import itertools
import math
import os
import struct
import time
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from trainers.runs.checkpoints import Json
from trainers.runs.metrics import PERCENTILES, BehaviorMetrics, LessonRow, Point, RewardsRow, extend
from trainers.runs.storage import AppendOnlyFile

_HEAD = struct.Struct("<Q4x")  # a record's length and that length's checksum
_TAIL_SIZE = 4  # the data's checksum
_REWARD, _GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"
_LESSON = "Environment/Lesson Number/"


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


def read_curves(folder: Path) -> BehaviorMetrics:
    """Read a behavior's curves as `mlagents-learn` wrote them. Pauses do not count as seconds."""
    curves, earlier = BehaviorMetrics(), 0.0
    summaries: dict[int, tuple[float, dict[str, Summary.Value]]] = {}
    for file in sorted(folder.glob("events.out.tfevents.*")):
        start = seconds = None
        for event, _ in read_events(file):
            start = start or event.wall_time
            seconds = earlier + event.wall_time - start
            if values := {v.tag: v for v in event.summary.value if not v.HasField("tensor")}:
                summaries[event.step] = seconds, summaries.get(event.step, (0, {}))[1] | values
        earlier = seconds or earlier
    for step, (seconds, values) in sorted(summaries.items()):
        where: Json = {"behavior": folder.name, "step": step, "seconds": seconds}
        for tag, value in values.items():
            if value.HasField("simple_value") and math.isfinite(value.simple_value):
                points, reading = curves.scalars.setdefault(tag, []), value.simple_value
                if tag.startswith(_LESSON) and points and int(reading) != int(points[-1].value):
                    change: Json = {"parameter": tag.removeprefix(_LESSON), "lesson": int(reading)}
                    curves.lessons.append(LessonRow(**where, **change, explanation=""))
                extend(points, Point(step, seconds, reading))
        if _REWARD in values and math.isfinite((rewards := _rewards(values))["mean"]):
            curves.rewards.append(RewardsRow(**where, **rewards))
    return curves


def _rewards(values: Mapping[str, Summary.Value]) -> Json:
    """Describe a summary's episodes. As in our runs, the group's reward counts too."""
    group = values[_GROUP_REWARD].simple_value if _GROUP_REWARD in values else 0.0
    mean, episodes, std = values[_REWARD].simple_value, 1, 0.0
    ranks = np.full(len(PERCENTILES), mean)
    if (value := values.get(f"{_REWARD}_hist")) and (histogram := value.histo).num:
        episodes = int(histogram.num)
        std = max(histogram.sum_squares / episodes - mean**2, 0) ** 0.5
        shares = 100 * np.cumsum(histogram.bucket) / episodes
        limits = np.clip(histogram.bucket_limit, histogram.min, histogram.max)
        ranks = limits[np.searchsorted(shares, PERCENTILES)]
    percentiles = dict(zip(PERCENTILES, (ranks + group).tolist(), strict=True))
    return {"episodes": episodes, "mean": mean + group, "std": std, "percentiles": percentiles}
