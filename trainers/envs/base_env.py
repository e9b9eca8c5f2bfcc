"""Any `mlagents_envs` `BaseEnv`, such as a `UnityEnvironment` or a wrapper around one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import trainers.envs.unity.messages  # noqa: F401 (makes the rest of mlagents_envs importable)

# isort: split
from mlagents_envs import base_env as mlagents
from mlagents_envs.exception import UnityCommunicatorStoppedException
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from trainers.envs.base import (
    Actions,
    BehaviorId,
    BehaviorStep,
    Decisions,
    Endings,
    GameClosed,
    PlayerStep,
    Statistic,
)
from trainers.envs.lockstep import LockstepEnvironment
from trainers.envs.unity.channels import queue_parameter
from trainers.envs.unity.decoder import behavior_id
from trainers.envs.unity.messages import CHANNELS_FIRST
from trainers.errors import SettingsError
from trainers.settings.parameters import Sampler
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec


class BaseEnvAdapter(LockstepEnvironment):
    """A `BaseEnv` as an `Environment` with one player. Closing the adapter closes it.

    A `BaseEnv` does not reveal its side channels. For curricula and the game's statistics, pass
    the channels that it was built with.
    """

    def __init__(
        self,
        env: mlagents.BaseEnv,
        *,
        parameters: EnvironmentParametersChannel | None = None,
        statistics: StatsSideChannel | None = None,
    ) -> None:
        super().__init__(type(env).__name__)
        self._env = env
        self._parameters = parameters
        self._statistics = statistics
        self._behaviors: dict[str, _BehaviorAdapter] = {}
        self._resources.callback(env.close)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Queue the parameters on the game's channel, which sends them with the next step."""
        for key, sampler in parameters.items():
            if self._parameters is None:
                raise SettingsError(
                    f"{self._name} has no way to receive environment parameters "
                    f"({', '.join(parameters)}). Build it with an EnvironmentParametersChannel, "
                    "and train on BaseEnvAdapter(env, parameters=channel)"
                )
            queue_parameter(self._parameters, key, sampler)

    def _restart(self) -> PlayerStep:
        return self._play(self._env.reset, with_endings=False)

    def _advance(self, actions: Mapping[BehaviorId, Actions]) -> PlayerStep:
        for name, behavior in self._behaviors.items():
            if behavior.id in actions:
                self._env.set_actions(name, mlagents.ActionTuple(*actions[behavior.id]))
        return self._play(self._env.step, with_endings=True)

    def _play(self, move: Callable[[], None], *, with_endings: bool) -> PlayerStep:
        """Reset or step the game, and translate what it then shows."""
        try:
            move()
        except UnityCommunicatorStoppedException as error:
            raise GameClosed from error
        steps = []
        for name, spec in self._env.behavior_specs.items():
            if name not in self._behaviors:
                self._behaviors[name] = _BehaviorAdapter(name, spec)
            behavior = self._behaviors[name]
            deciding, ending = self._env.get_steps(name)
            decisions = behavior.decisions(deciding) if deciding else None
            endings = behavior.endings(ending) if ending and with_endings else None
            if decisions or endings:
                steps.append(BehaviorStep(behavior.id, behavior.spec, decisions, endings))
        reported = self._statistics.get_and_reset_stats() if self._statistics else {}
        statistics = [
            Statistic(key, value, aggregation.name.lower())
            for key, values in reported.items()
            for value, aggregation in values
        ]
        return PlayerStep(0, steps, statistics)


class _BehaviorAdapter:
    """Translates one behavior's batches. It copies them, as a game may reuse its arrays."""

    def __init__(self, full_name: str, spec: mlagents.BehaviorSpec) -> None:
        self.id = behavior_id(full_name)
        sensors, actions = spec.observation_specs, spec.action_spec
        self._channels_first = [_is_channels_first(sensor) for sensor in sensors]
        self.spec = BehaviorSpec(
            tuple(_observation_spec(sensor) for sensor in sensors),
            ActionSpec(int(actions.continuous_size), tuple(map(int, actions.discrete_branches))),
        )

    def decisions(self, steps: mlagents.DecisionSteps) -> Decisions:
        """Translate waiting agents. In a `BaseEnv` mask, true means forbidden."""
        masks = np.ones((len(steps), sum(self.spec.actions.branches)), dtype=bool)
        if steps.action_mask:
            masks = np.logical_not(np.concatenate(steps.action_mask, axis=1))
        groups = np.array(steps.group_id, np.int32) if np.any(steps.group_id) else None
        return Decisions(*self._entries(steps), masks, groups)

    def endings(self, steps: mlagents.TerminalSteps) -> Endings:
        """Translate agents whose episode is over."""
        return Endings(*self._entries(steps), np.array(steps.interrupted, bool))

    def _entries(self, steps: Any) -> tuple[list[int], list[Array], Array, Array]:
        """Return what both kinds of step hold: ids, observations, rewards and group rewards."""
        observations = [
            np.array(np.moveaxis(array, 1, -1) if first else array, np.float32, order="C")
            for array, first in zip(steps.obs, self._channels_first, strict=True)
        ]
        rewards = np.array(steps.reward, np.float32)
        group_rewards = np.array(steps.group_reward, np.float32)
        return np.asarray(steps.agent_id).tolist(), observations, rewards, group_rewards


def _is_channels_first(sensor: mlagents.ObservationSpec) -> bool:
    return tuple(sensor.dimension_property) == CHANNELS_FIRST


def _observation_spec(sensor: mlagents.ObservationSpec) -> ObservationSpec:
    shape = tuple(map(int, sensor.shape))
    return ObservationSpec(
        (*shape[1:], shape[0]) if _is_channels_first(sensor) else shape,
        sensor.name,
        is_goal=sensor.observation_type == mlagents.ObservationType.GOAL_SIGNAL,
    )
