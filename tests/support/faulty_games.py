"""A small game with a switch for each mistake that the doctor looks for."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Walk along a ledge to the goal at +1. The other end is a fall."""

    def __init__(
        self,
        speed=0.3,
        drift=0.05,
        scale=1.0,
        prize=1.0,
        fall=-1.0,
        step_reward=-0.01,
        limit=40,
        ends=True,
        frozen=False,
        camera=None,
        nan_share=0.0,
    ):
        self.__dict__.update(locals())
        sensors = {"body": spaces.Box(-np.inf, np.inf, (3,)), "rays": spaces.Box(0, 1, (2,))}
        if camera:
            sensors["camera"] = spaces.Box(0, 255, (20, 20, 3), np.uint8)
        self.observation_space = spaces.Dict(sensors)
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-0.5, 0.5), 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.place += self.speed * action[0] + self.drift * self.np_random.normal()
        won, fell = self.place >= 1, self.place <= -1
        reward = self.prize if won else self.fall if fell else self.step_reward
        over = bool(won or fell) and self.ends
        if won or fell:
            self.place = 0.0
        return self.observe(), reward, over, self.steps == self.limit, {}

    def observe(self):
        noise = np.nan if self.np_random.random() < self.nan_share else self.np_random.normal()
        place = np.float32([self.place, noise, 1]) * np.float32(self.scale)
        rays = np.float32([0, 1] if self.frozen else [self.place > 0, self.place < 0])
        pixels = np.zeros((20, 20, 3), np.uint8)
        pixels[10, int(10 + 9.9 * self.place)] = 255 * (self.camera == "lit")
        return {"body": place, "rays": rays} | ({"camera": pixels} if self.camera else {})


class Cue(gymnasium.Env):
    """The last action must match a cue that is seen only at first. Actions move nothing."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == self.delay
        reward = float(over and action == self.cue)
        return np.float32([0, self.steps / self.delay]), reward, over, False, {}


class Glitch(gymnasium.Env):
    """Name an input's sign, for 1. Every `period` episodes from the `first`, a value is absurd."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self, reading=1e6, reward=-1e6, first=3, period=200):
        self.reading, self.reward, self.period, self.episode = reading, reward, period, -first

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.odd = self.episode >= 0 and self.episode % self.period == 0
        self.seen = np.float32(self.np_random.uniform(-1, 1, 2))
        if self.odd and self.reading:
            self.seen[1] = self.reading
        return self.seen, {}

    def step(self, action):
        reward = self.reward if self.odd and self.reward else float(action == (self.seen[1] > 0))
        return self.seen, reward, True, False, {}


for game in Walk, Cue, Glitch:
    if f"{game.__name__}-v0" not in gymnasium.registry:
        gymnasium.register(f"{game.__name__}-v0", game, disable_env_checker=True)
