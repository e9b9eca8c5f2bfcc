"""The compiled update of SAC under `auto`. Shapes are named as in `distributional.py`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import (
    Adam,
    LoopResult,
    StepResult,
    flatten_steps,
    masked_mean,
    minibatch_loop,
    variables_in,
)
from trainers.algorithms.sac.distributional import (
    ATOMS,
    DistributionalActorCritic,
    choice_values,
    logits_for_actions,
    mean_return,
    project,
)
from trainers.algorithms.sac.entropy import EntropyCoefficients
from trainers.algorithms.sac.losses import sample_policy
from trainers.algorithms.sac.optimizer import LastStepDetails
from trainers.networks.actions import ActionDistribution, split_branches
from trainers.networks.layers import Tensor
from trainers.settings.behavior import SACHyperparameters

WEIGHT_DECAY = 0.01
# Factors on ML-Agents' target entropies, which are low for exploring.
CONTINUOUS_TARGET, BRANCH_TARGET = 0.5, 1.5
HYBRID_BRANCH_WEIGHT = 0.02  # beside the continuous loss, which is in scaled returns, not nats
TAGS = "Losses/Policy Loss", "Losses/Q1 Loss", "Losses/Q2 Loss", "Policy/Entropy"


class Noise(NamedTuple):
    """What turns a distribution into an action."""

    normal: Tensor  # [N, continuous]
    gumbel: Tensor  # [N, C]


class NStepMinibatch(NamedTuple):
    """B sequences of T steps, N in all. In a stack of K, each array has a leading axis K."""

    # Per sensor, [B, W, *shape], raw. The first T are the steps', and the last T are n steps later.
    observations: Sequence[Tensor]
    memory: Tensor  # [B, M]
    masks: Tensor  # [N, C]
    next_masks: Tensor  # [N, C], n steps later
    continuous: Tensor  # [N, continuous], as sampled
    discrete: Tensor  # [N, branches]
    rewards: Tensor  # [N, S], scaled, discounted and summed over n steps
    discounts: Tensor  # [N, S], of the value after them
    loss_mask: Tensor  # [N], 1.0 for a step and 0.0 for padding
    noise: Noise
    next_noise: Noise


class UpdateParameters(NamedTuple):
    """What may change between updates, with no new compilation."""

    learning_rate: Tensor
    units: Tensor  # [S], each signal's return that its critics call 1
    pessimism: Tensor  # the lower critic's weight: 1 for the minimum, 0.5 for the mean
    tunes_entropy: Tensor  # 1 or 0


class AutoSACOptimizer:
    """Trains the critics on a minibatch, and the actor and entropy coefficients on half of it.

    The critics learn the game's return alone. With an entropy bonus in it, an agent would be paid
    for staying alive (Yu et al., 2022, "Do you need the entropy reward?").
    """

    def __init__(
        self, network: DistributionalActorCritic, settings: SACHyperparameters, use_xla: bool
    ) -> None:
        self._network, self._tau = network, settings.tau
        self._length, self._sizes = network.settings.sequence_length, network.spec.actions.branches
        self.coefficients = EntropyCoefficients(network.spec.actions, settings.init_entcoef)
        self._critics = variables_in(network, "critics")
        self._actor = variables_in(network, "actor")
        self._actor[self.coefficients.NAME] = self.coefficients.logs
        self.adam = Adam(self._critics | self._actor)
        self._loop = tf.function(self._minimize, jit_compile=use_xla, autograph=False)

    def __call__(
        self, stack: NStepMinibatch, count: int, parameters: UpdateParameters
    ) -> LoopResult:
        """Take one step on each of the first `count` minibatches.

        The metrics are `TAGS`, then each signal's value. The extras are `LastStepDetails`.
        """
        parameters = UpdateParameters(*(np.array(each, np.float32) for each in parameters))
        result: LoopResult = self._loop(stack, np.array(count, np.int32), parameters)
        return result

    def _minimize(
        self, stack: NStepMinibatch, count: Tensor, parameters: UpdateParameters
    ) -> LoopResult:
        variables, rate = self._critics | self._actor, parameters.learning_rate
        rates = [rate] * (len(variables) - 1) + [rate * parameters.tunes_entropy]

        def step(minibatch: NStepMinibatch) -> StepResult:
            result = self._differentiate(minibatch, parameters)
            self.adam.apply([result.extras.gradients[name] for name in variables], rates)
            self._network.update_target(self._tau)
            return result

        _, steps, signals = stack.rewards.shape
        gradients = {name: tf.zeros(v.shape) for name, v in variables.items()}
        blank = LastStepDetails(gradients, *[tf.zeros(steps)] * 3)
        result = minibatch_loop(step, stack, count, len(TAGS) + signals, blank)
        decay = (1 - rate * WEIGHT_DECAY) ** tf.cast(count, tf.float32)  # AdamW's, all at once
        for name, variable in variables.items():
            if name.endswith("kernel"):
                variable.assign(variable * decay)
        return result

    def _differentiate(self, minibatch: NStepMinibatch, parameters: UpdateParameters) -> StepResult:
        network, length, loss_mask = self._network, self._length, minibatch.loss_mask
        targets = self._targets(minibatch, parameters.pessimism)
        observations = network.normalizer(
            [flatten_steps(each[:, :length]) for each in minibatch.observations]
        )
        actions, chosen = network.to_game(minibatch.continuous), self._one_hot(minibatch.discrete)
        with tf.GradientTape() as tape:
            features = network.critics.trunk(observations, length)
            logits = [
                logits_for_actions(each, chosen) for each in network.critics(features, actions)
            ]
            errors = [-tf.reduce_sum(targets * tf.nn.log_softmax(each), [1, 2]) for each in logits]
            critic_losses = [masked_mean(each, loss_mask) for each in errors]
            critic_loss = tf.add_n(critic_losses)
        gradients = tape.gradient(critic_loss, self._critics)

        sequences = max(minibatch.memory.shape[0] // 2, 1)
        observations, features, masks, noise, half_mask = tf.nest.map_structure(
            lambda values: values[: sequences * length],
            (observations, features, minibatch.masks, minibatch.noise, loss_mask),
        )
        with tf.GradientTape() as tape:
            encoded, _ = network.body(observations, minibatch.memory[:sequences], length)
            distribution = network.head(encoded, masks)
            losses = self._actor_losses(distribution, features, masks, noise, parameters)
            policy_loss, coefficient_loss = (masked_mean(each, half_mask) for each in losses)
            actor_loss = policy_loss + coefficient_loss
        gradients |= tape.gradient(actor_loss, self._actor)

        values = mean_return(logits[0]) * parameters.units
        returns = tf.reduce_sum(targets[:, 0] * ATOMS, 1) * parameters.units[0]
        entropy = masked_mean(distribution.entropy(), half_mask)
        metrics = [[policy_loss, *critic_losses, entropy], masked_mean(values, loss_mask)]
        details = LastStepDetails(gradients, returns - values[:, 0], values[:, 0], returns)
        return StepResult(tf.concat(metrics, 0), details)

    def _targets(self, minibatch: NStepMinibatch, pessimism: Tensor) -> Tensor:
        """Return the distributions [N, S, atoms] of the n-step returns."""
        network, length = self._network, self._length
        # An LSTM has to run through the steps in between.
        width = minibatch.observations[0].shape[1] if network.memory_size else 1

        def later(values: Tensor) -> Tensor:
            return flatten_steps(tf.reshape(values, [-1, width, values.shape[1]])[:, -length:])

        observations = network.normalizer(
            [flatten_steps(each[:, -width:]) for each in minibatch.observations]
        )
        encoded, _ = network.body(observations, minibatch.memory, width)
        distribution = network.head(later(encoded), minibatch.next_masks)
        continuous, discrete = distribution.sample(*minibatch.next_noise)
        features = network.targets.trunk(observations, width)
        outputs = network.targets(
            {name: later(values) for name, values in features.items() if values.shape[1]},
            None if continuous is None else network.to_game(continuous),
        )
        first, second = (logits_for_actions(each, self._one_hot(discrete)) for each in outputs)
        weight = _first_weight(mean_return(first), mean_return(second), pessimism)[..., None]
        mixture = weight * tf.nn.softmax(first) + (1 - weight) * tf.nn.softmax(second)
        return project(mixture, minibatch.rewards, minibatch.discounts)

    def _actor_losses(
        self,
        distribution: ActionDistribution,
        features: dict[str, Tensor],
        masks: Tensor,
        noise: Noise,
        parameters: UpdateParameters,
    ) -> tuple[Tensor, Tensor]:
        """Return each step's loss [N] for the policy, and for the entropy coefficients."""
        sample, logs = sample_policy(distribution, noise.normal), self.coefficients.logs.value
        alphas = tf.stop_gradient(tf.exp(logs))
        weights = tf.math.divide_no_nan(parameters.units, tf.reduce_sum(parameters.units))
        outputs = self._network.critics(features, sample.continuous)
        chosen, losses = self._one_hot(distribution.sample(*noise)[1]), []
        if self._sizes:
            # Cross-entropy with the soft-optimal policy, which can revive a choice given up on.
            first, second = (choice_values(each, chosen, self._sizes) for each in outputs)
            values = tf.reduce_sum((first + second) / 2 * weights[:, None], 1)
            columns = (split_branches(each, self._sizes) for each in (values, masks))
            for i, (logits, own, allowed) in enumerate(
                zip(distribution.branches, *columns, strict=True)
            ):
                best = tf.nn.softmax(tf.where(allowed > 0, own / (alphas[i] + 1e-8), -1e20))
                loss = -tf.reduce_sum(tf.stop_gradient(best) * tf.nn.log_softmax(logits), 1)
                losses.append(loss * (1 if sample.continuous is None else HYBRID_BRANCH_WEIGHT))
        if sample.continuous is not None:
            first, second = (mean_return(logits_for_actions(each, chosen)) for each in outputs)
            weight = _first_weight(first, second, parameters.pessimism)
            values = tf.reduce_sum((weight * first + (1 - weight) * second) * weights, 1)
            losses.append(-values - alphas[-1] * sample.entropies[:, -1])
        factors = [BRANCH_TARGET] * len(self._sizes) + [CONTINUOUS_TARGET]
        surplus = sample.entropies - sample.target_entropies * factors[: len(losses)]
        return tf.add_n(losses), tf.reduce_sum(logs * tf.stop_gradient(surplus), 1)

    def _one_hot(self, discrete: Tensor) -> Tensor:
        """Turn choices [N, branches] into [N, C], or None without branches."""
        parts = [tf.one_hot(discrete[:, index], size) for index, size in enumerate(self._sizes)]
        return tf.concat(parts, 1) if parts else None


def _first_weight(first: Tensor, second: Tensor, pessimism: Tensor) -> Tensor:
    """Return the weight of the first of two critics' values."""
    return tf.where(first < second, pessimism, 1 - pessimism)
