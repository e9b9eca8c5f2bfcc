"""Registers `cheetah-run-x2`: DeepMind Control's cheetah-run, with each action repeated twice."""

from typing import Any

import gymnasium as gym


class RepeatTwice(gym.Wrapper):
    """Takes each action twice, and sums the rewards."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Return what follows the second step, or the first if that ended the episode."""
        seen, reward, terminated, truncated, info = self.env.step(action)
        more = 0.0
        if not (terminated or truncated):
            seen, more, terminated, truncated, info = self.env.step(action)
        return seen, float(reward) + float(more), terminated, truncated, info


gym.register("cheetah-run-x2", lambda: RepeatTwice(gym.make("shimmy:dm_control/cheetah-run-v0")))
