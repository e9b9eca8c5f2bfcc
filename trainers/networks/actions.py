"""Action heads and their Gaussian and categorical distributions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.networks.layers import LayerBuilder, Tensor
from trainers.settings.network import ACTION_SCALE
from trainers.specs import ActionSpec

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
LOG_SIGMA_RANGE = -20.0, 2.0
# Logits are clipped, so that the lowest allowed one stays far above a masked one. The limit is
# beyond the largest observation, and low enough for gradients not to overflow.
LOGIT_LIMIT = 1e20
MASK_PENALTY = 10 * LOGIT_LIMIT


class ActionDistribution(NamedTuple):
    """Independent Gaussians and masked categorical branches, for N agents."""

    mean: Tensor  # [N, continuous]; None without continuous actions
    log_sigma: Tensor  # [continuous], or [N, continuous] if it depends on the state; likewise
    logits: Tensor = None  # [N, choices], masked, one branch after another
    sizes: Sequence[int] = ()  # of the branches

    @property
    def branches(self) -> list[Tensor]:
        """Each branch's logits [N, size]."""
        return split_branches(self.logits, self.sizes) if self.sizes else []

    def sample(self, normal_noise: Tensor, gumbel_noise: Tensor) -> tuple[Tensor, Tensor]:
        """Turn noise [N, continuous] and [N, choices] into actions; None for a missing kind."""
        continuous = discrete = None
        if self.mean is not None:
            continuous = self.mean + tf.exp(self.log_sigma) * normal_noise
        if self.sizes:
            # Normalizing first keeps the noise from rounding away in a fully masked branch.
            scores = self._log_softmax() + self._padded(gumbel_noise)
            discrete = tf.argmax(scores, 2, output_type=tf.int32)
        return continuous, discrete

    def log_probs(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        """Return the log-probability of each component: [N, continuous + branches]."""
        parts = []
        if self.mean is not None:
            distance = (continuous - self.mean) * tf.exp(-self.log_sigma)
            parts.append(-0.5 * distance * distance - (self.log_sigma + LOG_SQRT_2PI))
        if self.sizes:
            chosen = tf.one_hot(discrete, max(self.sizes))
            parts.append(tf.reduce_sum(chosen * self._log_softmax(), 2))
        return tf.concat(parts, 1)

    def entropy(self) -> Tensor:
        """Return the entropy [N] as in ML-Agents: the Gaussians' mean plus the branches' sum."""
        return tf.reduce_sum(self.entropies(), 1)

    def entropies(self) -> Tensor:
        """Return each branch's entropy, and then the Gaussians' mean if there are any: [N, G]."""
        parts = []
        if self.sizes:
            log_probs = self._log_softmax()
            parts.append(-tf.reduce_sum(tf.exp(log_probs) * log_probs, 2))
        if self.mean is not None:
            gaussian = tf.reduce_mean(self.log_sigma, -1, keepdims=True) + LOG_SQRT_2PI + 0.5
            parts.append(gaussian + tf.zeros_like(self.mean[:, :1]))
        return tf.concat(parts, 1)

    def mean_log_probs(self) -> Tensor:
        """Return the mean log-probability of each branch's allowed choices [N, branches].

        As a bonus it keeps every choice possible. The entropy cannot, since its gradient vanishes
        along with a choice's probability.
        """
        allowed = tf.cast(self._padded(self.logits) > -MASK_PENALTY / 2, tf.float32)
        total = tf.reduce_sum(allowed * self._log_softmax(), 2)
        return total / tf.maximum(tf.reduce_sum(allowed, 2), 1)

    def _log_softmax(self) -> Tensor:
        return tf.nn.log_softmax(self._padded(self.logits))

    def _padded(self, choices: Tensor) -> Tensor:
        """Lay out [N, choices] as [N, branches, largest size], padded with less than any logit.

        One operation then serves every branch, so forty take about as long to compile as one.
        """
        sizes, places = np.array(self.sizes)[:, None], np.arange(max(self.sizes))
        if (sizes == len(places)).all():
            return tf.reshape(choices, [-1, len(sizes), len(places)])
        columns = np.where(places < sizes, sizes.cumsum(0) - sizes + places, sizes.sum())
        padded = tf.pad(choices, [(0, 0), (0, 1)], constant_values=-2 * MASK_PENALTY)
        return tf.gather(padded, columns, axis=1)


class ActionHead:
    """Linear maps from a body's features to an `ActionDistribution`.

    Sigma is a plain variable, or with `conditional_sigma` it depends on the features too.
    """

    def __init__(
        self,
        layers: LayerBuilder,
        inputs: int,
        spec: ActionSpec,
        log_sigma: float,
        conditional_sigma: bool,
    ) -> None:
        self._sizes = spec.branches
        self._mean = self._log_sigma = self._sigma_offset = None
        if spec.continuous:
            self._mean = layers.dense("mean", inputs, spec.continuous, gain=0.2)
            self._log_sigma = layers.variable("log_sigma", np.full(spec.continuous, log_sigma))
            if conditional_sigma:
                self._sigma_offset = layers.dense(
                    "variation", inputs, spec.continuous, gain=0.2, bias=False
                )
        self._branches = [
            layers.dense(f"branch_{index}", inputs, size, gain=0.1)
            for index, size in enumerate(spec.branches)
        ]

    def __call__(self, features: Tensor, masks: Tensor) -> ActionDistribution:
        """Masks [N, choices] hold 1 for an allowed choice. A fully masked branch is uniform."""
        logits = None
        if self._sizes:
            # An ensemble predicts masks, whose gradient would be as large as the penalty.
            allowed = tf.stop_gradient(masks)
            logits = tf.concat([branch(features) for branch in self._branches], 1)
            logits = tf.clip_by_value(logits, -LOGIT_LIMIT, LOGIT_LIMIT)
            logits = logits * allowed - MASK_PENALTY * (1 - allowed)
        if self._mean is None:
            return ActionDistribution(None, None, logits, self._sizes)
        log_sigma = tf.identity(self._log_sigma)
        if self._sigma_offset:
            log_sigma = tf.clip_by_value(log_sigma + self._sigma_offset(features), *LOG_SIGMA_RANGE)
        return ActionDistribution(self._mean(features), log_sigma, logits, self._sizes)


def gaussian_kl(mean: Tensor, log_sigma: Tensor, new_mean: Tensor, new_log_sigma: Tensor) -> Tensor:
    """Return the KL divergence from Gaussians to new ones, by component."""
    widening, shift = new_log_sigma - log_sigma, (new_mean - mean) * tf.exp(-new_log_sigma)
    return widening + 0.5 * (tf.exp(-2 * widening) + tf.square(shift) - 1)


def split_branches(choices: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Split [N, sum of sizes] by branch."""
    return list(tf.split(choices, list(sizes), 1)) if len(sizes) > 1 else [choices]


def scale_for_game(continuous: Tensor) -> Tensor:
    """Bring three deviations of a unit Gaussian within the -1 to 1 that games expect."""
    return tf.clip_by_value(continuous, -ACTION_SCALE, ACTION_SCALE) / ACTION_SCALE
