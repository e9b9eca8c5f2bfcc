"""What a scene has to define: its rules, for N agents at once, in arenas that are all alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from trainers.envs.base import Actions, BehaviorId, Decisions, Statistic
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Sampler, Uniform
from trainers.specs import Array, BehaviorSpec, BoolArray

Script = Callable[[str, Decisions], Actions]
"""A scripted policy. It gets a behavior's name and only what a trained policy would get."""


class Outcome(NamedTuple):
    """What one decision led to."""

    rewards: Array  # [N]
    ended: BoolArray  # [N]; terminal states only, since `Simulation` applies the time limit
    statistics: Sequence[Statistic] = ()
    group_rewards: Array | float = 0.0  # [N]


class Parameters:
    """Environment parameters as a player holds them: each is drawn anew on every read.

    Setting a seeded sampler restarts its sequence.
    """

    def __init__(self, defaults: Mapping[str, float], random: np.random.Generator) -> None:
        self._random = random
        self._sources: dict[str, tuple[Sampler, np.random.Generator]] = {}
        self.update({name: Constant(value=value) for name, value in defaults.items()})

    def update(self, samplers: Mapping[str, Sampler]) -> None:
        """Replace these parameters. A sampler with a seed of -1 uses the player's generator."""
        for name, sampler in samplers.items():
            seeded = np.random.default_rng(sampler.seed % 2**32)
            self._sources[name] = sampler, self._random if sampler.seed == -1 else seeded

    def draw(self, name: str, count: int) -> Array:
        """Read a parameter `count` times."""
        sampler, random = self._sources[name]
        match sampler:
            case Constant():
                return np.full(count, sampler.value)
            case Uniform():
                return _draw_between([(sampler.min_value, sampler.max_value)], random, count)
            case Gaussian():
                return sampler.mean + sampler.st_dev * random.standard_normal(count)
            case MultiRangeUniform():
                return _draw_between(list(sampler.intervals), random, count)


def _draw_between(
    intervals: list[tuple[float, float]], random: np.random.Generator, count: int
) -> Array:
    """Lay the intervals end to end and draw evenly along them."""
    lows, highs = np.sort(intervals).T
    ends = np.cumsum(highs - lows)
    along = random.uniform(0, ends[-1], count)
    chosen = np.searchsorted(ends, along)
    values: Array = highs[chosen] - (ends[chosen] - along)
    return values


class Scene(ABC):
    """The rules and state of a game. Agents are numbered from 0 to N - 1, arena by arena."""

    behaviors: ClassVar[Mapping[str, BehaviorSpec]]
    default_agents: ClassVar[int]
    default_parameters: ClassVar[Mapping[str, float]] = {}
    time_limit: ClassVar[int]  # decisions in an episode
    teams: ClassVar[tuple[int, ...]] = (0,)  # the team of each agent in one arena
    grouped: ClassVar[bool] = False  # each team in an arena is a group

    def __init__(self, count: int, random: np.random.Generator) -> None:
        self.agents = np.arange(math.ceil(count / len(self.teams)) * len(self.teams))
        self.random = random

    @classmethod
    def behavior_ids(cls) -> list[BehaviorId]:
        """List each behavior once for each team."""
        return [BehaviorId(name, team) for name in cls.behaviors for team in sorted({*cls.teams})]

    @abstractmethod
    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Start a new episode for these agents, which are whole arenas."""

    @abstractmethod
    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Play one decision. Each behavior's actions are in the order of `agents_of`."""

    @abstractmethod
    def observe(self, behavior: str) -> Sequence[Array]:
        """Read this behavior's sensors for every agent: per sensor, [N, *shape]."""

    def draw(self) -> Array | None:
        """Draw the first arena [H, W, 3], unless an agent's camera shows it."""
        return None

    @staticmethod
    @abstractmethod
    def script() -> Script:
        """Make a policy that plays the scene well, for one player."""

    def agents_of(self, behavior: str) -> Array:
        """List the agents that have this behavior now."""
        return self.agents

    def allowed(self, behavior: str) -> BoolArray:
        """Return the action masks [N, sum of branch sizes], in which true means allowed."""
        return np.ones((len(self.agents), sum(self.behaviors[behavior].actions.branches)), bool)


def continuous_actions(values: Array) -> Actions:
    """Wrap values [N, continuous] for a behavior that has no discrete actions."""
    return Actions(values.astype(np.float32), np.zeros((len(values), 0), np.int32))


def discrete_actions(*branches: Array) -> Actions:
    """Wrap one choice [N] per branch for a behavior that has no continuous actions."""
    choices = np.column_stack(branches).astype(np.int32)
    return Actions(np.zeros((len(choices), 0), np.float32), choices)
