"""Proximal policy optimization for one brain, with the meanings that ML-Agents gives it."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from trainers.algorithms.base import Stateful, TrainerContext, first_step
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.evaluator import RolloutEvaluator
from trainers.algorithms.metrics import UpdateMetrics, report_update
from trainers.algorithms.poca.critic import GroupActorCritic
from trainers.algorithms.ppo.losses import PPOTargets
from trainers.algorithms.ppo.optimizer import PPOMinibatch, PPOOptimizer, ScheduledValues
from trainers.algorithms.returns import discounted_sums, explained_variance, generalized_advantages
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.events import Updated
from trainers.networks.actor_critic import ActorCritic, Sequences
from trainers.networks.normalizer import deviations, merge_moments, new_moments
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import PPOHyperparameters
from trainers.specs import Array

FLOORS = ScheduledValues(learning_rate=1e-10, beta=1e-5, epsilon=0.1)
LARGEST_CORRECTION = 2.0  # of a stale action's importance weight


def scheduled_rates(settings: PPOHyperparameters, progress: float) -> ScheduledValues:
    """Move each linear schedule from its value towards its floor, as progress goes to 1."""
    starts = (settings.learning_rate, settings.beta, settings.epsilon)
    kinds = (settings.learning_rate_schedule, settings.beta_schedule, settings.epsilon_schedule)
    left = max(1 - progress, 0)
    rates = zip(starts, FLOORS, kinds, strict=True)
    return ScheduledValues(
        *(end + (at - end) * left if kind == "linear" else at for at, end, kind in rates)
    )


class RewardNormalizer:
    """Divides rewards by the running deviation of their discounted sums."""

    def __init__(self) -> None:
        self._moments = new_moments(1)

    def __call__(self, rewards: Array, gamma: float, last: Array) -> Array:
        """Take rewards [N] into account, and scale them."""
        self._moments = merge_moments(self._moments, discounted_sums(rewards, gamma, last)[:, None])
        count, mean, variance = self._moments
        # The mean counts as one more deviation, so that sums which never vary have a scale too.
        scaled: Array = rewards / deviations(variance + mean**2 / count)
        return scaled

    def state_dict(self) -> dict[str, Array]:
        """Give the moments."""
        return {"returns": self._moments}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Take back what `state_dict` returned."""
        self._moments = arrays["returns"]


