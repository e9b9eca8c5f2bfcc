"""A game as a Gymnasium `VectorEnv`, with a slot for each agent, or as an `Env` of one agent."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from trainers.envs.base import Actions, first_actions
from trainers.envs.wrappers.spaces import BehaviorSpaces
from trainers.envs.wrappers.synchronized import SynchronizedGame
from trainers.errors import GameError
from trainers.specs import Array

Info = dict[str, Any]


class UnityVectorEnv(VectorEnv[Any, Any, Array]):
    """An agent that ends begins again in the next step, whose action for it is ignored.

    A player cannot go on without one of its agents, so if others act in that step, the agent takes
    an idle action. That action's reward is added to its next one. With `SAME_STEP` it begins at
    once, as in Unity, but Gymnasium's observation wrappers refuse that mode.
    """

    def __init__(self, game: SynchronizedGame, autoreset_mode: str | AutoresetMode) -> None:
        if (mode := AutoresetMode(autoreset_mode)) is AutoresetMode.DISABLED:
            raise GameError("Unity restarts an agent by itself, so autoreset cannot be disabled.")
        self._game, self._spaces = game, _spaces_of(game)
        self._next_step = mode is AutoresetMode.NEXT_STEP
        self._unpaid = np.zeros(len(game.agents))  # the rewards of idle actions
        self.metadata = {"autoreset_mode": mode}
        self.num_envs = len(game.agents)
        self.single_observation_space = self._spaces.observation_space
        self.single_action_space = self._spaces.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Begin every agent's episode."""
        if options and "reset_mask" in options:
            raise GameError("Unity resets all its agents at once, so reset_mask cannot be used.")
        super().reset(seed=seed)
        _reset(self._game, seed)
        self._unpaid[:] = 0
        return self._observations(), self._infos()

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Info]:
        """Play one action for each agent."""
        chosen = [self._spaces.action(action) for action in iterate(self.action_space, actions)]
        if len(chosen) != self.num_envs:
            raise ValueError(f"There are {self.num_envs} agents, but {len(chosen)} actions")
        agents = self._game.agents
        restarting = [i for i, each in enumerate(agents) if self._next_step and each.final]
        playing = {each.player for i, each in enumerate(agents) if i not in restarting}
        for index in restarting:
            agent = agents[index]
            idle = first_actions(agent.spec.actions, agent.mask[None])
            chosen[index], agent.reward = Actions(idle.continuous[0], idle.discrete[0]), 0
        self._game.step({i: each for i, each in enumerate(chosen) if agents[i].player in playing})
        rewards = np.array([agent.reward for agent in agents]) + self._unpaid
        self._unpaid[:] = 0
        for index in restarting:
            agent = agents[index]
            if not (agent.final and agent.player in playing):  # or it ended again at once
                self._unpaid[index] = rewards[index]
            rewards[index], agent.final, agent.truncated = 0, None, False
        ended = np.array([agent.final is not None for agent in agents])
        truncated = np.array([agent.truncated for agent in agents])
        return self._observations(), rewards, ended & ~truncated, truncated, self._infos()

    def close_extras(self, **_: Any) -> None:
        """End the game."""
        self._game.close()

    def _observations(self) -> Any:
        space = self.single_observation_space
        seen = [
            self._spaces.observation((self._next_step and agent.final) or agent.observations)
            for agent in self._game.agents
        ]
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, seen, batch)

    def _infos(self) -> Info:
        infos: Info = {}
        for index, agent in enumerate(self._game.agents):
            info = self._spaces.flat_info(agent.mask)
            if agent.final is not None and not self._next_step:
                info |= {"final_obs": self._spaces.observation(agent.final), "final_info": {}}
            infos = self._add_info(infos, info, index)
        return infos


class UnityEnv(gymnasium.Env[Any, Any]):
    """A game with a single agent."""

    def __init__(self, game: SynchronizedGame) -> None:
        self._game, self._spaces = game, _spaces_of(game)
        if len(game.agents) != 1:
            raise GameError(f"The game has {len(game.agents)} agents, so it cannot be single.")
        self.observation_space = self._spaces.observation_space
        self.action_space = self._spaces.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Begin an episode. After an ending, that is the one which the game has begun already."""
        super().reset(seed=seed)
        self._game.check_open()
        if seed is not None or self._game.agents[0].final is None:
            _reset(self._game, seed)
        (agent,) = self._game.agents
        agent.final = None
        return self._spaces.observation(agent.observations), self._spaces.info(agent.mask)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Play one action."""
        self._game.step({0: self._spaces.action(action)})
        (agent,) = self._game.agents
        seen = self._spaces.observation(agent.final or agent.observations)
        terminated = agent.final is not None and not agent.truncated
        return seen, agent.reward, terminated, agent.truncated, self._spaces.info(agent.mask)

    def close(self) -> None:
        """End the game."""
        self._game.close()


def _spaces_of(game: SynchronizedGame) -> BehaviorSpaces:
    if len(names := sorted({agent.behavior.name for agent in game.agents})) > 1:
        raise GameError(
            f"A Gymnasium environment has one behavior, but the game has {names}. "
            "Choose one with behavior=, or use pettingzoo_env."
        )
    return BehaviorSpaces(game.agents[0].spec)


def _reset(game: SynchronizedGame, seed: int | None) -> None:
    before = [agent.behavior.name for agent in game.agents]
    game.reset(seed)
    if [agent.behavior.name for agent in game.agents] != before:
        raise GameError("The game has other agents after a reset, but they must stay the same.")
