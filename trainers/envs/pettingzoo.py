"""PettingZoo games, through the parallel API: `pettingzoo:MODULE`."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from pettingzoo import ParallelEnv

from trainers.envs.base import Actions, BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.envs.lockstep import LockstepEnvironment, first_seeds
from trainers.envs.spaces import SpaceCodec
from trainers.errors import GameError


class _AgentStep(NamedTuple):
    """One agent's part of the result of a reset or a step."""

    id: int
    observation: Any
    info: Mapping[str, Any]
    reward: float = 0.0
    interrupted: bool = False


class _Copy:
    """One running game. Its agents have the ids from `first_id` on, in `possible_agents` order."""

    def __init__(self, game: ParallelEnv, first_id: int, seed: int | None) -> None:
        self._game = game
        self._seed = seed
        self._ids = {agent: first_id + index for index, agent in enumerate(game.possible_agents)}
        self.waiting: dict[Hashable, _AgentStep] = {}

    def reset(self) -> None:
        """Begin an episode."""
        observations, infos = self._game.reset(seed=self._seed)
        self._seed = None  # later episodes continue the game's random stream
        self.waiting = {
            agent: _AgentStep(self._ids[agent], observations[agent], infos.get(agent, {}))
            for agent in self._game.agents
        }
        if not self.waiting:
            raise GameError("The PettingZoo game has no agents after a reset")

    def step(self, actions: Mapping[int, Any]) -> list[_AgentStep]:
        """Play the waiting agents' actions, given by id, and return the agents that left."""
        acted = self.waiting
        observations, rewards, terminated, truncated, infos = self._game.step(
            {agent: actions[step.id] for agent, step in acted.items()}
        )
        self.waiting = {
            agent: _AgentStep(
                self._ids[agent],
                observations[agent],
                infos.get(agent, {}),
                rewards.get(agent, 0.0) if agent in acted else 0.0,
            )
            for agent in self._game.agents
            if not (terminated.get(agent) or truncated.get(agent))
        }
        return [
            last._replace(
                observation=observations.get(agent, last.observation),
                reward=rewards.get(agent, 0.0),
                interrupted=not terminated.get(agent),
            )
            for agent, last in acted.items()
            if agent not in self.waiting
        ]


class PettingZooEnvironment(LockstepEnvironment):
    """Copies of a game as one player, so that each behavior makes one policy call a step.

    Each behavior is a team, and its agents in one copy are a group.
    """

    def __init__(
        self, module: str, seed: int, copies: int = 1, arguments: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(f"pettingzoo:{module}")
        self._copies: list[_Copy] = []
        self._behaviors: list[BehaviorId] = []  # by agent id
        self._deciding: dict[BehaviorId, Sequence[int]] = {}
        with self._starting():
            for copy_seed in first_seeds(seed, copies):
                game = _build(module, arguments or {})
                self._resources.callback(game.close)
                self._copies.append(_Copy(game, len(self._behaviors), copy_seed))
                behaviors = _assign_behaviors(game)
                self._behaviors += [behaviors[agent] for agent in game.possible_agents]
            self._agents_per_copy = len(behaviors)
            self._codecs = {
                behavior: SpaceCodec(game.observation_space(agent), game.action_space(agent))
                for agent, behavior in behaviors.items()
            }

    def _restart(self) -> PlayerStep:
        for copy in self._copies:
            copy.reset()
        return self._message({})

    def _advance(self, actions: Mapping[BehaviorId, Actions]) -> PlayerStep:
        by_id: dict[int, Any] = {}
        for behavior, ids in self._deciding.items():
            by_id.update(zip(ids, self._codecs[behavior].actions(actions[behavior]), strict=True))
        left = self._by_behavior(each for copy in self._copies for each in copy.step(by_id))
        # Final observations are copied first: a reset may overwrite the game's arrays.
        endings = {behavior: self._endings(behavior, steps) for behavior, steps in left.items()}
        for copy in self._copies:
            if not copy.waiting:
                copy.reset()
        return self._message(endings)

    def _message(self, endings: Mapping[BehaviorId, Endings]) -> PlayerStep:
        waiting = self._by_behavior(each for copy in self._copies for each in copy.waiting.values())
        decisions = {key: self._decisions(key, steps) for key, steps in waiting.items()}
        self._deciding = {behavior: batch.ids for behavior, batch in decisions.items()}
        steps = [
            BehaviorStep(behavior, codec.spec, decisions.get(behavior), endings.get(behavior))
            for behavior, codec in self._codecs.items()
            if behavior in decisions or behavior in endings
        ]
        return PlayerStep(0, steps)

    def _by_behavior(self, steps: Iterable[_AgentStep]) -> dict[BehaviorId, list[_AgentStep]]:
        groups = defaultdict(list)
        for step in steps:
            groups[self._behaviors[step.id]].append(step)
        return groups

    def _decisions(self, behavior: BehaviorId, steps: Sequence[_AgentStep]) -> Decisions:
        ids, observations, infos, rewards, _ = zip(*steps, strict=True)
        codec = self._codecs[behavior]
        return Decisions(
            ids,
            codec.observations(observations),
            np.array(rewards, np.float32).reshape(len(ids)),
            np.zeros(len(ids), np.float32),
            codec.masks(observations, infos),
            groups=np.array(ids, np.int32) // self._agents_per_copy + 1,
        )

    def _endings(self, behavior: BehaviorId, steps: Sequence[_AgentStep]) -> Endings:
        ids, observations, _, rewards, interrupted = zip(*steps, strict=True)
        return Endings(
            ids,
            self._codecs[behavior].observations(observations),
            np.array(rewards, np.float32).reshape(len(ids)),
            np.zeros(len(ids), np.float32),
            np.array(interrupted),
        )


def _build(module: str, arguments: Mapping[str, Any]) -> ParallelEnv:
    build = getattr(import_module(module), "parallel_env", None)
    if build is None:
        raise GameError(
            "the module has no parallel_env(). Name one game, such as mpe2.simple_spread_v4; "
            "turn-based games are not supported"
        )
    return build(**arguments)


def _assign_behaviors(game: ParallelEnv) -> dict[Hashable, BehaviorId]:
    """Map `red_0` and `red_1` to the behavior `red`, or to one each if their spaces differ."""
    by_prefix = defaultdict(list)
    for agent in game.possible_agents:
        by_prefix[re.sub(r"(?<=.)[_-]\d+$", "", _agent_name(agent))].append(agent)
    names: dict[Hashable, str] = {}
    for prefix, agents in by_prefix.items():
        spaces = [(game.observation_space(agent), game.action_space(agent)) for agent in agents]
        alike = all(pair == spaces[0] for pair in spaces)
        names |= {agent: prefix if alike else _agent_name(agent) for agent in agents}
    teams = {name: team for team, name in enumerate(dict.fromkeys(names.values()))}
    return {agent: BehaviorId(name, teams[name]) for agent, name in names.items()}


def _agent_name(agent: Hashable) -> str:
    return f"agent_{agent}" if str(agent).isdigit() else str(agent)
