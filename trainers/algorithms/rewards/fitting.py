"""The compiled Adam steps of a reward model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.adam import Adam
from trainers.arrays import Array
from trainers.networks.layers import Tensor

Nest = Any  # arrays or tensors in tuples, lists and records, as `tf.nest` takes them


class Objective(NamedTuple):
    """What to minimize. `loss` maps a minibatch to the total, and a figure for each of `tags`."""

    loss: Callable[[Nest], tuple[Tensor, Sequence[Tensor]]]
    tags: Sequence[str]
    learning_rate: float | tf.Variable  # a variable can follow a schedule


class Fitting:
    """Owns the optimizer. Stacks of minibatches are padded to one shape, to compile only once."""

    def __init__(
        self, name: str, variables: Mapping[str, keras.Variable], aim: Objective, use_xla: bool
    ) -> None:
        self.optimizer = Adam(variables, f"{name}/adam")
        self._loss, self._tags, self._learning_rate = aim
        self._variables = list(variables.values())
        self._run = tf.function(self._descend, jit_compile=use_xla, autograph=False)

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

    def _descend(self, stack: Nest, count: Tensor) -> Tensor:
        def step(index: Tensor, sums: Tensor) -> Tensor:
            minibatch = tf.nest.map_structure(lambda array: tf.gather(array, index), stack)
            with tf.GradientTape() as tape:
                total, figures = self._loss(minibatch)
            gradients = tape.gradient(total, self._variables, unconnected_gradients="zero")
            self.optimizer.apply(gradients, tf.convert_to_tensor(self._learning_rate, tf.float32))
            return index + 1, sums + tf.stack(list(figures))

        start = 0, tf.zeros(len(self._tags))
        return tf.while_loop(lambda index, _: index < count, step, start, parallel_iterations=1)[1]
