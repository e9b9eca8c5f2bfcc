"""The LSTM (Hochreiter and Schmidhuber, 1997) that gives a network its memory."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from trainers.networks.layers import LayerBuilder, Tensor


def _split(values: Tensor, count: int) -> list[Tensor]:
    sizes = [values.shape[-1] // count] * count  # Barracuda needs them spelled out
    return list(tf.split(values, sizes, values.shape.rank - 1))


def _gates(logits: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    input_gate, forget_gate, candidate, output_gate = _split(logits, 4)
    return (
        tf.sigmoid(input_gate),
        tf.sigmoid(forget_gate),
        tf.tanh(candidate),
        tf.sigmoid(output_gate),
    )


def lstm_step(memory: Tensor, projected: Tensor, kernel: Tensor) -> Tensor:
    """Advance memory [N, M], which is the hidden state h followed by the cell c.

    `projected` [N, 2 * M] is the input's term and the bias of the input, forget, cell and output
    gates, in that order.
    """
    hidden, cell = _split(memory, 2)
    input_gate, forget_gate, candidate, output_gate = _gates(projected + hidden @ kernel)
    cell = forget_gate * cell + input_gate * candidate
    return tf.concat([output_gate * tf.tanh(cell), cell], 1)


@tf.custom_gradient  # type: ignore[untyped-decorator]
def lstm_sequence(
    first: Tensor, projected: Tensor, kernel: Tensor
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]]:
    """Map the first memory [B, M] and inputs [T, B, 2 * M] to each next memory [T, B, M].

    A loop costs by its operations, not their size. So the gradient is written out, with all
    that does not depend on later steps computed for the whole sequence at once.
    """
    memories = tf.scan(lambda memory, inputs: lstm_step(memory, inputs, kernel), projected, first)

    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        units = kernel.shape[0]
        hiddens, cells = _split(tf.concat([first[None], memories[:-1]], 0), 2)
        hiddens = tf.reshape(hiddens, [-1, units])
        logits = projected + tf.reshape(hiddens @ kernel, tf.shape(projected))
        input_gate, forget_gate, candidate, output_gate = _gates(logits)
        tanh_cells = tf.tanh(memories[..., units:])
        hidden_by_cell = output_gate * (1 - tanh_cells * tanh_cells)
        slopes = [  # of c by the first three gates' logits, and of h by the last
            candidate * input_gate * (1 - input_gate),
            cells * forget_gate * (1 - forget_gate),
            input_gate * (1 - candidate * candidate),
            tanh_cells * output_gate * (1 - output_gate),
        ]
        transposed = tf.transpose(kernel)

        def step_back(later: list[Tensor], now: list[Tensor]) -> list[Tensor]:
            d_next_logits, d_cell = later
            d_memory, hidden_by_cell, forget_gate, slopes = now
            d_hidden = d_memory[:, :units] + d_next_logits @ transposed
            d_cell += d_memory[:, units:] + d_hidden * hidden_by_cell
            return [tf.concat([d_cell] * 3 + [d_hidden], 1) * slopes, d_cell * forget_gate]

        d_logits, d_cells = tf.scan(
            step_back,
            [upstream, hidden_by_cell, forget_gate, tf.concat(slopes, 2)],
            [tf.zeros_like(projected[0]), tf.zeros_like(forget_gate[0])],
            reverse=True,
        )
        d_first = tf.concat([d_logits[0] @ transposed, d_cells[0]], 1)
        d_kernel = tf.matmul(hiddens, tf.reshape(d_logits, [-1, 4 * units]), transpose_a=True)
        return d_first, d_logits, d_kernel

    return memories, gradients


class LSTM:
    """An LSTM of M / 2 units. Acting and training share one step function."""

    def __init__(self, layers: LayerBuilder, inputs: int, memory_size: int) -> None:
        self.units = units = memory_size // 2
        # Each gate is scaled as by Glorot. The second, the forget gate, starts open.
        gain = (2 * inputs / (inputs + units)) ** 0.5
        self._from_input = layers.dense("input", inputs, 4 * units, gain=gain, bias=False)
        self._kernel = layers.random("recurrent/kernel", (units, 4 * units), units**-0.5)
        self._bias = layers.variable("bias", np.repeat([0.0, 2.0, 0.0, 0.0], units))

    def __call__(self, inputs: Tensor, memory: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Run B sequences from their first memory [B, M].

        Inputs are [B * T, size]. Returns outputs [B * T, units] and each step's next memory.
        """
        projected, kernel = self._from_input(inputs) + self._bias, tf.identity(self._kernel)
        if length == 1:
            memory = lstm_step(tf.convert_to_tensor(memory), projected, kernel)
        else:
            by_time = tf.transpose(tf.reshape(projected, [-1, length, 4 * self.units]), [1, 0, 2])
            memories = lstm_sequence(memory, by_time, kernel)
            memory = tf.reshape(tf.transpose(memories, [1, 0, 2]), [-1, 2 * self.units])
        return memory[:, : self.units], memory
