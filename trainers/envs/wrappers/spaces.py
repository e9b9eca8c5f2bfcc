"""Show a behavior's sensors, masks and actions as Gymnasium's spaces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from trainers.envs.base import Actions
from trainers.envs.spaces import MASK_KEY
from trainers.specs import Array, BehaviorSpec, BoolArray


class BehaviorSpaces:
    """A behavior's sensors and actions as spaces, for one agent at a time.

    One sensor is a `Box`, and several are a `Dict` by name. Hybrid actions are a `Dict` of
    `continuous` and `discrete`.
    """

    def __init__(self, spec: BehaviorSpec) -> None:
        self._actions = actions = spec.actions
        names = [sensor.name for sensor in spec.observations]
        self._names = [n if n and names.count(n) == 1 else f"obs_{i}" for i, n in enumerate(names)]
        boxes = [
            spaces.Box(0, 255, sensor.shape, np.uint8)
            if sensor.dtype == "uint8"
            else spaces.Box(-np.inf, np.inf, sensor.shape)
            for sensor in spec.observations
        ]
        self.observation_space = _alone_or_dict(dict(zip(self._names, boxes, strict=True)))
        parts: dict[str, spaces.Space[Any]] = {}
        if actions.continuous:
            parts["continuous"] = spaces.Box(-1, 1, (actions.continuous,))
        if len(actions.branches) == 1:
            parts["discrete"] = spaces.Discrete(actions.branches[0])
        elif actions.branches:
            parts["discrete"] = spaces.MultiDiscrete(list(actions.branches))
        self.action_space, self._kinds = _alone_or_dict(parts), list(parts)

    def observation(self, sensors: Sequence[Array]) -> Any:
        """Return one agent's sensors as a member of `observation_space`."""
        return sensors[0] if len(sensors) == 1 else dict(zip(self._names, sensors, strict=True))

    def info(self, allowed: BoolArray) -> dict[str, Any]:
        """Return an agent's action mask as `action_space.sample` takes it. 1 means allowed."""
        if not (sizes := self._actions.branches):
            return {}
        branches = tuple(np.split(allowed.astype(np.int8), np.cumsum(sizes)[:-1]))
        mask = branches if len(branches) > 1 else branches[0]
        return {MASK_KEY: {"continuous": None, "discrete": mask} if len(self._kinds) > 1 else mask}

    def flat_info(self, allowed: BoolArray) -> dict[str, Any]:
        """Return the mask with its branches end to end, so that agents' masks can be stacked."""
        return {MASK_KEY: allowed.astype(np.int8)} if self._actions.branches else {}

    def action(self, action: Any) -> Actions:
        """Read a member of `action_space`. A NaN, an infinity or a fractional choice is refused."""
        parts = action if len(self._kinds) != 1 else {self._kinds[0]: action}
        continuous = np.ravel(parts.get("continuous", ())).astype(np.float32)
        choices, sizes = np.ravel(parts.get("discrete", ())), self._actions.branches
        fits = (len(continuous), len(choices)) == (self._actions.continuous, len(sizes))
        valid = all(
            choice in range(size) for choice, size in zip(choices.tolist(), sizes, strict=False)
        )
        if not (fits and valid and np.isfinite(continuous).all()):
            raise ValueError(f"The action {action!r} is not in {self.action_space}")
        return Actions(continuous, choices.astype(np.int32))


def _alone_or_dict(parts: dict[str, Any]) -> spaces.Space[Any]:
    space: spaces.Space[Any] = next(iter(parts.values())) if len(parts) == 1 else spaces.Dict(parts)
    return space
