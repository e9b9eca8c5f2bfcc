"""Measuring what a model relies on: first in its actions at recorded steps, then in its score."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from trainers.errors import GameError
from trainers.evaluation.scoring import summarize
from trainers.evaluation.session import Models, OutOfTimeError, Session
from trainers.evaluation.watchdog import UnscorableError
from trainers.explain.recording import Recording, record
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Agents, Decision
from trainers.policies.teacher import Teacher
from trainers.specs import Array, BehaviorSpec, BoolArray, FloatArray, ObservationSpec, ray_layout

logger = logging.getLogger(__name__)

IGNORED = 0.03  # the effect below which an input counts as ignored
LEAST_CHANGE = 0.01  # that effects are relative to, for a model that hardly reads any input
MIN_STEPS = 1000  # to record; where episodes are short, more of them are played
MAX_SCORED = 8  # groups of one behavior that the game is played without
REPLAYED_STEPS = 128, 4096  # the bounds for each group
REPLAYED_VALUES = 2e8  # for all groups together
MAX_GROUPS = 512  # of one sensor; beyond that, neighbors share a group


@dataclass
class Interval:
    """A mean reward or a win rate, with its 95% bounds."""

    mean: float
    low: float
    high: float


@dataclass
class Input:
    """A group of inputs. `effect` is how much the actions change without it, where 1 is as much as
    without any input. `score` is the score without it, if that was measured.
    """

    sensor: str
    indices: list[int]
    label: str
    effect: float
    use: Literal["used", "ignored", "constant"]
    score: Interval | None = None


@dataclass
class Explanation:
    """What one behavior's model relies on. `inputs` are sorted by effect, largest first."""

    inputs: list[Input]
    never_taken: list[dict[str, int]]  # each a `branch` and a `choice`
    measure: Literal["mean reward", "win rate"] = "mean reward"
    score: Interval | None = None
    score_without_ignored: Interval | None = None


class InputGroup(NamedTuple):
    """Places on a sensor's last axis: a vector's inputs, entities' features or image channels."""

    sensor: int
    label: str
    indices: Array  # [stack, count], oldest first
    distances: Array | None = None  # for a ray tag, the index of each ray's newest distance


@dataclass
class Analysis:
    """An explanation, with the play that it came from. `groups` are in the order of its inputs."""

    explanation: Explanation
    groups: list[InputGroup]
    recording: Recording
    teacher: Teacher
    sample: list[Array] = field(repr=False)


