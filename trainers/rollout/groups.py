"""Which agents are in each other's group, for POCA."""

import numpy as np

from trainers.envs.base import Decisions, Endings
from trainers.policies.snapshot import Decision
from trainers.rollout.agent_table import AgentTable, select
from trainers.rollout.buffer import Groupmates, step_fields
from trainers.specs import Array, BehaviorSpec

PADDING = -1  # the slot that stands for no groupmate: the last record, which stays blank


class GroupTracker:
    """Keeps each agent's latest observation and action, since groupmates decide at other times."""

    def __init__(self, spec: BehaviorSpec, agent_table: AgentTable) -> None:
        self._table = agent_table
        self._sensors, fields = step_fields(spec)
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
