"""Registers tasks from MinAtar, MiniGrid, DeepMind Control and ViZDoom with Gymnasium."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FlattenObservation, TransformObservation
from PIL import Image

CAMERA = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)


def breakout() -> gym.Env[Any, Any]:
    """Make MinAtar's Breakout, with its minimal set of actions."""
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


def door_key() -> gym.Env[Any, Any]:
    """Make the task with the agent's view as one-hot flags, as a Unity grid sensor gives it."""
    from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper

    task = gym.make("MiniGrid-DoorKey-8x8-v0", agent_view_size=5)
    return FlattenObservation(ImgObsWrapper(OneHotPartialObsWrapper(task)))


def doom(scenario: str) -> gym.Env[Any, Any]:
    """Make a ViZDoom scenario with only a camera, and a decision every four frames."""
    import vizdoom.gymnasium_wrapper

    def shrink(seen: dict[str, Any]) -> Any:
        return np.asarray(Image.fromarray(seen["screen"]).resize((84, 84), Image.Resampling.BOX))

    small = vizdoom.ScreenResolution.RES_160X120
    task = gym.make(f"Vizdoom{scenario}-v1", frame_skip=4, screen_resolution=small)
    return TransformObservation(task, shrink, CAMERA)


def control(task: str) -> gym.Env[Any, Any]:
    """Make a DeepMind Control task that takes each action twice, and so pays 500 at most."""
    return gym.make(f"shimmy:dm_control/{task}-v0", environment_kwargs={"n_sub_steps": 2})


for name in ("cartpole-swingup_sparse", "reacher-hard"):
    gym.register(name, control, kwargs={"task": name})
gym.register("Breakout", breakout)
gym.register("DoorKey-8x8", door_key)
for name in "Basic", "DefendCenter", "DefendLine", "HealthGathering":
    gym.register(name, doom, kwargs={"scenario": name})
