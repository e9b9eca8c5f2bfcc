"""Adam, and the compiled loop that takes a gradient step on each minibatch of a stack.

A stack is K minibatches, as arrays with a leading axis K. It is padded to a fixed `capacity`, so
that its loop is compiled only once. F counts metrics.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.networks.layers import Tensor, VariableReader
from trainers.networks.policy_network import PolicyNetwork
from trainers.specs import Array, BehaviorSpec

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
STACK_BYTES = 2**22
SUPERVISED_CAPACITY = 32  # minibatches: enough to hide the cost of a call, and cheap to pad

Nest = Any  # arrays or tensors in tuples, lists and records, as `tf.nest` takes them


def variables_in(network: PolicyNetwork, *scopes: str) -> dict[str, keras.Variable]:
    """Return the trainable variables whose names begin with one of `scopes`, such as "actor"."""
    return {name: v for name, v in network.trainable.items() if name.split("/")[0] in scopes}


def polyak_update(network: PolicyNetwork, tau: float, *scopes: str) -> None:
    """Move the `target_` copy of each variable in `scopes` a share `tau` of the way towards it."""
    for name, variable in variables_in(network, *scopes).items():
        target = network.layers.variables[f"target_{name}"]
        target.assign((1 - tau) * target + tau * variable)


def masked_mean(values: Tensor, loss_mask: Tensor) -> Tensor:
    """Average values [N, ...] over N steps, weighted by `loss_mask` [N]."""
    weights = tf.reshape(loss_mask, [-1] + [1] * (len(values.shape) - 1))
    return tf.reduce_sum(values * weights, 0) / tf.reduce_sum(loss_mask)


def flatten_steps(values: Tensor) -> Tensor:
    """Reshape [B, T, ...] to [B * T, ...]."""
    first, second, *rest = values.shape
    return tf.reshape(values, [first * second, *rest])


class Adam:
    """Applies TensorFlow's fused Adam kernel.

    Keras's optimizer spells the step out in some twenty operations for each variable, which
    costs a small network more than its gradients do.
    """

    def __init__(self, variables: Mapping[str, keras.Variable], name: str = "adam") -> None:
        self._variables, self._name = variables, name
        self._state = {
            f"{name}/{moment}/{key}": tf.Variable(np.zeros(variable.shape, np.float32))
            for key, variable in variables.items()
            for moment in "mv"
        }
        self._state[f"{name}/steps"] = tf.Variable(0, dtype=tf.int64)
        self._read = VariableReader(self._state)

    def apply(self, gradients: Sequence[Tensor], learning_rate: Tensor | list[Tensor]) -> None:
        """Take one step. Gradients, and rates if they differ, are in the order of the variables."""
        rates = (
            learning_rate if isinstance(learning_rate, list) else [learning_rate] * len(gradients)
        )
        steps = tf.cast(self._state[f"{self._name}/steps"].assign_add(1), tf.float32)
        constants = {
            "beta1": tf.constant(BETA_1),
            "beta2": tf.constant(BETA_2),
            "beta1_power": BETA_1**steps,
            "beta2_power": BETA_2**steps,
            "epsilon": tf.constant(EPSILON),
        }
        for (name, variable), gradient, rate in zip(
            self._variables.items(), gradients, rates, strict=True
        ):
            m, v = (self._state[f"{self._name}/{moment}/{name}"].handle for moment in "mv")
            tf.raw_ops.ResourceApplyAdam(
                var=variable.value.handle, m=m, v=v, grad=gradient, lr=rate, **constants
            )

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of the moments and the step count."""
        return self._read()

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        for name, variable in self._state.items():
            variable.assign(arrays[name])


class StepResult(NamedTuple):
    """The outputs of one gradient step."""

    metrics: Tensor  # [F]
    extras: Nest = ()  # kept from the last step only, such as its gradients
    halt: Tensor = False  # true to skip the remaining minibatches


class LoopResult(NamedTuple):
    """The outputs of a loop of gradient steps."""

    steps: Tensor  # including one that halted
    sums: Tensor  # [F], of the steps' metrics
    extras: Nest  # of the last step
    halted: Tensor


