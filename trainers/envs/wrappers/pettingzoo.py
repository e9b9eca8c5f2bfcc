"""A game as a PettingZoo `ParallelEnv`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from gymnasium import Space
from pettingzoo import ParallelEnv

from trainers.envs.base import BehaviorId
from trainers.envs.wrappers.spaces import BehaviorSpaces
from trainers.envs.wrappers.synchronized import AgentSlot, SynchronizedGame
from trainers.errors import GameError

ByAgent = dict[str, Any]


class UnityParallelEnv(ParallelEnv):  # type: ignore[misc]
    """An agent that ends leaves `agents`, and idles in the game until the next `reset`."""

    def __init__(self, game: SynchronizedGame) -> None:
        self.metadata, self.render_mode = {"name": "unity", "render_modes": []}, None
        self._game = game
        self._spaces = {name: BehaviorSpaces(each.spec) for name, each in self._named().items()}
        self.possible_agents, self.agents = list(self._spaces), list[str]()

    def observation_space(self, agent: str) -> Space[Any]:
        """Return an agent's sensors."""
        return self._spaces[agent].observation_space

    def action_space(self, agent: str) -> Space[Any]:
        """Return an agent's actions."""
        return self._spaces[agent].action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        """Begin every agent's episode."""
        self._game.reset(seed)
        named = self._named()
        if new := sorted(named.keys() - self._spaces.keys()):
            raise GameError(f"{new} are new after a reset, but all agents must be there at first.")
        self.agents = list(named)
        return self._seen(named)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        """Play one action for each of `agents`."""
        if missing := [name for name in self.agents if name not in actions]:
            raise ValueError(f"There is no action for {missing}")
        live = {i: name for i, name in enumerate(self._named()) if name in self.agents}
        self._game.step({i: self._spaces[name].action(actions[name]) for i, name in live.items()})
        acted = {name: self._game.agents[index] for index, name in live.items()}
        self.agents = [name for name, agent in acted.items() if agent.final is None]
        observations, infos = self._seen(acted)
        rewards = {name: agent.reward for name, agent in acted.items()}
        truncated = {name: agent.truncated for name, agent in acted.items()}
        terminated = {name: name not in self.agents and not truncated[name] for name in acted}
        return observations, rewards, terminated, truncated, infos

    def close(self) -> None:
        """End the game."""
        self._game.close()

    def _named(self) -> dict[str, AgentSlot]:
        counts, named = Counter[BehaviorId](), {}
        for agent in self._game.agents:
            name, team = agent.behavior
            named[f"{name}_team{team}_{counts[agent.behavior]}"] = agent
            counts[agent.behavior] += 1
        return named

    def _seen(self, agents: Mapping[str, AgentSlot]) -> tuple[ByAgent, ByAgent]:
        spaces = self._spaces
        return (
            {n: spaces[n].observation(a.final or a.observations) for n, a in agents.items()},
            {name: spaces[name].info(agent.mask) for name, agent in agents.items()},
        )
