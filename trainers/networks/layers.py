"""Making Keras layers that are named, seeded and initialized as in ML-Agents."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.specs import Array

Tensor = Any  # TensorFlow ships no types
Function = Callable[[Tensor], Tensor]


def leaky_relu(values: Tensor) -> Tensor:
    """Apply a leaky ReLU with PyTorch's slope."""
    return tf.nn.leaky_relu(values, 0.01)


ACTIVATIONS: dict[str, Function] = {
    "swish": lambda values: values * tf.sigmoid(values),
    "relu": tf.nn.relu,
    "leaky_relu": leaky_relu,
    "tanh": tf.tanh,
}


class LayerBuilder:
    """Builds one network's layers and lists their variables, under names that checkpoints keep."""

    def __init__(
        self, rng: np.random.Generator, prefix: str = "", variables: dict[str, Any] | None = None
    ) -> None:
        self.variables: dict[str, keras.Variable] = {} if variables is None else variables
        self._rng, self._prefix = rng, prefix

    def within(self, name: str) -> "LayerBuilder":
        """Return a builder for one part of the network."""
        return LayerBuilder(self._rng, f"{self._prefix}{name}/", self.variables)

    def variable(self, name: str, value: Array, *, trainable: bool = True) -> keras.Variable:
        """Add a plain variable."""
        variable = keras.Variable(value, dtype="float32", trainable=trainable)
        self.variables[self._prefix + name] = variable
        return variable

    def random(self, name: str, shape: tuple[int, ...], deviation: float) -> keras.Variable:
        """Add a variable of normally distributed values."""
        return self.variable(name, self._rng.normal(0, deviation, shape))

    def dense(
        self, name: str, inputs: int, units: int, *, gain: float = 1.0, bias: bool = True
    ) -> Function:
        """Add a linear layer whose weights have a deviation of `gain / sqrt(inputs)`."""
        initializer = self._normal(gain / math.sqrt(max(inputs, 1)))
        layer = keras.layers.Dense(units, use_bias=bias, kernel_initializer=initializer)
        return self._add(name, layer, (None, inputs))

    def conv(
        self, name: str, channels: int, filters: int, size: int, stride: int, padding: str = "valid"
    ) -> Function:
        """Add a square convolution."""
        # The variance of PyTorch's default, which ML-Agents leaves in place.
        initializer = self._normal(1 / math.sqrt(3 * channels * size * size))
        layer = keras.layers.Conv2D(filters, size, stride, padding, kernel_initializer=initializer)
        return self._add(name, layer, (None, None, None, channels))

    def _normal(self, deviation: float) -> Callable[..., Array]:
        return lambda shape, dtype=None: np.asarray(self._rng.normal(0, deviation, shape), dtype)

    def _add(self, name: str, layer: keras.Layer, shape: tuple[int | None, ...]) -> Function:
        layer.build(shape)
        self.variables.update({f"{self._prefix}{name}/{w.name}": w for w in layer.weights})
        function: Function = layer.call  # `__call__` adds only bookkeeping, which slows tracing
        return function


class MultiInputDense:
    """A linear layer over several named inputs, as if they were joined end to end.

    Each input has a kernel of its own, so that sensors can be added to a trained network.
    """

    def __init__(self, layers: LayerBuilder, sizes: Mapping[str, int], units: int) -> None:
        total = sum(sizes.values())
        self._parts = {
            name: layers.dense(f"from_{name}", size, units, gain=(size / total) ** 0.5, bias=False)
            for name, size in sizes.items()
        }
        self._bias = layers.variable("bias", np.zeros(units))

    def __call__(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Map inputs [N, size] to [N, units]."""
        first, *others = (part(inputs[name]) for name, part in self._parts.items())
        return sum(others, first + self._bias)


class VariableReader:
    """Reads many variables in one call, which costs as much as reading a few one by one."""

    def __init__(self, variables: Mapping[str, Tensor]) -> None:
        self._names = list(variables)
        self._read = tf.function(
            lambda: [tf.convert_to_tensor(each) for each in variables.values()], autograph=False
        )

    def __call__(self) -> dict[str, Array]:
        """Return a copy of each variable, by name."""
        named = zip(self._names, self._read(), strict=True)
        return {name: np.asarray(tensor.numpy()) for name, tensor in named}


class AnyBatch:
    """A `tf.function` whose signature leaves only the batch axis unknown.

    `reduce_retracing` would trace twice, and also forget any other size that changes, such as the
    number of groupmates, which attention needs to know.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._traced: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Take arrays or nests of them, and return the function's results as arrays."""
        key = tuple((array.shape[1:], array.dtype) for array in tf.nest.flatten(arguments))
        if key not in self._traced:
            specs = [tf.TensorSpec((None, *shape), dtype) for shape, dtype in key]
            signature = tf.nest.pack_sequence_as(arguments, specs)
            self._traced[key] = tf.function(
                lambda *tensors: self._function(*tensors), signature, autograph=False
            )
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), self._traced[key](*arguments))
