"""SAC under `hyperparameters: auto`. `docs/guides/sac.md` says what it does and why."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import OpenEpisodes, RolloutBatch, has_dense_rewards
from trainers.algorithms.optimize import LoopResult
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.algorithms.sac.auto_optimizer import (
    TAGS,
    AutoSACOptimizer,
    Noise,
    NStepMinibatch,
    UpdateParameters,
)
from trainers.algorithms.sac.distributional import DistributionalActorCritic
from trainers.algorithms.sac.replay_buffer import ReplaySample
from trainers.algorithms.sac.trainer import FEWEST_STEPS, ReplayTrainer
from trainers.networks.normalizer import deviations
from trainers.specs import Array

N_STEPS = 3
LARGEST_RETURN = 4.0  # once scaled, which leaves the critics' atoms room for better ones
STEP_DECAY = 0.999  # of a step's weight in the average return, with each later step
# A largest return is forgotten once it is this many times those of so many trajectories that paid.
OUTDATED, PAYING_PIECES = 1000, 256
PESSIMISM = 1.0
LESSON_WINDOW = 20_000  # steps. An earlier lesson's are sampled only while they are this recent.
SAVED_BYTES = 2**26  # of the replay buffer, unless the user asked to save it


class ReturnScale:
    """Tracks the largest discounted return of each signal, and whether rewards ever varied.

    An episode that bootstraps is taken to go on like the average recent step. Going by its own
    steps would make a lucky episode of two steps worth fifty times its reward.
    """

    def __init__(self, signals: RewardProviders) -> None:
        self._signals = signals
        self._open = OpenEpisodes[tuple[Array, int]]()  # return and steps so far
        self.largest = np.zeros(len(signals.names))
        self._range = np.array([1e30, -1e30])  # of the rewards' sums
        self._earned, self._endings = np.zeros((2, len(signals.names)))  # sums over recent steps
        self._recent = deque[Array](maxlen=PAYING_PIECES)  # the sizes of their returns

    @property
    def varied(self) -> bool:
        """Whether rewards have differed, counting 0 for what follows a terminal step."""
        return bool(self._range[0] < self._range[1])

    def update(self, batch: RolloutBatch, rewards: Array) -> None:
        """Take a batch's rewards [N, signals] into account."""
        totals, gammas = rewards.sum(1), self._signals.gammas
        if "terminal" in batch.endings:
            totals = np.append(totals, 0)
        self._range = np.array(
            [totals.min(initial=self._range[0]), totals.max(initial=self._range[1])]
        )
        average = self._average_return(batch, rewards)
        pieces = np.split(rewards, batch.last_steps[:-1] + 1)
        for episode, ending, piece in zip(batch.episodes, batch.endings, pieces, strict=True):
            total, steps = self._open.pop(episode, (0 * gammas, 0))
            ages = np.arange(len(piece))[::-1, None]
            total = gammas ** len(piece) * total + (gammas**ages * piece).sum(0)
            steps += len(piece)
            if ending == "horizon":
                self._open[episode] = total, steps
            else:
                goes_on = (self._signals.ignore_done | (ending == "interrupted")) & (gammas < 1)
                total = total + goes_on * gammas**steps * average
            size = np.maximum(np.abs(total), np.abs(piece).max(0))
            self.largest = np.maximum(self.largest, size)
            if piece.any():
                self._recent.append(size)
        if len(self._recent) == PAYING_PIECES:
            recent = np.max(self._recent, 0)
            outdated = (recent > 0) & (self.largest > OUTDATED * recent)
            self.largest = np.where(outdated, recent, self.largest)

    def _average_return(self, batch: RolloutBatch, rewards: Array) -> Array:
        """Return the recent rewards per ending, where a discount ends each step by 1 - gamma."""
        gammas, decay = self._signals.gammas, STEP_DECAY ** len(rewards)
        terminals = np.count_nonzero(batch.endings == "terminal") * ~self._signals.ignore_done
        self._earned = decay * self._earned + rewards.sum(0)
        self._endings = decay * self._endings + (1 - gammas) * len(rewards) + gammas * terminals
        average: Array = self._earned / np.maximum(self._endings, 1e-9)
        return average

    def state_dict(self) -> dict[str, Array]:
        """Return the extremes."""
        largest = zip(self._signals.names, self.largest[:, None], strict=True)
        return {f"returns/largest/{k}": v for k, v in largest} | {"returns/rewards": self._range}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self.largest = np.hstack([arrays[f"returns/largest/{k}"] for k in self._signals.names])
        self._range = arrays["returns/rewards"]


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
        self._n_steps = N_STEPS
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
        # Longer returns spread a rare reward or a fall sooner, but are of older policies' actions.
        continuing = has_dense_rewards(batch.trajectories) and not self._can_terminate
        self._n_steps = 1 if continuing and not self.network.memory_size else N_STEPS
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
        # Where an agent can fall, overrating an action is costly. Elsewhere, caution only keeps
        # it from exploring (Lee et al., 2025, SimbaV2).
        cautious = self._can_terminate and not self._context.spec.actions.branches
        units *= self._scale.largest > 0  # a signal that has paid nothing has no say
        # Until rewards vary there is nothing to exploit, so the policy stays as random as it can.
        parameters = UpdateParameters(
            learning_rate, units, PESSIMISM if cautious else 0.5, self._scale.varied
        )
        return self._optimizer(stack, count, parameters)

    def _scalars(self, means: Array) -> dict[str, float]:
        losses, values = dict(zip(TAGS, means.tolist(), strict=False)), means[len(TAGS) :]
        return (
            losses | self._signals.by_tag("Policy/{} Value", values) | self._coefficients.by_tag()
        )
