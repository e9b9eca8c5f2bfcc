"""A reward for passing as the expert: GAIL (Ho and Ermon, 2016) and VAIL (Peng et al., 2019)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.batch import Transitions
from trainers.algorithms.imitation.demonstrations import demonstrations, within_reach
from trainers.algorithms.rewards.learned import LearnedReward, observed
from trainers.networks.layers import Tensor
from trainers.settings.behavior import GAILSettings
from trainers.specs import Array, ObservationSpec

EPSILON = 1e-7
PENALTY_WEIGHT = 10.0
CODE_SIZE = 128
INFORMATION_LIMIT = 0.5  # nats in the two codes together
BETA_RATE = 5e-4

TAGS = (
    "Losses/GAIL Loss",
    "Policy/GAIL Policy Estimate",
    "Policy/GAIL Expert Estimate",
    "Policy/GAIL Grad Mag Loss",
)
VAIL_TAGS = ("Losses/GAIL KL Loss", "Policy/GAIL Beta")


class DiscriminatorInputs(NamedTuple):
    """What the discriminator may see of N steps."""

    observations: Sequence[Tensor]  # per sensor, [N, *shape], raw
    continuous: Tensor  # [N, continuous]
    discrete: Tensor  # [N, branches]
    ended: Tensor  # [N, 1], 1.0 for a real ending


class GAILMinibatch(NamedTuple):
    """A minibatch: as many of the expert's steps as of the policy's."""

    policy: DiscriminatorInputs
    expert: DiscriminatorInputs
    shares: Tensor  # [N], how far from each of the policy's steps the penalty is taken
    noise: Tensor  # [3, N, CODE_SIZE], for the policy's, the expert's and the mixed codes


def imitation_reward(logits: Tensor) -> Tensor:
    """Give -log(1 - D), where D = sigmoid(logits) is the belief that a step is the expert's."""
    return tf.minimum(tf.nn.softplus(logits), -math.log(EPSILON))


def discrimination_loss(policy_logits: Tensor, expert_logits: Tensor) -> Tensor:
    """Give the mean of -log D(expert) - log(1 - D(policy)), from logits [N]."""
    return tf.reduce_mean(tf.nn.softplus(-expert_logits) + tf.nn.softplus(policy_logits))


def gradient_penalty(gradients: Sequence[Tensor]) -> Tensor:
    """Give the mean of (norm - 1)², with one norm for each row of all inputs [N, ...] together."""
    squares = [tf.reduce_sum(tf.square(g), list(range(1, g.shape.rank))) for g in gradients]
    return tf.reduce_mean(tf.square(tf.sqrt(tf.add_n(squares) + EPSILON) - 1))


def information(means: Tensor, log_sigma: Tensor) -> Tensor:
    """Give the mean KL divergence of Gaussian codes [N, size] from the unit Gaussian."""
    terms = tf.square(means) + tf.exp(2 * log_sigma) - 2 * log_sigma - 1
    return 0.5 * tf.reduce_mean(tf.reduce_sum(terms, 1))