def analyze(
    session: Session,
    models: Mapping[str, ModelPolicy],
    episodes: int,
    seconds: float,
    self_play: Collection[str] = (),
    optional: Collection[str] = (),
) -> dict[str, Analysis]:
    """Explain each behavior in `seconds` of play, of which recording takes at most half."""
    session.seconds_left = seconds / 2
    recordings = record(session, models, episodes, optional)
    if not recordings:
        raise GameError("Too little was played to explain. Let it play for longer (--seconds).")
    fewest = min(sum(len(e.rewards) for e in own.episodes.values()) for own in recordings.values())
    if fewest < MIN_STEPS and not session.is_over:
        absent = models.keys() - recordings.keys()
        longer = record(session, models, math.ceil(episodes * MIN_STEPS / fewest), absent)
        recordings |= {name: own for name, own in longer.items() if own.totals}
    session.seconds_left += seconds / 2
    logger.info("Replaying the recorded steps without each input.")
    analyses = {name: _rank(own, models[name]) for name, own in recordings.items()}
    teams = {name: own.teams for name, own in recordings.items()}

    def play_without(name: str, groups: Sequence[InputGroup]) -> Interval | None:
        shuffler = _Shuffler(groups, analyses[name].sample)
        ours: Models = {**models, name: _Player(models[name], shuffler)}
        if session.is_over:
            return None
        with contextlib.suppress(OutOfTimeError, UnscorableError):
            if analyses[name].explanation.measure == "win rate":
                rivals = {each: models[each] for each in teams if teams[each] - teams[name]}
                won = session.match(ours, rivals or models, episodes)
                return None if session.is_over else Interval(won.rate, won.low, won.high)
            score = session.score(ours, [name], episodes).get(name)
            if score and score.episodes == episodes:
                return Interval(score.mean, score.low, score.high)
        return None

    logger.info("Playing without the inputs that matter most.")
    for name, analysis in analyses.items():
        if name in self_play and len(set().union(*teams.values())) > 1:
            analysis.explanation.measure = "win rate"
            analysis.explanation.score = play_without(name, ())
        elif totals := analysis.recording.totals:
            usual = summarize(totals)
            analysis.explanation.score = Interval(usual.mean, usual.low, usual.high)
    scored = {name: each for name, each in analyses.items() if each.explanation.score}
    for name, each in scored.items():
        pairs = zip(each.groups, each.explanation.inputs, strict=True)
        if ignored := [group for group, own in pairs if own.use == "ignored"]:
            each.explanation.score_without_ignored = play_without(name, ignored)
    for rank, (name, each) in itertools.product(range(MAX_SCORED), scored.items()):
        if rank < len(each.groups) and each.explanation.inputs[rank].use == "used":
            each.explanation.inputs[rank].score = play_without(name, [each.groups[rank]])
    if session.seconds_left <= 0 or len(scored) < len(analyses):
        logger.warning("Some scores are missing. For all, raise --seconds or lower --episodes.")
    return analyses


class _Player:
    """A model whose observations are changed first."""

    version = 0

    def __init__(
        self, model: ModelPolicy, change: Callable[[Sequence[Array]], list[Array]]
    ) -> None:
        self._model, self._change, self.memory_size = model, change, model.memory_size

    def check_fits(self, behavior: str, spec: BehaviorSpec) -> None:
        self._model.check_fits(behavior, spec)

    def decide(
        self,
        observations: Sequence[Array],
        masks: BoolArray,
        memory: FloatArray,
        agents: Agents | None = None,
    ) -> Decision:
        return self._model.decide(self._change(observations), masks, memory, agents)


def _rank(recording: Recording, model: ModelPolicy) -> Analysis:
    """Order the inputs by how far the model's actions move without them, at the recorded steps."""
    spec, teacher = recording.spec, Teacher(model.content, model.actions)
    sample, masks, episodes = recording.joined()
    groups = _input_groups(spec, sample)
    values = max(len(groups) * sum(each[0].size for each in sample), 1)
    steps = int(np.clip(REPLAYED_VALUES / values, *REPLAYED_STEPS))
    batches = list(_batches(episodes, steps, bool(model.memory_size)))

    def replay(without: Iterable[InputGroup]) -> Array:
        shuffler, outputs = _Shuffler(without, sample), []
        memory = np.zeros((len(batches[0]), model.memory_size), np.float32)
        for rows in batches:
            seen = shuffler([each[rows] for each in sample])
            mode, _, probabilities, memory = teacher.labels(seen, masks[rows], memory[: len(rows)])
            outputs.append(np.hstack([mode, probabilities]))
        return np.concatenate(outputs)

    def change(without: Iterable[InputGroup]) -> float:
        """Sum each branch's total variation and each continuous action's share of -1 to 1."""
        return float(np.abs(replay(without) - usual).sum(1).mean() / 2)

    def describe(group: InputGroup) -> Input:
        name = spec.observations[group.sensor].name or f"obs_{group.sensor}"
        place = name, group.indices.ravel().tolist(), group.label
        if not varies[group.sensor][..., group.indices[-1]].any():  # stacks start as zeros
            return Input(*place, 0.0, "constant")
        effect = change([group]) / whole
        return Input(*place, effect, "used" if effect >= IGNORED else "ignored")

    usual, varies = replay(()), [np.ptp(each, axis=0) > 0 for each in sample]
    whole = max(change(groups), LEAST_CHANGE)
    inputs = list(map(describe, groups))
    order = sorted(
        range(len(groups)), key=lambda i: (-inputs[i].effect, inputs[i].use == "constant")
    )
    choices = [
        {"branch": branch, "choice": choice}
        for branch, size in enumerate(spec.actions.branches)
        for choice in range(size)
    ]
    never_taken = list(itertools.compress(choices, recording.taken == 0))
    explanation = Explanation([inputs[i] for i in order], never_taken)
    return Analysis(explanation, [groups[i] for i in order], recording, teacher, sample)


