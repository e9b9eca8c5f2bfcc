"""Registers MinAtar's Breakout and MiniGrid's door-and-key task with Gymnasium."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import FlattenObservation


def breakout() -> gym.Env[Any, Any]:
    """Make MinAtar's Breakout, with its minimal set of actions."""
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


def door_key() -> gym.Env[Any, Any]:
    """Make the task with the agent's view as one-hot flags, as a Unity grid sensor gives it."""
    from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper

    task = gym.make("MiniGrid-DoorKey-8x8-v0", agent_view_size=5)
    return FlattenObservation(ImgObsWrapper(OneHotPartialObsWrapper(task)))


gym.register("Breakout", breakout)
gym.register("DoorKey-8x8", door_key)
