"""What the members of a group know of each other, for a critic that sees the whole group."""

from typing import NamedTuple

import numpy as np

from trainers.envs.base import Decisions, Endings
from trainers.rollout.agent_table import AgentTable
from trainers.rollout.entries import select
from trainers.rollout.policy import Decision
from trainers.rollout.trajectory import GroupmateSteps
from trainers.specs import Array, BehaviorSpec, FloatArray

NOBODY = -1  # the slot in a place that no mate fills; the table's last record, which stays blank


class Groupmates(NamedTuple):
    """The group-mates of N agents."""

    mates: Array  # [N, G] records
    rewards: FloatArray  # [N], what they have earned since each agent's previous entry


class Groups:
    """Keeps each agent's latest observation and action, since mates may decide at other times."""

    def __init__(self, spec: BehaviorSpec, agent_table: AgentTable) -> None:
        self._agent_table = agent_table
        self._sensors = [f"sensor_{index}" for index in range(len(spec.observations))]
        sensors = zip(self._sensors, spec.observations, strict=True)
        record = [
            *((name, sensor.dtype, sensor.shape) for name, sensor in sensors),
            ("continuous", "float32", (spec.actions.continuous,)),
            ("discrete", "int32", (len(spec.actions.branches),)),
            ("present", "bool", ()),
        ]
        self._latest: Array = np.zeros(1, np.dtype(record, align=True))
        self._owed: Array = np.zeros(1, np.float32)
        self._places = 1

    def hear(
        self, ending: tuple[Array, Endings] | None, deciding: tuple[Array, Decisions] | None
    ) -> None:
        """Take in a message's slots and entries before any of its episodes is closed.

        An agent that leaves thus sees where the others are, and is credited with what they earned.
        """
        if ending:
            self._note(*ending)
            self._latest["present"][ending[0]] = ending[1].interrupted
        if deciding and ending:  # who ends and decides at once is in a new episode
            rows = np.flatnonzero(~np.isin(deciding[0], ending[0]))
            deciding = deciding[0][rows], select(deciding[1], rows.tolist())
        if deciding:
            self._note(*deciding)

    def act(self, slots: Array, decisions: Decisions, decision: Decision) -> None:
        """Note what these agents chose. Those that have just begun are seen for the first time."""
        if missing := len(self._agent_table.seats) + 1 - len(self._latest):
            self._latest = np.concatenate([self._latest, np.zeros(missing, self._latest.dtype)])
            self._owed = np.pad(self._owed, (0, missing))
        self._see(slots, decisions)
        self._latest["continuous"][slots] = decision.sampled
        self._latest["discrete"][slots] = decision.actions.discrete
        self._latest["present"][slots] = True

    def company(self, slots: Array) -> Groupmates:
        """Give these agents' mates, and hand over the rewards that have built up."""
        rewards, self._owed[slots] = self._owed[slots], 0
        return Groupmates(self._latest[self._mates(slots)], rewards)

    def _see(self, slots: Array, entries: Decisions | Endings) -> None:
        for name, values in zip(self._sensors, entries.observations, strict=True):
            self._latest[name][slots] = values

    def _note(self, slots: Array, entries: Decisions | Endings) -> None:
        self._see(slots, entries)
        if entries.rewards.any():
            np.add.at(self._owed, self._mates(slots), np.nan_to_num(entries.rewards)[:, None])

    def _mates(self, slots: Array) -> Array:
        """Give the slots [N, G] of the others who are playing in each agent's group."""
        seats = self._agent_table.seats
        groups = seats["group"] * seats["playing"]
        order = groups.argsort(kind="stable")
        own, ordered = groups[slots], groups[order]
        first = ordered.searchsorted(own)
        end = np.where(own, ordered.searchsorted(own, side="right"), first)
        self._places = max(self._places, int((end - first).max(initial=0)) - 1)
        ranks = first[:, None] + np.arange(self._places)
        ranks += order.take(ranks, mode="clip") >= slots[:, None]  # skip the agent itself
        return np.where(ranks < end[:, None], order.take(ranks, mode="clip"), NOBODY)


def read_mates(records: Array, rewards: FloatArray) -> GroupmateSteps:
    """Copy one agent's records [T + 1, G] of its mates out of a buffer."""
    *sensors, continuous, discrete, present = (records[n].copy() for n in records.dtype.names or ())
    return GroupmateSteps(sensors, continuous, discrete, present, rewards.copy())