class GAIL(LearnedReward):
    """Learns to tell the expert's steps from the policy's, which earns by being mistaken."""

    name = "gail"
    settings: GAILSettings

    def build(self) -> None:
        """Load the recordings, and add an encoder, VAIL's bottleneck and the judgement."""
        settings, actions = self.settings, self.context.spec.actions
        self._demonstrations = demonstrations(self.context, settings.demo_path)
        self._expert = self._demonstrations.transitions()
        if settings.use_actions:
            played = within_reach(self._expert.continuous, self.network, self.context.behavior)
            self._expert = self._expert._replace(continuous=played)
        acted = ObservationSpec((actions.continuous + sum(actions.branches) + 1,))
        self._encoder = self.encoder("encoder", *([acted] if settings.use_actions else []))
        size, self.tags = self._encoder.size, TAGS
        if settings.use_vail:
            self._code = self.layers.dense("code", size, CODE_SIZE, gain=0.1)
            self._log_sigma = self.layers.variable("log_sigma", np.zeros(CODE_SIZE))
            self._beta = self.layers.variable("beta", np.zeros(()), trainable=False)
            size, self.tags = CODE_SIZE, TAGS + VAIL_TAGS
        self._judge = self.layers.dense("judge", size, 1, gain=0.2)

    def gather(self, transitions: Transitions, numbers: Array) -> DiscriminatorInputs:
        """Give what the steps saw and did."""
        return DiscriminatorInputs(
            observed(transitions, transitions.rows[numbers]),
            transitions.continuous[numbers],
            transitions.discrete[numbers],
            transitions.ended[numbers][..., None].astype(np.float32),
        )

    def minibatches(self, transitions: Transitions, batches: Array) -> GAILMinibatch:
        """Set a random step of the expert's beside each of the policy's."""
        rng, (count, size) = self.context.rng, batches.shape
        shares = rng.random(batches.shape, np.float32)
        code_size = CODE_SIZE if self.settings.use_vail else 0
        noise = rng.standard_normal((count, 3, size, code_size), np.float32)
        expert = self.gather(self._expert, self._draw(batches))
        return GAILMinibatch(self.gather(transitions, batches), expert, shares, noise)

    def adapt(self, transitions: Transitions, numbers: Array) -> None:
        """Show the normalizer both sides, so that neither falls outside its range."""
        super().adapt(transitions, numbers)
        super().adapt(self._expert, self._draw(numbers))

    def reward(self, steps: DiscriminatorInputs) -> Tensor:
        """Give more [N] to a step the more it looks like the expert's."""
        inputs = self._inputs_of(steps, self.network.to_game(steps.continuous))
        return imitation_reward(self._logits(self._encode(inputs)))

    def loss(self, minibatch: GAILMinibatch) -> tuple[Tensor, Sequence[Tensor]]:
        """Add the cross-entropy, the gradient penalty and VAIL's price for information."""
        policy, expert, shares, noise = minibatch
        ours = self._inputs_of(policy, self.network.to_game(policy.continuous))
        theirs = self._inputs_of(expert, expert.continuous)
        codes = self._encode(ours), self._encode(theirs)
        logits = self._logits(codes[0], noise[0]), self._logits(codes[1], noise[1])
        entropy = discrimination_loss(*logits)
        slopes = self._slopes_between(ours, theirs, shares, noise[2])
        penalty = PENALTY_WEIGHT * gradient_penalty(slopes)
        figures = [entropy, *(tf.reduce_mean(tf.sigmoid(each)) for each in logits), penalty]
        if not self.settings.use_vail:
            return entropy + penalty, figures
        divergence = tf.add_n([information(each, tf.identity(self._log_sigma)) for each in codes])
        excess = divergence - INFORMATION_LIMIT
        beta = tf.stop_gradient(tf.maximum(self._beta + BETA_RATE * excess, 0.0))
        self._beta.assign(beta)
        return entropy + penalty + beta * excess, [*figures, divergence, beta]

    def _draw(self, like: Array) -> Array:
        return self.context.rng.integers(len(self._expert.rows), size=like.shape)

    def _inputs_of(self, steps: DiscriminatorInputs, played: Tensor) -> list[Tensor]:
        """List the encoder's inputs. `played` holds the continuous actions in the game's units."""
        inputs = self.normalizer(steps.observations)
        if self.settings.use_actions:
            actions = self.network.action_features(played, steps.discrete)
            inputs.append(tf.concat([actions, steps.ended], 1))
        return inputs

    def _encode(self, inputs: Sequence[Tensor]) -> Tensor:
        features, _ = self._encoder(inputs, None)
        return self._code(features) if self.settings.use_vail else features

    def _logits(self, code: Tensor, noise: Tensor = None) -> Tensor:
        """Judge codes [N, size]. VAIL blurs them with noise while it learns."""
        if self.settings.use_vail and noise is not None:
            code += tf.exp(self._log_sigma) * noise
        return self._judge(code)[:, 0]

    def _slopes_between(
        self, ours: Sequence[Tensor], theirs: Sequence[Tensor], shares: Tensor, noise: Tensor
    ) -> list[Tensor]:
        """Differentiate D at a point between each pair of steps (Gulrajani et al., 2017).

        As in ML-Agents, the slope along the actions is left free.
        """
        mixed = [
            one + (other - one) * tf.reshape(shares, [-1] + [1] * (one.shape.rank - 1))
            for one, other in zip(ours, theirs, strict=True)
        ]
        with tf.GradientTape() as tape:
            tape.watch(mixed)
            beliefs = tf.sigmoid(self._logits(self._encode(mixed), noise))
        seen = mixed[: len(self.context.spec.observations)]
        return list(tape.gradient(beliefs, seen, unconnected_gradients="zero"))
