"""Self-play, as a wrapper around a collector: one team learns, and the others are its opponents."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from trainers.envs.base import BehaviorId
from trainers.rollout.collector import Collector
from trainers.rollout.policy import Policy, SnapshotPolicy
from trainers.rollout.trajectory import CollectResult, Trajectory, TrajectorySpec
from trainers.runs.state import BrainState
from trainers.self_play.opponents import PREFIX, Opponent, OpponentPool, rate
from trainers.settings.behavior import SelfPlaySettings
from trainers.settings.parameters import Sampler
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

OPPONENT = -1  # an opponent's snapshot version, by which its trajectories are known
PATIENCE = 500  # episodes, after which a brain that has had no rated match draws a warning
SILENCE = 1000  # messages from each player, within which a team that is playing decides
_NO_OPPONENT = "no other team has a brain with self_play. Give each side its own Team Id"
_NO_RESULT = "no match has ended but by a time limit. A group's match ends with its last agent"


@dataclass
class SelfPlayBehavior:
    """A brain in self-play."""

    settings: SelfPlaySettings
    spec: BehaviorSpec
    policy: SnapshotPolicy  # the latest
    pool: OpponentPool
    teams: set[int]
    learning: bool  # false once it has reached `max_steps`
    opponents: dict[int | None, Opponent] = field(init=False)  # by team; None is any new one
    patience: float = PATIENCE
    since_save: int = 0
    since_change: int = 0
    since_swap: int = 0  # of its opponents' steps, as the others are of its own


class SelfPlayCollector:
    """A `Collector` that passes on only the learning team's experience of brains in self-play.

    Other brains pass through untouched.
    """

    def __init__(
        self, collector: Collector, settings: RunSettings, saved: Mapping[str, BrainState]
    ) -> None:
        self._collector, self._settings = collector, settings
        self._saved = {
            name: (
                {key: array for key, array in state.arrays.items() if key.startswith(PREFIX)},
                state.values["self_play"],
            )
            for name, state in saved.items()
            if "self_play" in state.values
        }
        self._members: dict[str, SelfPlayBehavior] = {}
        self._first_teams: dict[str, tuple[int, ...]] = {}
        self._team: int | None = None
        # The opponents' decisions and requests since the learning team last decided.
        self._decisions, self._requests = Counter[BehaviorId](), Counter[BehaviorId]()
        steps = sum(state.step for state in saved.values())
        self._rng = np.random.default_rng([settings.env_settings.seed % 2**32, steps])

    @property
    def seconds(self) -> Mapping[str, float]:
        """Give the collector's times."""
        return self._collector.seconds

    def add_behavior(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: Policy,
        trajectory_spec: TrajectorySpec | None = None,
    ) -> None:
        """Enroll a brain that trains with self-play. The lowest team of the first learns first."""
        own = self._settings.behaviors.get(behavior, self._settings.default_settings)
        if not (own and own.self_play and isinstance(policy, SnapshotPolicy)):
            self._collector.add_behavior(behavior, spec, policy, trajectory_spec)
            return
        # A brain that has finished is still an opponent, whose trajectories time its swaps.
        self._collector.add_behavior(
            behavior, spec, policy, trajectory_spec or TrajectorySpec(own.time_horizon)
        )
        teams, pool = (
            self._first_teams[behavior],
            OpponentPool(own.self_play, policy.snapshot.arrays),
        )
        member = SelfPlayBehavior(
            own.self_play, spec, policy, pool, set(teams), trajectory_spec is not None
        )
        first = min(teams)
        if behavior in self._saved:
            arrays, values = self._saved.pop(behavior)
            member.pool.restore(arrays, values)
            member.since_save, member.since_change = values["since_save"], values["since_change"]
            first = values["learning_team"]
        self._members[behavior] = member
        self._team = first if self._team is None else self._team
        self._swap(behavior)

    def set_policy(self, behavior: str, policy: Policy, team: int | None = None) -> None:
        """Give a new policy to the learning team. Opponents keep theirs until they are swapped."""
        if (member := self._members.get(behavior)) and isinstance(policy, SnapshotPolicy):
            member.policy, member.pool.latest.arrays = policy, policy.snapshot.arrays
            team = self._team
        self._collector.set_policy(behavior, policy, team)

    def stop_storing(self, behavior: str) -> None:
        """Take a brain out of the turns to learn. It stays an opponent."""
        if member := self._members.get(behavior):
            member.learning = False
        else:
            self._collector.stop_storing(behavior)

    def set_parameters(self, parameters: Mapping[str, Sampler], stage: int) -> None:
        """Send parameters to all players."""
        self._collector.set_parameters(parameters, stage)

    def reset(self) -> None:
        """Restart all episodes."""
        self._collector.reset()

    def report_bad_values(self) -> None:
        """Log the collector's count of bad values."""
        self._collector.report_bad_values()

    def collect(self) -> CollectResult:
        """Play, rate the matches that ended, and change snapshots, opponents and teams when due."""
        collected = self._collector.collect()
        for new_behavior in collected.new_behaviors:
            self._first_teams[new_behavior.behavior] = new_behavior.teams
        if self._members:
            for key in collected.begun:
                if member := self._members.get(key.behavior):
                    member.teams.add(key.team)
            self._rate(collected)  # before any swap, so that the right opponent answers for a match
            self._time_turn(collected)
            self._time_silence(collected)
            collected.trajectories = list(filter(self._count, collected.trajectories))
            if self._turn_is_over():
                self._change_team()
        return collected

    def add_to(self, states: Mapping[str, BrainState]) -> dict[str, BrainState]:
        """Put each pool, with its ratings and the learning team, into its brain's state."""
        own = dict(self._saved)
        for name, member in self._members.items():
            arrays, values = member.pool.state()
            counts = {"since_save": member.since_save, "since_change": member.since_change}
            own[name] = arrays, values | counts | {"learning_team": self._team}
        return dict(states) | {
            name: replace(
                states[name],
                arrays={**states[name].arrays, **arrays},
                values=states[name].values | {"self_play": values},
            )
            for name, (arrays, values) in own.items()
        }

    def _time_turn(self, collected: CollectResult) -> None:
        """Count this turn's steps. Those that a reset cut off may be of the turn before."""
        cut_off = {(key.behavior, key.episode) for key in collected.abandoned}
        for trajectory in collected.trajectories:
            (behavior, _), episode, _ = trajectory.origin
            member = self._members.get(behavior)
            if member and (behavior, episode) not in cut_off and not _is_opponents(trajectory):
                member.since_change += trajectory.steps

    def _time_silence(self, collected: CollectResult) -> None:
        """Count how long the opponents have played without the learning team."""
        sides = [side for side in collected.decisions if side.name in self._members]
        if any(side.team == self._team for side in sides):
            self._decisions.clear()
            self._requests.clear()
            return
        for side in sides:
            self._decisions[side] += collected.decisions[side]
            self._requests[side] += collected.requests[side]

    def _count(self, trajectory: Trajectory) -> bool:
        """Count a trajectory's steps, and tell whether it is one to learn from."""
        behavior = trajectory.origin.behavior.name
        if not (member := self._members.get(behavior)):
            return True
        if _is_opponents(trajectory):
            member.since_swap += trajectory.steps
            if member.since_swap >= member.settings.swap_steps:
                self._swap(behavior)
            return False
        member.since_save += trajectory.steps
        if member.since_save >= member.settings.save_steps:
            member.since_save %= member.settings.save_steps
            member.pool.save()
        return True

    def _rate(self, collected: CollectResult) -> None:
        """Rate the learning team's matches, and drop its opponents' episodes."""
        for key, episode in list(collected.finished.items()):
            if not (member := self._members.get(key.behavior)):
                continue
            if key.team != self._team:
                del collected.finished[key]
                continue
            opponents = self._opponents(member)
            if opponents and episode.result is not None and not episode.interrupted:
                rate(member.pool.latest, opponents, episode.result)
                member.patience = math.inf
            member.patience -= 1
            if member.patience == 0:
                cause = _NO_RESULT if opponents else _NO_OPPONENT
                logger.warning("%s: its ELO cannot move, since %s.", key.behavior, cause)
        collected.ratings = {name: each.pool.latest.rating for name, each in self._members.items()}

    def _opponents(self, member: SelfPlayBehavior) -> list[list[Opponent]]:
        """List whom a brain is measured against: itself if it can be, or else the other brains."""
        brains = [member] if member.teams - {self._team} else self._members.values()
        return [
            [each.opponents.get(team, each.opponents[None]) for team in sorted(others)]
            for each in brains
            if (others := each.teams - {self._team})
        ]

    def _team_is_gone(self) -> bool:
        """Tell whether the learning team has left the game, or never came back after a resume.

        A crowd of opponents makes a turn's worth of decisions in a few messages, so both count.
        """
        turn = max(each.settings.team_change for each in self._members.values())
        env = self._settings.env_settings
        longest = min(turn, SILENCE) * env.num_envs * max(env.workers, 1)
        return self._decisions.total() > turn and max(self._requests.values()) > longest

    def _turn_is_over(self) -> bool:
        if self._team_is_gone():
            return True
        learners = [each for each in self._members.values() if self._team in each.teams]
        return bool(learners) and (
            not any(each.learning for each in learners)
            or any(each.since_change >= each.settings.team_change for each in learners)
        )

    def _change_team(self) -> None:
        members, current = self._members.values(), self._team or 0
        self._decisions.clear()
        self._requests.clear()
        for member in members:
            member.since_change = 0
        learners = {team for each in members if each.learning for team in each.teams}
        if waiting := learners - {current}:
            self._team = min(waiting, key=lambda team: (team < current, team))
            logger.debug("Team %d learns now.", self._team)
            for behavior in self._members:
                self._swap(behavior)
            self._collector.reset()

    def _swap(self, behavior: str) -> None:
        """Draw an opponent for each of a behavior's other teams, and hand out the policies."""
        member = self._members[behavior]
        # The first of the other teams shares its draw with any that has yet to appear.
        drawing = None, *sorted(member.teams - {self._team})[1:]
        member.opponents = {team: member.pool.draw(self._rng) for team in drawing}
        member.since_swap = 0
        noisy = not self._settings.for_behavior(behavior).network_settings.deterministic
        policies = {
            team: SnapshotPolicy(
                member.policy.snapshot._replace(version=OPPONENT, arrays=opponent.arrays),
                member.spec,
                self._rng if noisy else None,
            )
            for team, opponent in member.opponents.items()
        }
        teams = {team for each in self._members.values() for team in each.teams}
        for team in (None, *sorted(teams - {self._team})):
            self._collector.set_policy(behavior, policies.get(team, policies[None]), team)
        self._collector.set_policy(behavior, member.policy, self._team)


def _is_opponents(trajectory: Trajectory) -> bool:
    return bool(trajectory.versions.min() == OPPONENT)
