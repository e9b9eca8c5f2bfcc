"""The curiosity reward: the intrinsic curiosity module (ICM; Pathak et al., 2017)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.batch import Transitions
from trainers.algorithms.rewards.learned import LearnedReward, observed
from trainers.networks.layers import ACTIVATIONS, Function, LayerBuilder, Tensor
from trainers.specs import ActionSpec, Array

HIDDEN_UNITS = 256
FORWARD_WEIGHT, INVERSE_WEIGHT = 2.0, 8.0


class CuriosityMinibatch(NamedTuple):
    """N transitions."""

    observations: Sequence[Tensor]  # per sensor, [2 * N, *shape]: all before, then all after
    continuous: Tensor  # [N, continuous], as sampled
    discrete: Tensor  # [N, branches]


def forward_errors(predicted: Tensor, features: Tensor) -> Tensor:
    """Return half of the squared distance [N] between features [N, size] and their prediction."""
    return 0.5 * tf.reduce_sum(tf.square(predicted - features), 1)


def inverse_errors(predicted_actions: Tensor, actions: Tensor, spec: ActionSpec) -> Tensor:
    """Sum the continuous actions' squared errors and the branches' cross-entropies: [N].

    Both arguments are [N, continuous + choices]. Choices are logits in one, one-hot in the other.
    """
    sizes = [spec.continuous, *spec.branches]
    (means, *logits), (values, *chosen) = (
        tf.split(predicted_actions, sizes, 1),
        tf.split(actions, sizes, 1),
    )
    branches = (-hot * tf.nn.log_softmax(each) for hot, each in zip(chosen, logits, strict=True))
    return tf.reduce_sum(tf.concat([tf.square(means - values), *branches], 1), 1)


class Curiosity(LearnedReward):
    """A forward model predicts the next observation's features, and its error is the reward.

    An inverse model predicts the action between two observations, which makes the features describe
    what the agent can change.
    """

    name = "curiosity"
    tags = ("Losses/Curiosity Forward Loss", "Losses/Curiosity Inverse Loss")

    def build(self) -> None:
        """Add the encoder and the two models."""
        self._encoder = self.encoder("encoder")
        spec, size = self.context.spec.actions, self._encoder.size
        actions = spec.continuous + sum(spec.branches)
        self._forward = _two_layers(self.layers.within("forward"), size + actions, size)
        self._inverse = _two_layers(self.layers.within("inverse"), 2 * size, actions)
        self._trained = self.layers.variable("trained", np.zeros(()), trainable=False)

    def gather(self, transitions: Transitions, indices: Array) -> CuriosityMinibatch:
        """Return the actions, the observations and the next observations."""
        rows = np.concatenate([transitions.rows[indices], transitions.next_rows[indices]], -1)
        actions = transitions.continuous[indices], transitions.discrete[indices]
        return CuriosityMinibatch(observed(transitions, rows), *actions)

    def reward(self, steps: CuriosityMinibatch) -> Tensor:
        """Return the forward errors [N], capped at 1 / `strength`. An untrained model gives 0."""
        errors, _ = self._errors(steps)
        return tf.minimum(errors, 1 / abs(self.settings.strength)) * self._trained

    def loss(self, minibatch: CuriosityMinibatch) -> tuple[Tensor, Sequence[Tensor]]:
        """Weigh the two models' mean errors as ML-Agents does."""
        self._trained.assign(1.0)
        forward, inverse = map(tf.reduce_mean, self._errors(minibatch))
        return FORWARD_WEIGHT * forward + INVERSE_WEIGHT * inverse, [forward, inverse]

    def _errors(self, minibatch: CuriosityMinibatch) -> tuple[Tensor, Tensor]:
        features, _ = self._encoder(self.normalizer(minibatch.observations), None)
        before, after = tf.split(features, 2)
        # As in ML-Agents: SAC's actions count after their tanh, and PPO's before their clip.
        network, sampled = self.network, minibatch.continuous
        played = network.to_game(sampled) if network.squashed else sampled
        actions = network.action_features(played, minibatch.discrete)
        predicted = self._forward(tf.concat([before, actions], 1))
        predicted_actions = self._inverse(tf.concat([before, after], 1))
        spec = network.spec.actions
        return forward_errors(predicted, after), inverse_errors(predicted_actions, actions, spec)


def _two_layers(layers: LayerBuilder, inputs: int, outputs: int) -> Function:
    hidden = layers.dense("hidden", inputs, HIDDEN_UNITS)
    # The variance of Glorot's initialization, which ML-Agents gives its plain linear layers.
    gain = (2 * HIDDEN_UNITS / (HIDDEN_UNITS + outputs)) ** 0.5
    output = layers.dense("output", HIDDEN_UNITS, outputs, gain=gain)
    return lambda values: output(ACTIVATIONS["swish"](hidden(values)))
