"""The compiled loop of gradient steps that both kinds of SAC run, and the entropy coefficients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import (
    Adam,
    LoopResult,
    Nest,
    StepResult,
    minibatch_loop,
    variables_in,
)
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.algorithms.sac.distributional import DistributionalActorCritic
from trainers.networks.layers import Tensor
from trainers.settings.behavior import SACHyperparameters
from trainers.specs import ActionSpec, Array

LOG_ZERO = -1e9  # finite, and too large for a gradient step to move


class EntropyCoefficients:
    """The temperatures (alpha): one for each branch, then one for all continuous actions.

    They are outside the network, so that `initialize_from` does not copy them.
    """

    NAME = "log_entropy_coefficients"

    def __init__(self, actions: ActionSpec, initial: float) -> None:
        self._actions = actions
        count = len(actions.branches) + bool(actions.continuous)
        log = math.log(initial) if initial else LOG_ZERO
        self.logs = keras.Variable(np.full(count, log), dtype="float32")

    def by_tag(self) -> dict[str, float]:
        """Label the coefficients for TensorBoard."""
        values, branches, tags = np.exp(self.logs.numpy()), len(self._actions.branches), {}
        if branches:
            tags["Policy/Discrete Entropy Coeff"] = float(values[:branches].mean())
        if self._actions.continuous:
            tags["Policy/Continuous Entropy Coeff"] = float(values[-1])
        return tags

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of their logarithms."""
        return {self.NAME: self.logs.numpy()}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self.logs.assign(arrays[self.NAME])


class UpdateParameters(NamedTuple):
    """What may change between updates without compiling again. Only `auto` reads the last three."""

    learning_rate: Tensor
    tunes_entropy: Tensor = True  # false freezes the entropy coefficients
    units: Tensor = 1.0  # [S], each signal's return that its critics call 1
    pessimism: Tensor = 1.0  # the lower critic's weight: 1 for the minimum, 0.5 for the mean
    exploration: Tensor = 1.0  # a factor on the entropy coefficients


class LastStepDetails(NamedTuple):
    """From the last gradient step, for TensorBoard. The arrays [N] are for the first signal."""

    gradients: dict[str, Tensor]
    advantages: Tensor
    q_values: Tensor
    q_targets: Tensor


class SACOptimizer(ABC):
    """Steps the actor, the critics and the entropy coefficients, and moves the targets after them.

    A subclass supplies the gradients. It reports `metrics` numbers, then one for each signal.
    """

    weight_decay = 0.0  # of the kernels, as in AdamW
    coefficient_speed = 1.0  # a factor on the entropy coefficients' learning rate

    def __init__(
        self,
        network: SoftActorCritic | DistributionalActorCritic,
        settings: SACHyperparameters,
        metrics: int,
        use_xla: bool,
    ) -> None:
        self.coefficients = EntropyCoefficients(network.spec.actions, settings.init_entcoef)
        self._actor = variables_in(network, "actor")
        self._critics = variables_in(network, *network.CRITICS)
        self._logs = {self.coefficients.NAME: self.coefficients.logs}
        self._variables = self._actor | self._critics | self._logs
        self.adam = Adam(self._variables)
        self._length, self._metrics = network.settings.sequence_length, metrics
        self._update_target = partial(network.update_target, settings.tau)
        self._loop = tf.function(self._minimize, jit_compile=use_xla, autograph=False)

    def __call__(self, stack: Nest, count: int, parameters: UpdateParameters) -> LoopResult:
        """Take a step on each of the first `count` minibatches. Extras are `LastStepDetails`."""
        parameters = UpdateParameters(*(np.array(each, np.float32) for each in parameters))
        result: LoopResult = self._loop(stack, np.array(count, np.int32), parameters)
        return result

    @abstractmethod
    def _differentiate(self, minibatch: Nest, parameters: UpdateParameters) -> StepResult:
        """Return a minibatch's metrics, and `LastStepDetails` with every variable's gradient."""

    def _minimize(self, stack: Nest, count: Tensor, parameters: UpdateParameters) -> LoopResult:
        variables, rate = self._variables, parameters.learning_rate
        coefficient_rate = rate * self.coefficient_speed * parameters.tunes_entropy
        rates = [coefficient_rate if name in self._logs else rate for name in variables]

        def step(minibatch: Nest) -> StepResult:
            result = self._differentiate(minibatch, parameters)
            self.adam.apply([result.extras.gradients[name] for name in variables], rates)
            self._update_target()
            return result

        _, steps, signals = stack.rewards.shape
        gradients = {name: tf.zeros(v.shape) for name, v in variables.items()}
        blank = LastStepDetails(gradients, *[tf.zeros(steps)] * 3)
        result = minibatch_loop(step, stack, count, self._metrics + signals, blank)
        if self.weight_decay:  # once, for all the steps
            decay = (1 - rate * self.weight_decay) ** tf.cast(count, tf.float32)
            for name, variable in variables.items():
                if name.endswith("kernel"):
                    variable.assign(variable * decay)
        return result
