"""Recording a game as it is played, into `.demo` files that ML-Agents reads too."""

import contextlib
import itertools
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from trainers.demos.writer import DemoWriter, EpisodeBuffer, encode_observation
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
from trainers.envs.unity.messages import AgentActionProto, AgentInfoActionPairProto
from trainers.errors import OutputError
from trainers.settings.parameters import Sampler
from trainers.settings.paths import typed_path
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)


class _Key(NamedTuple):
    player: int
    behavior: BehaviorId
    agent: int


@dataclass
class _Agent:
    """An agent within an episode, and the action that goes into its next record."""

    spec: BehaviorSpec
    episode: EpisodeBuffer
    action: Any


class DemoRecorder:
    """Wraps an `Environment` for the length of a `with` block, writing a new file per behavior.

    A file holds whole episodes, in the order that they ended. Only a behavior that has ended none
    keeps its unfinished ones, as if they had timed out.
    """

    def __init__(self, game: Environment, folder: Path) -> None:
        self._game, self._folder = game, typed_path(folder)
        self._writers: dict[str, DemoWriter] = {}
        self._agents: dict[_Key, _Agent] = {}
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
            for key, agent in list(self._agents.items()):
                if key.behavior.name not in recorded and agent.episode.records > 1:
                    entry = agent.episode.latest.agent_info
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
            if agent := self._agents.get(key := _Key(player, part.behavior, number)):
                record = _record(part.spec, endings, row, agent.action)
                record.agent_info.done = True
                record.agent_info.max_step_reached = bool(endings.interrupted[row])
                agent.episode.add(record)
                self._finish(key)

    def _decide(
        self, player: int, part: BehaviorStep, decisions: Decisions, actions: Actions
    ) -> None:
        spec = part.spec
        idle = _action([0.0] * spec.actions.continuous, [0] * len(spec.actions.branches))
        answers = map(_action, actions.continuous.tolist(), actions.discrete.tolist())
        for row, (number, answer) in enumerate(zip(decisions.ids, answers, strict=True)):
            agent = self._agents.get(key := _Key(player, part.behavior, number))
            record = _record(spec, decisions, row, agent.action if agent else idle)
            if not decisions.masks[row].all():
                record.agent_info.action_mask.extend((~decisions.masks[row]).tolist())
            if agent:
                agent.episode.add(record)
                agent.action = answer
            else:
                overflow = Path(self._overflow.name, str(next(self._numbers)))
                self._agents[key] = _Agent(spec, EpisodeBuffer(overflow, record), answer)

    def _finish(self, key: _Key) -> None:
        agent, name = self._agents.pop(key), key.behavior.name
        if name not in self._writers:
            self._writers[name] = DemoWriter(self._folder, key.behavior, agent.spec.actions)
        self._writers[name].write(agent.episode)
        agent.episode.discard()

    def _forget(self, player: int | None) -> None:
        """Drop what is open of one player, or of all."""
        self._unanswered = {p: s for p, s in self._unanswered.items() if player not in (p, None)}
        with self._writing():
            for key in [key for key in self._agents if player in (key.player, None)]:
                self._agents.pop(key).episode.discard()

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
