"""Soft actor-critic with the meanings that ML-Agents gives its settings."""

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.optimize import LoopResult
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.algorithms.sac.losses import SACLosses
from trainers.algorithms.sac.optimizer import SACMinibatch, SACOptimizer
from trainers.algorithms.sac.replay_buffer import ReplaySample
from trainers.algorithms.sac.trainer import ReplayTrainer
from trainers.specs import Array


class SACTrainer(ReplayTrainer):
    """Learns two Q-functions and a value function from one-step returns."""

    def __init__(self, context: TrainerContext) -> None:
        settings = context.settings
        network = SoftActorCritic(
            context.spec, settings.network_settings, context.rng, list(settings.signals)
        )
        super().__init__(context, network)
        self._optimizer = SACOptimizer(network, self._sac, context.use_xla)
        self.parts += [self._optimizer.adam, self._optimizer.coefficients]

    def _step(
        self, sample: ReplaySample, count: int, learning_rate: float, rng: np.random.Generator
    ) -> LoopResult:
        rewards, discounts = self._rewards(sample, count)
        continuous = self._by_step(sample.continuous)
        stack = SACMinibatch(
            observations=[self._by_sequence(each) for each in sample.observations],
            memory=self._by_sequence(sample.memory),
            masks=self._by_step(sample.masks),
            continuous=continuous,
            discrete=self._by_step(sample.discrete, np.int32),
            rewards=self._by_step(rewards),
            discounts=self._by_step(discounts),
            loss_mask=self._by_step(sample.loss_mask),
            noise=rng.standard_normal(continuous.shape, np.float32),
        )
        return self._optimizer(stack, count, learning_rate)

    def _scalars(self, means: Array) -> dict[str, float]:
        count = len(SACLosses._fields)
        losses = SACLosses(*means[:count].tolist())
        return {
            **self._signals.by_tag("Policy/{} Value", means[count + 1 :]),
            **self._optimizer.coefficients.by_tag(),
            "Losses/Policy Loss": losses.policy,
            "Losses/Value Loss": losses.value,
            "Losses/Q1 Loss": losses.q1,
            "Losses/Q2 Loss": losses.q2,
            "Policy/Entropy": means[count].item(),
        }
