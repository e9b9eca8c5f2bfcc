"""Proximal policy optimization for one behavior, with the meanings that ML-Agents gives it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainers.algorithms.base import Stateful, TrainerContext, first_step
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.evaluator import RolloutEvaluator, ValueEstimates
from trainers.algorithms.metrics import UpdateMetrics, report_update
from trainers.algorithms.optimize import shuffled_minibatches
from trainers.algorithms.ppo.losses import LossOptions, PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import PPOMinibatch, PPOOptimizer, ScheduledValues
from trainers.algorithms.ppo.scaling import RewardNormalizer
from trainers.algorithms.returns import explained_variance, generalized_advantages
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.events import Updated
from trainers.networks.actor_critic import OnPolicyNetwork, Sequences
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import PPOHyperparameters
from trainers.specs import Array

FLOORS = ScheduledValues(learning_rate=1e-10, beta=1e-5, epsilon=0.1)
MAX_IMPORTANCE_WEIGHT = 2.0


def scheduled_values(settings: PPOHyperparameters, progress: float) -> ScheduledValues:
    """Move each linear schedule from its value towards its floor, as progress goes to 1."""
    starts = (settings.learning_rate, settings.beta, settings.epsilon)
    kinds = (settings.learning_rate_schedule, settings.beta_schedule, settings.epsilon_schedule)
    left = max(1 - progress, 0)
    schedules = zip(starts, FLOORS, kinds, strict=True)
    return ScheduledValues(
        *(
            end + (start - end) * left if kind == "linear" else start
            for start, end, kind in schedules
        )
    )


class OptimizeResult(NamedTuple):
    """What an update's gradient steps began from, and their mean losses."""

    estimates: Array  # [N, 1 or 2, signals]: the values, then any baselines
    returns: Array  # [N, signals]
    losses: PPOLosses
    scheduled: ScheduledValues  # as they were applied


