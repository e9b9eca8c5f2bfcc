"""Contexts, stand-in models and trajectories for the tests of the model ensemble."""

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.models import Prediction
from trainers.algorithms.ensemble.simulator import ModelSimulator
from trainers.envs.base import BehaviorId
from trainers.networks.actor_critic import ActorCritic
from trainers.rollout.trajectory import EpisodeInfo, Trajectory
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

LINE = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))
HYBRID = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2,)))


def context_for(spec, *, network=None, gamma=0.9, reward_function=None, **hyperparameters):
    settings = BehaviorSettings.model_validate(
        {
            "trainer_type": "ensemble",
            "hyperparameters": hyperparameters,
            "network_settings": {"hidden_units": 8, "num_layers": 1} | (network or {}),
            "reward_signals": {"extrinsic": {"gamma": gamma}},
        }
    )
    return TrainerContext(
        "A", spec, settings, np.random.default_rng(0), reward_function=reward_function
    )


def network_for(context):
    return ActorCritic(context.spec, context.settings.network_settings, False, context.rng)


class KnownModels:
    """Stands in for the models: `rules(states, actions)` gives the fields of a `Prediction`."""

    def __init__(self, rules, count):
        self.rules, self.count = rules, count

    def predict(self, states, actions):
        return Prediction(*self.rules(states, actions))


def simulator_for(context, rules):
    return ModelSimulator(
        context, network_for(context), KnownModels(rules, context.settings.ensemble.num_models)
    )


def trajectory_of(values, *, ending="horizon", episode=0, stage=0, spec=LINE, **fields):
    """A trajectory through the values of a single sensor. Fields not given are blank."""
    steps, actions = len(values) - 1, spec.actions
    blank = {
        "masks": np.ones((steps, sum(actions.branches)), bool),
        "memory": np.zeros((steps, 0), np.float32),
        "continuous": np.zeros((steps, actions.continuous), np.float32),
        "discrete": np.zeros((steps, len(actions.branches)), np.int32),
        "log_probs": np.zeros((steps, actions.continuous + len(actions.branches)), np.float32),
        "versions": np.zeros(steps, np.int32),
        "rewards": np.zeros(steps, np.float32),
        "group_rewards": np.zeros(steps, np.float32),
    }
    observations = [np.float32(values).reshape(steps + 1, -1)]
    return Trajectory(
        EpisodeInfo(BehaviorId("A"), episode, stage), ending, observations, **blank | fields
    )
