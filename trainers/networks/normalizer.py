"""Running normalization of observations, which resists outliers.

Each input, or each channel of an image, has its moments: a count, a mean and the variance to divide
by. Every rule here acts as moments are updated, so stored moments are applied as they are.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.networks.body import sensor_name
from trainers.networks.layers import LayerBuilder, Tensor
from trainers.specs import Array, ObservationSpec

RESOLUTION = float(np.finfo(np.float32).eps)  # of an observation, as a share of its size
HUGE = 1e30  # far beyond any observation, and like its inverse, well within float32
PADDING_BELOW = 0.01  # an entity whose raw features' squares sum to less is padding

FLAG_VARIANCE = 0.25  # that of a fair coin, which is the most that values within 0 to 1 can have
PIXEL_VARIANCE = 0.01  # the least, so that a plain background does not magnify what crosses it
PIXEL_STRIDE = 101  # between the pixels that are measured; a prime, so that they cover the image
NOISE_SHARE = 1e-3  # of a sensor's largest deviation, or of 1 if that is less
SETTLED = 50_000  # steps, after which a policy relies on the moments
RECENT_ROWS, RECENT_STRIDE = 1024, 13  # a sample of about the last 13,000 steps
FAR = 10  # deviations from the mean, and widths of the usual range, beyond which a value is odd
TAIL, SETTLED_TAIL, RARE = 0.2, 0.01, 0.02  # shares of the recent steps
SPOILED = 30  # a deviation of this many widths of the usual range hides the input


class OddInput(NamedTuple):
    """Something that the user should know about a sensor's values."""

    sensor: int
    kind: str
    description: str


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


def usual_range(values: Array, tail: float) -> tuple[float, float]:
    """Return the range of one input's values [N], without a share `tail` at either end.

    An input that mostly rests at one value, like a contact force, is judged by its other values,
    unless those are `RARE`.
    """
    middle = float(np.quantile(values, 0.5, method="lower"))
    others = values[values != middle]
    if len(others) <= RARE * len(values):
        return middle, middle
    low, high = np.quantile(others, [tail, 1 - tail], method="nearest")
    return min(float(low), middle), max(float(high), middle)


def without_outliers(moments: Array, values: Array, recent: Array) -> Array:
    """Return values [N, size] with each outlier moved to just outside its input's usual range.

    An outlier is far from both the moments and the `recent` values. So a change of scale that
    lasts is followed, as soon as it fills a share `TAIL` of those.
    """
    count, mean, variance = moments
    far = np.abs(values - mean) > FAR * np.maximum(np.sqrt(variance) * (count > 0), 1)
    cleaned = values.copy()
    for i in np.flatnonzero(far.any(0)):
        low, high = usual_range(recent[:, i], TAIL)
        column, reach, margin = values[:, i], FAR * max(high - low, 1), (high - low) or 1
        odd = far[:, i] & ((column < low - reach) | (column > high + reach))
        cleaned[odd, i] = column[odd].clip(low - margin, high + margin)
    return cleaned


def restart_if_spoiled(moments: Array, values: Array, recent: Array) -> Array:
    """Replace the moments of each input whose recent values they would flatten into a constant.

    That follows a first batch made of outliers, or a lesson on a far smaller scale. Settled moments
    need nearly every recent value against them, since a good policy may just keep an input still.
    """
    moments, (count, _, variance) = moments.copy(), moments
    for i in np.flatnonzero(np.sqrt(variance) > SPOILED * np.maximum(values.std(0), 1)):
        low, high = usual_range(recent[:, i], TAIL if count[i] < SETTLED else SETTLED_TAIL)
        if low < high and np.sqrt(variance[i]) > SPOILED * max(high - low, 1):
            column, blank = recent[:, [i]], new_moments(1)
            moments[:, [i]] = merge_moments(blank, without_outliers(blank, column, column))
    return moments


def flags(moments: Array, values: Array) -> Array:
    """Return which inputs [size] reach 1 and keep within 0 to 1, like a ray's tags and distance.

    They are given `FLAG_VARIANCE`, which also marks them as such for the next update. With its own
    variance, a tag that is rarely 1 would be scaled up until it is clipped.
    """
    count, mean, variance = moments
    resting = (count == 0) | ((variance == 0) & np.isin(mean, (0, 1)))
    low, high = values.min(0), values.max(0)
    reaches_one = (high == 1) | ((count > 0) & (mean == 1))
    found: Array = (low >= 0) & (high <= 1) & (resting & reaches_one | (variance == FLAG_VARIANCE))
    return found


def tags(moments: Array, pixels: Array) -> Array:
    """Return which channels [C] have only ever been 0 or 1, like a grid sensor's tags."""
    count, _, variance = moments
    so_far = (count == 0) | (variance == FLAG_VARIANCE)
    found: Array = so_far & ((pixels == 0) | (pixels == 1)).all(0)
    return found


def noise_floor(before: Array, variance: Array) -> Array:
    """Return the least variance [size], so that the jitter of a body at rest is not magnified.

    It is relative to the sensor's other inputs, so a sensor that is tiny throughout is magnified.
    Moments that settled below it stay there, as their policy may have learned to use the input.
    """
    count, _, settled = before
    floor = NOISE_SHARE**2 * min(variance.max(), 1)
    return np.where((count >= SETTLED) & (settled > 0), np.minimum(floor, settled), floor)


