"""What a run tells its observers: the summaries, the console and users' callbacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trainers.envs.base import Statistic
from trainers.episodes import Episode, RecentRewards
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.span import Span
from trainers.specs import Array, BehaviorSpec, FloatArray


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
