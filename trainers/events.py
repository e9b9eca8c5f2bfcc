"""What a run tells its observers: the summaries, the console and users' callbacks."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from trainers.confidence import RewardStats
from trainers.envs.base import Statistic
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import Array, BehaviorSpec, FloatArray

WINDOW = 100  # the episodes in a recent mean reward
MIN_SHOWN = 10  # the mean of fewer is mostly luck, and is not shown in training
ANNEALED_SHARE = 0.2  # of a behavior's steps, at their end


class Span(NamedTuple):
    """The steps at which a behavior begins to anneal, and ends.

    Under `max_steps: auto` both are infinite until it has stopped improving.
    """

    anneal_from: float = math.inf
    end: float = math.inf

    @classmethod
    def of(cls, settings: BehaviorSettings) -> "Span":
        """Return the span that the settings give."""
        end = settings.max_steps
        return cls() if end == "auto" else cls((1 - ANNEALED_SHARE) * end, end)

    def is_done(self, step: int) -> bool:
        """Return whether a behavior at this step has no training left."""
        return step >= self.end

    def phase(self, step: int) -> Literal["learning", "annealing", "done"]:
        """Name the phase at this step."""
        if self.is_done(step):
            return "done"
        return "learning" if step < self.anneal_from else "annealing"

    def remaining(self, step: int) -> float:
        """Return 1 while learning, and then the share of the annealing that is left."""
        if self.phase(step) == "annealing":
            return (self.end - step) / (self.end - self.anneal_from)
        return float(not self.is_done(step))


class Episode(NamedTuple):
    """One agent's finished episode."""

    behavior: str
    agent: tuple[int, int]  # player and id
    reward: float  # the agent's own rewards, summed
    group_reward: float
    decisions: int
    stage: int  # the curriculum's stage when the episode began
    interrupted: bool = False  # by a time limit
    group: int = 0  # unique across players; 0 is none
    # As a match: 1 won, 0.5 drawn or interrupted, 0 lost, by `last_reward` against the opponents'.
    # Of a group, only the last agent to leave has a result.
    result: float | None = None
    last_reward: float = 0.0  # own plus group
    version: int = 0  # of the policy that made its first decision
    success: float | None = None  # of the behavior's `success` statistic: see `SuccessReader`

    @property
    def total_reward(self) -> float:
        """Its own and its group's rewards, by which episodes are scored."""
        return self.reward + self.group_reward


class CurrentReward(NamedTuple):
    """The figures that the console shows and a verdict quotes."""

    total: RewardStats
    own: float
    group: float | None  # as each group's last agent saw it; None if no group earned any


class RecentRewards:
    """A behavior's latest `WINDOW` episodes. A mean needs at least one."""

    def __init__(self) -> None:
        self.count = 0  # of all that were added, including those that have left the window
        self.of_exported = False  # whether the exported model played them, after training
        self.successes = deque[float](maxlen=WINDOW)  # of the latest episodes that have one
        self.episodes = deque[Episode](maxlen=WINDOW)
        self._totals = deque[float](maxlen=WINDOW)

    def add(self, episode: Episode) -> None:
        """Count an episode."""
        self.count += 1
        self.episodes.append(episode)
        self._totals.append(episode.total_reward)
        if episode.success is not None:
            self.successes.append(episode.success)

    def clear(self) -> None:
        """Forget every episode."""
        self.count = 0
        for window in self.episodes, self._totals, self.successes:
            window.clear()

    @property
    def totals(self) -> list[float]:
        """Each episode's own plus group rewards."""
        return list(self._totals)

    @property
    def mean(self) -> float:
        """The mean of `totals`."""
        return fmean(self._totals)

    @property
    def current(self) -> CurrentReward:
        """The means of the episodes that still describe the policy."""
        total = current_stats(self.totals)
        episodes = list(self.episodes)[-int(total.episodes) :]
        groups = [each.group_reward for each in episodes if each.group and each.result is not None]
        own, group = fmean(each.reward for each in episodes), fmean(groups) if any(groups) else None
        return CurrentReward(total, own, group)