class PPOTrainer:
    """Learns from each full buffer: rewards, GAE, then epochs of shuffled minibatches."""

    stores: Sequence[Stateful] = ()
    normalizes_first = False
    _returns_span_cuts = False  # those that `time_horizon` makes in an episode

    def __init__(self, context: TrainerContext, network: OnPolicyNetwork) -> None:
        settings = context.settings
        self.network, self._context, self._ppo = network, context, settings.ppo
        self._length = settings.network_settings.sequence_length
        self._signals = RewardProviders(context, network)
        self._optimizer = PPOOptimizer(
            network, self._ppo, len(settings.signals), context.use_xla, self._loss_options()
        )
        self._evaluator = RolloutEvaluator(network, self._length)
        self._reward_normalizer = RewardNormalizer()
        self._model_epochs = self._ppo.num_epoch  # of the reward signals' models
        models = self._signals.models.values()
        self.parts: list[Stateful] = [self._optimizer.adam, self._reward_normalizer, *models]
        self.update_interval = self._ppo.buffer_size

    def compile(self) -> None:
        """Compile the minibatch steps."""
        self._optimizer.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer."""
        batch, signals = RolloutBatch(trajectories, self._length), self._signals
        transitions = batch.transitions(len(self._context.spec.observations))
        rewards = signals.rewards(transitions)
        scalars = signals.episode_rewards(batch, rewards)
        scheduled = self._schedule(batch, first_step(trajectories, step))
        estimates, returns, losses, scheduled = self._optimize(batch, rewards, scheduled)
        if signals.models:
            order = self._shuffled(len(rewards), self._ppo.batch_size, self._model_epochs)
            scalars |= signals.learn(transitions, order)

        values, baselines = estimates[:, 0], estimates[:, -1]
        scalars |= signals.by_tag("Policy/{} Value Estimate", values.mean(0)) | {
            "Losses/Policy Loss": losses.policy,
            "Losses/Value Loss": losses.value,
            "Policy/Entropy": losses.entropy,
            "Policy/Approximate KL": losses.approximate_kl,
            "Policy/Clip Fraction": losses.clip_fraction,
            "Policy/Learning Rate": scheduled.learning_rate,
            "Policy/Beta": scheduled.beta,
            "Policy/Epsilon": scheduled.epsilon,
            "Policy/Explained Variance": explained_variance(values[:, 0], returns[:, 0]),
        }
        if estimates.shape[1] > 1:
            scalars |= signals.by_tag("Policy/{} Baseline Estimate", baselines.mean(0))
            scalars["Losses/Baseline Loss"] = losses.baseline
        gradients, advantages = self._optimizer.gradients(), (returns - baselines).mean(1)
        metrics = UpdateMetrics(scalars, gradients, advantages, values[:, 0], returns[:, 0])
        return report_update(self._context, self.network, batch, step, metrics)

    def _loss_options(self) -> LossOptions:
        return LossOptions(rollback=self._context.settings.threaded)

    def _schedule(self, batch: RolloutBatch, step: int) -> ScheduledValues:
        """Return the values for an update on a batch that began at `step`."""
        scheduled = scheduled_values(self._ppo, self._context.schedule(step))
        # The last few steps of a run must not move the policy as far as a whole minibatch would.
        filled = min(len(batch.steps) / self._optimizer.sequences, 1)
        return scheduled._replace(learning_rate=scheduled.learning_rate * filled)

    def _optimize(
        self, batch: RolloutBatch, rewards: Array, scheduled: ScheduledValues
    ) -> OptimizeResult:
        """Take the gradient steps of an update, given the batch's rewards [N, signals]."""
        signals = self._signals
        if self._ppo.normalize_rewards and "extrinsic" in signals.names:
            i, rewards = signals.names.index("extrinsic"), rewards.astype(np.float64)
            scaled = self._reward_normalizer(batch.rewards, signals.gammas[i], batch.last)
            rewards[:, i] = signals.strengths[i] * scaled
        critic = self._evaluator.evaluate_rollout(batch, signals.ignore_done)
        returns = self._returns(batch, rewards, critic, self._ppo.lambd)
        advantages = (returns - critic.estimates[:, -1]).mean(1)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-10)
        is_stale = self._context.settings.threaded
        current = self._evaluator.log_probs(batch) if is_stale else batch.log_probs
        old_log_probs, weights = self._proximal_policy(batch, current)
        targets = PPOTargets(old_log_probs, advantages[:, None] * weights, returns, None)
        order = self._shuffled(len(batch.steps), self._optimizer.sequences, self._ppo.num_epoch)
        losses = self._optimizer.run_epochs(
            order, lambda rows: gather_minibatches(batch, targets, critic.memory, rows), scheduled
        )
        return OptimizeResult(critic.estimates, returns, losses, scheduled)

    def _returns(
        self, batch: RolloutBatch, rewards: Array, critic: ValueEstimates, lambd: float
    ) -> Array:
        """Return the λ-returns [N, signals], each signal with its own discount."""
        order, last = batch.by_episode if self._returns_span_cuts else (slice(None), batch.last)
        values = critic.estimates[:, 0]
        returns = values.copy()
        for i, gamma in enumerate(self._signals.gammas):
            steps = order, i
            returns[steps] += generalized_advantages(
                rewards[steps], values[steps], critic.next_values[steps], last, gamma, lambd
            )
        return returns

    def _proximal_policy(self, batch: RolloutBatch, proximal: Array) -> tuple[Array, Array]:
        """Return the proximal policy's log-probs and importance weights, both [N, ratios].

        If part of the batch is from an older policy, the trust region is centered on the current
        one, whose log-probs are `proximal` [N, components]. The weights make up for the gap
        (decoupled PPO: Hilton et al., 2022).
        """
        acted = batch.log_probs
        if self._ppo.joint_ratio:
            acted, proximal = acted.sum(1, keepdims=True), proximal.sum(1, keepdims=True)
        return proximal, np.minimum(np.exp(proximal - acted), np.float32(MAX_IMPORTANCE_WEIGHT))

    def _shuffled(self, count: int, size: int, epochs: int) -> Array:
        return shuffled_minibatches(count, size, epochs, self._context.rng)


def gather_minibatches(
    batch: RolloutBatch, targets: PPOTargets, critic_memory: Array, sequences: Array
) -> PPOMinibatch:
    """Build a stack of minibatches from sequence numbers [K, B]. The batch has the loss mask."""
    steps, loss_mask = batch.sequence_steps(sequences)
    masks, continuous, discrete, old_log_probs, advantages, returns = (
        array.take(steps, axis=0)
        for array in (batch.masks, batch.continuous, batch.discrete, *targets[:3])
    )
    inputs = Sequences(
        batch.observed(steps), masks, batch.memory[sequences], critic_memory[sequences]
    )
    gathered = PPOTargets(old_log_probs, advantages, returns, loss_mask)
    return PPOMinibatch(inputs, continuous, discrete, gathered)
