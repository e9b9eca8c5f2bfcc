"""SAC under `hyperparameters: auto`. `docs/guides/sac.md` says what it does and why.

Shapes are named as in `distributional.py`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch, has_dense_rewards
from trainers.algorithms.optimize import (
    LoopResult,
    StepResult,
    flatten_steps,
    masked_mean,
)
from trainers.algorithms.sac.distributional import (
    ATOMS,
    DistributionalActorCritic,
    choice_values,
    logits_for_actions,
    mean_return,
    project,
)
from trainers.algorithms.sac.losses import sample_policy
from trainers.algorithms.sac.optimizer import LastStepDetails, SACOptimizer, UpdateParameters
from trainers.algorithms.sac.replay_buffer import ReplaySample
from trainers.algorithms.sac.scaling import ReturnScale
from trainers.algorithms.sac.trainer import FEWEST_STEPS, ReplayTrainer
from trainers.networks.actions import ActionDistribution, split_branches
from trainers.networks.layers import Tensor
from trainers.networks.normalizer import deviations
from trainers.policies.snapshot import Exploration
from trainers.settings.behavior import SACHyperparameters
from trainers.specs import ActionSpec, Array

# Factors on ML-Agents' target entropies, which are low for exploring.
CONTINUOUS_TARGET_FACTOR, BRANCH_TARGET_FACTOR = 0.5, 1.5
CONTINUOUS_SPEED = 4.0  # of the entropy coefficient, if all actions are continuous
NOISE_PERSISTENCE = 0.95  # where rewards are sparse
HYBRID_BRANCH_WEIGHT = 0.02  # beside the continuous loss, which is in scaled returns, not nats
TAGS = "Losses/Policy Loss", "Losses/Q1 Loss", "Losses/Q2 Loss", "Policy/Entropy"

N_STEPS = 3
LARGEST_RETURN = 4.0  # once scaled, which leaves the critics' atoms room for better ones
LESSON_WINDOW = 20_000  # steps. An earlier lesson's are sampled only while they are this recent.
SAVED_BYTES = 2**26  # of the replay buffer, unless the user asked to save it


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


class AutoSACOptimizer(SACOptimizer):
    """Trains the critics on a minibatch, and the actor and entropy coefficients on half of it.

    The critics learn the game's return alone. With an entropy bonus in it, an agent would be paid
    for staying alive (Yu et al., 2022, "Do you need the entropy reward?").

    Its metrics are `TAGS`, then each signal's value.
    """

    weight_decay = 0.01

    def __init__(
        self, network: DistributionalActorCritic, settings: SACHyperparameters, use_xla: bool
    ) -> None:
        super().__init__(network, settings, len(TAGS), use_xla)
        self._network, self._sizes = network, network.spec.actions.branches
        # Values are scaled by the largest return, so one lucky episode can make the usual ones
        # tiny. The policy then stays random until its coefficient is as small, so that falls fast.
        self.coefficient_speed = 1.0 if self._sizes else CONTINUOUS_SPEED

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
        gradients |= tape.gradient(actor_loss, self._actor | self._logs)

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
        weight = first_critics_weight(mean_return(first), mean_return(second), pessimism)[..., None]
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
        alphas = tf.stop_gradient(tf.exp(logs)) * parameters.exploration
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
            weight = first_critics_weight(first, second, parameters.pessimism)
            values = tf.reduce_sum((weight * first + (1 - weight) * second) * weights, 1)
            losses.append(-values - alphas[-1] * sample.entropies[:, -1])
        factors = [BRANCH_TARGET_FACTOR] * len(self._sizes) + [CONTINUOUS_TARGET_FACTOR]
        surplus = sample.entropies - sample.target_entropies * factors[: len(losses)]
        return tf.add_n(losses), tf.reduce_sum(logs * tf.stop_gradient(surplus), 1)

    def _one_hot(self, discrete: Tensor) -> Tensor:
        """Turn choices [N, branches] into [N, C], or None without branches."""
        parts = [tf.one_hot(discrete[:, index], size) for index, size in enumerate(self._sizes)]
        return tf.concat(parts, 1) if parts else None


def choose_pessimism(actions: ActionSpec, is_smooth: bool) -> float:
    """Return the lower critic's weight: 1 takes the minimum of the two, and 0.5 their mean.

    Where an agent can fall, overrating a continuous action is costly, and where rewards are sparse,
    few steps correct it. `is_smooth` means dense rewards and no falls. In such a task, caution only
    keeps the agent from exploring (Lee et al., 2025, SimbaV2).
    """
    return 0.5 if is_smooth or actions.branches else 1.0


def first_critics_weight(first: Tensor, second: Tensor, pessimism: Tensor) -> Tensor:
    """Return the weight of the `first` critic's values, given the lower critic's weight."""
    return tf.where(first < second, pessimism, 1 - pessimism)


def n_step_returns(rewards: Array, discounts: Array, valid: Array, n: int) -> tuple[Array, Array]:
    """Sum rewards [B, T + n, S] over n steps, and return the discount after them too [B, T, S].

    A sum stops short where `valid` [B, T + n] is false: at an episode's or the data's end.
    """
    length = rewards.shape[1] - n
    sums, carried = np.zeros_like(rewards[:, :length]), np.ones_like(rewards[:, :length])
    for ahead in range(n):
        steps = slice(ahead, ahead + length)
        sums += carried * rewards[:, steps] * valid[:, steps, None]
        carried *= np.where(valid[:, steps, None], discounts[:, steps], 1)
    return sums, carried


class AutoSACTrainer(ReplayTrainer):
    """Learns distributional critics from scaled n-step returns."""

    # Short updates keep the acting policy fresh, which matters most where an agent can fall.
    largest_stack = longest_update = FEWEST_STEPS

    def __init__(self, context: TrainerContext) -> None:
        settings = context.settings
        network = DistributionalActorCritic(
            context.spec, settings.network_settings, context.rng, list(settings.signals)
        )
        chosen = context.choices.get("hyperparameters", {})
        limit = SAVED_BYTES if "save_replay_buffer" in chosen else None
        super().__init__(context, network, lookahead=N_STEPS, saved_bytes=limit)
        self._optimizer = AutoSACOptimizer(network, self._sac, context.use_xla)
        self._coefficients, self._scale = self._optimizer.coefficients, ReturnScale(self._signals)
        self._can_terminate, self._stage, self._lesson_began = False, 0, 0
        self._n_steps, self._is_smooth = N_STEPS, False
        self.parts += [self._optimizer.adam, self._coefficients, self._scale, self]

    def state_dict(self) -> dict[str, Array]:
        """Return whether episodes can terminate, and the current lesson's stage and first step."""
        return {"auto/replay": np.array([self._can_terminate, self._stage, self._lesson_began])}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        can_terminate, self._stage, self._lesson_began = arrays["auto/replay"].tolist()
        self._can_terminate = bool(can_terminate)

    def _observe(self, batch: RolloutBatch, rewards: Array, step: int) -> None:
        self._scale.update(batch, rewards)
        self._can_terminate |= "terminal" in batch.endings
        # Returns over several steps pass a rare reward or a fall back sooner, but are biased by
        # the older policy that played those steps. A dense task with no falls does without them.
        is_dense = has_dense_rewards(batch.trajectories)
        self._is_smooth = is_dense and not self._can_terminate
        self._n_steps = 1 if self._is_smooth and not self.network.memory_size else N_STEPS
        # Fresh noise at every step averages out, and never carries an agent to a distant reward.
        searches = bool(self._context.spec.actions.continuous) and not is_dense
        persistence = searches * NOISE_PERSISTENCE * self._context.position().remaining
        self.network.exploration = Exploration(persistence)
        if (stage := max(each.origin.stage for each in batch.trajectories)) > self._stage:
            self._stage, self._lesson_began = stage, step
        if self._stage:  # the agent cannot see the lesson, so an old one's steps would mislead it
            self._buffer.window = max(step - self._lesson_began, LESSON_WINDOW)

    def _step(
        self, sample: ReplaySample, count: int, learning_rate: float, rng: np.random.Generator
    ) -> LoopResult:
        length, valid, n = self._length, sample.loss_mask, self._n_steps
        rewards, discounts = self._rewards(sample, count)
        units = deviations(self._scale.largest**2) / LARGEST_RETURN
        rewards /= np.float32(units)
        rewards, discounts = n_step_returns(rewards[:, : length + n], discounts, valid, n)
        # An episode's last observation has no mask, so the one before it stands in.
        last = valid.sum(1, keepdims=True) - 1
        later = np.minimum(np.arange(length) + n, last)
        next_masks = np.take_along_axis(sample.masks, later[..., None], 1)
        window = slice(-1) if self.network.memory_size else slice(0, n + 1, n)
        masks, continuous = (self._by_step(each) for each in (sample.masks, sample.continuous))

        def noise() -> Noise:
            normal = rng.standard_normal(continuous.shape, np.float32)
            return Noise(normal, rng.gumbel(size=masks.shape).astype(np.float32))

        stack = NStepMinibatch(
            [self._by_sequence(each[:, window]) for each in sample.observations],
            self._by_sequence(sample.memory),
            masks,
            self._by_step(next_masks),
            continuous,
            self._by_step(sample.discrete, np.int32),
            self._by_step(rewards),
            self._by_step(discounts),
            self._by_step(valid),
            noise(),
            noise(),
        )
        pessimism = choose_pessimism(self._context.spec.actions, self._is_smooth)
        units *= self._scale.largest > 0  # the actor ignores a signal that has paid nothing
        # Until rewards vary there is nothing to exploit, so the policy stays as random as it can.
        # Annealing freezes the coefficients too, or they would rise to make up for it.
        remaining = self._context.position().remaining
        tunes_entropy = self._scale.varied and remaining == 1
        parameters = UpdateParameters(learning_rate, tunes_entropy, units, pessimism, remaining)
        return self._optimizer(stack, count, parameters)

    def _scalars(self, means: Array) -> dict[str, float]:
        losses, values = dict(zip(TAGS, means.tolist(), strict=False)), means[len(TAGS) :]
        return (
            losses | self._signals.by_tag("Policy/{} Value", values) | self._coefficients.by_tag()
        )
