"""The recurrent state encoder."""

import numpy as np
import tensorflow as tf

from trainers.networks.layers import Layers, Tensor


class RecurrentEncoder:
    """An LSTM whose memory [N, M] is its output h followed by its cell c, M / 2 units each.

    Acting and training share one step function. Unlike Keras's cell, this one takes its inputs
    already projected, so that training projects a whole sequence in one product.
    """

    def __init__(self, layers: Layers, inputs: int, memory_size: int) -> None:
        self.units = units = memory_size // 2

        def glorot(name: str, size: int) -> Tensor:
            gain = (2 * size / (size + units)) ** 0.5
            return layers.dense(name, size, 4 * units, gain=gain, bias=False)

        self._from_input, self._from_output = glorot("input", inputs), glorot("recurrent", units)
        # The gates are input, forget, candidate, output. The forget gate starts open.
        self._bias = layers.variable("bias", np.repeat([0.0, 2.0, 0.0, 0.0], units))

    def step(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Map inputs [N, size] and memory [N, M] to outputs [N, units] and the next memory."""
        state = self._advance(self._split(memory, 2), self._from_input(inputs) + self._bias)
        return state[0], tf.concat(state, 1)

    def unroll(self, inputs: Tensor, memory: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Run B sequences from their first memory [B, M].

        Inputs are [B * T, size]. Returns outputs [B * T, units] and each step's next memory.
        """
        projected = tf.reshape(self._from_input(inputs) + self._bias, [-1, length, 4 * self.units])
        states = tf.scan(self._advance, tf.transpose(projected, [1, 0, 2]), self._split(memory, 2))
        outputs, cells = (tf.reshape(tf.transpose(s, [1, 0, 2]), [-1, self.units]) for s in states)
        return outputs, tf.concat([outputs, cells], 1)

    def _split(self, values: Tensor, parts: int) -> list[Tensor]:
        return list(tf.split(values, [self.units] * parts, 1))  # Barracuda needs the sizes

    def _advance(self, state: list[Tensor], projected: Tensor) -> list[Tensor]:
        output, cell = state
        admit, keep, candidate, emit = self._split(projected + self._from_output(output), 4)
        cell = tf.sigmoid(keep) * cell + tf.sigmoid(admit) * tf.tanh(candidate)
        return [tf.sigmoid(emit) * tf.tanh(cell), cell]
