"""Translate a Python game's Gymnasium spaces into our sensors, masks and actions."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from trainers.envs.base import Actions
from trainers.errors import GameError
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, ObservationSpec

MASK_KEY = "action_mask"
_SMALLEST_IMAGE = 20  # pixels a side: the least that the default visual encoder can read
_NO_BOUND = 1e30  # games often write the largest float32 where they mean infinity
_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, and Tuple or Dict of these"

_Path = tuple[str | int, ...]
_Decode = Callable[[Actions], Sequence[Any]]


class _Sensor(NamedTuple):
    spec: ObservationSpec
    path: _Path  # keys that lead to its value in a nested observation
    shape: tuple[int, ...]  # as the game declares it
    convert: Callable[[Array], Array]  # [N, *shape] to [N, *spec.shape]


class SpaceCodec:
    """An observation space and an action space as one behavior's sensors and actions."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]):
        layout = _ActionLayout()
        self.actions = layout.add(action_space)  # N agents' `Actions` to N members of the space
        self._mask_size = sum(layout.branches)
        leaves = dict(_leaves(observation_space, ()))
        masks = [path for path in leaves if path[:1] == (MASK_KEY,) and self._mask_size]
        self._observes_mask = bool(masks)
        self._sensors = [_sensor(path, leaf) for path, leaf in leaves.items() if path not in masks]
        self.spec = BehaviorSpec(
            tuple(sensor.spec for sensor in self._sensors),
            ActionSpec(layout.continuous, tuple(layout.branches)),
        )

    def observations(self, batch: Sequence[Any]) -> list[Array]:
        """Copy N observations into one array per sensor, [N, *shape]."""
        arrays = []
        for spec, path, shape, convert in self._sensors:
            values = [reduce(getitem, path, each) for each in batch] if path else batch
            array = np.array(values, dtype=spec.dtype)
            if array.size != len(batch) * math.prod(shape):
                raise GameError(
                    f"The game's {spec.name!r} has shape {array.shape[1:]}, "
                    f"but its observation space declares {shape}"
                )
            arrays.append(convert(array.reshape(len(batch), *shape)))
        return arrays

    def masks(self, batch: Sequence[Any], infos: Sequence[Mapping[str, Any]]) -> BoolArray:
        """Gather the masks in N observations or infos, [N, sum of branch sizes]."""
        masks = np.ones((len(batch), self._mask_size), dtype=bool)
        if self._mask_size:
            for row, source in enumerate(batch if self._observes_mask else infos):
                if (mask := source.get(MASK_KEY)) is not None:
                    masks[row] = self._flat_mask(mask)
        return masks

    def _flat_mask(self, mask: Any) -> Array:
        flat = np.ravel(mask) if isinstance(mask, np.ndarray) else np.hstack(mask)
        if flat.size != self._mask_size:
            raise GameError(
                f"The game's action mask has {flat.size} entries, but the branches "
                f"{list(self.spec.actions.branches)} need {self._mask_size}"
            )
        return flat


