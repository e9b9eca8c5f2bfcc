"""Copying variables out of TensorFlow."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from trainers.arrays import Array
from trainers.networks.layers import Tensor


class Reader:
    """Reads many variables in one call, which costs as much as reading a few one by one."""

    def __init__(self, variables: Mapping[str, Tensor]) -> None:
        self._names = list(variables)
        self._read = tf.function(
            lambda: [tf.convert_to_tensor(each) for each in variables.values()], autograph=False
        )

    def __call__(self) -> dict[str, Array]:
        """Give a copy of each variable, by name."""
        named = zip(self._names, self._read(), strict=True)
        return {name: np.asarray(tensor.numpy()) for name, tensor in named}
