"""A reward signal that charges for large continuous actions."""

from typing import TYPE_CHECKING, cast

import numpy as np

from trainers.plugins import RewardSignalPlugin
from trainers.settings.base import Weight
from trainers.settings.behavior import RewardSignalSettings
from trainers.specs import Array

if TYPE_CHECKING:  # these import TensorFlow, which checking a config should not wait for
    from trainers.algorithms.base import TrainerContext
    from trainers.algorithms.batch import Transitions
    from trainers.networks.policy_network import PolicyNetwork


class EffortSettings(RewardSignalSettings):
    """`gamma` and `strength` are inherited."""

    strength: float = 0.01
    power: Weight = 2.0


class Effort:
    """Minus the sum of |action| ** power, for the actions as the game gets them."""

    def __init__(self, context: "TrainerContext", network: "PolicyNetwork") -> None:
        self._power, self._network = cast(EffortSettings, context.signal).power, network

    def rewards(self, transitions: "Transitions") -> Array:
        """Return each transition's reward [N], before `strength`."""
        actions = self._network.to_game(transitions.continuous)
        rewards: Array = -np.sum(np.abs(actions) ** self._power, axis=1)
        return rewards


EFFORT = RewardSignalPlugin(factory=Effort, settings=EffortSettings)
