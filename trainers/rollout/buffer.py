"""The open trajectory of each of a behavior's agents, with its groupmates' steps for MA-POCA."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trainers.envs.base import Decisions, Endings
from trainers.policies.snapshot import Decision
from trainers.rollout.agent_table import AgentTable, select, widened
from trainers.rollout.trajectory import Ending, EpisodeInfo, GroupmateSteps, Trajectory
from trainers.specs import Array, BehaviorSpec, FloatArray

PADDING = -1  # the slot that stands for no groupmate: the last record, which stays blank


class Groupmates(NamedTuple):
    """The groupmates of N agents."""

    records: Array  # [N, G]
    rewards: FloatArray  # [N], what they have earned since each agent's previous entry


class AgentBuffer:
    """One table of [slot, time] rows, written for all deciding agents at once.

    A row holds an observation, the reward that came with it, and the action that answered it.
    So action t earns the reward in row t + 1, and T + 1 rows make a trajectory of T steps.
    """

    def __init__(self, spec: BehaviorSpec, memory_size: int, horizon: int) -> None:
        actions = spec.actions
        self._horizon = horizon
        self._sensors, fields = _step_fields(spec)
        self._row: list[Any] = [
            *fields,
            ("reward", "float32", ()),
            ("group_reward", "float32", ()),
            ("mask", "bool", (sum(actions.branches),)),
            ("memory", "float32", (memory_size,)),
            ("log_probs", "float32", (actions.continuous + len(actions.branches),)),
            ("version", "int32", ()),
        ]
        self._rows: Array = np.zeros((0, min(horizon + 1, 16)), np.dtype(self._row, align=True))
        self._max_groupmates = 0
        self._lengths: Array = np.zeros(0, np.intp)

    @property
    def open_steps(self) -> Array:
        """The number of steps with a known outcome in each slot."""
        steps: Array = np.maximum(self._lengths - 1, 0)
        return steps

    def reserve(self, slots: int) -> None:
        """Make room for this many agents."""
        if slots > len(self._lengths):
            self._resize(slots, self._rows.shape[1])

    def observe(
        self, slots: Array, entries: Decisions | Endings, groupmates: Groupmates | None = None
    ) -> Array:
        """Open a row for each of these agents. Return the slots that reached the horizon."""
        times = self._lengths[slots]
        latest = times.max()
        if latest == self._rows.shape[1]:
            self._resize(len(self._lengths), min(2 * latest, self._horizon + 1))
        if groupmates:
            self._store_groupmates(slots, times, groupmates)
        rows = self._rows
        for name, values in zip(self._sensors, entries.observations, strict=True):
            rows[name][slots, times] = values
        rows["reward"][slots, times] = entries.rewards
        rows["group_reward"][slots, times] = entries.group_rewards
        if rows["mask"].size:  # an ending has no mask, so the one before it stays
            rows["mask"][slots, times] = (
                entries.masks if isinstance(entries, Decisions) else rows["mask"][slots, times - 1]
            )
        self._lengths[slots] = times + 1
        return slots[times == self._horizon] if latest == self._horizon else slots[:0]

    def record_actions(
        self, slots: Array, memory: FloatArray, decision: Decision, version: int
    ) -> None:
        """Complete the rows that `observe` opened. `memory` is from before the decision."""
        rows, where = self._rows, (slots, self._lengths[slots] - 1)
        rows["log_probs"][where] = decision.log_probs
        rows["version"][where] = version
        if memory.size:
            rows["memory"][where] = memory
        if decision.sampled.size:
            rows["continuous"][where] = decision.sampled
        if decision.actions.discrete.size:
            rows["discrete"][where] = decision.actions.discrete

    def cut(self, slot: int, origin: EpisodeInfo, ending: Ending) -> Trajectory | None:
        """Take out an agent's trajectory, if it has one step whose outcome is known.

        At the horizon, the final observation stays behind to start the next trajectory.
        """
        rows = self._rows[slot, : self._lengths[slot]]
        if len(rows) < 2:
            self._lengths[slot] = 0
            return None
        steps, outcomes = rows[:-1], rows[1:]
        trajectory = Trajectory(
            origin,
            ending,
            observations=[rows[name].copy() for name in self._sensors],
            masks=steps["mask"].copy(),
            memory=steps["memory"].copy(),
            continuous=steps["continuous"].copy(),
            discrete=steps["discrete"].copy(),
            log_probs=steps["log_probs"].copy(),
            versions=steps["version"].copy(),
            rewards=outcomes["reward"].copy(),
            group_rewards=outcomes["group_reward"].copy(),
            groupmates=_groupmate_steps(rows) if self._max_groupmates else None,
            last_mask=rows[-1]["mask"].copy(),
        )
        self._lengths[slot] = ending == "horizon"
        if ending == "horizon":
            rows[0] = rows[-1]
        return trajectory

    def discard(self, slots: Array | Sequence[int]) -> int:
        """Throw away these agents' open trajectories, and return how many rows they held."""
        rows = int(self._lengths[slots].sum())
        self._lengths[slots] = 0
        return rows

    def _store_groupmates(self, slots: Array, times: Array, groupmates: Groupmates) -> None:
        count = groupmates.records.shape[1]
        if count != self._max_groupmates:
            fields = [
                ("groupmates", groupmates.records.dtype, (count,)),
                ("groupmate_reward", "float32", ()),
            ]
            self._rows = widened(self._rows, np.dtype(self._row + fields, align=True))
            self._max_groupmates = count
        self._rows["groupmates"][slots, times] = groupmates.records
        self._rows["groupmate_reward"][slots, times] = groupmates.rewards

    def _resize(self, slots: int, times: int) -> None:
        # Only rows in use are copied, so the pages of the others are never touched.
        rows = np.zeros((slots, times), self._rows.dtype)
        for slot, length in enumerate(self._lengths):
            rows[slot, :length] = self._rows[slot, :length]
        self._rows = rows
        self._lengths = np.pad(self._lengths, (0, slots - len(self._lengths)))


