"""PPO under `hyperparameters: auto`. `docs/guides/auto.md` gives the evidence for each part."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch, has_dense_rewards
from trainers.algorithms.evaluator import ValueEstimates
from trainers.algorithms.ppo.losses import PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import ScheduledValues
from trainers.algorithms.ppo.scaling import PopArt
from trainers.algorithms.ppo.trainer import OptimizeResult, PPOTrainer, gather_minibatches
from trainers.events import Updated
from trainers.networks.actor_critic import OnPolicyNetwork
from trainers.networks.normalizer import deviations
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

BUFFERS_REUSED = 3  # beside the new one
SHORT_LAMBDA, SHORT_WEIGHT = 0.7, 0.3
# For a dense-reward task that no action can end. The gradient's noise grows with the discount's
# horizon and the number of actions, so their product is fixed at first, and grows with the buffer.
CONTINUING_SHORT_WEIGHT, HORIZON_TIMES_ACTIONS, FIRST_HORIZONS = 0.7, 300, (10, 100)
ADVANTAGE_DECAY = 0.92  # the most that the advantages' scale falls by in an epoch
NOISE_SHARE = 0.005  # of the returns' size. Smaller advantages are mostly the critic's error.
# Where the best return is near 0, that error is a share of what the returns have shrunk by.
SHRINKAGE_SHARE, PEAK_DECAY = 0.03, 0.9995
TARGET_KL = 0.04  # of an update
RATE_FACTORS = 0.7, 1.2  # the most that one update changes the learning rate by
MIN_RATE_SCALE = 0.02
GROWTH_BUFFERS = 400  # after this many first buffers' worth of steps, a buffer is √2 as large
MAX_GROWTH = 8
MAX_LOG_SIGMA_RISE = 0.3
MODEL_EPOCHS = 3  # of the reward signals' models, as in ML-Agents


class AutoPPOTrainer(PPOTrainer):
    """Learns from the last few buffers, with advantages that are estimated anew in each epoch.

    It adapts what `auto` chose and never what the user gave. Nothing depends on the clock or on
    `max_steps`.
    """

    normalizes_first = True  # the proximal policy is computed afresh, with the new statistics
    _returns_span_cuts = True

    def __init__(self, context: TrainerContext, network: OnPolicyNetwork) -> None:
        super().__init__(context, network)
        self._chosen = context.choices.get("hyperparameters", {}).keys()
        self._popart = PopArt(network.value_heads, len(self._signals.names))
        self._chose_gamma = bool(context.choices.get("reward_signals", {}).get("extrinsic"))
        actions = context.spec.actions.continuous + len(context.spec.actions.branches)
        self._first_horizon = np.clip(HORIZON_TIMES_ACTIONS / actions, *FIRST_HORIZONS)
        self._rate_scale, self._advantage_scale, self._peak_size = 1.0, 0.0, 0.0
        self._can_terminate = self._continuing = False
        self._epochs = self._ppo.num_epoch
        self._model_epochs = min(self._epochs, MODEL_EPOCHS)
        self._recent: deque[tuple[Sequence[Trajectory], Array]] = deque(maxlen=BUFFERS_REUSED + 1)
        self._shapes: list[tuple[int, ...]] = []
        self.parts += [self._popart, self]

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer, and size the next one."""
        # Later gains are smaller, so they need more data to stand out from the noise.
        growth = min((1 + step / self._ppo.buffer_size / GROWTH_BUFFERS) ** 0.5, MAX_GROWTH)
        self._can_terminate |= any(each.ending == "terminal" for each in trajectories)
        self._continuing = has_dense_rewards(trajectories) and not self._can_terminate
        if self._chose_gamma and (own := self._context.settings.signals.get("extrinsic")):
            gamma = 1 - 1 / (self._first_horizon * growth**2) if self._continuing else 1
            self._signals.gammas[self._signals.names.index("extrinsic")] = min(gamma, own.gamma)
        if "num_epoch" in self._chosen:
            self._epochs = max(round(self._ppo.num_epoch / growth), 1)
        if "buffer_size" in self._chosen:
            self.update_interval = round(self._ppo.buffer_size * growth)
        report = super().update(trajectories, step)
        adapted = self._signals.by_tag("Policy/{} Gamma", self._signals.gammas)
        adapted |= {"Policy/Buffer Size": self.update_interval, "Policy/Epochs": self._epochs}
        return replace(report, scalars={**report.scalars, **adapted})

    def state_dict(self) -> dict[str, Array]:
        """Return the scales that it adapts, and whether episodes can terminate."""
        state = self._rate_scale, self._advantage_scale, self._peak_size, self._can_terminate
        return {"auto/steering": np.array(state)}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore those, and forget the recent buffers, which may have spoiled an update."""
        *scales, can_terminate = arrays["auto/steering"].tolist()
        self._rate_scale, self._advantage_scale, self._peak_size = scales
        self._can_terminate = bool(can_terminate)
        self._recent.clear()

    def _schedule(self, batch: RolloutBatch, step: int) -> ScheduledValues:
        scheduled = super()._schedule(batch, step)
        if "learning_rate" in self._chosen:
            scheduled = scheduled._replace(learning_rate=scheduled.learning_rate * self._rate_scale)
        if "beta" in self._chosen and self._explores_enough():
            scheduled = scheduled._replace(beta=0)
        return scheduled

    def _explores_enough(self) -> bool:
        """Return whether Gaussian actions can do without the entropy bonus.

        In a continuing task every step tells what is better. With no reward at all, the bonus
        would raise the deviation for ever.
        """
        network = self.network
        if not network.spec.actions.continuous:
            return False
        log_sigma = network.trainable["actor/head/log_sigma"].numpy().mean()
        wide = log_sigma > network.settings.initial_log_sigma + MAX_LOG_SIGMA_RISE
        return bool(wide or (self._continuing and not network.spec.actions.branches))

    def _optimize(
        self, batch: RolloutBatch, rewards: Array, scheduled: ScheduledValues
    ) -> OptimizeResult:
        new = slice(-len(rewards), None)
        batch, rewards, expiring = self._with_recent(batch, rewards)
        old_log_probs, weights = self._proximal_policy(batch, stale=True)
        weights /= weights.mean(0)
        losses = []
        for epoch in range(self._epochs):
            # The critic's memory moves on only once, past the trajectories that will not be back.
            critic = self._estimate(batch, carry=expiring if epoch == self._epochs - 1 else 0)
            returns = self._returns(batch, rewards, critic, self._ppo.lambd)
            advantages = self._advantages(batch, rewards, critic, returns)[:, None]
            advantages = (advantages - (advantages * weights).mean(0)) * weights
            if epoch == 0:
                before = critic.estimates[new], returns[new]
                applied, critic_factor = self._scaled_by_advantages(
                    scheduled, float(advantages.std())
                )
            if self._ppo.normalize_rewards:
                if epoch == 0:
                    self._popart.update(returns)
                returns = self._popart.normalize(returns)
            targets = PPOTargets(old_log_probs, np.float32(advantages), np.float32(returns), None)
            order = self._shuffled(len(batch.steps), self._optimizer.sequences, epochs=1)
            gather = partial(gather_minibatches, batch, targets, critic.memory)
            losses.append(self._optimizer.run_epochs(order, gather, applied, critic_factor))
        self._adapt_learning_rate(losses[-1].approximate_kl)
        return OptimizeResult(*before, PPOLosses(*np.mean(losses, 0).tolist()), applied)

    def _scaled_by_advantages(
        self, scheduled: ScheduledValues, advantage_std: float
    ) -> tuple[ScheduledValues, float]:
        """Shrink the policy's rate and entropy bonus along with the scaled advantages' deviation.

        Adam's steps would otherwise keep their size, and carry a solved task's policy away. Also
        return the factor that leaves the critic's rate unshrunk, and unadapted if it was given.
        """
        share = min(max(advantage_std, MIN_RATE_SCALE), 1)
        if "beta" in self._chosen:
            scheduled = scheduled._replace(beta=scheduled.beta * share)
        if "learning_rate" not in self._chosen:
            return scheduled, 1
        rate_scale = 1 if "critic_learning_rate" in self._chosen else self._rate_scale
        applied = scheduled._replace(learning_rate=scheduled.learning_rate * share)
        return applied, 1 / (share * rate_scale)

    def _with_recent(self, batch: RolloutBatch, rewards: Array) -> tuple[RolloutBatch, Array, int]:
        """Join a buffer to the recent ones, and count the trajectories in their last update."""
        if batch.shapes != self._shapes:  # POCA's grow with its groups
            self._shapes = batch.shapes
            self._recent.clear()
        self._recent.append((batch.trajectories, rewards))
        buffers, all_rewards = zip(*self._recent, strict=True)
        joined = RolloutBatch([each for buffer in buffers for each in buffer], self._length)
        expiring = len(buffers[0]) if len(buffers) > BUFFERS_REUSED else 0
        return joined, np.concatenate(all_rewards), expiring

    def _estimate(self, batch: RolloutBatch, carry: int) -> ValueEstimates:
        """Return the current critic's estimates, in the rewards' own unit."""
        critic = self._evaluator.evaluate_rollout(batch, self._signals.ignore_done, carry)
        if not self._ppo.normalize_rewards:
            return critic
        next_values = self._popart.denormalize(critic.next_values)
        next_values[batch.last_steps] *= batch.bootstraps(self._signals.ignore_done)
        estimates = self._popart.denormalize(critic.estimates)
        return critic._replace(estimates=estimates, next_values=next_values)

    def _advantages(
        self, batch: RolloutBatch, rewards: Array, critic: ValueEstimates, returns: Array
    ) -> Array:
        """Return scaled advantages [N] that mix GAE at a long and a short λ.

        The short one has less noise and the long one less bias, and games differ in which they
        need. The scale falls slowly and has a floor, so a solved task's advantages, which are
        noise, make small steps.
        """
        baselines = critic.estimates[:, -1]
        advantages: Array = (returns - baselines).mean(1)
        if "lambd" in self._chosen:
            short = (self._returns(batch, rewards, critic, SHORT_LAMBDA) - baselines).mean(1)
            short *= advantages.std() / deviations(short.var())
            weight = CONTINUING_SHORT_WEIGHT if self._continuing else SHORT_WEIGHT
            advantages += weight * (short - advantages)
        size = float(np.abs(returns).mean())
        self._peak_size = max(PEAK_DECAY * self._peak_size, size)
        noise = max(NOISE_SHARE * size, SHRINKAGE_SHARE * (self._peak_size - size))
        self._advantage_scale = max(
            advantages.std(), ADVANTAGE_DECAY * self._advantage_scale, noise
        )
        advantages /= deviations(np.square(self._advantage_scale))
        return advantages

    def _adapt_learning_rate(self, kl: float) -> None:
        """Lower the learning rate while updates move the policy too far, and raise it again."""
        factor = np.clip((TARGET_KL / max(kl, 1e-9)) ** 0.25, *RATE_FACTORS)
        self._rate_scale = float(np.clip(self._rate_scale * factor, MIN_RATE_SCALE, 1))
