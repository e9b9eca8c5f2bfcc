"""The actions in a trainer's reply, read as strictly as Unity reads them."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from trainers.envs.base import Actions, BehaviorId, BehaviorStep
from trainers.envs.standin.encoding import wire_name
from trainers.envs.standin.package import Package
from trainers.errors import GameError
from trainers.specs import ActionSpec


def read_actions(
    lists: Any, steps: Sequence[BehaviorStep], announced: Collection[BehaviorId], package: Package
) -> dict[BehaviorId, Actions]:
    """Match `agent_actions` to the decisions of `steps`. Raise where Unity would throw."""
    for key in set(lists).difference(map(wire_name, announced)):
        raise GameError(f"KeyNotFoundException: actions for {key!r}, which has had no entry.")

    waiting: Counter[tuple[BehaviorId, ActionSpec]] = Counter()
    for behavior, spec, decisions, _ in steps:
        if decisions:
            waiting[behavior, spec.actions] += len(decisions.ids)
    return {
        side: _read_list(side.name, lists[wire_name(side)].value[:count], count, spec, package)
        for (side, spec), count in waiting.items()
    }


def _read_list(
    name: str, given: Sequence[Any], count: int, spec: ActionSpec, package: Package
) -> Actions:
    actions = Actions(
        np.zeros((count, spec.continuous), np.float32),
        np.zeros((count, len(spec.branches)), np.int32),
    )
    if not given:
        return actions
    if len(given) < count:
        raise GameError(
            f"ArgumentOutOfRangeException: {count} agents of {name} wait, "
            f"but the reply has {len(given)} actions."
        )

    fields = ("continuous_actions", "discrete_actions")
    for values, field in zip(actions, fields, strict=True):
        if size := values.shape[1]:
            source = field if package.has_hybrid_actions else "vector_actions_deprecated"
            rows = [getattr(action, source)[:] for action in given]
            if set(map(len, rows)) != {size}:
                raise GameError(f"ArgumentException: {name} takes {size} values in {source}.")
            values[:] = rows
    if spec.branches and not ((actions.discrete >= 0) & (actions.discrete < spec.branches)).all():
        raise GameError(f"IndexOutOfRangeException: the branches of {name} are {spec.branches}.")
    return actions