def current_stats(values: Sequence[float]) -> RewardStats:
    """Summarize those of a window's values that still describe the policy.

    With long episodes, the window spans much of the learning. So its older half is left out,
    again and again, as long as that differs clearly from the newer half.
    """
    while (half := len(values) // 2) >= MIN_SHOWN:
        older, newer = RewardStats.of(values[:half]), RewardStats.of(values[half:])
        if not (newer.exceeds(older) or older.exceeds(newer)):
            break
        values = values[half:]
    return RewardStats.of(values)


class Gate(NamedTuple):
    """Where one parameter's curriculum stands."""

    parameter: str
    lesson: int  # from 0
    lesson_count: int
    lesson_name: str
    behavior: str | None  # whose results count; None if the parameter has no gates at all
    measure: str | None  # "reward", "progress", "ELO" or a statistic; None in the last lesson
    value: float | None  # the latest reading, if there is one
    threshold: float | None
    episodes: int  # in the window so far
    episodes_needed: int


@dataclass(frozen=True)
class BrainStarted:
    """A behavior has appeared in the game and has a policy."""

    behavior: str
    spec: BehaviorSpec
    step: int
    settings: BehaviorSettings | None  # with steps in decisions; None if it only plays
    export: Callable[[], bytes] = bytes  # the latest policy as an ONNX model, if it trains
    step_factor: int = 1  # decisions per exchange, if the config counted steps in exchanges
    choices: Mapping[str, Any] = field(default_factory=dict)  # the settings that `auto` filled in
    suits_sac: bool = False  # it has the default trainer, where `trainer_type: auto` would pick SAC
    agents: int = 1  # in training, at its start, in all players
    device: str | None = None  # where its updates run, as TensorFlow names it: "/CPU:0" or "/GPU:0"


@dataclass(frozen=True)
class Played:
    """The game has moved on. This comes many times a second, so observers must be quick."""

    steps: Mapping[str, int]  # of every behavior
    episodes: Sequence[Episode]  # that have just ended
    statistics: Sequence[Statistic]
    seconds: Mapping[str, float]  # totals since launch: "game", "acting", "learning", "saving"
    gates: Callable[[], Sequence[Gate]]  # computed only if an observer asks
    ratings: Mapping[str, float] = field(default_factory=dict)  # ELO, of behaviors in self-play
    # The same episodes in the order in which they began, so sometimes later. Means are of these.
    counted: Sequence[Episode] = ()
    recent: Mapping[str, RecentRewards] = field(default_factory=dict)  # of training behaviors
    spans: Mapping[str, Span] = field(default_factory=dict)  # likewise


@dataclass(frozen=True)
class Updated:
    """A behavior has learned from one buffer."""

    behavior: str
    step: int
    scalars: Mapping[str, float]  # by TensorBoard tag
    weights: Mapping[str, Array]  # by variable name
    gradients: Mapping[str, Array]  # of the last minibatch, by variable name
    continuous_actions: FloatArray  # [steps, continuous], as sampled
    discrete_actions: Array  # [steps, branches]
    advantages: FloatArray  # [steps], before standardizing
    values: FloatArray  # [steps]
    returns: FloatArray  # [steps]
    images: Mapping[str, Array]  # a few frames of each image sensor, [frames, H, W, C]


@dataclass(frozen=True)
class Summarized:
    """A behavior's summary has been written: every `summary_freq` steps, and at the end."""

    behavior: str
    step: int
    scalars: Mapping[str, float]  # by TensorBoard tag


@dataclass(frozen=True)
class LessonChanged:
    """A parameter has moved to another lesson."""

    parameter: str
    lesson: int
    behavior: str
    explanation: str  # one sentence, with the figures that opened the gate


@dataclass(frozen=True)
class Evaluated:
    """The model that a behavior had at `step` has played on the second copy of the game."""

    behavior: str
    step: int
    episodes: int
    mean: float  # of own plus group rewards
    std: float
    solved: bool  # it met `stop_reward`, and again on fresh episodes, which these figures are of
    success: float | None = None  # the value of the behavior's `success` statistic


@dataclass(frozen=True)
class Diagnosed:
    """A check has found something that holds a behavior back."""

    behavior: str
    step: int
    check: str
    message: str


@dataclass(frozen=True)
class Concluded:
    """How a behavior's learning stands at the end of a run."""

    behavior: str
    # "still improving", "levelled off", "not learning", "collapsed" or "cannot tell"
    verdict: str
    explanation: str


@dataclass(frozen=True)
class Saved:
    """A checkpoint is safely on disk."""

    steps: Mapping[str, int]
    models: Mapping[str, Path]


@dataclass(frozen=True)
class Finished:
    """The run is over and, if it was training, saved."""

    reason: str  # for example "interrupted"
    complete: bool  # false if there is training left for a resume


Event = (
    BrainStarted
    | Played
    | Updated
    | Summarized
    | LessonChanged
    | Evaluated
    | Diagnosed
    | Concluded
    | Saved
    | Finished
)
Observer = Callable[[Event], None]
