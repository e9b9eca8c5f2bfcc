"""Which of a brain's agents sits in which slot of its tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trainers.specs import Array, widened

# An agent can vanish without an ending, which looks just like waiting long for its turn. It is
# given up only when the table is crowded and its player has sent this many messages without it.
CROWDED = 1024
PATIENCE = 1000


class Agent(NamedTuple):
    """An agent's identity within one brain. Each player numbers its agents from 0."""

    player: int
    team: int
    id: int


class AgentTable:
    """Seats agents in numbered slots, and reuses the slots of those that have left.

    `seats` has a record per slot. It stays an agent's between episodes until the room is needed.
    """

    def __init__(self, memory_size: int, on_vanished: Callable[[int], None]) -> None:
        self._seat = [
            ("playing", "bool"),  # between an episode's first decision and its ending
            ("episode", "int64"),
            ("stage", "int64"),
            ("group", "int64"),  # unique across players; 0 is none
            ("reward", "float64"),
            ("group_reward", "float64"),
            ("decisions", "int64"),
            ("last_message", "int64"),
        ]
        self.seats: Array = np.zeros(0, self._seat_type(memory_size))
        self.agents: dict[int, Agent] = {}
        self._slots: dict[tuple[int, int, int], int] = {}
        self._free: list[int] = []
        self._messages: Counter[int] = Counter()
        self._first_groups: dict[tuple[int, int], int] = {}
        self._on_vanished = on_vanished

    def find(self, player: int, team: int, ids: Sequence[int]) -> list[int | None]:
        """Look agents up, giving None for those that have no seat."""
        find = self._slots.get
        return [find((player, team, agent_id)) for agent_id in ids]

    def seat(self, player: int, team: int, ids: Sequence[int], stage: int) -> Array:
        """Return the slots of agents that decide now, seating the newcomers."""
        self._messages[player] += 1
        found = self.find(player, team, ids)
        if None in found:
            self._make_room(found)
            for index, agent_id in enumerate(ids):
                if found[index] is None:
                    agent, slot = Agent(player, team, int(agent_id)), self._free.pop()
                    found[index] = self._slots[agent] = slot
                    self.agents[slot] = agent
                    self.seats["stage"][slot] = stage
        slots = np.array(found, np.intp)
        self.seats["last_message"][slots] = self._messages[player]
        return slots

    def join(self, player: int, team: int, slots: Array, groups: Array | None) -> None:
        """Note which of their player's groups these agents are in."""
        if groups is not None:
            first = self._first_groups.setdefault((player, team), len(self._first_groups) << 32)
            self.seats["group"][slots] = np.where(groups, np.int64(first) + groups, 0)
        elif self._first_groups:
            self.seats["group"][slots] = 0

    def has_mates(self, slot: int) -> bool:
        """Tell whether anyone in the group of an agent that has left is still playing."""
        group = self.seats["group"][slot]
        return bool(group and (self.seats["playing"] & (self.seats["group"] == group)).any())

    def make_room_for_memory(self, size: int) -> None:
        """Let seats hold the memory of a policy that may be larger than any so far."""
        old = self.seats
        if size > old["memory"].shape[1]:
            self.seats = widened(old, self._seat_type(size))

    def release(self, slot: int) -> None:
        """Free a slot."""
        del self._slots[self.agents.pop(slot)]
        self.seats["playing"][slot] = False
        self._free.append(slot)

    def _seat_type(self, memory_size: int) -> np.dtype[np.void]:
        return np.dtype([*self._seat, ("memory", "float32", (memory_size,))], align=True)

    def _make_room(self, found: Sequence[int | None]) -> None:
        needed = found.count(None)
        if len(self._free) >= needed:
            return
        present = set(found)
        for slot, agent in list(self.agents.items()):
            if slot in present:
                continue
            silence = self._messages[agent.player] - self.seats["last_message"][slot]
            if not self.seats["playing"][slot]:
                self.release(slot)
            elif len(self.seats) >= CROWDED and silence > PATIENCE:
                self._on_vanished(slot)
                self.release(slot)
        # Keeping a quarter free makes the sweep above rare.
        size = len(self.seats)
        if len(self._free) < needed + size // 4:
            extra = max(size, needed)
            self.seats = np.concatenate([self.seats, np.zeros(extra, self.seats.dtype)])
            self._free += reversed(range(size, size + extra))
