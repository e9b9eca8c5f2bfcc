"""A behavior's sensors and actions as Gymnasium's spaces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from trainers.envs.base import Actions
from trainers.envs.spaces import MASK_KEY
from trainers.envs.wrappers.synchronized import AgentSlot
from trainers.specs import Array, BehaviorSpec


class BehaviorSpaces:
    """One sensor is a `Box` and several are a `Dict`. So are one and both kinds of action."""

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

    def info(self, agent: AgentSlot) -> dict[str, Any]:
        """Return an agent's action mask, if it has discrete actions. 1 means allowed."""
        return {MASK_KEY: agent.mask.astype(np.int8)} if self._actions.branches else {}

    def action(self, action: Any) -> Actions:
        """Read a member of `action_space`."""
        parts = action if len(self._kinds) != 1 else {self._kinds[0]: action}
        continuous = np.ravel(parts.get("continuous", ())).astype(np.float32)
        discrete = np.ravel(parts.get("discrete", ())).astype(np.int32)
        sizes = self._actions.branches
        fits = (len(continuous), len(discrete)) == (self._actions.continuous, len(sizes))
        if not fits or not all((discrete >= 0) & (discrete < sizes)):
            raise ValueError(f"The action {action!r} is not in {self.action_space}")
        return Actions(continuous, discrete)


def _alone_or_dict(parts: dict[str, Any]) -> spaces.Space[Any]:
    space: spaces.Space[Any] = next(iter(parts.values())) if len(parts) == 1 else spaces.Dict(parts)
    return space
