"""PPO under `hyperparameters: auto`. What it adapts is decided in `rules.py`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.evaluator import ValueEstimates
from trainers.algorithms.ppo import rules
from trainers.algorithms.ppo.exploration import Novelty, RewardEvents, entropy_shares
from trainers.algorithms.ppo.losses import LossOptions, PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import ScheduledValues
from trainers.algorithms.ppo.reuse import ReusedSteps
from trainers.algorithms.ppo.scaling import PopArt
from trainers.algorithms.ppo.trainer import OptimizeResult, PPOTrainer, gather_minibatches
from trainers.events import Updated
from trainers.networks.actor_critic import OnPolicyNetwork
from trainers.networks.normalizer import deviations
from trainers.networks.transfer import LOG_SIGMA
from trainers.policies.snapshot import Exploration
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

SHORT_LAMBDA, MAX_LAMBDA = 0.7, 0.995
NOISE_PERSISTENCE = 0.7  # while no reward has been seen
# In self-play, copies of one policy play the same few games, and never learn to answer the rest.
RANDOM_OPENING = 0.6
MIN_EPOCHS = 2
UNITLESS_SIGNALS = "curiosity", "rnd", "gail"
MODEL_EPOCHS = 3  # of the reward signals' models, as in ML-Agents
STEERING = 4  # stored runs have this many of the state's fields in one array, and the rest by name
BARRIER_WEIGHT, SATURATION_WEIGHT = 0.3, 0.02  # of the losses that keep every action possible
# At its full weight, the value loss would shape a shared image encoder at the policy's expense.
SHARED_ENCODER_CRITIC_WEIGHT = 0.1


class AutoPPOTrainer(PPOTrainer):
    """Learns from the last few buffers, and explores for as long as rewards are rare.

    It adapts what `auto` chose and never what the user gave. Nothing depends on the clock.
    """

    normalizes_first = True  # the proximal policy is computed afresh, with the new statistics
    _returns_span_cuts = True

    def __init__(self, context: TrainerContext, network: OnPolicyNetwork) -> None:
        self._chosen = context.choices.get("hyperparameters", {}).keys()
        super().__init__(context, network)
        settings, names = context.settings, self._signals.names
        self._popart, self._events = PopArt(network.value_heads, len(names)), RewardEvents()
        self._actions = context.spec.actions.continuous + len(context.spec.actions.branches)
        self._state, self._step = rules.State(), 0
        self._kl: float | None = None
        self._model_epochs = min(self._ppo.num_epoch, MODEL_EPOCHS)
        self._reused = ReusedSteps()
        self.parts += [self._popart, self._events, self]

        # Demonstrations say what is better at every step, so they leave nothing to search for.
        self._is_guided = bool(
            settings.behavioral_cloning or "gail" in names or "extrinsic" not in names
        )
        self._novelty = None
        if names == ["extrinsic"] and not self._is_guided:
            self._novelty = Novelty(context, network)
            self.parts.append(self._novelty.model)

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer, and size the next one."""
        self._step = step
        if chosen := self._context.choices.get("reward_signals", {}).get("extrinsic"):
            own = np.equal(self._signals.names, "extrinsic")
            highest = rules.discount(self._state, step, self._actions)
            self._signals.gammas[own] = min(chosen["gamma"], highest)
        report = super().update(trajectories, step)
        adapted = self._signals.by_tag("Policy/{} Gamma", self._signals.gammas) | {
            "Policy/Buffer Size": self.update_interval,
            "Policy/Lambda": self._lambda,
            "Policy/Epochs": self._epochs,
            "Policy/Exploration": self._state.exploration,
        }
        return replace(report, scalars={**report.scalars, **adapted})

    def state_dict(self) -> dict[str, Array]:
        """Return the rules' state."""
        steering, named = self._state[:STEERING], rules.State._fields[STEERING:]
        return {"auto/steering": np.array(steering)} | {
            f"auto/rules/{name}": np.array(getattr(self._state, name), float) for name in named
        }

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore it, and forget the recent buffers, which may have spoiled an update."""
        named = (float(arrays[f"auto/rules/{name}"]) for name in rules.State._fields[STEERING:])
        self._enter(rules.State(*arrays["auto/steering"].tolist(), *named))
        self._reused.clear()
        self._kl = None

    def _loss_options(self) -> LossOptions:
        sensors = self._context.spec.observations
        shares_encoder = self._ppo.shared_critic and any(each.kind == "image" for each in sensors)
        clips = self.network.settings.scale_actions
        return LossOptions(
            barrier_weight=BARRIER_WEIGHT if "beta" in self._chosen else 0,
            saturation_weight=SATURATION_WEIGHT if clips and "beta" in self._chosen else 0,
            critic_weight=SHARED_ENCODER_CRITIC_WEIGHT if shares_encoder else 1,
        )

    def _enter(self, state: rules.State) -> None:
        self._state = state
        opening = RANDOM_OPENING if self._context.settings.self_play else 0
        self.network.exploration = Exploration(NOISE_PERSISTENCE * state.exploration, opening)
        self.network.normalizer.is_frozen = bool(state.solved)
        if "buffer_size" in self._chosen:
            self.update_interval = round(self._ppo.buffer_size * state.growth)

    @property
    def _epochs(self) -> int:
        """Fewer passes over a larger buffer keep an update from growing as fast."""
        if "num_epoch" not in self._chosen:
            return self._ppo.num_epoch
        return max(round(self._ppo.num_epoch / self._state.growth), MIN_EPOCHS)

    @property
    def _lambda(self) -> float:
        """A higher λ relies less on the critic."""
        unobserved = self._state.unobserved if "lambd" in self._chosen else 0
        return self._ppo.lambd + unobserved * (MAX_LAMBDA - self._ppo.lambd)

    def _optimize(
        self, batch: RolloutBatch, rewards: Array, scheduled: ScheduledValues
    ) -> OptimizeResult:
        new, new_steps = batch, slice(-len(rewards), None)
        self._reused.add(new, rewards, int(self._state.buffers))
        batch, rewards = self._reused.joined(self._length)
        critic, log_probs = self._evaluate(batch)
        returns = self._returns(batch, rewards, critic, self._lambda)
        events = self._events.count(new.trajectories)
        signal_weights = self._signal_weights  # after counting, which finds the largest reward
        advantages = self._advantages(batch, rewards, critic, returns) @ signal_weights
        values = critic.estimates[new_steps, 0] @ signal_weights
        factors = self._adapt(new, events, advantages, returns @ signal_weights, values)

        advantages /= deviations(np.square(self._state.advantage_scale))
        if self._novelty and self._state.exploration:
            advantages += self._state.exploration * self._novelty.advantages(batch)
            advantages /= max(advantages.std(), 1)
            order = self._shuffled(len(new.rewards), self._ppo.batch_size, epochs=1)
            self._novelty.learn(new, order)

        old_log_probs, weights = self._proximal_policy(batch, log_probs)
        weights /= weights.mean(0)
        advantages = (advantages[:, None] - (advantages[:, None] * weights).mean(0)) * weights
        value_targets = returns
        if self._ppo.normalize_rewards:
            self._popart.update(returns)
            value_targets = self._popart.normalize(returns)
        targets = PPOTargets(old_log_probs, np.float32(advantages), np.float32(value_targets), None)

        with self._steered_deviation(factors):
            losses, applied = self._minimize(batch, targets, critic.memory, scheduled, factors)
        self._kl = losses.approximate_kl
        return OptimizeResult(critic.estimates[new_steps], returns[new_steps], losses, applied)

    def _adapt(
        self, new: RolloutBatch, events: int, advantages: Array, returns: Array, values: Array
    ) -> rules.Factors:
        """Give the rules their measurements, and enter the state that they return.

        `values` are of the new steps, which are the last of the `returns`.
        """
        seen = rules.Measurements(
            position=self._context.position(),
            self_play=self._context.settings.self_play is not None,
            convolves=self.network.settings.convolves(self._context.spec),
            actions=self._actions,
            step=self._step,
            first_buffer=self._ppo.buffer_size,
            events=len(new.rewards) if self._is_guided else events,
            endings=int(np.sum(new.endings != "horizon")),
            terminations=int(np.sum(new.endings == "terminal")),
            steps=len(new.rewards),
            paid_share=float(np.mean(new.rewards > 0)),
            entropies=entropy_shares(self.network, new),
            advantage_std=float(advantages.std()),
            returns=returns,
            kl=self._kl,
            residual_variance=float(np.var(returns[-len(values) :] - values)),
            return_variance=float(np.var(returns[-len(values) :])),
        )
        state, factors = rules.adapt(self._state, seen)
        self._enter(state)
        return factors

    @contextmanager
    def _steered_deviation(self, factors: rules.Factors) -> Iterator[None]:
        """After the gradient steps inside, hold the Gaussians at their floor, and anneal them.

        One that began below its floor, as in an imported policy, is left free.
        """
        if "beta" not in self._chosen or not self.network.spec.actions.continuous:
            yield
            return
        log_sigma = self.network.trainable[LOG_SIGMA]
        floor = factors.deviation_floor * np.exp(self.network.settings.initial_log_sigma)
        before = np.exp(log_sigma.numpy())
        floor = np.where(before < 0.99 * floor, 0, np.minimum(before, floor))
        yield
        log_sigma.assign(np.log(np.maximum(np.exp(log_sigma.numpy()), floor) * factors.deviation))

    def _minimize(
        self,
        batch: RolloutBatch,
        targets: PPOTargets,
        critic_memory: Array,
        scheduled: ScheduledValues,
        factors: rules.Factors,
    ) -> tuple[PPOLosses, ScheduledValues]:
        """Take the gradient steps, with the factors applied to the values that `auto` chose."""
        rate = factors.learning_rate if "learning_rate" in self._chosen else 1
        adapts_critic = {"learning_rate", "critic_learning_rate"} <= self._chosen
        critic_rate = factors.critic_learning_rate if adapts_critic else 1
        betas = factors.betas if "beta" in self._chosen else 1.0
        scheduled = scheduled._replace(learning_rate=scheduled.learning_rate * rate)
        order = self._shuffled(len(batch.steps), self._optimizer.sequences, self._epochs)
        gather = partial(gather_minibatches, batch, targets, critic_memory)
        losses = self._optimizer.run_epochs(order, gather, scheduled, critic_rate / rate, betas)
        return losses, scheduled._replace(beta=scheduled.beta * float(np.mean(betas)))

    @property
    def _signal_weights(self) -> Array:
        """What each signal's advantages are multiplied by [S].

        The strength of curiosity, RND and GAIL is relative to the game's largest reward, so its
        unit does not matter. Before the first event, the game's advantages are the critic's error.
        """
        names, unit = self._signals.names, self._events.largest
        if not unit or "extrinsic" not in names:
            return np.array([float(name != "extrinsic") for name in names])
        return np.array([unit if name in UNITLESS_SIGNALS else 1.0 for name in names])

    def _evaluate(self, batch: RolloutBatch) -> tuple[ValueEstimates, Array]:
        """Return the current critic's estimates, in the rewards' own unit, and the log-probs.

        Its memory moves on only past the trajectories that will not be back.
        """
        ignore_done, carry = self._signals.ignore_done, self._reused.expiring
        critic, log_probs = self._evaluator.evaluate_with_policy(batch, ignore_done, carry)
        if not self._ppo.normalize_rewards:
            return critic, log_probs
        next_values = self._popart.denormalize(critic.next_values)
        next_values[batch.last_steps] *= batch.bootstraps(ignore_done)
        estimates = self._popart.denormalize(critic.estimates)
        return critic._replace(estimates=estimates, next_values=next_values), log_probs

    def _advantages(
        self, batch: RolloutBatch, rewards: Array, critic: ValueEstimates, returns: Array
    ) -> Array:
        """Return advantages [N, signals] that mix GAE at a long and a short λ.

        The short one has less noise and the long one less bias, and games differ in which they
        need.
        """
        baselines = critic.estimates[:, -1]
        advantages: Array = returns - baselines
        if "lambd" in self._chosen and (weight := rules.short_weight(self._state)):
            short = self._returns(batch, rewards, critic, SHORT_LAMBDA) - baselines
            short *= advantages.std(0) / deviations(short.var(0))
            advantages += weight * (short - advantages)
        return advantages
