"""Self-attention over a varying number of entities, and the encoder of buffer sensors."""

from collections.abc import Mapping

import tensorflow as tf

from trainers.networks.actions import MASK_PENALTY
from trainers.networks.layers import ACTIVATIONS, LayerBuilder, MultiInputDense, Tensor

WIDTH = 128
HEADS = 4
ALL_ZEROS = 1e-30  # for the sum of a row's squares: the `Normalizer` leaves padding as zeros


class AttentionPool:
    """One residual self-attention block, then a mean over the entities that are present."""

    def __init__(self, layers: LayerBuilder, width: int) -> None:
        self._width = width
        # Small weights start the block near the identity (Huang et al., 2020, "T-Fixup").
        self._query, self._key, self._value, self._output = (
            layers.dense(name, width, width, gain=0.125**0.5)
            for name in ("query", "key", "value", "output")
        )

    def __call__(self, embedded: Tensor, padding: Tensor) -> Tensor:
        """Map entities [N, count, width], with 1.0 in `padding` [N, count], to [N, width]."""
        count, width = embedded.shape[1], self._width
        embedded = _standardize(ACTIVATIONS["swish"](_rows(embedded)))

        def by_head(rows: Tensor) -> Tensor:
            return tf.transpose(tf.reshape(rows, [-1, count, HEADS, width // HEADS]), [0, 2, 1, 3])

        query, key, value = (by_head(f(embedded)) for f in (self._query, self._key, self._value))
        scores = tf.matmul(query, key, transpose_b=True) / width**0.5
        weights = tf.nn.softmax(scores - MASK_PENALTY * tf.reshape(padding, [-1, 1, 1, count]))
        attended = tf.reshape(tf.transpose(weights @ value, [0, 2, 1, 3]), [-1, width])
        mixed = tf.reshape(_standardize(embedded + self._output(attended)), [-1, count, width])
        present = tf.reshape(1 - padding, [-1, count, 1])
        return tf.reduce_sum(mixed * present, 1) / (tf.reduce_sum(present, 1) + 1e-7)


class EntityEncoder:
    """Maps entities [N, count, features], from any number of sensors, to features [N, WIDTH].

    Each entity is embedded together with the agent's other observations (its `context`).
    """

    def __init__(
        self, layers: LayerBuilder, features: Mapping[str, int], context: Mapping[str, int]
    ) -> None:
        self._embeddings = {
            name: layers.dense(f"from_{name}", size, WIDTH) for name, size in features.items()
        }
        self._context = (
            MultiInputDense(layers.within("context"), context, WIDTH) if context else None
        )
        self._pool = AttentionPool(layers, WIDTH)

    def __call__(self, entities: Mapping[str, Tensor], context: Mapping[str, Tensor]) -> Tensor:
        """Encode a batch."""
        # Layers see one row per entity: on two axes, they convert to the plainest operators.
        parts = [
            tf.reshape(self._embeddings[name](_rows(values)), [-1, values.shape[1], WIDTH])
            for name, values in entities.items()
        ]
        embedded = tf.concat(parts, 1)
        if self._context:
            embedded += tf.reshape(self._context(context), [-1, 1, WIDTH])
        squares = tf.concat([tf.reduce_sum(values * values, 2) for values in entities.values()], 1)
        return self._pool(embedded, tf.cast(squares < ALL_ZEROS, tf.float32))


def _rows(entities: Tensor) -> Tensor:
    return tf.reshape(entities, [-1, entities.shape[2]])


def _standardize(rows: Tensor) -> Tensor:
    centered = rows - tf.reduce_mean(rows, 1, keepdims=True)
    return centered / tf.sqrt(tf.reduce_mean(centered * centered, 1, keepdims=True) + 1e-5)
