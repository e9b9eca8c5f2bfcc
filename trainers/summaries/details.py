"""The costly summaries of one update: histograms and pictures."""

from collections.abc import Iterator

import numpy as np

from trainers.events import Updated
from trainers.specs import Array
from trainers.summaries import pictures, values
from trainers.summaries.heat_map import HeatMap

_MOST_ACTIONS, _MOST_NUMBERS = 32, 20_000


def details(update: Updated) -> Iterator[values.Value]:
    """Describe an update's weights, gradients, actions, advantages, critic and cameras."""
    for name, weights in update.weights.items():
        yield values.histogram(f"Weights/{name}", _thinned(weights))
    for name, gradients in update.gradients.items():
        yield values.histogram(f"Gradients/{name}", _thinned(gradients))
    for index, actions in enumerate(update.continuous_actions.T[:_MOST_ACTIONS]):
        yield values.histogram(f"Actions/Continuous {index}", actions)
    for index, actions in enumerate(update.discrete_actions.T[:_MOST_ACTIONS]):
        yield values.histogram(f"Actions/Branch {index}", actions)
    yield values.histogram("Policy/Advantages", update.advantages)
    critic = HeatMap.of(update.step, update.returns, update.values, same_range=True)
    labels = "return", "predicted"  # a perfect critic is the diagonal
    yield from critic.summaries("Policy/Value Against Return", labels, diagonal=True)
    for sensor, frames in update.images.items():
        if frames.size:
            yield values.image(f"Cameras/{sensor}", pictures.camera_grid(frames))


def _thinned(array: Array) -> Array:
    """Sample a large layer, whose histogram looks the same from a part of it."""
    if array.size <= _MOST_NUMBERS:
        return array
    return array.ravel()[np.random.default_rng(0).integers(array.size, size=_MOST_NUMBERS)]
