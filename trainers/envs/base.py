"""The `Environment` protocol and the records that cross it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from trainers.settings.parameters import Sampler
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, FloatArray, IntArray

EDITOR_STOPPED = "Play mode was stopped in the Unity Editor."  # as a `GameClosed` says it


class BehaviorId(NamedTuple):
    """One team of one behavior. Teams that share a name share a policy."""

    name: str
    team: int = 0

    @property
    def wire_name(self) -> str:
        """The name in Unity's messages and recordings, such as `Striker?team=1`."""
        return f"{self.name}?team={self.team}"


class Actions(NamedTuple):
    """One action per deciding agent, in the order of `Decisions.ids`."""

    continuous: FloatArray  # [N, continuous]
    discrete: IntArray  # [N, branches]


class Decisions(NamedTuple):
    """Agents that wait for an action. A reward belongs to the agent's previous action."""

    ids: Sequence[int]  # [N], unique within the player
    observations: Sequence[Array]  # per sensor, [N, *shape]
    rewards: FloatArray  # [N]
    group_rewards: FloatArray  # [N]
    masks: BoolArray  # [N, sum of branch sizes]; true means allowed
    groups: IntArray | None = None  # [N], unique within the player; 0, or None for all, is no group

    @property
    def total_rewards(self) -> FloatArray:
        """Own plus group rewards [N]."""
        return self.rewards + self.group_rewards

    def in_groups(self, groups: IntArray | None) -> "Decisions":
        """Return the same decisions, with their agents in these groups."""
        return self._replace(groups=groups)


class Endings(NamedTuple):
    """Agents whose episode is over, with their final observation and reward."""

    ids: Sequence[int]  # [N]
    observations: Sequence[Array]  # per sensor, [N, *shape]
    rewards: FloatArray  # [N]
    group_rewards: FloatArray  # [N]
    interrupted: BoolArray  # [N]; true for a time limit, false for a terminal state

    @property
    def total_rewards(self) -> FloatArray:
        """Own plus group rewards [N]."""
        return self.rewards + self.group_rewards


class BehaviorStep(NamedTuple):
    """One behavior's part of a message. The endings happened before the decisions."""

    behavior: BehaviorId
    spec: BehaviorSpec
    decisions: Decisions | None
    endings: Endings | None


class Statistic(NamedTuple):
    """A value that the game reports about itself, as by Unity's `StatsRecorder`."""

    name: str
    value: float
    aggregation: Literal["average", "most_recent", "sum", "histogram"] = "average"


class PlayerStep(NamedTuple):
    """One message from a player, which now waits for `Environment.act`."""

    player: int
    behaviors: Sequence[BehaviorStep]
    statistics: Sequence[Statistic] = ()


class PlayerLost(NamedTuple):
    """A player is gone with all its agents. Its replacement reuses the player number."""

    player: int
    cause: str


class GameClosed(Exception):  # noqa: N818 (a request to stop, not an error)
    """The user closed the game, for example by pressing Stop in the Editor."""

    def __init__(self, reason: str = "the game was closed") -> None:
        super().__init__(reason)


class Environment(Protocol):
    """One or more copies of a game ("players"), each running at its own pace."""

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Change these parameters in every player, present and future, and keep the others.

        Parameters set before the first `poll` are in place when the first episodes begin.
        """

    def poll(self, timeout: float) -> Sequence[PlayerStep | PlayerLost]:
        """Return the players that are ready, waiting up to `timeout` seconds for the first.

        Raises `GameError` if the game cannot go on, and `GameClosed` if the user ended it.
        """

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Answer a player's step, once. A step with no decisions takes an empty mapping."""

    def reset(self) -> None:
        """Restart every agent's episode, with no endings reported.

        Steps that were polled and not answered are void, and no later step predates the reset.
        """

    def close(self) -> None:
        """End the players and release everything. Closing twice is harmless."""


def rewards_by_agent(entries: Decisions | Endings) -> Iterator[tuple[int, float]]:
    """Pair each agent's id with its own reward plus its group's."""
    return zip(entries.ids, entries.total_rewards.tolist(), strict=True)


def idle_actions(step: PlayerStep) -> dict[BehaviorId, Actions]:
    """Answer a whole step with `first_actions`."""
    return {
        behavior: first_actions(spec.actions, decisions.masks)
        for behavior, spec, decisions, _ in step.behaviors
        if decisions
    }


def first_actions(spec: ActionSpec, masks: BoolArray) -> Actions:
    """Take zeros, and the first allowed choice of each branch."""
    return Actions(np.zeros((len(masks), spec.continuous), np.float32), _choices(spec, masks))


def random_actions(spec: ActionSpec, masks: BoolArray, random: np.random.Generator) -> Actions:
    """Draw evenly from -1 to 1, and from each branch's allowed actions."""
    choices = _choices(spec, np.where(masks, random.random(masks.shape), -1))
    return Actions(random.uniform(-1, 1, (len(masks), spec.continuous)).astype(np.float32), choices)


def _choices(spec: ActionSpec, scores: Array) -> IntArray:
    """Map scores [N, sum of branch sizes] to the first highest of each branch [N, branches]."""
    branches = np.split(scores, np.cumsum(spec.branches, dtype=int), axis=1)[:-1]
    choices = np.array([branch.argmax(axis=1) for branch in branches], np.int32)
    return choices.reshape(len(branches), len(scores)).T