def _batches(episodes: Sequence[Array], steps: int, recurrent: bool) -> Iterator[Array]:
    """Yield the rows of about `steps` steps, as each sequence's first step, its second, and so on.

    With memory, sequences are episodes, so that an input counts wherever it is remembered. They
    are longest first, which keeps each one in its row of the memory.
    """
    if not recurrent:
        yield np.random.default_rng(0).permutation(np.concatenate(episodes))[:steps]
        return
    count = max(int(np.searchsorted(np.cumsum([*map(len, episodes)]), steps)), 4)
    chosen = sorted(episodes[:count], key=len, reverse=True)
    for time in range(len(chosen[0])):
        yield np.array([rows[time] for rows in chosen if time < len(rows)])


def _input_groups(spec: BehaviorSpec, observations: Sequence[Array]) -> list[InputGroup]:
    """Split each sensor into groups. `observations` are a sample, from which rays are told."""
    return [
        group
        for index, sensor in enumerate(spec.observations)
        if all(sensor.shape)
        for group in _sensor_groups(index, sensor, observations[index])
    ]


def _sensor_groups(index: int, sensor: ObservationSpec, readings: Array) -> Iterator[InputGroup]:
    if (rays := ray_layout(sensor, readings)) is not None:
        for tag in range(rays.shape[2] - 2):
            yield InputGroup(index, f"tag {tag}", rays[..., tag], rays[-1, :, -1])
        yield InputGroup(index, "distances", rays[..., -2:].reshape(sensor.stack, -1))
        return
    places = np.arange(sensor.shape[-1]).reshape(sensor.stack, -1)
    size = places.shape[1]
    if sensor.kind == "image" and size in (1, 3):
        yield InputGroup(index, "image", places)
        return
    noun = {"vector": "input", "entities": "feature", "image": "channel"}[sensor.kind]
    if sensor.kind == "entities" and size > 1:  # which alone covers how many there are
        yield InputGroup(index, "all entities", places)
    for part in np.array_split(places, min(size, MAX_GROUPS), axis=1):
        first, last = part[0, [0, -1]]
        label = f"{noun} {first}" if first == last else f"{noun}s {first} to {last}"
        yield InputGroup(index, label, part)


class _Shuffler:
    """Takes inputs away by giving them the values of other steps, drawn at random from a sample.

    This is permutation importance. Zeros would not do, since they mean something in most games.
    """

    def __init__(self, groups: Iterable[InputGroup], sample: Sequence[Array]) -> None:
        self._sample, self._rng = sample, np.random.default_rng(0)
        self._chosen = [np.zeros(values.shape[-1], bool) for values in sample]
        for group in groups:
            self._chosen[group.sensor][group.indices] = True

    def __call__(self, observations: Sequence[Array]) -> list[Array]:
        """Return the observations [N, *shape] with the chosen inputs replaced."""
        shuffled = list(observations)
        for index, chosen in enumerate(self._chosen):
            if chosen.any():
                own, sample = observations[index], self._sample[index]
                other = sample[self._rng.integers(len(sample), size=len(own))]
                if own.ndim == 3 and not chosen.all():  # rows of zeros stand for no entity
                    chosen = chosen & own.any(2, keepdims=True) & other.any(2, keepdims=True)
                shuffled[index] = np.where(chosen, other, own)
        return shuffled
