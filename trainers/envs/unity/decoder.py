"""From a player's entries to `BehaviorStep`s, with no Python statement per agent."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings
from trainers.envs.unity import views
from trainers.envs.unity.messages import CONTINUOUS
from trainers.envs.unity.sensor import ImageLayout, Sensor
from trainers.errors import GameError
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, IntArray

MAX_ACTIONS = 2**20  # continuous actions plus the sizes of all branches

_SCALARS = attrgetter("id", "done", "reward", "group_reward")
_FORBIDDEN = attrgetter("forbidden")
_GROUP = attrgetter("group")
_INTERRUPTED = attrgetter("interrupted")


def behavior_id(wire_name: str) -> BehaviorId:
    """Split a name such as `Striker?team=1`."""
    name, _, query = wire_name.partition("?")
    team = re.search(r"team=(-?\d{1,10})", query)
    return BehaviorId(name, int(team[1]) if team else 0)


def action_spec(parameters: Any) -> ActionSpec:
    """Read a `BrainParametersProto`, from the deprecated fields if the others are empty."""
    spec, sizes = parameters.action_spec, tuple(parameters.vector_action_size_deprecated)
    if spec.num_continuous_actions or spec.num_discrete_actions:
        actions = ActionSpec(spec.num_continuous_actions, tuple(spec.discrete_branch_sizes))
    elif parameters.vector_action_space_type_deprecated == CONTINUOUS:
        actions = ActionSpec(continuous=sum(sizes[:1]))
    else:
        actions = ActionSpec(branches=sizes)
    if (
        actions.continuous < 0
        or min(actions.branches, default=1) < 1
        or actions.continuous + sum(actions.branches) > MAX_ACTIONS
    ):
        raise GameError(
            f"Behavior {parameters.brain_name!r} declares impossible actions ({actions}). A branch "
            f"needs at least 1 choice, and the limit is {MAX_ACTIONS:,} actions in all."
        )
    return actions


class Decoder:
    """Takes each behavior's spec from its first entry, and checks all later ones against it."""

    def __init__(self, layout: ImageLayout) -> None:
        self.wire_names: dict[BehaviorId, bytes] = {}
        self._layout = layout
        self._actions: dict[bytes, ActionSpec] = {}
        self._behaviors: dict[bytes, _BehaviorDecoder] = {}

    def declare(self, brain_parameters: Iterable[Any]) -> None:
        """Register `BrainParametersProto`s, which a player sends once each."""
        for parameters in brain_parameters:
            name, actions = parameters.brain_name, action_spec(parameters)
            known = self._actions.setdefault(name.encode(), actions)
            if known != actions:
                raise GameError(f"The actions of {name!r} changed from ({known}) to ({actions}).")
            known_name = self.wire_names.setdefault(behavior_id(name), name.encode()).decode()
            if known_name != name:
                raise GameError(f"Behaviors {known_name!r} and {name!r} differ only after '?'.")

    def decode(self, behaviors: Iterable[Any]) -> list[BehaviorStep]:
        """Decode the behaviors of a `views.Request`, leaving out those with no entries."""
        steps = []
        for listed in behaviors:
            name, serialized = listed.name, listed.entries
            if entries := views.Entries.FromString(serialized).each[:]:
                behavior = self._behaviors.get(name) or self._add_behavior(name, serialized)
                steps.append(behavior.decode(entries, serialized))
        return steps

    def _add_behavior(self, name: bytes, serialized: bytes) -> "_BehaviorDecoder":
        text = name.decode(errors="replace")
        if name not in self._actions:
            raise GameError(f"The game sent agents of {text!r} but never described its actions.")
        first = views.Grouped.FromString(serialized).each[0].observations
        self._behaviors[name] = _BehaviorDecoder(text, self._actions[name], first, self._layout)
        return self._behaviors[name]


