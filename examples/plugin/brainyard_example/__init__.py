"""One plug-in of each kind. The trainer is declared here, so that it loads without TensorFlow."""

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
