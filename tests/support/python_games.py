"""Tiny Gymnasium and PettingZoo games that show exactly what an adapter did to them."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from trainers.envs.base import Actions

CLOSED = []  # every game that was closed


class Counter(gymnasium.Env):
    """Observes (step, last action) in one reused array, and its reward is the step number."""

    observation_space = spaces.Box(0, 100, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=3, fails_at=None):
        self.length, self.fails_at = length, fails_at
        self.state = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0
        return self.state, {}

    def step(self, action):
        self.state[:] = self.state[0] + 1, action
        if self.state[0] == self.fails_at:
            raise ZeroDivisionError("the physics blew up")
        ended = self.state[0] == self.length or action == 2
        return self.state, float(self.state[0]), bool(ended), False, {}

    def close(self):
        CLOSED.append(self)


class MaskedCounter(Counter):
    """Forbids the action that equals the step number, as sb3-contrib's games do."""

    def action_masks(self):
        return [action != self.state[0] for action in range(3)]


class Wordy(Counter):
    observation_space = spaces.Text(5)


for game in (Counter, MaskedCounter, Wordy):
    gymnasium.register(f"tiny/{game.__name__}-v0", game, disable_env_checker=True)


class Skirmish(ParallelEnv):
    """`red_0` dies at step 1, `red_2` joins at 2, and time runs out at 3.

    Each agent observes (step, its last action) in one reused array and earns the step number.
    Blue may not choose the action that equals the step number.
    """

    def __init__(self, names=("red_0", "red_1", "blue_0", "red_2"), odd_one=None, silent=False):
        self.possible_agents, self.odd_one, self.silent = list(names), odd_one, silent
        self.states = {agent: np.zeros(2, np.float32) for agent in names}

    def observation_space(self, agent):
        return spaces.Box(0, 100, (2,))

    def action_space(self, agent):
        return spaces.Discrete(5 if agent == self.odd_one else 4)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, self.possible_agents[:-1]
        for state in self.states.values():
            state[:] = 0
        return self.observe(), self.infos()

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        first, last = self.possible_agents[0], self.possible_agents[-1]
        if self.time == 2:
            self.agents.append(last)
        if self.silent and first in self.agents:
            self.agents.remove(first)
        for agent in self.agents:
            self.states[agent][:] = self.time, actions.get(agent, 0)
        terminated = {agent: agent == first for agent in self.agents}
        truncated = dict.fromkeys(self.agents, self.time == 3)
        rewards = dict.fromkeys(self.agents, self.time)
        result = self.observe(), rewards, terminated, truncated, self.infos()
        self.agents = [each for each in self.agents if not (terminated[each] or truncated[each])]
        return result

    def observe(self):
        return {agent: self.states[agent] for agent in self.agents}

    def infos(self):
        return {"blue_0": {"action_mask": np.arange(4) != self.time}}

    def close(self):
        CLOSED.append(self)


parallel_env = Skirmish


def choose(*choices):
    """One discrete action per agent."""
    return Actions(np.zeros((len(choices), 0), np.float32), np.array(choices, np.int32)[:, None])