def _leaves(space: spaces.Space[Any], path: _Path) -> Iterator[tuple[_Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    else:
        yield path, space


def _sensor(path: _Path, space: spaces.Space[Any]) -> _Sensor:
    name = ".".join(map(str, path)) or "observation"
    if isinstance(space, spaces.Discrete):
        return _one_hot_sensor(name, path, np.asarray(space.start), np.asarray(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return _one_hot_sensor(name, path, space.start, space.nvec)
    if isinstance(space, spaces.Box) and (image := _image_sensor(name, path, space)):
        return image
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        size = math.prod(space.shape)
        spec = ObservationSpec((size,), name)
        return _Sensor(spec, path, space.shape, lambda array: array.reshape(len(array), size))
    raise GameError(f"its {name!r} is a {type(space).__name__} space. Supported: {_SUPPORTED}")


def _one_hot_sensor(name: str, path: _Path, starts: Array, sizes: Array) -> _Sensor:
    """Have each output column test one component of the observation against one value."""
    components = np.repeat(np.arange(sizes.size), sizes.ravel())
    values = np.concatenate([np.arange(size) for size in sizes.flat]) + starts.ravel()[components]

    def convert(array: Array) -> Array:
        return np.array(array.reshape(len(array), -1)[:, components] == values, np.float32)

    return _Sensor(ObservationSpec((len(values),), name), path, sizes.shape, convert)


def _image_sensor(name: str, path: _Path, space: spaces.Box) -> _Sensor | None:
    """Read a box as a channels-last image, if it is one."""
    shape = space.shape
    pixels = space.dtype == np.uint8 and bool(np.all(space.high == 255))
    axes: tuple[int, ...]
    if len(shape) == 2 and pixels:
        axes = (0, 1)
    elif len(shape) == 3:
        axes = (1, 2, 0) if shape[0] < min(shape[1:]) else (0, 1, 2)
    elif len(shape) == 4:  # stacked frames, oldest first
        axes = (1, 2, 0, 3)
    else:
        return None
    height, width, *channels = (shape[axis] for axis in axes)
    if min(height, width) < _SMALLEST_IMAGE:
        return None
    image = (height, width, math.prod(channels))
    order = (0, *(axis + 1 for axis in axes))

    def convert(array: Array) -> Array:
        return np.ascontiguousarray(array.transpose(order)).reshape(len(array), *image)

    spec = ObservationSpec(image, name, "uint8" if pixels else "float32")
    return _Sensor(spec, path, shape, convert)


class _ActionLayout:
    """Hands each part of an action space its own continuous columns or discrete branches."""

    def __init__(self) -> None:
        self.continuous = 0
        self.branches: list[int] = []

    def add(self, space: spaces.Space[Any]) -> _Decode:
        """Make room for a space, and return the function that reads its actions back."""
        if isinstance(space, spaces.Box):
            return self._add_box(space)
        if isinstance(space, spaces.Discrete):
            column, start = len(self.branches), int(space.start)
            self.branches.append(int(space.n))
            return lambda actions: [start + index for index in actions.discrete[:, column].tolist()]
        if isinstance(space, spaces.MultiDiscrete):
            return self._add_branches(space.nvec, space.start)
        if isinstance(space, spaces.MultiBinary):
            return self._add_branches(np.full(space.shape, 2), np.zeros(space.shape, np.int8))
        if isinstance(space, spaces.Tuple):
            parts = [self.add(part) for part in space.spaces]
            return lambda actions: list(zip(*(part(actions) for part in parts), strict=True))
        if isinstance(space, spaces.Dict):
            keys, rows = list(space.spaces), self.add(spaces.Tuple(space.spaces.values()))
            return lambda actions: [dict(zip(keys, row, strict=True)) for row in rows(actions)]
        raise GameError(f"it acts in a {type(space).__name__} space. Supported: {_SUPPORTED}")

    def _add_branches(self, sizes: Array, starts: Array) -> _Decode:
        columns = slice(len(self.branches), len(self.branches) + sizes.size)
        self.branches += sizes.ravel().tolist()
        return lambda actions: list(
            actions.discrete[:, columns].reshape(-1, *sizes.shape).astype(starts.dtype) + starts
        )

    def _add_box(self, space: spaces.Box) -> _Decode:
        """Map [-1, 1] onto each bounded component. The others are only kept within bounds."""
        columns = slice(self.continuous, self.continuous + space.low.size)
        self.continuous = columns.stop
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        bounded = (low > -_NO_BOUND) & (high < _NO_BOUND)
        first, last = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        middle, half_range = (first + last) / 2, (last - first) / 2
        is_integer = space.low.dtype.kind != "f"

        def decode(actions: Actions) -> Sequence[Any]:
            values = middle + half_range * actions.continuous[:, columns].reshape(-1, *space.shape)
            values = np.minimum(np.maximum(values, low), high)
            return list((np.rint(values) if is_integer else values).astype(space.dtype))

        return decode