def minibatch_loop(
    step: Callable[[Nest], StepResult], stack: Nest, count: Tensor, metrics: int, extras: Nest = ()
) -> LoopResult:
    """Inside a `tf.function`, call `step` on the first `count` minibatches, or until it halts.

    `metrics` is F. `extras` are zeros in the shape of a step's, and are returned if `count` is 0.
    """

    def body(done: LoopResult) -> list[LoopResult]:
        result = step(tf.nest.map_structure(lambda array: tf.gather(array, done.steps), stack))
        return [LoopResult(done.steps + 1, done.sums + result.metrics, result.extras, result.halt)]

    start = LoopResult(0, tf.zeros(metrics), extras, False)
    result: LoopResult = tf.while_loop(
        lambda done: (done.steps < count) & ~done.halted, body, [start], parallel_iterations=1
    )[0]
    return result


def shuffled_minibatches(count: int, size: int, epochs: int, rng: np.random.Generator) -> Array:
    """Split the numbers below `count` into minibatches [K, size], afresh for each epoch.

    A remainder is left out. Numbers too few for one minibatch are repeated to fill it.
    """
    whole = max(count - count % size, size)
    orders = [rng.permutation(count) for _ in range(epochs)]
    return np.reshape([np.resize(order, whole) for order in orders], (-1, size))


def stack_capacity(spec: BehaviorSpec, minibatch_size: int, limit: int) -> int:
    """Return how many minibatches' observations fit in `STACK_BYTES`, from 1 to `limit`."""
    inputs = sum(math.prod(sensor.shape) for sensor in spec.observations)
    return max(min(STACK_BYTES // (4 * inputs * minibatch_size), limit), 1)


def run_stacks(
    loop: Callable[[Nest, Array], LoopResult],
    gather: Callable[[Array], Nest],
    batches: Array,
    capacity: int,
) -> tuple[list[float], Nest]:
    """Step on each row of indices `batches` [K, B]. Return the mean metrics and the last extras.

    `gather` maps up to `capacity` rows to a stack, which is padded here. `loop(stack, count)` is a
    compiled `minibatch_loop`.
    """

    def pad(array: Array) -> Array:
        blank = np.zeros((capacity - len(array), *array.shape[1:]), array.dtype)
        return np.concatenate([array, blank]) if len(blank) else array

    sums, steps = np.zeros(1), 0
    for start in range(0, len(batches), capacity):
        rows = batches[start : start + capacity]
        result = loop(tf.nest.map_structure(pad, gather(rows)), np.array(len(rows), np.int32))
        sums, steps = sums + result.sums.numpy(), steps + int(result.steps)
        if result.halted:
            break
    return (sums / steps).tolist(), result.extras


class Objective(NamedTuple):
    """What to minimize. `loss` maps a minibatch to the total, and a metric for each of `tags`."""

    loss: Callable[[Nest], tuple[Tensor, Sequence[Tensor]]]
    tags: Sequence[str]
    learning_rate: float | tf.Variable  # a variable can follow a schedule


class SupervisedOptimizer:
    """Minimizes one loss with Adam, for reward models and behavioral cloning."""

    def __init__(
        self,
        name: str,
        variables: Mapping[str, keras.Variable],
        objective: Objective,
        use_xla: bool,
    ) -> None:
        self.adam = Adam(variables, f"{name}/adam")
        self._loss, self._tags, self._learning_rate = objective
        self._variables = list(variables.values())
        self._loop = tf.function(self._minimize, jit_compile=use_xla, autograph=False)

    def __call__(
        self, gather: Callable[[Array], Nest], batches: Array, capacity: int
    ) -> dict[str, float]:
        """Take the steps of `run_stacks`, and return the mean metrics by tag."""
        means, _ = run_stacks(self._loop, gather, batches, capacity)
        return dict(zip(self._tags, means, strict=True))

    def _minimize(self, stack: Nest, count: Tensor) -> LoopResult:
        def step(minibatch: Nest) -> StepResult:
            with tf.GradientTape() as tape:
                loss, metrics = self._loss(minibatch)
            gradients = tape.gradient(loss, self._variables, unconnected_gradients="zero")
            self.adam.apply(gradients, tf.convert_to_tensor(self._learning_rate, tf.float32))
            return StepResult(tf.stack(list(metrics)))

        return minibatch_loop(step, stack, count, len(self._tags))


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors into one vector [P]."""
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def assign_flat(variables: Sequence[keras.Variable], flat: Tensor) -> None:
    """Set variables from a vector [P] in the layout of `flatten`."""
    pieces = tf.split(flat, [variable.value.shape.num_elements() for variable in variables])
    for variable, piece in zip(variables, pieces, strict=True):
        variable.assign(tf.reshape(piece, variable.shape))
