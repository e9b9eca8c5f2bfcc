"""Recording a game into `.demo` files, laid out as by Unity's Demonstration Recorder in 3.0."""

import contextlib
import io
import itertools
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from google.protobuf import proto
from PIL import Image

from trainers.demos.reader import PARAMETERS_OFFSET
from trainers.envs.base import (
    Actions,
    BehaviorId,
    BehaviorStep,
    Decisions,
    Endings,
    Environment,
    PlayerLost,
    PlayerStep,
)
from trainers.envs.unity import messages
from trainers.envs.unity.messages import AgentActionProto, AgentInfoActionPairProto
from trainers.errors import OutputError
from trainers.settings.parameters import Sampler
from trainers.settings.paths import typed_path
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

logger = logging.getLogger(__name__)

HELD_BYTES = 2**16  # of an open episode; the rest waits on disk
NAME_BYTES = 11  # all that is sure to fit in the header beside the counts

_PROPERTIES = {"vector": (1,), "entities": (4, 1), "image": messages.CHANNELS_FIRST}


class EpisodeBuffer:
    """One agent's episode so far, which moves to the file `overflow` as it grows.

    The `latest` record is not serialized yet, so that it can still be marked as the last.
    """

    def __init__(self, actions: ActionSpec, overflow: Path, first: Any) -> None:
        self.actions = actions
        self.latest, self.records, self.reward = first, 1, 0.0
        self.answer: Any = None  # the action that followed `latest`, for the next record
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
            brain_name=behavior.wire_name,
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


class _Key(NamedTuple):
    player: int
    behavior: BehaviorId
    agent: int


class DemoRecorder:
    """Wraps an `Environment` for the length of a `with` block, writing a new file per behavior.

    A file holds whole episodes, in the order that they ended. Only a behavior that has ended none
    keeps its unfinished ones, as if they had timed out.
    """

    def __init__(self, game: Environment, folder: Path) -> None:
        self._game, self._folder = game, typed_path(folder)
        self._writers: dict[str, DemoWriter] = {}
        self._episodes: dict[_Key, EpisodeBuffer] = {}
        self._unanswered: dict[int, PlayerStep] = {}
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        """Make the folder, and in it a hidden one for the long episodes that are still open."""
        with self._writing():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._overflow = tempfile.TemporaryDirectory(prefix=".recording-", dir=self._folder)
        return self

    def __exit__(self, *_: object) -> None:
        """Say what was recorded. The game is left to its owner."""
        with self._writing(), self._overflow:
            recorded = set(self._writers)
            for key, episode in list(self._episodes.items()):
                if key.behavior.name not in recorded and episode.records > 1:
                    entry = episode.latest.agent_info
                    entry.done = entry.max_step_reached = True
                    self._finish(key)
        for writer in self._writers.values():
            logger.info("Recorded %d episodes in %s.", writer.meta.number_episodes, writer.path)
        if not self._writers:
            logger.warning("Nothing was recorded, as no agent took a step.")

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Pass parameters on."""
        self._game.set_parameters(parameters)

    def poll(self, timeout: float) -> Sequence[PlayerStep | PlayerLost]:
        """Pass the players' steps on, and keep them until they are answered."""
        steps = self._game.poll(timeout)
        for step in steps:
            if isinstance(step, PlayerLost):
                self._forget(step.player)
            else:
                self._unanswered[step.player] = step
        return steps

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Record an answer with its step, and pass it on. The game may then reuse its arrays."""
        step = self._unanswered.pop(player, None)
        with self._writing():
            for part in step.behaviors if step else ():
                if part.endings:
                    self._end(player, part, part.endings)
                if part.decisions and len(part.decisions.ids):
                    self._decide(player, part, part.decisions, actions[part.behavior])
        self._game.act(player, actions)

    def reset(self) -> None:
        """Restart all episodes, and drop those that were open."""
        self._game.reset()
        self._forget(None)

    def close(self) -> None:
        """Close the game."""
        self._game.close()

    def _end(self, player: int, part: BehaviorStep, endings: Endings) -> None:
        for row, number in enumerate(endings.ids):
            if episode := self._episodes.get(key := _Key(player, part.behavior, number)):
                record = _record(part.spec, endings, row, episode.answer)
                record.agent_info.done = True
                record.agent_info.max_step_reached = bool(endings.interrupted[row])
                episode.add(record)
                self._finish(key)

    def _decide(
        self, player: int, part: BehaviorStep, decisions: Decisions, actions: Actions
    ) -> None:
        spec = part.spec
        idle = _action([0.0] * spec.actions.continuous, [0] * len(spec.actions.branches))
        answers = map(_action, actions.continuous.tolist(), actions.discrete.tolist())
        for row, (number, answer) in enumerate(zip(decisions.ids, answers, strict=True)):
            episode = self._episodes.get(key := _Key(player, part.behavior, number))
            record = _record(spec, decisions, row, episode.answer if episode else idle)
            if not decisions.masks[row].all():
                record.agent_info.action_mask.extend((~decisions.masks[row]).tolist())
            if episode:
                episode.add(record)
            else:
                overflow = Path(self._overflow.name, str(next(self._numbers)))
                episode = self._episodes[key] = EpisodeBuffer(spec.actions, overflow, record)
            episode.answer = answer

    def _finish(self, key: _Key) -> None:
        episode, name = self._episodes.pop(key), key.behavior.name
        if name not in self._writers:
            self._writers[name] = DemoWriter(self._folder, key.behavior, episode.actions)
        self._writers[name].write(episode)
        episode.discard()

    def _forget(self, player: int | None) -> None:
        """Drop what is open of one player, or of all."""
        self._unanswered = {p: s for p, s in self._unanswered.items() if player not in (p, None)}
        with self._writing():
            for key in [key for key in self._episodes if player in (key.player, None)]:
                self._episodes.pop(key).discard()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"Cannot record in {self._folder}: {error.strerror}.") from error


def _action(continuous: list[float], discrete: list[int]) -> Any:
    return AgentActionProto(continuous_actions=continuous, discrete_actions=discrete)


def _record(spec: BehaviorSpec, agents: Decisions | Endings, row: int, action: Any) -> Any:
    """Pair one agent's entry with the action that led to it."""
    sensors = zip(spec.observations, agents.observations, strict=True)
    entry = {
        "id": agents.ids[row],
        "reward": agents.rewards[row],
        "group_reward": agents.group_rewards[row],
        "observations": [encode_observation(sensor, values[row]) for sensor, values in sensors],
    }
    return AgentInfoActionPairProto(agent_info=entry, action_info=action)


def encode_observation(sensor: ObservationSpec, values: Array) -> Any:
    """Make an `ObservationProto`. Byte images become PNGs, and floats keep the game's order."""
    view = messages.ObservationView(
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
