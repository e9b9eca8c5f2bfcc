"""A behavior's inputs, in the groups that are taken away together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trainers.specs import Array, BehaviorSpec, ObservationSpec, ray_layout

MAX_GROUPS = 512  # of one sensor; beyond that, neighbors share a group


class InputGroup(NamedTuple):
    """Places on a sensor's last axis: a vector's inputs, entities' features or image channels."""

    sensor: int
    label: str
    indices: Array  # [stack, count], oldest first
    distances: Array | None = None  # for a ray tag, the index of each ray's newest distance


def input_groups(spec: BehaviorSpec, observations: Sequence[Array]) -> list[InputGroup]:
    """Split each sensor into groups. `observations` are a sample, from which rays are told."""
    return [
        group
        for index, sensor in enumerate(spec.observations)
        if all(sensor.shape)
        for group in _sensor_groups(index, sensor, observations[index])
    ]


def _sensor_groups(index: int, sensor: ObservationSpec, readings: Array) -> Iterator[InputGroup]:
    if (rays := ray_layout(sensor, readings)) is not None:
        for tag in range(rays.shape[2] - 2):
            yield InputGroup(index, f"tag {tag}", rays[..., tag], rays[-1, :, -1])
        yield InputGroup(index, "distances", rays[..., -2:].reshape(sensor.stack, -1))
        return
    places = np.arange(sensor.shape[-1]).reshape(sensor.stack, -1)
    size = places.shape[1]
    if sensor.kind == "image" and size in (1, 3):
        yield InputGroup(index, "image", places)
        return
    noun = {"vector": "input", "entities": "feature", "image": "channel"}[sensor.kind]
    if sensor.kind == "entities" and size > 1:  # which alone covers how many there are
        yield InputGroup(index, "all entities", places)
    for part in np.array_split(places, min(size, MAX_GROUPS), axis=1):
        first, last = part[0, [0, -1]]
        label = f"{noun} {first}" if first == last else f"{noun}s {first} to {last}"
        yield InputGroup(index, label, part)


class Shuffler:
    """Takes inputs away by giving them the values of other steps, drawn at random from a sample.

    This is permutation importance. Zeros would not do, since they mean something in most games.
    """

    def __init__(self, groups: Iterable[InputGroup], sample: Sequence[Array], seed: int) -> None:
        self._sample, self._rng = sample, np.random.default_rng(seed)
        self._chosen = [np.zeros(values.shape[-1], bool) for values in sample]
        for group in groups:
            self._chosen[group.sensor][group.indices] = True

    def __call__(self, observations: Sequence[Array]) -> list[Array]:
        """Return the observations [N, *shape] with the chosen inputs replaced."""
        shuffled = list(observations)
        for index, chosen in enumerate(self._chosen):
            if chosen.any():
                own, sample = observations[index], self._sample[index]
                other = sample[self._rng.integers(len(sample), size=len(own))]
                if own.ndim == 3 and not chosen.all():  # rows of zeros stand for no entity
                    chosen = chosen & own.any(2, keepdims=True) & other.any(2, keepdims=True)
                shuffled[index] = np.where(chosen, other, own)
        return shuffled
