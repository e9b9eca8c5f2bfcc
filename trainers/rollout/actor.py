"""One brain's side of the game: it answers that brain's agents and keeps their books."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings, Statistic
from trainers.events import Episode
from trainers.rollout.agent_table import AgentTable
from trainers.rollout.buffer import AgentBuffer
from trainers.rollout.entries import Entries, select
from trainers.rollout.groups import Groups
from trainers.rollout.nan_guard import NanGuard
from trainers.rollout.policy import Decision, Policy
from trainers.rollout.trajectory import (
    CollectResult,
    Ending,
    EpisodeInfo,
    EpisodeKey,
    TrajectorySpec,
)
from trainers.specs import Array, BehaviorSpec, BoolArray, FloatArray


class PendingDecisions(NamedTuple):
    """Decisions that have been made and are still to be recorded."""

    slots: Array
    entries: Decisions
    bad: BoolArray | None
    memory: FloatArray
    decision: Decision
    version: int


class Actor:
    """Plays one behavior, for all teams and players.

    `answer` does only what the player is waiting for. `record` does the rest, while the game
    runs. Unless it is `trajectory_spec`, the actor cuts no trajectories.
    """

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: Policy,
        trajectory_spec: TrajectorySpec | None,
        collected: Callable[[], CollectResult],
    ) -> None:
        self.spec = spec
        self._policy = policy
        self._team_policies: dict[int, Policy] = {}
        self.screen = NanGuard(behavior, spec)
        self._behavior, self._collected = behavior, collected
        self._agent_table = AgentTable(policy.memory_size, self._abandon)
        self._buffer = (
            AgentBuffer(spec, policy.memory_size, trajectory_spec.horizon)
            if trajectory_spec
            else None
        )
        self._groups = (
            Groups(spec, self._agent_table) if trajectory_spec and trajectory_spec.mates else None
        )
        self._episode_numbers = itertools.count()
        self._limit = trajectory_spec.steps_left if trajectory_spec else None
        self._steps_cut = 0

    def set_policy(self, policy: Policy, team: int | None) -> None:
        """Change one team's policy, or that of all teams which have none of their own."""
        if team is None:
            self._policy = policy
        else:
            self._team_policies[team] = policy
        self._agent_table.make_room_for_memory(policy.memory_size)

    def stop_storing(self) -> None:
        """Go on acting and reporting episodes, but cut no more trajectories."""
        self._buffer = self._groups = None

    def answer(self, player: int, step: BehaviorStep, stage: int) -> PendingDecisions | None:
        """Close episodes and choose actions. `stage` is the curriculum's as the player knows it."""
        team, decisions, bad = step.behavior.team, step.decisions, None
        if decisions and len(decisions.ids):
            decisions, bad = self.screen.clean(player, decisions)
        else:
            decisions = None
        # An ending with no decision before it is ignored.
        ending, spoiled = self._playing(player, team, step.endings), None
        if ending:
            endings, spoiled = self.screen.clean(player, ending[1])
            ending = ending[0], endings
        if self._groups:
            self._groups.hear(ending, self._playing(player, team, decisions))
        if ending:
            self._end(*ending, spoiled, stage)
        return self._decide(player, team, decisions, bad, stage) if decisions else None

    def record(self, turn: PendingDecisions) -> None:
        """Store a turn's outcome: memory, episode totals and trajectory rows."""
        slots, seats = turn.slots, self._agent_table.seats
        seats["decisions"][slots] += 1
        if turn.memory.size:
            seats["memory"][slots, : turn.memory.shape[1]] = turn.decision.memory
        if self._groups:
            self._groups.act(slots, turn.entries, turn.decision)
        for slot in self._observe(slots, turn.entries, turn.bad).tolist():
            self._cut(slot, "horizon")
        if self._buffer:
            self._buffer.answer(slots, turn.entries.masks, turn.memory, turn.decision, turn.version)
            if turn.bad is not None:
                self._buffer.discard(slots[turn.bad])
            self._cut_at_limit(self._buffer.open_steps)

    def forget(self, player: int | None = None) -> None:
        """Give up the agents of one player, or of all. Their trajectories bootstrap."""
        for slot, agent in list(self._agent_table.agents.items()):
            if player in (None, agent.player):
                if self._agent_table.seats["playing"][slot]:
                    self._abandon(slot)
                self._agent_table.release(slot)

    def open_episodes(self) -> dict[EpisodeKey, int]:
        """Return the episodes in play, each with its decisions so far."""
        seats = self._agent_table.seats
        slots = np.flatnonzero(seats["playing"]).tolist()
        return {self._key(slot): int(seats["decisions"][slot]) for slot in slots}

    def _playing(
        self, player: int, team: int, entries: Entries | None
    ) -> tuple[Array, Entries] | None:
        """Pick the entries of agents that are in an episode, and give their slots."""
        if entries is None:
            return None
        playing, found = (
            self._agent_table.seats["playing"],
            self._agent_table.find(player, team, entries.ids),
        )
        rows = [row for row, slot in enumerate(found) if slot is not None and playing[slot]]
        if not rows:
            return None
        slots = np.array([found[row] for row in rows])
        return slots, entries if len(rows) == len(found) else select(entries, rows)

    def _end(self, slots: Array, endings: Endings, bad: BoolArray | None, stage: int) -> None:
        seats = self._agent_table.seats
        self._observe(slots, endings, bad)
        results = (1 + np.sign(endings.rewards + endings.group_rewards)) / 2
        for slot, interrupted, result in zip(
            slots.tolist(), endings.interrupted.tolist(), results.tolist(), strict=True
        ):
            self._cut(slot, "interrupted" if interrupted else "terminal")
            seats["playing"][slot] = False
            self._finish(slot, interrupted, None if self._agent_table.has_mates(slot) else result)
        # The next episode has begun in the game already, however late its first decision comes.
        seats["stage"][slots] = stage

    def _decide(
        self, player: int, team: int, decisions: Decisions, bad: BoolArray | None, stage: int
    ) -> PendingDecisions:
        slots = self._agent_table.seat(player, team, decisions.ids, stage)
        self._agent_table.join(player, team, slots, decisions.groups)
        seats = self._agent_table.seats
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
        policy = self._team_policies.get(team, self._policy)
        memory = seats["memory"][slots, : policy.memory_size]
        decision = policy.decide(decisions.observations, decisions.masks, memory)
        return PendingDecisions(slots, decisions, bad, memory, decision, policy.version)

    def _begin(self, slots: Array) -> None:
        seats = self._agent_table.seats
        for name in ("reward", "group_reward", "decisions", "memory"):
            seats[name][slots] = 0
        seats["playing"][slots] = True
        for slot in slots.tolist():
            seats["episode"][slot] = next(self._episode_numbers)
            self._collected().begun[self._key(slot)] = int(seats["group"][slot])
        if self._buffer:
            self._buffer.reserve(len(seats))

    def _observe(self, slots: Array, entries: Decisions | Endings, bad: BoolArray | None) -> Array:
        """Credit the previous actions, and return the slots that have reached the horizon."""
        seats = self._agent_table.seats
        seats["reward"][slots] += entries.rewards
        seats["group_reward"][slots] += entries.group_rewards
        lost = 0 if bad is None else int(bad.sum())
        if lost:
            tag = f"Environment/Bad Values/{self._behavior}"
            self._collected().statistics.append(Statistic(tag, lost, "sum"))
        if not self._buffer:
            self.screen.count(kept=len(slots) - lost, lost=lost)
            return slots[:0]
        if lost:
            self.screen.count(lost=lost + self._buffer.discard(slots[bad]))
        company = self._groups.company(slots) if self._groups else None
        return self._buffer.observe(slots, entries, company)

    def _cut(self, slot: int, ending: Ending) -> None:
        if self._buffer:
            seat = self._agent_table.seats[slot]
            behavior = BehaviorId(self._behavior, self._agent_table.agents[slot].team)
            origin = EpisodeInfo(behavior, int(seat["episode"]), int(seat["stage"]))
            if trajectory := self._buffer.cut(slot, origin, ending):
                self._collected().trajectories.append(trajectory)
                self._steps_cut += trajectory.steps
                self.screen.count(kept=trajectory.steps + (ending != "horizon"))

    def _cut_at_limit(self, open_steps: Array) -> None:
        """Cut all open trajectories once they complete the steps that the brain has left.

        The count then starts again, since some of those steps may have been an opponent's.
        """
        if self._limit and self._steps_cut + open_steps.sum() >= self._limit:
            for slot in np.flatnonzero(open_steps).tolist():
                self._cut(slot, "horizon")
            self._steps_cut = 0

    def _finish(self, slot: int, interrupted: bool, result: float | None) -> None:
        key, seat = self._key(slot), self._agent_table.seats[slot]
        reward, group_reward = float(seat["reward"]), float(seat["group_reward"])
        if math.isnan(reward + group_reward):
            self._collected().abandoned.append(key)
            return
        totals = reward, group_reward, int(seat["decisions"]), int(seat["stage"])
        self._collected().finished[key] = Episode(
            self._behavior, key.agent, *totals, interrupted, int(seat["group"]), result
        )

    def _abandon(self, slot: int) -> None:
        self._cut(slot, "interrupted")
        self._collected().abandoned.append(self._key(slot))

    def _key(self, slot: int) -> EpisodeKey:
        agent, episode = (
            self._agent_table.agents[slot],
            int(self._agent_table.seats["episode"][slot]),
        )
        return EpisodeKey(self._behavior, (agent.player, agent.id), episode, agent.team)
