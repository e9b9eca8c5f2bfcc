"""A novelty reward: random network distillation (RND; Burda et al., 2019)."""

from collections.abc import Sequence

import tensorflow as tf

from trainers.algorithms.batch import Transitions
from trainers.algorithms.rewards.learned import LearnedReward, observed
from trainers.networks.layers import Tensor
from trainers.specs import Array


class RND(LearnedReward):
    """A predictor learns to copy a fixed random network, and errs most where it has seen least."""

    name = "rnd"
    tags = ("Losses/RND Loss",)

    def build(self) -> None:
        """Add the frozen target network and the predictor."""
        self._target = self.encoder("target")
        for variable in self.layers.variables.values():
            variable.trainable = False
        self._predictor = self.encoder("predictor")

    def gather(self, transitions: Transitions, indices: Array) -> list[Array]:
        """Return the observations."""
        return observed(transitions, transitions.rows[indices])

    def reward(self, steps: Sequence[Tensor]) -> Tensor:
        """Return the summed squared error [N]."""
        observations = self.normalizer(steps)
        (predicted, _), (target, _) = (
            self._predictor(observations, None),
            self._target(observations, None),
        )
        return tf.reduce_sum(tf.square(predicted - target), 1)

    def loss(self, minibatch: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the mean reward."""
        error = tf.reduce_mean(self.reward(minibatch))
        return error, [error]
