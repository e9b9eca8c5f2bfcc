"""Training the dynamics models, each with early stopping on its own validation loss."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.ensemble.dataset import RealSteps
from trainers.algorithms.ensemble.models import DynamicsEnsemble
from trainers.algorithms.optimize import Adam, StepResult, minibatch_loop
from trainers.networks.layers import Tensor
from trainers.settings.behavior import EnsembleHyperparameters
from trainers.specs import Array

STACK_SIZE = 50  # gradient steps in one compiled call, after which the models are validated
VALIDATION_STEPS = 1024
# To renew a model's patience, its loss must beat its best by this share, and by this much more.
MIN_IMPROVEMENT, MARGIN = 0.01, 2e-4


class FitResult(NamedTuple):
    """How a fit ended."""

    losses: Array  # [K], on held-out steps
    no_change_loss: float  # there, of predicting no change
    steps: int


class EarlyStopping:
    """Remembers the best weights of K networks, whose variables have a first axis of K."""

    def __init__(self, variables: Sequence[keras.Variable], losses: Array, patience: int) -> None:
        self.losses = losses.copy()
        self._variables, self._patience = variables, patience
        self._best = [variable.numpy().copy() for variable in variables]
        self._waited = np.zeros(len(losses), int)

    @property
    def running(self) -> bool:
        """Whether any network has patience left."""
        return bool(self._waited.min() < self._patience)

    def record(self, losses: Array, steps: int) -> None:
        """Take the losses [K] after so many more steps. A network that has stopped is ignored."""
        better = (self._waited < self._patience) & (losses < self.losses)
        renewed = better & (losses < (1 - MIN_IMPROVEMENT) * self.losses - MARGIN)
        self._waited = np.where(renewed, 0, self._waited + steps)
        self.losses[better] = losses[better]
        for best, variable in zip(self._best, self._variables, strict=True):
            best[better] = variable.numpy()[better]

    def restore(self) -> None:
        """Put each network back to its own best."""
        for best, variable in zip(self._best, self._variables, strict=True):
            variable.assign(best)


class DynamicsOptimizer:
    """Trains the models with Adam, each on minibatches of its own."""

    def __init__(
        self, models: DynamicsEnsemble, settings: EnsembleHyperparameters, rng: np.random.Generator
    ) -> None:
        self._models, self._settings, self._rng = models, settings, rng
        self._variables = list(models.weights.values())
        self._shape = STACK_SIZE, models.count, settings.model_batch_size
        self.adam = Adam(models.weights, "ensemble/adam")
        self._run = tf.function(self._minimize, jit_compile=True, autograph=False)

    def restart(self) -> None:
        """Reinitialize the models and their optimizer."""
        self._models.restart()
        self.adam.load_state_dict({n: np.zeros_like(a) for n, a in self.adam.state_dict().items()})

    def compile(self, like: RealSteps) -> None:
        """Trace and compile, by taking no steps on blank data."""
        blank = RealSteps(*(np.zeros((1, *field.shape[1:]), field.dtype) for field in like))
        stack, validation = (
            blank.at(np.zeros(shape, int)) for shape in (self._shape, VALIDATION_STEPS)
        )
        self._run(stack, np.array(0, np.int32), validation)

    def fit(self, steps: RealSteps, stopping: Callable[[], bool]) -> FitResult:
        """Train on the steps that are not held out, and leave each model at its best."""
        settings, rng = self._settings, self._rng
        self._models.rescale(steps)
        training = np.flatnonzero(~steps.held_out)
        held_out = rng.permutation(np.flatnonzero(steps.held_out))
        validation = steps.at(np.resize(held_out, VALIDATION_STEPS))

        def train(count: int) -> Array:
            stack = steps.at(rng.choice(training, self._shape))
            return np.asarray(self._run(stack, np.array(count, np.int32), validation))

        branches = [
            EarlyStopping(branch, losses, settings.model_patience)
            for branch, losses in zip(self._models.branches, train(0), strict=True)
        ]
        taken = 0
        while taken < settings.model_max_steps and any(branch.running for branch in branches):
            if stopping():
                break
            count = min(STACK_SIZE, settings.model_max_steps - taken)
            for branch, losses in zip(branches, train(count), strict=True):
                branch.record(losses, count)
            taken += count
        for branch in branches:
            branch.restore()
        self._models.fits += 1
        no_change = self._models.no_change_losses(validation).numpy().mean(1).sum()
        return FitResult(np.sum([branch.losses for branch in branches], 0), float(no_change), taken)

    def _minimize(self, stack: RealSteps, count: Tensor, validation: RealSteps) -> Tensor:
        """Step on `count` minibatches of [STACK_SIZE, K, B]. Return validation losses [2, K]."""
        kernels = [each for name, each in self._models.weights.items() if name.endswith("kernel")]

        def step(minibatch: RealSteps) -> StepResult:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.reduce_mean(self._models.losses(minibatch), 2))
                if decay := self._settings.model_weight_decay:
                    loss += decay * tf.add_n([tf.nn.l2_loss(each) for each in kernels])
            gradients = tape.gradient(loss, self._variables)
            self.adam.apply(gradients, tf.constant(self._settings.model_learning_rate))
            return StepResult(tf.zeros(0))

        minibatch_loop(step, stack, count, 0)
        shared = RealSteps(*(tf.stack([field] * self._models.count) for field in validation))
        return tf.reduce_mean(self._models.losses(shared), 2)
