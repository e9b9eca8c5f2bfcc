"""The state of each of a behavior's agents in numbered slots, and their rows of a message."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trainers.envs.base import Decisions, Endings
from trainers.specs import Array

Entries = TypeVar("Entries", Decisions, Endings)  # both have a row for each agent

# An agent can vanish without an ending, which looks just like waiting long for its turn. It is
# dropped only from a large table, once its player has sent this many messages without it.
LARGE_TABLE = 1024
MAX_SILENCE = 1000


class Agent(NamedTuple):
    """An agent's identity within one behavior. Each player numbers its agents from 0."""

    player: int
    team: int
    id: int


class AgentTable:
    """Assigns each agent a slot, and reuses the slots of those that have left.

    `states` has a record per slot. An agent keeps its slot between episodes unless slots run out.
    """

    def __init__(self, memory_size: int, on_vanished: Callable[[int], None]) -> None:
        self._fields = [
            ("playing", "bool"),  # between an episode's first decision and its ending
            ("episode", "int64"),
            ("stage", "int64"),
            ("version", "int64"),  # of the policy that began the episode
            ("group", "int64"),  # unique across players; 0 is none
            ("reward", "float64"),
            ("group_reward", "float64"),
            ("decisions", "int64"),
            ("last_message", "int64"),
        ]
        self.states: Array = np.zeros(0, self._dtype(memory_size))
        self.agents: dict[int, Agent] = {}
        self._slots: dict[tuple[int, int, int], int] = {}
        self._free: list[int] = []
        self._messages: Counter[int] = Counter()
        self._group_offsets: dict[tuple[int, int], int] = {}
        self._on_vanished = on_vanished

    def find(self, player: int, team: int, ids: Sequence[int]) -> list[int | None]:
        """Look agents up, with None for those that have no slot."""
        find = self._slots.get
        return [find((player, team, agent_id)) for agent_id in ids]

    def assign(self, player: int, team: int, ids: Sequence[int], stage: int) -> Array:
        """Return the slots of agents that decide now, adding those that are new."""
        self._messages[player] += 1
        found = self.find(player, team, ids)
        if None in found:
            self._make_room(found)
            for index, agent_id in enumerate(ids):
                if found[index] is None:
                    agent, slot = Agent(player, team, int(agent_id)), self._free.pop()
                    found[index] = self._slots[agent] = slot
                    self.agents[slot] = agent
                    self.states["stage"][slot] = stage
        slots = np.array(found, np.intp)
        self.states["last_message"][slots] = self._messages[player]
        return slots

    def set_groups(self, player: int, team: int, slots: Array, groups: Array | None) -> None:
        """Note which of their player's groups these agents are in."""
        if groups is not None:
            offset = self._group_offsets.setdefault((player, team), len(self._group_offsets) << 32)
            self.states["group"][slots] = np.where(groups, np.int64(offset) + groups, 0)
        elif self._group_offsets:
            self.states["group"][slots] = 0

    def has_groupmates(self, slot: int) -> bool:
        """Return whether anyone in the group of an agent that has left is still playing."""
        group = self.states["group"][slot]
        return bool(group and (self.states["playing"] & (self.states["group"] == group)).any())

    def is_silent(self, slot: int) -> bool:
        """Return whether an agent has sent nothing for so long that it may have vanished."""
        latest = self._messages[self.agents[slot].player]
        return bool(latest - self.states["last_message"][slot] > MAX_SILENCE)

    def reserve_memory(self, size: int) -> None:
        """Make room for a policy's memory, which may be larger than any so far."""
        if size > self.states["memory"].shape[1]:
            self.states = widened(self.states, self._dtype(size))

    def release(self, slot: int) -> None:
        """Free a slot."""
        del self._slots[self.agents.pop(slot)]
        self.states["playing"][slot] = False
        self._free.append(slot)

    def _dtype(self, memory_size: int) -> np.dtype[np.void]:
        return np.dtype([*self._fields, ("memory", "float32", (memory_size,))], align=True)

    def _make_room(self, found: Sequence[int | None]) -> None:
        needed = found.count(None)
        if len(self._free) >= needed:
            return
        present = set(found)
        for slot in list(self.agents):
            if slot in present:
                continue
            if not self.states["playing"][slot]:
                self.release(slot)
            elif len(self.states) >= LARGE_TABLE and self.is_silent(slot):
                self._on_vanished(slot)
                self.release(slot)
        # Keeping a quarter free makes the scan above rare.
        size = len(self.states)
        if len(self._free) < needed + size // 4:
            extra = max(size, needed)
            self.states = np.concatenate([self.states, np.zeros(extra, self.states.dtype)])
            self._free += reversed(range(size, size + extra))


def select(entries: Entries, rows: Sequence[int]) -> Entries:
    """Keep some agents' rows."""
    columns: list[Any] = [None if column is None else column[rows] for column in entries[2:]]
    return type(entries)(
        [entries.ids[row] for row in rows],
        [values[rows] for values in entries.observations],
        *columns,
    )


def widened(table: Array, record: np.dtype[np.void]) -> Array:
    """Copy a table into records that have more fields, or larger ones. What is new is zero."""
    wider = np.zeros(table.shape, record)
    for name in table.dtype.names or ():
        wider[name][tuple(map(slice, table[name].shape))] = table[name]
    return wider
