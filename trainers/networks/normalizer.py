"""Running normalization of vector observations."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from trainers.networks.body import sensor_name
from trainers.networks.layers import LayerBuilder, Tensor
from trainers.specs import Array, ObservationSpec

RESOLUTION = float(np.finfo(np.float32).eps)  # of an observation, as a share of its size
HUGE = 1e30  # far beyond any observation, and like its inverse, well within float32


def new_moments(size: int) -> Array:
    """Return the initial count, mean and variance [3, size], which normalize nothing.

    Each column has its own count, so that an input added later catches up at once.
    """
    return np.stack([np.zeros(size), np.zeros(size), np.ones(size)])


def merge_moments(moments: Array, values: Array) -> Array:
    """Add values [N, size] to the moments (Chan et al., 1979)."""
    count, mean, variance = moments
    added, total = len(values), count + len(values)
    shift = values.mean(0, dtype=np.float64) - mean
    squares = count * variance + added * values.var(0, dtype=np.float64)
    squares += shift**2 * count * added / total
    mean = mean + shift * added / total
    # This floor keeps rounding errors from being magnified. A constant keeps a variance of 0.
    floor = (RESOLUTION * mean) ** 2 * (squares > 0)
    return np.stack([total, mean, np.maximum(squares / total, floor)])


def deviations(variance: Array) -> Array:
    """Return standard deviations, with one that turns an input that has never varied into 0.

    Such an input has no scale, and the weights that read it have learned nothing.
    """
    deviation = np.sqrt(variance)
    return np.where(deviation < 1 / HUGE, HUGE, deviation)


class Normalizer:
    """Prepares raw observations for a body. NumPy keeps the moments; the graph applies them."""

    def __init__(
        self, layers: LayerBuilder, sensors: Sequence[ObservationSpec], enabled: bool
    ) -> None:
        sizes = {i: s.shape[0] for i, s in enumerate(sensors) if s.kind == "vector" and s.shape[0]}
        self.moments = {index: new_moments(size) for index, size in sizes.items() if enabled}
        self._variables = {
            index: [
                layers.within(sensor_name(index)).variable(name, value, trainable=False)
                for name, value in (("mean", moments[1]), ("deviation", moments[2]))
            ]
            for index, moments in self.moments.items()
        }

    @property
    def is_blank(self) -> bool:
        """Whether there are inputs to normalize, and none has been seen."""
        return bool(self.moments) and not any(each[0].any() for each in self.moments.values())

    def update(self, observations: Mapping[int, Array]) -> None:
        """Take a batch, keyed by the sensor's position, into account from now on."""
        self.set_moments({i: merge_moments(m, observations[i]) for i, m in self.moments.items()})

    def set_moments(self, moments: dict[int, Array]) -> None:
        """Replace the moments, which are keyed by the sensor's position."""
        self.moments = moments
        for index, (mean, deviation) in self._variables.items():
            mean.assign(moments[index][1])
            deviation.assign(deviations(moments[index][2]))

    def __call__(self, observations: Sequence[Tensor]) -> list[Tensor]:
        """Standardize and clip vectors, and turn byte images into floats."""
        prepared = [
            tf.cast(values, tf.float32) / 255 if values.dtype == tf.uint8 else values
            for values in observations
        ]
        for index, (mean, deviation) in self._variables.items():
            prepared[index] = tf.clip_by_value((prepared[index] - mean) / deviation, -5.0, 5.0)
        return prepared
