"""Writing `.demo` files, laid out as by Unity's Demonstration Recorder in package 3.0."""

import io
import itertools
import re
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf import proto
from PIL import Image

from trainers.demos.reader import PARAMETERS_OFFSET
from trainers.envs.base import BehaviorId
from trainers.envs.unity import messages, views
from trainers.specs import ActionSpec, Array, ObservationSpec

HELD_BYTES = 2**16  # of an open episode; the rest waits on disk
NAME_BYTES = 11  # all that is sure to fit in the header beside the counts

_PROPERTIES = {"vector": [1], "entities": [4, 1], "image": [1, 2, 2]}


def encode_observation(sensor: ObservationSpec, values: Array) -> Any:
    """Make an `ObservationProto`. Byte images become PNGs, and floats keep the game's order."""
    view = views.Observation(
        shape=sensor.model_shape,
        properties=_PROPERTIES[sensor.kind],
        type=messages.GOAL_SIGNAL if sensor.is_goal else messages.DEFAULT,
        name=sensor.name.encode(),
    )
    if sensor.dtype == "uint8":
        channels = sensor.shape[2]
        padded = np.pad(values, ((0, 0), (0, 0), (0, -channels % 3)))
        files = io.BytesIO()
        for pixels in np.dsplit(padded, padded.shape[2] // 3):
            Image.fromarray(pixels).save(files, "PNG", compress_level=1)
        view.compression, view.png = messages.PNG, files.getvalue()
        view.mapping.extend([*range(channels), *[-1] * (-channels % 3)])
    else:
        if sensor.kind == "image" and not sensor.interleaved:
            values = values.transpose(2, 0, 1)
        view.floats.packed = values.astype("<f4", copy=False).tobytes()
    return messages.ObservationProto.FromString(view.SerializeToString())


class EpisodeBuffer:
    """One agent's episode so far. Its latest record stays open, in case it must be the last."""

    def __init__(self, overflow: Path, first: Any) -> None:
        self.latest, self.records, self.reward = first, 1, 0.0
        self._overflow, self._held = overflow, io.BytesIO()
        self._overflowed = False

    def add(self, record: Any) -> None:
        """Append an `AgentInfoActionPairProto`."""
        proto.serialize_length_prefixed(self.latest, self._held)
        self.latest = record
        self.records += 1
        self.reward += record.agent_info.reward
        if self._held.tell() > HELD_BYTES:
            with self._overflow.open("ab") as file:
                file.write(self._held.getvalue())
            self._held, self._overflowed = io.BytesIO(), True

    def copy_to(self, file: BinaryIO) -> None:
        """Write all the records."""
        if self._overflowed:
            with self._overflow.open("rb") as earlier:
                shutil.copyfileobj(earlier, file)
        proto.serialize_length_prefixed(self.latest, self._held)
        file.write(self._held.getvalue())

    def discard(self) -> None:
        """Free the disk."""
        if self._overflowed:
            self._overflow.unlink()


class DemoWriter:
    """A new file in a folder. Its header is true after every episode, so a kill spoils nothing."""

    def __init__(self, folder: Path, behavior: BehaviorId, actions: ActionSpec) -> None:
        stem = re.sub(r"[^\w-]+", "_", behavior.name)[:40]
        for number in itertools.count():
            self.path = folder / f"{stem}_{number}.demo"
            try:
                self.path.touch(exist_ok=False)
            except FileExistsError:
                continue
            break
        name = stem.encode()[:NAME_BYTES].decode(errors="ignore")
        self.meta = messages.DemonstrationMetaProto(api_version=1, demonstration_name=name)
        parameters = messages.BrainParametersProto(
            brain_name=f"{behavior.name}?team={behavior.team}",
            action_spec={
                "num_continuous_actions": actions.continuous,
                "num_discrete_actions": len(actions.branches),
                "discrete_branch_sizes": actions.branches,
            },
        )
        self.path.write_bytes(self._header() + _delimited(parameters))
        self._reward = 0.0

    def write(self, episode: EpisodeBuffer) -> None:
        """Append an episode, and then count it."""
        with self.path.open("r+b") as file:
            file.seek(0, io.SEEK_END)
            episode.copy_to(file)
            self._reward += episode.reward
            self.meta.number_steps += episode.records
            self.meta.number_episodes += 1
            self.meta.mean_reward = self._reward / self.meta.number_episodes
            file.seek(0)
            file.write(self._header())

    def _header(self) -> bytes:
        return _delimited(self.meta).ljust(PARAMETERS_OFFSET, b"\0")


def _delimited(message: Any) -> bytes:
    buffer = io.BytesIO()
    proto.serialize_length_prefixed(message, buffer)
    return buffer.getvalue()