def _tiled(by_channel: Tensor, images: Tensor) -> Tensor:
    """Repeat values [C] for each pixel of images [N, H, W, C], since broadcasting so few is slow.

    They are laid out channels-first, as in ONNX, so that the export needs no Transpose.
    """
    _, height, width, _ = images.shape
    planes = tf.reshape(by_channel, [1, -1, 1, 1]) * tf.ones([height, width])
    return tf.transpose(planes, [0, 2, 3, 1])


class Normalizer:
    """Prepares raw observations for a body. NumPy keeps the moments; the graph applies them.

    `moments` and `recent` are keyed by the sensor's position, and an update replaces them whole.
    """

    def __init__(
        self, layers: LayerBuilder, sensors: Sequence[ObservationSpec], enabled: bool
    ) -> None:
        used = {i: s for i, s in enumerate(sensors) if all(s.shape)}
        self._entity_sensors = [i for i, sensor in used.items() if sensor.kind == "entities"]
        self._image_sensors = [i for i, sensor in used.items() if sensor.kind == "image"]
        self.moments = {i: new_moments(s.shape[-1]) for i, s in used.items() if enabled}
        self.recent = {i: np.zeros((0, m.shape[1]), np.float32) for i, m in self.moments.items()}
        self.is_frozen = False  # a trainer may set this, since new moments change its policy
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

    def update(self, observations: Mapping[int, Array]) -> list[OddInput]:
        """Take a batch into account from now on, and return what was odd in it."""
        self.moments, self.recent = dict(self.moments), dict(self.recent)
        # An input that the game has just gained needs moments, frozen or not.
        due = [i for i, each in self.moments.items() if not (self.is_frozen and each[0].all())]
        odd = [each for i in due for each in self._update_sensor(i, observations[i])]
        self.set_moments(self.moments)
        return odd

    def set_moments(self, moments: dict[int, Array]) -> None:
        """Replace the moments."""
        self.moments = moments
        for index, (mean, deviation) in self._variables.items():
            mean.assign(moments[index][1])
            deviation.assign(deviations(moments[index][2]))

    def __call__(self, observations: Sequence[Tensor]) -> list[Tensor]:
        """Standardize vectors and images, clip vectors, and scale entities.

        Bytes count as 0 to 1. Among entities, only padding comes out as zeros.
        """
        prepared = [
            tf.cast(values, tf.float32) / 255 if values.dtype == tf.uint8 else values
            for values in observations
        ]
        for index in self._entity_sensors:
            squares = tf.reduce_sum(prepared[index] * prepared[index], 2, keepdims=True)
            prepared[index] = prepared[index] * (1 - tf.cast(squares < PADDING_BELOW, tf.float32))
        for index, (mean, deviation) in self._variables.items():
            if index in self._entity_sensors:
                prepared[index] = prepared[index] / deviation
            elif index in self._image_sensors:
                images = prepared[index]
                prepared[index] = (images - _tiled(mean, images)) * _tiled(1 / deviation, images)
            else:
                prepared[index] = tf.clip_by_value((prepared[index] - mean) / deviation, -5.0, 5.0)
        return prepared

    def _update_sensor(self, index: int, values: Array) -> Iterator[OddInput]:
        if index in self._entity_sensors:
            values = values[np.square(values).sum(2) >= PADDING_BELOW]
        elif index in self._image_sensors:
            pixels = values.reshape(-1, values.shape[-1])[::PIXEL_STRIDE]
            values = pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels
        if not len(values):
            return
        sample = values[:: RECENT_STRIDE if len(self.recent[index]) else 1]
        recent = self.recent[index] = np.concatenate([self.recent[index], sample])[-RECENT_ROWS:]
        before = restart_if_spoiled(self.moments[index], values, recent)
        cleaned = without_outliers(before, values, recent)
        if (moved := np.abs(values - cleaned)).any():
            row, column = np.unravel_index(moved.argmax(), moved.shape)
            seen = f"read {values[row, column]:.4g} at index {column}, far outside its usual range"
            yield OddInput(index, "outlier", f"{seen}. Such values do not set the input's scale")
        count, mean, variance = merge_moments(before, cleaned)
        if index in self._entity_sensors:
            # Centering could turn an entity into padding, so large features are only scaled down.
            mean, variance = 0 * mean, np.maximum(variance + mean**2, 1)
        elif index in self._image_sensors:
            are_tags = tags(before, cleaned)
            variance = np.where(are_tags, FLAG_VARIANCE, np.maximum(variance, PIXEL_VARIANCE))
        else:
            variance[flags(before, cleaned) & (variance > 0)] = FLAG_VARIANCE
            floor = noise_floor(before, variance) * (variance > 0)
            if (faint := np.flatnonzero(variance < floor / 100)).size:
                seen = f"varies by only {variance[faint[0]] ** 0.5:.2g} at index {faint[0]}"
                advice = "which counts as noise beside its other inputs. If it matters, scale it up"
                yield OddInput(index, "noise", f"{seen}, {advice}")
            variance = np.maximum(variance, floor)
        self.moments[index] = np.stack([count, mean, variance])
