"""K dynamics models as one batched network, each fitted until its own validation loss stalls."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.ensemble.dataset import RealSteps
from trainers.algorithms.optimize import Adam, StepResult, minibatch_loop
from trainers.networks.layers import ACTIVATIONS, LayerBuilder, Tensor
from trainers.settings.behavior import EnsembleHyperparameters
from trainers.specs import Array

PREFIX = "ensemble/models/"
REWARDS = 2  # outputs after the change: the reward if play goes on, and if it ends
ENDING_UNITS = 32
TINY = 1e-6
OUTPUT_GAIN = 0.1
EDGE = 0.25  # a state is clearly out of bounds by this share of a usual step's change
EDGE_GAIN = 10.0  # lets the few endings seen raise the log-odds quickly

STACK_SIZE = 50  # gradient steps in one compiled call, after which the models are validated
VALIDATION_STEPS = 1024
# To renew a model's patience, its loss must beat its best by this share, and by this much more.
MIN_IMPROVEMENT, MARGIN = 0.01, 2e-4


class Prediction(NamedTuple):
    """What each model expects of N steps of its own."""

    next_states: Tensor  # [K, N, S]
    rewards: Tensor  # [K, N]
    endings: Tensor  # [K, N], the probability that the step is terminal


class Scales(NamedTuple):
    """Statistics of the dataset. An input is a state and then an action."""

    mean: Tensor  # [S + A], of the inputs
    deviation: Tensor  # [S + A]
    low: Tensor  # [S + A]
    high: Tensor  # [S + A]
    floor: Tensor  # [S], the bounds within which play has gone on, held-out steps aside
    ceiling: Tensor  # [S]
    whole: Tensor  # [S], 1.0 for what has only ever been a whole number, such as a mask
    change: Tensor  # [S], the root mean square
    reward_means: Tensor  # [2], where play went on and where it ended
    reward_deviation: Tensor  # about those
    ending_odds: Tensor  # as log-odds


def measure_scales(steps: RealSteps) -> Scales:
    """Return the statistics of steps, of which at least one is not held out."""
    used = ~steps.held_out
    alive = np.concatenate([steps.states[used], steps.next_states[used & ~steps.ended]])
    states = np.concatenate([steps.states, steps.next_states[steps.last]])
    inputs = np.concatenate([steps.states, steps.actions], 1)
    deviation = inputs.std(0, dtype=np.float64)
    changes = np.square(steps.next_states - steps.states, dtype=np.float64)
    rate = np.clip(steps.ended.mean(), TINY, 1 - TINY)
    kinds = steps.ended.astype(np.intp)
    means = np.bincount(kinds, steps.rewards, 2) / np.maximum(np.bincount(kinds, minlength=2), 1)
    return Scales(
        mean=inputs.mean(0, dtype=np.float64),
        deviation=np.where(deviation > TINY, deviation, 1),
        low=np.append(states.min(0), steps.actions.min(0)),
        high=np.append(states.max(0), steps.actions.max(0)),
        floor=alive.min(0),
        ceiling=alive.max(0),
        whole=(states == states.round()).all(0),
        change=np.maximum(np.sqrt(changes.mean(0)), TINY),
        reward_means=means,
        reward_deviation=max((steps.rewards - means[kinds]).std(), TINY),
        ending_odds=np.log(rate / (1 - rate)),
    )


class EnsembleMLP:
    """K dense networks of one shape, each with weights of its own."""

    def __init__(self, layers: LayerBuilder, count: int, widths: Sequence[int]) -> None:
        self._layers = [
            (
                layers.variable(f"dense_{index}/kernel", np.zeros((count, inputs, units))),
                layers.variable(f"dense_{index}/bias", np.zeros((count, 1, units))),
            )
            for index, (inputs, units) in enumerate(pairwise(widths))
        ]
        self.variables = [variable for layer in self._layers for variable in layer]

    def randomize(self, rng: np.random.Generator) -> None:
        """Draw new weights, for outputs near zero."""
        for index, (kernel, bias) in enumerate(self._layers, 1):
            gain = OUTPUT_GAIN if index == len(self._layers) else 1
            kernel.assign(rng.normal(0, gain / np.sqrt(kernel.shape[1]), kernel.shape))
            bias.assign(np.zeros(bias.shape))

    def __call__(self, values: Tensor) -> Tensor:
        """Map inputs [K, N, first width] to outputs [K, N, last width]."""
        for index, (kernel, bias) in enumerate(self._layers):
            values = tf.matmul(ACTIVATIONS["swish"](values) if index else values, kernel) + bias
        return values


class DynamicsEnsemble:
    """Maps a normalized state and action to the change of state, the reward and the ending.

    Endings are rare, so they are overfitted long before the rest is learned. Each model therefore
    has two `branches` that stop apart: one for the change and the reward, and one for the ending.
    Many games end when some number passes a limit, which a network cannot tell from a few
    examples. So its logit also has a weight for each number's leaving the bounds seen in play.
    Outputs of zero stand for no change, the mean reward and the usual rate of endings.
    """

    def __init__(
        self,
        states: int,
        actions: int,
        masks: int,
        settings: EnsembleHyperparameters,
        rng: np.random.Generator,
    ) -> None:
        self.count, self.fits = settings.num_models, 0
        self.stage = 0  # the curriculum's, of the steps that they learn from
        self._states, self._rng = states, rng
        self._is_mask = (np.arange(states) >= states - masks).astype(np.float32)
        inputs, hidden = states + actions, [settings.model_hidden_units] * settings.model_num_layers
        layers = LayerBuilder(rng, PREFIX)
        self._change, self._ending, self._edges = (
            EnsembleMLP(layers.within(name), self.count, widths)
            for name, widths in (
                ("change", [inputs, *hidden, states + REWARDS]),
                ("ending", [inputs, ENDING_UNITS, 1]),
                ("edges", [states, 1]),
            )
        )
        self.branches = self._change.variables, self._ending.variables + self._edges.variables
        self.weights = dict(layers.variables)
        shapes = [*[(inputs,)] * 4, *[(states,)] * 4, (REWARDS,), (), ()]
        named = zip(Scales._fields, shapes, strict=True)
        self.scales = Scales(*(layers.variable(n, np.ones(s), trainable=False) for n, s in named))
        self._variables = layers.variables
        self.restart()

    def restart(self) -> None:
        """Reinitialize each model with random weights of its own."""
        self.fits = 0
        for network in self._change, self._ending, self._edges:
            network.randomize(self._rng)

    def rescale(self, steps: RealSteps) -> None:
        """Take the scales and ranges from these steps."""
        for variable, value in zip(self.scales, measure_scales(steps), strict=True):
            variable.assign(np.float32(value))

    def predict(self, states: Tensor, actions: Tensor) -> Prediction:
        """Take a step from states [K, N, S] with actions [K, N, A], within the range seen."""
        scales, size = self.scales, self._states
        inputs = self._normalized(states, actions)
        change, rewards = tf.split(self._change(inputs), [size, REWARDS], -1)
        next_states = states + change * scales.change
        next_states += tf.stop_gradient(tf.round(next_states) - next_states) * scales.whole
        endings = tf.sigmoid(self._ending_logits(inputs, next_states) + scales.ending_odds)
        rewards = rewards * scales.reward_deviation + scales.reward_means
        return Prediction(
            tf.clip_by_value(next_states, scales.low[:size], scales.high[:size]),
            _mix(rewards, endings),
            endings,
        )

    def losses(self, steps: RealSteps) -> Tensor:
        """Return each branch's loss [2, K, N], each model on steps [K, N] of its own."""
        inputs = self._normalized(steps.states, steps.actions)
        return self._losses(
            self._change(inputs), self._ending_logits(inputs, steps.next_states), steps
        )

    def no_change_losses(self, steps: RealSteps) -> Tensor:
        """Return each branch's loss [2, N] for predicting no change."""
        return self._losses(tf.zeros([1, self._states + REWARDS]), tf.zeros(1), steps)

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of the weights, scales, stage and number of fits since a restart."""
        variables = {name: np.asarray(v.numpy()) for name, v in self._variables.items()}
        counts = {f"{PREFIX}fits": np.array(self.fits), f"{PREFIX}stage": np.array(self.stage)}
        return variables | counts

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        for name, variable in self._variables.items():
            variable.assign(arrays[name])
        self.fits, self.stage = arrays[f"{PREFIX}fits"].item(), arrays[f"{PREFIX}stage"].item()

    def _normalized(self, states: Tensor, actions: Tensor) -> Tensor:
        scales = self.scales
        inputs = tf.clip_by_value(tf.concat([states, actions], -1), scales.low, scales.high)
        return (inputs - scales.mean) / scales.deviation

    def _ending_logits(self, inputs: Tensor, next_states: Tensor) -> Tensor:
        scales = self.scales
        beyond = tf.abs(next_states - tf.clip_by_value(next_states, scales.floor, scales.ceiling))
        outside = EDGE_GAIN * tf.tanh(beyond / (EDGE * scales.change))
        return tf.squeeze(self._ending(inputs) + self._edges(outside), -1)

    def _losses(self, outputs: Tensor, logits: Tensor, steps: RealSteps) -> Tensor:
        """Return the change's and reward's squared errors, and the ending's cross-entropy."""
        scales = self.scales
        change, rewards = tf.split(outputs, [self._states, REWARDS], -1)
        ended, last = tf.cast(steps.ended, tf.float32), tf.cast(steps.last, tf.float32)
        errors = change - tf.subtract(steps.next_states, steps.states) / scales.change
        errors *= 1 - last[..., None] * self._is_mask
        centered = steps.rewards - _mix(scales.reward_means, ended)
        reward_errors = _mix(rewards, ended) - centered / scales.reward_deviation
        logits += scales.ending_odds
        squares = tf.reduce_mean(tf.square(errors), -1) + tf.square(reward_errors)
        return tf.stack([squares, tf.nn.softplus(logits) - ended * logits])


def _mix(rewards: Tensor, endings: Tensor) -> Tensor:
    """Weigh the rewards [..., 2] for going on and for ending by the ending's probability."""
    going_on, ending = tf.unstack(rewards, axis=-1)
    return (1 - endings) * going_on + endings * ending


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
        self,
        models: DynamicsEnsemble,
        settings: EnsembleHyperparameters,
        rng: np.random.Generator,
        use_xla: bool,
    ) -> None:
        self._models, self._settings, self._rng = models, settings, rng
        self._variables = list(models.weights.values())
        self._shape = STACK_SIZE, models.count, settings.model_batch_size
        self.adam = Adam(models.weights, "ensemble/adam")
        self._run = tf.function(self._minimize, jit_compile=use_xla, autograph=False)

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
