"""Adam, with its state as named arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.networks.layers import Tensor, VariableReader
from trainers.specs import Array

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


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

    def apply(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> None:
        """Take one step, with gradients in the order of the variables."""
        steps = tf.cast(self._state[f"{self._name}/steps"].assign_add(1), tf.float32)
        constants = {
            "beta1": tf.constant(BETA_1),
            "beta2": tf.constant(BETA_2),
            "beta1_power": BETA_1**steps,
            "beta2_power": BETA_2**steps,
            "epsilon": tf.constant(EPSILON),
        }
        for (name, variable), gradient in zip(self._variables.items(), gradients, strict=True):
            m, v = (self._state[f"{self._name}/{moment}/{name}"].handle for moment in "mv")
            tf.raw_ops.ResourceApplyAdam(
                var=variable.value.handle, m=m, v=v, grad=gradient, lr=learning_rate, **constants
            )

    def state_dict(self) -> dict[str, Array]:
        """Copy out the state, by name."""
        return self._read()

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Take back what `state_dict` returned."""
        for name, variable in self._state.items():
            variable.assign(arrays[name])


Nest = Any  # arrays or tensors in tuples, lists and records, as `tf.nest` takes them


class Objective(NamedTuple):
    """What to minimize. `loss` maps a minibatch to the total, and a figure for each of `tags`."""

    loss: Callable[[Nest], tuple[Tensor, Sequence[Tensor]]]
    tags: Sequence[str]
    learning_rate: float | tf.Variable  # a variable can follow a schedule


class SupervisedOptimizer:
    """Owns the optimizer. Stacks of minibatches are padded to one shape, to compile only once."""

    def __init__(
        self, name: str, variables: Mapping[str, keras.Variable], aim: Objective, use_xla: bool
    ) -> None:
        self.optimizer = Adam(variables, f"{name}/adam")
        self._loss, self._tags, self._learning_rate = aim
        self._variables = list(variables.values())
        self._run = tf.function(self._minimize, jit_compile=use_xla, autograph=False)

    def __call__(
        self, gather: Callable[[Array], Nest], batches: Array, capacity: int
    ) -> dict[str, float]:
        """Take a step on each row of `batches` [K, B], and give the figures' means by tag.

        `gather` maps up to `capacity` rows to arrays whose first axis counts those rows.
        """

        def pad(array: Array) -> Array:
            blank = np.zeros((capacity - len(array), *array.shape[1:]), array.dtype)
            return np.concatenate([array, blank]) if len(blank) else array

        sums = np.zeros(len(self._tags))
        for start in range(0, len(batches), capacity):
            rows = batches[start : start + capacity]
            stack = tf.nest.map_structure(pad, gather(rows))
            sums += self._run(stack, np.array(len(rows), np.int32)).numpy()
        return dict(zip(self._tags, (sums / len(batches)).tolist(), strict=True))

    def _minimize(self, stack: Nest, count: Tensor) -> Tensor:
        def step(index: Tensor, sums: Tensor) -> Tensor:
            minibatch = tf.nest.map_structure(lambda array: tf.gather(array, index), stack)
            with tf.GradientTape() as tape:
                total, figures = self._loss(minibatch)
            gradients = tape.gradient(total, self._variables, unconnected_gradients="zero")
            self.optimizer.apply(gradients, tf.convert_to_tensor(self._learning_rate, tf.float32))
            return index + 1, sums + tf.stack(list(figures))

        start = 0, tf.zeros(len(self._tags))
        return tf.while_loop(lambda index, _: index < count, step, start, parallel_iterations=1)[1]
