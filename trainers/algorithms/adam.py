"""Adam, with its state as named arrays."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from trainers.arrays import Array
from trainers.networks.layers import Tensor
from trainers.networks.reader import Reader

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
        self._read = Reader(self._state)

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

    def arrays(self) -> dict[str, Array]:
        """Copy out the state, by name."""
        return self._read()

    def assign(self, arrays: Mapping[str, Array]) -> None:
        """Take back what `arrays` gave."""
        for name, variable in self._state.items():
            variable.assign(arrays[name])