class GroupTracker:
    """Finds each agent's groupmates, for MA-POCA.

    It keeps each agent's latest observation and action, since groupmates decide at other times.
    """

    def __init__(self, spec: BehaviorSpec, agent_table: AgentTable) -> None:
        self._table = agent_table
        self._sensors, fields = _step_fields(spec)
        record = [*fields, ("present", "bool", ())]
        self._latest: Array = np.zeros(1, np.dtype(record, align=True))
        self._rewards: Array = np.zeros(1, np.float32)
        self._max_groupmates = 1

    def observe(
        self, ending: tuple[Array, Endings] | None, deciding: tuple[Array, Decisions] | None
    ) -> None:
        """Take in a message's slots and entries before any of its episodes is closed.

        An agent that leaves thus sees where the others are, and is credited with what they earned.
        """
        if ending:
            self._store(*ending)
            self._latest["present"][ending[0]] = ending[1].interrupted
        if deciding and ending:  # an agent that ends and decides at once is in a new episode
            rows = np.flatnonzero(~np.isin(deciding[0], ending[0]))
            deciding = deciding[0][rows], select(deciding[1], rows.tolist())
        if deciding:
            self._store(*deciding)

    def record_actions(self, slots: Array, decisions: Decisions, decision: Decision) -> None:
        """Note what these agents chose. Those that have just begun are seen for the first time."""
        if missing := len(self._table.states) + 1 - len(self._latest):
            self._latest = np.concatenate([self._latest, np.zeros(missing, self._latest.dtype)])
            self._rewards = np.pad(self._rewards, (0, missing))
        self._store_observations(slots, decisions)
        self._latest["continuous"][slots] = decision.sampled
        self._latest["discrete"][slots] = decision.actions.discrete
        self._latest["present"][slots] = True

    def take_groupmates(self, slots: Array) -> Groupmates:
        """Return these agents' groupmates, and clear the rewards that have built up."""
        rewards, self._rewards[slots] = self._rewards[slots], 0
        return Groupmates(self._latest[self._groupmate_slots(slots)], rewards)

    def _store_observations(self, slots: Array, entries: Decisions | Endings) -> None:
        for name, values in zip(self._sensors, entries.observations, strict=True):
            self._latest[name][slots] = values

    def _store(self, slots: Array, entries: Decisions | Endings) -> None:
        self._store_observations(slots, entries)
        if entries.rewards.any():
            np.add.at(
                self._rewards, self._groupmate_slots(slots), np.nan_to_num(entries.rewards)[:, None]
            )

    def _groupmate_slots(self, slots: Array) -> Array:
        """Return the slots [N, G] of the others who are playing in each agent's group."""
        states = self._table.states
        groups = states["group"] * states["playing"]
        order = groups.argsort(kind="stable")
        own, ordered = groups[slots], groups[order]
        first = ordered.searchsorted(own)
        end = np.where(own, ordered.searchsorted(own, side="right"), first)
        self._max_groupmates = max(self._max_groupmates, int((end - first).max(initial=0)) - 1)
        ranks = first[:, None] + np.arange(self._max_groupmates)
        ranks += order.take(ranks, mode="clip") >= slots[:, None]  # skip the agent itself
        return np.where(ranks < end[:, None], order.take(ranks, mode="clip"), PADDING)


def _step_fields(spec: BehaviorSpec) -> tuple[list[str], list[Any]]:
    """Return the sensors' field names, and the record fields of an observation and its action."""
    sensors = {f"sensor_{index}": sensor for index, sensor in enumerate(spec.observations)}
    return list(sensors), [
        *((name, sensor.dtype, sensor.shape) for name, sensor in sensors.items()),
        ("continuous", "float32", (spec.actions.continuous,)),
        ("discrete", "int32", (len(spec.actions.branches),)),
    ]


def _groupmate_steps(rows: Array) -> GroupmateSteps:
    """Copy the groupmates out of one agent's T + 1 rows."""
    records = rows["groupmates"]
    *sensors, continuous, discrete, present = (records[n].copy() for n in records.dtype.names or ())
    rewards = rows["groupmate_reward"][1:].copy()
    return GroupmateSteps(sensors, continuous, discrete, present, rewards)
