"""Generative adversarial imitation learning (GAIL; Ho and Ermon, 2016).

`use_vail` adds the variational discriminator bottleneck (VAIL; Peng et al., 2019).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.batch import Transitions
from trainers.algorithms.imitation.demonstrations import clip_to_policy_range, demonstrations
from trainers.algorithms.rewards.learned import LearnedReward, observed
from trainers.networks.layers import Tensor
from trainers.settings.behavior import GAILSettings
from trainers.specs import Array, ObservationSpec

EPSILON = 1e-7
PENALTY_WEIGHT = 10.0
CODE_SIZE = 128
INFORMATION_LIMIT = 0.5  # the bottleneck's, in nats, for both codes together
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
    ended: Tensor  # [N, 1], 1.0 for a terminal step


class GAILMinibatch(NamedTuple):
    """A minibatch: as many of the expert's steps as of the policy's."""

    policy: DiscriminatorInputs
    expert: DiscriminatorInputs
    mix: Tensor  # [N], from policy (0) to expert (1), for the gradient penalty
    noise: Tensor  # [3, N, CODE_SIZE], for the policy's, the expert's and the mixed codes


def imitation_reward(logits: Tensor) -> Tensor:
    """Return -log(1 - D), where D = sigmoid(logits) is the probability of "expert"."""
    return tf.minimum(tf.nn.softplus(logits), -math.log(EPSILON))


def discriminator_loss(policy_logits: Tensor, expert_logits: Tensor) -> Tensor:
    """Return the mean of -log D(expert) - log(1 - D(policy)), from logits [N]."""
    return tf.reduce_mean(tf.nn.softplus(-expert_logits) + tf.nn.softplus(policy_logits))


def gradient_penalty(gradients: Sequence[Tensor]) -> Tensor:
    """Return the mean of (norm - 1)², with one norm for each row over all inputs [N, ...]."""
    squares = [tf.reduce_sum(tf.square(g), list(range(1, g.shape.rank))) for g in gradients]
    return tf.reduce_mean(tf.square(tf.sqrt(tf.add_n(squares) + EPSILON) - 1))


def bottleneck_kl(means: Tensor, log_sigma: Tensor) -> Tensor:
    """Return the mean KL divergence of Gaussian codes [N, size] from the unit Gaussian."""
    terms = tf.square(means) + tf.exp(2 * log_sigma) - 2 * log_sigma - 1
    return 0.5 * tf.reduce_mean(tf.reduce_sum(terms, 1))


class GAIL(LearnedReward):
    """A discriminator between the expert's steps and the policy's, which is paid to fool it."""

    name = "gail"
    settings: GAILSettings

    def build(self) -> None:
        """Load the demonstrations, and add an encoder, VAIL's bottleneck and the output layer."""
        settings, actions = self.settings, self.context.spec.actions
        self._demonstrations = demonstrations(self.context, settings.demo_path)
        self._expert = self._demonstrations.transitions()
        if settings.use_actions:
            played = clip_to_policy_range(
                self._expert.continuous, self.network, self.context.behavior
            )
            self._expert = self._expert._replace(continuous=played)
        action_input = ObservationSpec((actions.continuous + sum(actions.branches) + 1,))
        self._encoder = self.encoder("encoder", *([action_input] if settings.use_actions else []))
        size, self.tags = self._encoder.size, TAGS
        if settings.use_vail:
            self._code = self.layers.dense("code", size, CODE_SIZE, gain=0.1)
            self._log_sigma = self.layers.variable("log_sigma", np.zeros(CODE_SIZE))
            self._beta = self.layers.variable("beta", np.zeros(()), trainable=False)
            size, self.tags = CODE_SIZE, TAGS + VAIL_TAGS
        self._output = self.layers.dense("judge", size, 1, gain=0.2)

    def gather(self, transitions: Transitions, indices: Array) -> DiscriminatorInputs:
        """Return the discriminator's inputs."""
        return DiscriminatorInputs(
            observed(transitions, transitions.rows[indices]),
            transitions.continuous[indices],
            transitions.discrete[indices],
            transitions.ended[indices][..., None].astype(np.float32),
        )

    def minibatches(self, transitions: Transitions, batches: Array) -> GAILMinibatch:
        """Pair each of the policy's steps with a random one of the expert's."""
        rng, (count, size) = self.context.rng, batches.shape
        mix = rng.random(batches.shape, np.float32)
        code_size = CODE_SIZE if self.settings.use_vail else 0
        noise = rng.standard_normal((count, 3, size, code_size), np.float32)
        expert = self.gather(self._expert, self._sample_expert(batches))
        return GAILMinibatch(self.gather(transitions, batches), expert, mix, noise)

    def update_normalizer(self, transitions: Transitions, indices: Array) -> None:
        """Include the expert's observations, so that both sides are within range."""
        super().update_normalizer(transitions, indices)
        super().update_normalizer(self._expert, self._sample_expert(indices))

    def reward(self, steps: DiscriminatorInputs) -> Tensor:
        """Return rewards [N], which are higher for steps like the expert's."""
        inputs = self._inputs_of(steps, self.network.to_game(steps.continuous))
        return imitation_reward(self._logits(self._encode(inputs)))

    def loss(self, minibatch: GAILMinibatch) -> tuple[Tensor, Sequence[Tensor]]:
        """Add the cross-entropy, the gradient penalty and VAIL's KL penalty."""
        policy, expert, mix, noise = minibatch
        policy_inputs = self._inputs_of(policy, self.network.to_game(policy.continuous))
        expert_inputs = self._inputs_of(expert, expert.continuous)
        codes = self._encode(policy_inputs), self._encode(expert_inputs)
        logits = self._logits(codes[0], noise[0]), self._logits(codes[1], noise[1])
        cross_entropy = discriminator_loss(*logits)
        gradients = self._interpolated_gradients(policy_inputs, expert_inputs, mix, noise[2])
        penalty = PENALTY_WEIGHT * gradient_penalty(gradients)
        metrics = [cross_entropy, *(tf.reduce_mean(tf.sigmoid(each)) for each in logits), penalty]
        if not self.settings.use_vail:
            return cross_entropy + penalty, metrics
        kl = tf.add_n([bottleneck_kl(each, tf.identity(self._log_sigma)) for each in codes])
        excess = kl - INFORMATION_LIMIT
        beta = tf.stop_gradient(tf.maximum(self._beta + BETA_RATE * excess, 0.0))
        self._beta.assign(beta)
        return cross_entropy + penalty + beta * excess, [*metrics, kl, beta]

    def _sample_expert(self, like: Array) -> Array:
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
        """Map codes [N, size] to logits [N]. VAIL adds noise to them in training."""
        if self.settings.use_vail and noise is not None:
            code += tf.exp(self._log_sigma) * noise
        return self._output(code)[:, 0]

    def _interpolated_gradients(
        self,
        policy_inputs: Sequence[Tensor],
        expert_inputs: Sequence[Tensor],
        mix: Tensor,
        noise: Tensor,
    ) -> list[Tensor]:
        """Differentiate D at a point between each pair of steps (Gulrajani et al., 2017).

        As in ML-Agents, the gradient with respect to the actions is not penalized.
        """
        mixed = [
            one + (other - one) * tf.reshape(mix, [-1] + [1] * (one.shape.rank - 1))
            for one, other in zip(policy_inputs, expert_inputs, strict=True)
        ]
        with tf.GradientTape() as tape:
            tape.watch(mixed)
            probabilities = tf.sigmoid(self._logits(self._encode(mixed), noise))
        observations = mixed[: len(self.context.spec.observations)]
        return list(tape.gradient(probabilities, observations, unconnected_gradients="zero"))