class PPOTrainer:
    """Learns from each full buffer: rewards, advantages, then epochs of shuffled minibatches."""

    stores: Sequence[Stateful] = ()
    normalizes_first = False

    def __init__(self, context: TrainerContext, network: GroupActorCritic | None = None) -> None:
        settings = context.settings
        self._context, self._ppo = context, settings.ppo
        self._length = settings.network_settings.sequence_length
        self.network = network or ActorCritic(
            context.spec,
            settings.network_settings,
            self._ppo.shared_critic,
            context.rng,
            list(settings.signals),
        )
        self._signals = RewardProviders(context, self.network)
        self._optimizer = PPOOptimizer(
            self.network, self._ppo, len(settings.signals), context.use_xla, stale=settings.threaded
        )
        self._replay = RolloutEvaluator(self.network, self._length)
        self._scale = RewardNormalizer()
        self.parts: Sequence[Stateful] = [
            self._optimizer.optimizer,
            self._scale,
            *self._signals.models.values(),
        ]
        self.update_interval = self._ppo.buffer_size

    def compile(self) -> None:
        """Compile the minibatch steps."""
        self._optimizer.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer."""
        experience, signals = RolloutBatch(trajectories, self._length), self._signals
        transitions = experience.transitions(len(self._context.spec.observations))
        rewards = signals.rewards(transitions)
        scalars = signals.episode_rewards(experience, rewards)
        evaluation = self._replay.evaluate_rollout(experience, signals.ignore_done)
        values, baselines = evaluation.estimates[:, 0], evaluation.estimates[:, -1]
        returns = self._returns(experience, rewards, values, evaluation.next_values)
        advantages = (returns - baselines).mean(1)
        standardized = (advantages - advantages.mean()) / (advantages.std() + 1e-10)
        log_probs, weights = self._anchor(experience)
        targets = PPOTargets(log_probs, standardized[:, None] * weights, returns, real=None)

        progress = first_step(trajectories, step) / self._context.settings.max_steps
        rates = scheduled_rates(self._ppo, progress)
        # The last few steps of a run must not move the policy as far as a whole minibatch would.
        filled = min(len(experience.steps) / self._optimizer.sequences, 1)
        rates = rates._replace(learning_rate=rates.learning_rate * filled)
        order = self._shuffled(len(experience.steps), self._optimizer.sequences)
        gather = partial(_gather, experience, targets, evaluation.memory)
        losses = self._optimizer.run_epochs(order, gather, rates)
        if signals.models:
            scalars |= signals.learn(
                transitions, self._shuffled(len(rewards), self._ppo.batch_size)
            )
        scalars |= signals.by_tag("Policy/{} Value Estimate", values.mean(0)) | {
            "Losses/Policy Loss": losses.policy,
            "Losses/Value Loss": losses.value,
            "Policy/Entropy": losses.entropy,
            "Policy/Approximate KL": losses.approximate_kl,
            "Policy/Clip Fraction": losses.clip_fraction,
            "Policy/Learning Rate": rates.learning_rate,
            "Policy/Beta": rates.beta,
            "Policy/Epsilon": rates.epsilon,
            "Policy/Explained Variance": explained_variance(values[:, 0], returns[:, 0]),
        }
        if evaluation.estimates.shape[1] > 1:
            scalars |= signals.by_tag("Policy/{} Baseline Estimate", baselines.mean(0))
            scalars["Losses/Baseline Loss"] = losses.baseline
        gradients = self._optimizer.gradients()
        findings = UpdateMetrics(scalars, gradients, advantages, values[:, 0], returns[:, 0])
        return report_update(self._context, self.network, experience, step, findings)

    def _returns(
        self, experience: RolloutBatch, rewards: Array, values: Array, next_values: Array
    ) -> Array:
        """Give the λ-returns [N, S], each signal with its own discount."""
        returns, last = values.copy(), experience.last
        for i, (name, gamma) in enumerate(
            zip(self._signals.names, self._signals.gammas, strict=True)
        ):
            earned = rewards[:, i]
            if name == "extrinsic" and self._ppo.normalize_rewards:
                earned = self._signals.strengths[i] * self._scale(experience.rewards, gamma, last)
            returns[:, i] += generalized_advantages(
                earned, values[:, i], next_values[:, i], last, gamma, self._ppo.lambd
            )
        return returns

    def _anchor(self, experience: RolloutBatch) -> tuple[Array, Array]:
        """Give the log-probabilities to stay close to, and a weight for each action.

        When the game plays on through updates, part of the buffer is from an older policy.
        The clip is then centered on the current one, and the gap is made up by importance
        weights (Hilton et al., 2022, "Batch size-invariance for policy optimization").
        """
        acted = experience.log_probs
        anchor = self._replay.log_probs(experience) if self._context.settings.threaded else acted
        if self._ppo.joint_ratio:
            acted, anchor = acted.sum(1, keepdims=True), anchor.sum(1, keepdims=True)
        return anchor, np.minimum(np.exp(anchor - acted), np.float32(LARGEST_CORRECTION))

    def _shuffled(self, count: int, size: int) -> Array:
        """Deal the numbers below `count` into minibatches [K, size], afresh for each epoch."""
        whole = max(count - count % size, size)
        epochs = [self._context.rng.permutation(count) for _ in range(self._ppo.num_epoch)]
        return np.reshape([np.resize(order, whole) for order in epochs], (-1, size))


def _gather(
    experience: RolloutBatch, targets: PPOTargets, critic_memory: Array, sequences: Array
) -> PPOMinibatch:
    """Build a stack of minibatches from sequence numbers [K, B]."""
    steps = experience.steps[sequences].reshape(len(sequences), -1)
    real = experience.real[sequences].reshape(steps.shape).astype(np.float32)
    masks, continuous, discrete, log_probs, advantages, returns = (
        array.take(steps, axis=0)
        for array in (experience.masks, experience.continuous, experience.discrete, *targets[:3])
    )
    memories = experience.memory[sequences], critic_memory[sequences]
    inputs = Sequences(experience.observed(steps), masks, *memories)
    return PPOMinibatch(
        inputs, continuous, discrete, PPOTargets(log_probs, advantages, returns, real)
    )
