"""Running a network on NumPy batches of any length."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


class AnyBatch:
    """Traces a function of arrays once for all lengths of their first axis."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._traced: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Take arrays or nests of them, and return the function's results as arrays."""
        kinds = tuple((array.shape[1:], array.dtype) for array in tf.nest.flatten(arguments))
        if kinds not in self._traced:
            specs = [tf.TensorSpec((None, *shape), dtype) for shape, dtype in kinds]
            signature = tf.nest.pack_sequence_as(arguments, specs)
            self._traced[kinds] = tf.function(
                lambda *tensors: self._function(*tensors), signature, autograph=False
            )
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), self._traced[kinds](*arguments))
