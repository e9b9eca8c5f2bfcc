"""PPO under `hyperparameters: auto`. `docs/guides/auto.md` gives the evidence for each part."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.evaluator import ValueEstimates
from trainers.algorithms.ppo.losses import PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import ScheduledValues
from trainers.algorithms.ppo.scaling import PopArt
from trainers.algorithms.ppo.trainer import Optimized, PPOTrainer, gather_minibatches
from trainers.events import Updated
from trainers.networks.actor_critic import OnPolicyNetwork
from trainers.networks.normalizer import deviations
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

TARGET_KL = 0.04  # of an update
RATE_FACTORS = 0.7, 1.2  # the most that one update changes the learning rate by
MIN_RATE_SCALE = 0.02
GROWTH_BUFFERS = 200  # after this many first buffers' worth of steps, the buffer is √2 as large
MAX_GROWTH = 8
MIN_EPOCHS = 2
EPOCHS_PER_ESTIMATE = 2
MODEL_EPOCHS = 3  # of the reward signals' models, as in ML-Agents
DENSE_LAMBDA = 0.8


class AutoPPOTrainer(PPOTrainer):
    """Learns from each buffer twice, beside the one before it and then the one after it.

    It steers what `auto` chose and never what the user gave. Nothing depends on the clock or on
    `max_steps`.
    """

    normalizes_first = True  # the proximal policy is computed afresh, with the new statistics

    def __init__(self, context: TrainerContext, network: OnPolicyNetwork) -> None:
        super().__init__(context, network)
        self._chosen = context.choices.get("hyperparameters", {}).keys()
        self._popart = PopArt(network.value_heads, len(self._signals.names))
        self._rate_scale, self._growth = 1.0, 1.0
        self._previous: tuple[RolloutBatch, Array] | None = None  # with its rewards
        self._model_epochs = min(self._ppo.num_epoch, MODEL_EPOCHS)
        self.parts += [self._popart, self]

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer, and size the next one."""
        report = super().update(trajectories, step)
        # Later gains are smaller, so they need more data to stand out from the noise.
        buffers = step / self._ppo.buffer_size
        self._growth = min((1 + buffers / GROWTH_BUFFERS) ** 0.5, MAX_GROWTH)
        if "buffer_size" in self._chosen:
            self.update_interval = round(self._ppo.buffer_size * self._growth)
        return report

    def state_dict(self) -> dict[str, Array]:
        """Return what has been steered."""
        return {"auto/rate_scale": np.array(self._rate_scale)}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore the rate, and forget the last buffer, which may have spoiled an update."""
        self._rate_scale, self._previous = float(arrays["auto/rate_scale"]), None

    def _schedule(self, batch: RolloutBatch, step: int) -> ScheduledValues:
        scheduled = super()._schedule(batch, step)
        if "learning_rate" not in self._chosen:
            return scheduled
        return scheduled._replace(learning_rate=scheduled.learning_rate * self._rate_scale)

    def _optimize(
        self, batch: RolloutBatch, rewards: Array, scheduled: ScheduledValues
    ) -> Optimized:
        previous, self._previous = self._previous, (batch, rewards)
        new_steps, reused = len(rewards), 0
        if previous and previous[0].shapes == batch.shapes:  # POCA's grow with its groups
            reused, rewards = len(previous[0].trajectories), np.concatenate([previous[1], rewards])
            batch = RolloutBatch([*previous[0].trajectories, *batch.trajectories], self._length)
        old_log_probs, weights = self._proximal_policy(batch, stale=True)
        weights /= weights.mean(0)
        lambd, starts = self._lambda(batch), range(0, self._epochs, EPOCHS_PER_ESTIMATE)

        losses = []
        for epoch in starts:
            # The critic's memory moves on only once, and only past the buffer that is done with.
            critic = self._estimate(batch, carry=reused if epoch == starts[-1] else 0)
            returns = self._returns(batch, rewards, critic, lambd)
            if epoch == 0:
                first = critic.estimates[-new_steps:], returns[-new_steps:]
                if self._ppo.normalize_rewards:
                    self._popart.update(returns)
            advantages = (returns - critic.estimates[:, -1]).mean(1, keepdims=True)
            advantages = (advantages - (advantages * weights).mean(0)) / deviations(
                advantages.var()
            )
            if self._ppo.normalize_rewards:
                returns = self._popart.normalize(returns)
            targets = PPOTargets(
                old_log_probs, np.float32(advantages * weights), np.float32(returns), None
            )
            epochs = min(self._epochs - epoch, EPOCHS_PER_ESTIMATE)
            order = self._shuffled(len(batch.steps), self._optimizer.sequences, epochs)
            gather = partial(gather_minibatches, batch, targets, critic.memory)
            losses.append(self._optimizer.run_epochs(order, gather, scheduled))
        self._steer_rate(losses[-1].approximate_kl)
        return Optimized(*first, PPOLosses(*np.mean(losses, 0).tolist()))

    def _estimate(self, batch: RolloutBatch, carry: int) -> ValueEstimates:
        """Return the current critic's estimates, in the rewards' own unit."""
        critic = self._evaluator.evaluate_rollout(batch, self._signals.ignore_done, carry)
        if not self._ppo.normalize_rewards:
            return critic
        next_values = self._popart.denormalize(critic.next_values)
        next_values[batch.last_steps] *= batch.bootstraps(self._signals.ignore_done)
        estimates = self._popart.denormalize(critic.estimates)
        return critic._replace(estimates=estimates, next_values=next_values)

    def _lambda(self, batch: RolloutBatch) -> float:
        """Trust the critic sooner where every step is rewarded and no action ends an episode."""
        dense = np.count_nonzero(np.diff(batch.rewards)) > len(batch.rewards) / 2
        if "lambd" in self._chosen and dense and "terminal" not in batch.endings:
            return DENSE_LAMBDA
        return self._ppo.lambd

    @property
    def _epochs(self) -> int:
        epochs = self._ppo.num_epoch
        if "num_epoch" not in self._chosen:
            return epochs
        return max(round(epochs / self._growth), MIN_EPOCHS)

    def _steer_rate(self, kl: float) -> None:
        """Lower the learning rate while updates move the policy too far, and raise it again."""
        factor = np.clip((TARGET_KL / max(kl, 1e-9)) ** 0.25, *RATE_FACTORS)
        self._rate_scale = float(np.clip(self._rate_scale * factor, MIN_RATE_SCALE, 1))
