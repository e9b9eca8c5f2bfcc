"""One brain's side of the game: it answers that brain's agents and keeps their books."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainers.arrays import Array, BoolArray, FloatArray
from trainers.envs.base import BehaviorId, Decisions, Endings, Statistic
from trainers.events import Episode
from trainers.rollout.buffer import AgentBuffer
from trainers.rollout.harvest import EpisodeKey, Harvest
from trainers.rollout.policy import Decision, Policy
from trainers.rollout.roster import Roster
from trainers.rollout.screen import Screen
from trainers.rollout.trajectory import Ending, Origin
from trainers.specs import BehaviorSpec


class Turn(NamedTuple):
    """Decisions that have been made and are still to be recorded."""

    slots: Array
    entries: Decisions
    bad: BoolArray | None
    memory: FloatArray
    decision: Decision


class Actor:
    """Plays one behavior, for all teams and players.

    `decide` does only what the player is waiting for. `record` does the rest, while the game
    runs. With a `horizon` the actor cuts trajectories; without one it stores nothing.
    """

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: Policy,
        horizon: int | None,
        harvest: Callable[[], Harvest],
    ) -> None:
        self.spec, self.policy = spec, policy
        self.screen = Screen(behavior, spec)
        self._behavior, self._harvest = behavior, harvest
        self._roster = Roster(policy.memory_size, self._abandon)
        self._buffer = AgentBuffer(spec, policy.memory_size, horizon) if horizon else None
        self._episode_numbers = itertools.count()

    def stop_storing(self) -> None:
        """Go on acting and reporting episodes, but cut no more trajectories."""
        self._buffer = None

    def end(self, player: int, team: int, endings: Endings, stage: int) -> None:
        """Close episodes. An ending with no decision before it is ignored."""
        seats = self._roster.seats
        found = self._roster.find(player, team, endings.ids)
        rows = [
            row for row, slot in enumerate(found) if slot is not None and seats["playing"][slot]
        ]
        if not rows:
            return
        if len(rows) < len(found):
            endings = _select(endings, rows)
        slots = np.array([found[row] for row in rows])
        endings, bad = self.screen.clean(player, endings)
        self._observe(slots, endings, bad)
        for slot, interrupted in zip(slots.tolist(), endings.interrupted, strict=True):
            self._cut(slot, "interrupted" if interrupted else "terminal")
            self._finish(slot)
        # The next episode has begun in the game already, however late its first decision comes.
        seats["stage"][slots] = stage
        seats["playing"][slots] = False

    def decide(self, player: int, team: int, decisions: Decisions, stage: int) -> Turn:
        """Choose actions. `stage` is the curriculum's stage as this player knows it."""
        slots = self._roster.seat(player, team, decisions.ids, stage)
        seats = self._roster.seats
        decisions, bad = self.screen.clean(player, decisions)
        playing = seats["playing"][slots]
        if not playing.all():
            self._begin(slots[~playing])
        # These are copies, since the game may reuse its arrays as soon as it has been answered.
        # A reward that comes with an episode's first decision follows no action.
        decisions = Decisions(
            decisions.ids,
            [values.copy() for values in decisions.observations],
            np.where(playing, decisions.rewards, 0),
            np.where(playing, decisions.group_rewards, 0),
            decisions.masks.copy(),
        )
        memory = seats["memory"][slots]
        decision = self.policy.decide(decisions.observations, decisions.masks, memory)
        return Turn(slots, decisions, bad, memory, decision)

    def record(self, turn: Turn) -> None:
        """Store a turn's outcome: memory, episode totals and trajectory rows."""
        slots, seats = turn.slots, self._roster.seats
        seats["decisions"][slots] += 1
        if turn.memory.size:
            seats["memory"][slots] = turn.decision.memory
        for slot in self._observe(slots, turn.entries, turn.bad).tolist():
            self._cut(slot, "horizon")
        if self._buffer:
            version = self.policy.version
            self._buffer.answer(slots, turn.entries.masks, turn.memory, turn.decision, version)
            if turn.bad is not None:
                self._buffer.discard(slots[turn.bad])

    def forget(self, player: int | None = None) -> None:
        """Give up the agents of one player, or of all. Their trajectories bootstrap."""
        for slot, agent in list(self._roster.agents.items()):
            if player in (None, agent.player):
                if self._roster.seats["playing"][slot]:
                    self._abandon(slot)
                self._roster.release(slot)

    def _begin(self, slots: Array) -> None:
        seats = self._roster.seats
        for name in ("reward", "group_reward", "decisions", "memory"):
            seats[name][slots] = 0
        seats["playing"][slots] = True
        for slot in slots.tolist():
            seats["episode"][slot] = next(self._episode_numbers)
            self._harvest().begun.append(self._key(slot))
        if self._buffer:
            self._buffer.reserve(len(seats))

    def _observe(self, slots: Array, entries: Decisions | Endings, bad: BoolArray | None) -> Array:
        """Credit the previous actions, and return the slots that have reached the horizon."""
        seats = self._roster.seats
        seats["reward"][slots] += entries.rewards
        seats["group_reward"][slots] += entries.group_rewards
        lost = 0 if bad is None else int(bad.sum())
        if lost:
            tag = f"Environment/Bad Values/{self._behavior}"
            self._harvest().statistics.append(Statistic(tag, lost, "sum"))
        if not self._buffer:
            self.screen.count(kept=len(slots) - lost, lost=lost)
            return slots[:0]
        if lost:
            self.screen.count(lost=lost + self._buffer.discard(slots[bad]))
        return self._buffer.observe(slots, entries)

    def _cut(self, slot: int, ending: Ending) -> None:
        if self._buffer:
            seat = self._roster.seats[slot]
            behavior = BehaviorId(self._behavior, self._roster.agents[slot].team)
            origin = Origin(behavior, int(seat["episode"]), int(seat["stage"]))
            if trajectory := self._buffer.cut(slot, origin, ending):
                self._harvest().trajectories.append(trajectory)
                self.screen.count(kept=trajectory.steps + (ending != "horizon"))

    def _finish(self, slot: int) -> None:
        key, seat = self._key(slot), self._roster.seats[slot]
        reward, group_reward = float(seat["reward"]), float(seat["group_reward"])
        if math.isnan(reward + group_reward):
            self._harvest().abandoned.append(key)
            return
        decisions, stage = int(seat["decisions"]), int(seat["stage"])
        episode = Episode(self._behavior, key.agent, reward, group_reward, decisions, stage)
        self._harvest().finished[key] = episode

    def _abandon(self, slot: int) -> None:
        self._cut(slot, "interrupted")
        self._harvest().abandoned.append(self._key(slot))

    def _key(self, slot: int) -> EpisodeKey:
        agent, episode = self._roster.agents[slot], int(self._roster.seats["episode"][slot])
        return EpisodeKey(self._behavior, (agent.player, agent.id), episode)


def _select(endings: Endings, rows: list[int]) -> Endings:
    return Endings(
        [endings.ids[row] for row in rows],
        [values[rows] for values in endings.observations],
        endings.rewards[rows],
        endings.group_rewards[rows],
        endings.interrupted[rows],
    )
