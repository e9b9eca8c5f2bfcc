"""Gymnasium tasks: `gym:ID`."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

from trainers.envs.base import Actions, BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.envs.lockstep import LockstepEnvironment, first_seeds
from trainers.envs.spaces import MASK_KEY, SpaceCodec
from trainers.specs import Array, BoolArray, FloatArray


class GymEnvironment(LockstepEnvironment):
    """Copies of a task as the agents of one player, so that one policy call serves them all."""

    def __init__(
        self,
        env_id: str,
        seed: int,
        copies: int = 1,
        arguments: Mapping[str, Any] | None = None,
        *,
        first_id: int = 0,
    ) -> None:
        super().__init__(f"gym:{env_id}")
        self._behavior = BehaviorId(behavior_name(env_id))
        self._ids = range(first_id, first_id + copies)
        self._seeds = first_seeds(seed, copies)
        with self._starting():
            self._copies = [
                self._resources.enter_context(gymnasium.make(env_id, **(arguments or {})))
                for _ in self._ids
            ]
            first = self._copies[0]
            self._codec = SpaceCodec(first.observation_space, first.action_space)
        self._mask_methods = [
            copy.get_wrapper_attr("action_masks")
            for copy in self._copies
            if copy.has_wrapper_attr("action_masks")
        ]

    def render(self) -> Array | None:
        """Return the first copy's picture, if it was made with `render_mode="rgb_array"`."""
        if self._copies[0].render_mode != "rgb_array":
            return None
        with self._running():
            picture = self._copies[0].render()
        return None if picture is None else np.atleast_3d(np.asarray(picture))[..., :3]

    def _restart(self) -> PlayerStep:
        observations, masks = self._begin_episodes(range(len(self._ids)))
        return self._message(observations, np.zeros(len(self._ids), np.float32), masks, None)

    def _advance(self, actions: Mapping[BehaviorId, Actions]) -> PlayerStep:
        chosen = self._codec.actions(actions[self._behavior])
        results = [copy.step(action) for copy, action in zip(self._copies, chosen, strict=True)]
        raw, step_rewards, terminated, truncated, infos = zip(*results, strict=True)
        observations = self._codec.observations(raw)
        rewards = np.array(step_rewards, np.float32).reshape(len(results))
        if self._mask_methods:
            infos = tuple({MASK_KEY: method()} for method in self._mask_methods)
        masks = self._codec.masks(raw, infos)

        ended = [row for row in range(len(results)) if terminated[row] or truncated[row]]
        if not ended:
            return self._message(observations, rewards, masks, None)
        endings = Endings(
            [self._ids[row] for row in ended],
            [sensor[ended] for sensor in observations],
            rewards[ended],
            np.zeros(len(ended), np.float32),
            interrupted=np.array([not terminated[row] for row in ended]),
        )
        initial, masks[ended] = self._begin_episodes(ended)
        for sensor, first in zip(observations, initial, strict=True):
            sensor[ended] = first
        rewards[ended] = 0
        return self._message(observations, rewards, masks, endings)

    def _begin_episodes(self, rows: Iterable[int]) -> tuple[list[Array], BoolArray]:
        """Reset these copies, and return their first observations and masks."""
        raw, infos = [], []
        for row in rows:
            observation, info = self._copies[row].reset(seed=self._seeds[row])
            self._seeds[row] = None  # later episodes continue the copy's random stream
            raw.append(observation)
            infos.append({MASK_KEY: self._mask_methods[row]()} if self._mask_methods else info)
        return self._codec.observations(raw), self._codec.masks(raw, infos)

    def _message(
        self,
        observations: list[Array],
        rewards: FloatArray,
        masks: BoolArray,
        endings: Endings | None,
    ) -> PlayerStep:
        group_rewards = np.zeros(len(rewards), np.float32)
        decisions = Decisions(self._ids, observations, rewards, group_rewards, masks)
        return PlayerStep(0, [BehaviorStep(self._behavior, self._codec.spec, decisions, endings)])


def behavior_name(env_id: str) -> str:
    """Name a task's behavior after its id: `ale_py:ALE/Pong-v5` gives `ALE-Pong-v5`."""
    return env_id.rpartition(":")[2].replace("/", "-")


def _cart_pole_without_velocities(**arguments: Any) -> gymnasium.Env[Any, Any]:
    """Show only the cart's position and the pole's angle, so that balancing needs memory."""
    task = gymnasium.make("CartPole-v1", **arguments).unwrapped
    full = task.observation_space
    assert isinstance(full, gymnasium.spaces.Box)
    positions = gymnasium.spaces.Box(full.low[::2], full.high[::2])
    return TransformObservation(task, lambda observation: observation[::2], positions)


if "CartPoleNoVel-v1" not in gymnasium.registry:  # the Stable-Baselines3 zoo has the same task
    gymnasium.register("CartPoleNoVel-v1", _cart_pole_without_velocities, max_episode_steps=500)
