"""Plug-ins of each kind. The trainers are declared here, so that they load without TensorFlow."""

from trainers.plugins import TrainerPlugin
from trainers.settings.base import Count, Fraction, Weight
from trainers.settings.behavior import Hyperparameters


class A2CHyperparameters(Hyperparameters):
    """Each buffer is used once, in gradient steps of about `batch_size` agent steps."""

    batch_size: Count = 128
    buffer_size: Count = 256
    learning_rate: Weight = 1e-3
    beta: Weight = 1e-3  # the weight of the entropy bonus
    lambd: Fraction = 0.9  # of GAE


A2C = TrainerPlugin(
    factory="brainyard_example.a2c:A2CTrainer",
    settings=A2CHyperparameters,
    cannot_use={"network_settings.memory": "which learns from single steps"},
)


class DQNHyperparameters(Hyperparameters):
    """The replay buffer keeps `buffer_size` steps."""

    batch_size: Count = 64
    buffer_size: Count = 50_000
    learning_rate: Weight = 2e-3
    temperature: Weight = 0.05  # an action that is worth this much less is chosen 1/e as often


DQN = TrainerPlugin(
    factory="brainyard_example.dqn:DQNTrainer",
    settings=DQNHyperparameters,
    on_policy=False,
    cannot_use={
        "network_settings.memory": "which learns from single steps",
        "reward_signals": "which values only the game's own reward",
    },
)
