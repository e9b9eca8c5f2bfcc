"""The recurrent state encoder."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from trainers.networks.layers import LayerBuilder, Tensor


def _parts(values: Tensor, count: int) -> list[Tensor]:
    sizes = [values.shape[-1] // count] * count  # Barracuda needs them spelled out
    return list(tf.split(values, sizes, values.shape.rank - 1))


def _gates(logits: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    admit, keep, candidate, emit = _parts(logits, 4)
    return tf.sigmoid(admit), tf.sigmoid(keep), tf.tanh(candidate), tf.sigmoid(emit)


def lstm_step(memory: Tensor, projected: Tensor, kernel: Tensor) -> Tensor:
    """Advance memory [N, M], which is the output h followed by the cell c.

    `projected` [N, 2 * M] is the input's share of the four gates, bias included.
    """
    output, cell = _parts(memory, 2)
    admit, keep, candidate, emit = _gates(projected + output @ kernel)
    cell = keep * cell + admit * candidate
    return tf.concat([emit * tf.tanh(cell), cell], 1)


@tf.custom_gradient  # type: ignore[untyped-decorator]
def lstm_sequence(
    first: Tensor, projected: Tensor, kernel: Tensor
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]]:
    """Map the first memory [B, M] and inputs [T, B, 2 * M] to each next memory [T, B, M].

    A loop costs by its operations, not their size. So the gradient is written out, with all
    that does not depend on later steps computed for the whole sequence at once.
    """
    memories = tf.scan(
        lambda memory, inputs: lstm_step(memory, inputs, kernel),
        projected,
        first,
    )

    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        units = kernel.shape[0]
        outputs, cells = _parts(tf.concat([first[None], memories[:-1]], 0), 2)
        outputs = tf.reshape(outputs, [-1, units])
        logits = projected + tf.reshape(outputs @ kernel, tf.shape(projected))
        admit, keep, candidate, emit = _gates(logits)
        squashed = tf.tanh(memories[..., units:])
        output_by_cell = emit * (1 - squashed * squashed)
        slopes = [  # of the cell by the first three gates, and of the output by the last
            candidate * admit * (1 - admit),
            cells * keep * (1 - keep),
            admit * (1 - candidate * candidate),
            squashed * emit * (1 - emit),
        ]
        transposed = tf.transpose(kernel)

        def step_back(later: list[Tensor], now: list[Tensor]) -> list[Tensor]:
            (by_later_logits, by_cell), (by_memory, output_by_cell, keep, slopes) = later, now
            by_output = by_memory[:, :units] + by_later_logits @ transposed
            by_cell += by_memory[:, units:] + by_output * output_by_cell
            return [tf.concat([by_cell] * 3 + [by_output], 1) * slopes, by_cell * keep]

        by_logits, by_cells = tf.scan(
            step_back,
            [upstream, output_by_cell, keep, tf.concat(slopes, 2)],
            [tf.zeros_like(projected[0]), tf.zeros_like(keep[0])],
            reverse=True,
        )
        by_first = tf.concat([by_logits[0] @ transposed, by_cells[0]], 1)
        by_kernel = tf.matmul(outputs, tf.reshape(by_logits, [-1, 4 * units]), transpose_a=True)
        return by_first, by_logits, by_kernel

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
