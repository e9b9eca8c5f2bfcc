"""The actor: it chooses one behavior's actions, and records its episodes and trajectories."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings, Statistic
from trainers.episodes import Episode
from trainers.policies.snapshot import Agents, Decision, Policy
from trainers.rollout.agent_table import AgentTable, Entries, select
from trainers.rollout.buffer import AgentBuffer, GroupTracker
from trainers.rollout.nan_guard import NanGuard
from trainers.rollout.results import CollectResult, EpisodeKey, EpisodeOrder
from trainers.rollout.trajectory import Ending, EpisodeInfo, TrajectorySpec
from trainers.specs import Array, BehaviorSpec, BoolArray, FloatArray

ENDLESS = 5000  # decisions: Unity's usual Max Step, at a Decision Period of 1


class PendingDecisions(NamedTuple):
    """Decisions that have been made and are still to be recorded."""

    slots: Array
    decisions: Decisions
    bad: BoolArray | None
    memory: FloatArray
    decision: Decision
    version: int


class Actor:
    """Plays one behavior, for all teams and players.

    `act` does only what the player is waiting for. `record` does the rest, while the game
    runs. Without a `trajectory_spec`, the actor stores no trajectories.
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
        self.nan_guard = NanGuard(behavior, spec)
        self.order = EpisodeOrder(self._is_overdue)
        self._behavior, self._collected = behavior, collected
        self._table = AgentTable(policy.memory_size, self._abandon)
        self._episode_numbers = itertools.count()
        self._buffer: AgentBuffer | None = None
        self._groups: GroupTracker | None = None
        self._limit, self._steps_cut = None, 0
        if trajectory_spec:
            self._buffer = AgentBuffer(spec, policy.memory_size, trajectory_spec.horizon)
            self._groups = GroupTracker(spec, self._table) if trajectory_spec.groupmates else None
            self._limit = trajectory_spec.steps_left

    def set_policy(self, policy: Policy, team: int | None) -> None:
        """Change one team's policy, or that of all teams which have none of their own."""
        if team is None:
            self._policy = policy
        else:
            self._team_policies[team] = policy
        self._table.reserve_memory(policy.memory_size)

    def stop_storing(self) -> None:
        """Go on acting and reporting episodes, but cut no more trajectories."""
        self._buffer = self._groups = None

    def act(self, player: int, step: BehaviorStep, stage: int) -> PendingDecisions | None:
        """Close the episodes that ended, and choose actions for the agents that ask.

        `stage` is the curriculum's stage as far as its parameters have reached this player.
        """
        team, decisions, bad = step.behavior.team, step.decisions, None
        if decisions and len(decisions.ids):
            decisions, bad = self.nan_guard.clean(player, decisions)
        else:
            decisions = None
        # An ending with no decision before it is ignored.
        ending, bad_endings = self._playing(player, team, step.endings), None
        if ending:
            endings, bad_endings = self.nan_guard.clean(player, ending[1])
            ending = ending[0], endings
        if self._groups:
            self._groups.observe(ending, self._playing(player, team, decisions))
        if ending:
            self._end(*ending, bad_endings, stage)
        return self._decide(player, team, decisions, bad, stage) if decisions else None

    def record(self, pending: PendingDecisions) -> None:
        """Store what `act` decided: memory, episode totals and trajectory rows."""
        slots, states = pending.slots, self._table.states
        states["decisions"][slots] += 1
        if pending.memory.size:
            states["memory"][slots, : pending.memory.shape[1]] = pending.decision.memory
        if self._groups:
            self._groups.record_actions(slots, pending.decisions, pending.decision)
        for slot in self._observe(slots, pending.decisions, pending.bad).tolist():
            self._cut(slot, "horizon")
        if self._buffer:
            self._buffer.record_actions(slots, pending.memory, pending.decision, pending.version)
            if pending.bad is not None:
                self._buffer.discard(slots[pending.bad])
            self._cut_at_limit(self._buffer.open_steps)

    def drop_agents(self, player: int | None = None) -> None:
        """Drop the agents of one player, or of all. Their trajectories bootstrap."""
        for slot, agent in list(self._table.agents.items()):
            if player in (None, agent.player):
                if self._table.states["playing"][slot]:
                    self._abandon(slot)
                self._table.release(slot)

    def open_episodes(self) -> dict[EpisodeKey, int]:
        """Return the episodes in play, each with its decisions so far."""
        states = self._table.states
        slots = np.flatnonzero(states["playing"]).tolist()
        return {self._key(slot): int(states["decisions"][slot]) for slot in slots}

    def _playing(
        self, player: int, team: int, entries: Entries | None
    ) -> tuple[Array, Entries] | None:
        """Pick the entries of agents that are in an episode, and return their slots."""
        if entries is None:
            return None
        playing, found = self._table.states["playing"], self._table.find(player, team, entries.ids)
        rows = [row for row, slot in enumerate(found) if slot is not None and playing[slot]]
        if not rows:
            return None
        slots = np.array([found[row] for row in rows])
        return slots, entries if len(rows) == len(found) else select(entries, rows)

    def _end(self, slots: Array, endings: Endings, bad: BoolArray | None, stage: int) -> None:
        states = self._table.states
        self._observe(slots, endings, bad)
        for slot, interrupted, last_reward in zip(
            slots.tolist(),
            endings.interrupted.tolist(),
            endings.total_rewards.tolist(),
            strict=True,
        ):
            self._cut(slot, "interrupted" if interrupted else "terminal")
            states["playing"][slot] = False
            self._finish(slot, interrupted, last_reward)
        # The next episode has begun in the game already, however late its first decision comes.
        states["stage"][slots] = stage

    def _decide(
        self, player: int, team: int, decisions: Decisions, bad: BoolArray | None, stage: int
    ) -> PendingDecisions:
        slots = self._table.assign(player, team, decisions.ids, stage)
        self._table.set_groups(player, team, slots, decisions.groups)
        states = self._table.states
        playing = states["playing"][slots]
        policy = self._team_policies.get(team, self._policy)
        if not playing.all():
            self._begin(slots[~playing], policy.version)
        # These are copies, since the game may reuse its arrays as soon as it has been answered.
        # A reward that comes with an episode's first decision follows no action.
        decisions = Decisions(
            decisions.ids,
            [values.copy() for values in decisions.observations],
            np.where(playing, decisions.rewards, 0),
            np.where(playing, decisions.group_rewards, 0),
            decisions.masks.copy(),
        )
        memory = states["memory"][slots, : policy.memory_size]
        agents = Agents(slots, states["decisions"][slots])
        decision = policy.decide(decisions.observations, decisions.masks, memory, agents)
        return PendingDecisions(slots, decisions, bad, memory, decision, policy.version)

    def _begin(self, slots: Array, version: int) -> None:
        states = self._table.states
        for name in ("reward", "group_reward", "decisions", "memory"):
            states[name][slots] = 0
        states["playing"][slots], states["version"][slots] = True, version
        for slot in slots.tolist():
            states["episode"][slot] = next(self._episode_numbers)
            key = self._key(slot)
            self._collected().begun[key] = int(states["group"][slot])
            self.order.begin(key)
        if self._buffer:
            self._buffer.reserve(len(states))

    def _observe(self, slots: Array, entries: Decisions | Endings, bad: BoolArray | None) -> Array:
        """Credit the previous actions, and return the slots that have reached the horizon."""
        states = self._table.states
        states["reward"][slots] += entries.rewards
        states["group_reward"][slots] += entries.group_rewards
        lost = 0 if bad is None else int(bad.sum())
        if lost:
            tag = f"Environment/Bad Values/{self._behavior}"
            self._collected().statistics.append(Statistic(tag, lost, "sum"))
        if not self._buffer:
            self.nan_guard.count(kept=len(slots) - lost, lost=lost)
            return slots[:0]
        if lost:
            self.nan_guard.count(lost=lost + self._buffer.discard(slots[bad]))
        groupmates = self._groups.take_groupmates(slots) if self._groups else None
        return self._buffer.observe(slots, entries, groupmates)

    def _cut(self, slot: int, ending: Ending) -> None:
        if self._buffer:
            state = self._table.states[slot]
            behavior = BehaviorId(self._behavior, self._table.agents[slot].team)
            origin = EpisodeInfo(behavior, int(state["episode"]), int(state["stage"]))
            if trajectory := self._buffer.cut(slot, origin, ending):
                self._collected().trajectories.append(trajectory)
                self._steps_cut += trajectory.steps
                # The guard counts observations. At a horizon, the last one begins the next piece.
                self.nan_guard.count(kept=trajectory.steps + (ending != "horizon"))

    def _cut_at_limit(self, open_steps: Array) -> None:
        """Cut all open trajectories once `steps_left` are played, so a run ends at `max_steps`.

        The count then starts again, since some of those steps may have been an opponent's.
        """
        if self._limit and self._steps_cut + open_steps.sum() >= self._limit:
            for slot in np.flatnonzero(open_steps).tolist():
                self._cut(slot, "horizon")
            self._steps_cut = 0

    def _finish(self, slot: int, interrupted: bool, last_reward: float) -> None:
        key, state = self._key(slot), self._table.states[slot]
        reward, group_reward = float(state["reward"]), float(state["group_reward"])
        if math.isnan(reward + group_reward):
            self._drop(key)
            return
        self._collected().finished[key] = Episode(
            self._behavior,
            key.agent,
            reward,
            group_reward,
            int(state["decisions"]),
            int(state["stage"]),
            interrupted,
            int(state["group"]),
            None if self._table.has_groupmates(slot) else 0.5,  # until `judge_matches` has it
            last_reward,
            int(state["version"]),
        )

    def _abandon(self, slot: int) -> None:
        self._cut(slot, "interrupted")
        self._drop(self._key(slot))

    def _drop(self, key: EpisodeKey) -> None:
        self._collected().abandoned.append(key)
        self.order.abandon(key)

    def _is_overdue(self, key: EpisodeKey) -> bool:
        """Return whether an episode in play may never end."""
        player, agent = key.agent
        [slot] = self._table.find(player, key.team, [agent])
        assert slot is not None
        return self._table.states["decisions"][slot] > ENDLESS or self._table.is_silent(slot)

    def _key(self, slot: int) -> EpisodeKey:
        agent, episode = self._table.agents[slot], int(self._table.states["episode"][slot])
        return EpisodeKey(self._behavior, (agent.player, agent.id), episode, agent.team)