class _BehaviorDecoder:
    """One team of one behavior."""

    def __init__(
        self, name: str, actions: ActionSpec, first: Sequence[bytes], layout: ImageLayout
    ) -> None:
        self._name = name
        self._id = behavior_id(name)
        self._choices = sum(actions.branches)
        self._sensors: list[Sensor] = []
        for index, observation in enumerate(first):
            try:
                self._sensors.append(Sensor(observation, layout))
            except ValueError as error:
                raise self._unreadable(index, observation, error) from error
        self._spec = BehaviorSpec(tuple(sensor.spec for sensor in self._sensors), actions)

    def decode(self, entries: list[Any], serialized: bytes) -> BehaviorStep:
        ids, done, *both_rewards = zip(*map(_SCALARS, entries), strict=True)
        rewards, group_rewards = np.array(both_rewards, np.float32)
        merged = views.Merged.FromString(serialized).entry
        observations = self._observations(merged.observations[:], serialized, len(entries))
        if not any(done):
            masks, groups = self._masks(entries), _groups(entries) if merged.group else None
            decisions = Decisions(ids, observations, rewards, group_rewards, masks, groups)
            return BehaviorStep(self._id, self._spec, self._checked(decisions), None)

        def select(rows: BoolArray) -> tuple[Sequence[int], list[Array], Array, Array]:
            chosen = [batch[rows] for batch in observations]
            return tuple(compress(ids, rows.tolist())), chosen, rewards[rows], group_rewards[rows]

        ended = np.array(done)
        interrupted = np.array(list(map(_INTERRUPTED, compress(entries, done))))
        endings = Endings(*select(ended), interrupted)
        if all(done):
            return BehaviorStep(self._id, self._spec, None, endings)
        deciding = list(compress(entries, (~ended).tolist()))
        groups = _groups(deciding) if merged.group else None
        decisions = Decisions(*select(~ended), self._masks(deciding), groups)
        return BehaviorStep(self._id, self._spec, self._checked(decisions), endings)

    def _observations(self, merged: list[bytes], serialized: bytes, agents: int) -> list[Array]:
        sensors = len(self._sensors)
        if len(merged) != agents * sensors:
            counts = {len(each.observations) for each in views.Grouped.FromString(serialized).each}
            raise GameError(
                f"The number of sensors of {self._name!r} changed from {sensors} to "
                f"{min(counts - {sensors})}. All agents of a behavior need the same sensors."
            )
        batches = []
        for index, sensor in enumerate(self._sensors):
            try:
                batches.append(sensor.decode(merged[index::sensors]))
            except ValueError as error:
                raise self._unreadable(index, merged[index], error) from error
        return batches

    def _masks(self, entries: list[Any]) -> BoolArray:
        """Turn lists of forbidden actions, which may be empty, into allowed ones [N, choices]."""
        shape = (len(entries), self._choices)
        masks = list(map(_FORBIDDEN, entries)) if self._choices else []
        if not any(masks):
            return np.ones(shape, np.bool_)
        lengths = set(map(len, masks))
        if wrong := lengths - {0, self._choices}:
            raise GameError(
                f"An action mask of {self._name!r} has {min(wrong)} items, "
                f"where its branches have {self._choices} choices."
            )
        if 0 in lengths:
            masks = [mask or bytes(self._choices) for mask in masks]
        allowed: BoolArray = np.frombuffer(b"".join(masks), np.uint8).reshape(shape) == 0
        return allowed

    def _checked(self, decisions: Decisions) -> Decisions:
        if len(set(decisions.ids)) != len(decisions.ids):
            raise GameError(f"An agent of {self._name!r} asked for two decisions at once.")
        return decisions

    def _unreadable(self, index: int, observation: bytes, error: ValueError) -> GameError:
        name = views.Observation.FromString(observation).name.decode(errors="replace")
        sensor = f"{index} ({name!r})" if name else str(index)
        return GameError(f"Cannot read observation {sensor} of {self._name!r}: {error}.")


def _groups(entries: list[Any]) -> IntArray | None:
    groups = list(map(_GROUP, entries))
    return np.array(groups, np.int32) if any(groups) else None
