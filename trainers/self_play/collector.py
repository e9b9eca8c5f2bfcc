"""The collector that gives each team its turn to learn, and rates the matches."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from trainers.envs.base import BehaviorId
from trainers.policies.snapshot import Policy, SnapshotPolicy
from trainers.policies.teacher import Teacher
from trainers.rollout.collector import Collector
from trainers.rollout.results import CollectResult, IsOver, NewBehavior
from trainers.rollout.trajectory import Trajectory, TrajectorySpec
from trainers.runs.checkpoints import BehaviorState
from trainers.runs.retention import MIN_EPISODES
from trainers.self_play.opponents import PREFIX, Opponent, OpponentPool, elo_gap, update_elo
from trainers.settings.behavior import SelfPlaySettings
from trainers.settings.parameters import Sampler
from trainers.settings.run import RunSettings
from trainers.specs import Array, BehaviorSpec

logger = logging.getLogger(__name__)

OPPONENT = -1  # an opponent's snapshot version, by which its trajectories are known
UNRATED_EPISODES = 500  # a behavior that has had no rated match by then gets a warning
MAX_SILENT_MESSAGES = 1000  # from each player; a team that is playing decides within these
AUTO_TURN_MATCHES = 500  # end a team's turn under `auto`, unless `team_change` is given
TRIAL_MATCHES = 200  # on each side, to rate a model of an earlier launch
_NO_OPPONENT = "no other team has a behavior with self_play. Give each side its own Team Id"
_NO_RESULT = "no match has ended but by a time limit. A group's match ends with its last agent"


@dataclass
class SelfPlayBehavior:
    """The self-play state of one behavior."""

    settings: SelfPlaySettings
    spec: BehaviorSpec
    policy: SnapshotPolicy  # the latest
    pool: OpponentPool
    teams: set[int]
    learning: bool  # false once it has reached `max_steps`
    opponents: dict[int | None, Opponent] = field(init=False)  # by team; None is any new one
    opposing_arrays: list[Mapping[str, Array]] = field(init=False)  # as they were at the swap
    episodes_to_warning: float = UNRATED_EPISODES
    since_save: int = 0
    since_change: int = 0
    since_swap: int = 0  # of its opponents' steps, as the others are of its own


class SelfPlayCollector:
    """A `Collector` that passes on only the learning team's trajectories.

    This is ML-Agents' `GhostTrainer`. Behaviors without `self_play` pass through untouched.
    """

    def __init__(
        self, collector: Collector, settings: RunSettings, saved: Mapping[str, BehaviorState]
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
        self._saved_specs = {name: saved[name].spec for name in self._saved}
        self._behaviors: dict[str, SelfPlayBehavior] = {}
        self._taught: dict[str, BehaviorSpec] = {}  # those for which an imported model still plays
        self._first_teams: dict[str, tuple[int, ...]] = {}
        self._met_in_trial: list[NewBehavior] = []  # workers announce a behavior only once
        self._team: int | None = None
        # The learning team's episodes in this turn. One that ends with its match has a result.
        self._begun = self._finished = self._results = 0
        # The opponents' decisions and requests since the learning team last decided.
        self._decisions, self._requests = Counter[BehaviorId](), Counter[BehaviorId]()
        steps = sum(state.step for state in saved.values())
        self._rng = np.random.default_rng([settings.env_settings.seed % 2**32, steps])

    @property
    def seconds(self) -> Mapping[str, float]:
        """The wrapped collector's times."""
        return self._collector.seconds

    def add_behavior(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: Policy,
        trajectory_spec: TrajectorySpec | None = None,
    ) -> None:
        """Add a behavior. The lowest team of the first one with self-play learns first.

        An imported model plays on every team, and self-play begins with the first snapshot.
        """
        own = self._settings.section_for(behavior)
        if own and own.self_play and isinstance(policy, Teacher):
            self._taught[behavior] = spec
        if not (own and own.self_play and isinstance(policy, SnapshotPolicy)):
            if not self._saved_specs.get(behavior, spec).matches(spec):
                del self._saved[behavior]  # its opponents cannot grow while self-play is off
            self._collector.add_behavior(behavior, spec, policy, trajectory_spec)
            return
        # A behavior that has finished is still an opponent, whose trajectories time its swaps.
        self._collector.add_behavior(
            behavior, spec, policy, trajectory_spec or TrajectorySpec(own.time_horizon)
        )
        self._begin(behavior, spec, policy, learning=trajectory_spec is not None)

    def _begin(
        self, behavior: str, spec: BehaviorSpec, policy: SnapshotPolicy, *, learning: bool
    ) -> None:
        settings, teams = (
            self._settings.for_behavior(behavior).self_play,
            self._first_teams[behavior],
        )
        assert settings
        pool = OpponentPool(settings, policy.snapshot.arrays)
        state = SelfPlayBehavior(settings, spec, policy, pool, set(teams), learning)
        first = min(teams)
        if behavior in self._saved:
            arrays, values = self._saved.pop(behavior)
            was = self._saved_specs[behavior]
            state.pool.load_state_dict(arrays, values, None if was.matches(spec) else (was, spec))
            state.since_save, state.since_change = values["since_save"], values["since_change"]
            first = values["learning_team"]
        self._behaviors[behavior] = state
        self._team = first if self._team is None else self._team
        self._swap_opponents(behavior)

    def set_policy(self, behavior: str, policy: Policy, team: int | None = None) -> None:
        """Set the learning team's policy. Opponents keep theirs until they are swapped."""
        if behavior in self._taught and isinstance(policy, SnapshotPolicy):
            self._begin(behavior, self._taught.pop(behavior), policy, learning=True)
        if (state := self._behaviors.get(behavior)) and isinstance(policy, SnapshotPolicy):
            state.policy, state.pool.latest.arrays = policy, policy.snapshot.arrays
            team = self._team
        self._collector.set_policy(behavior, policy, team)

    def stop_storing(self, behavior: str) -> None:
        """Stop a behavior from learning. It stays an opponent."""
        if state := self._behaviors.get(behavior):
            state.learning = False
        else:
            self._taught.pop(behavior, None)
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
        new = {each.behavior: each for each in self._met_in_trial + collected.new_behaviors}
        collected.new_behaviors, self._met_in_trial = list(new.values()), []
        self._first_teams |= {each.behavior: each.teams for each in collected.new_behaviors}
        if self._behaviors:
            for key in collected.begun:
                if state := self._behaviors.get(key.behavior):
                    state.teams.add(key.team)
                    self._begun += key.team == self._team
            self._update_ratings(collected)  # before any swap, so that the right opponent is rated
            self._count_team_steps(collected)
            self._count_silence(collected)
            collected.trajectories = list(filter(self._count_and_keep, collected.trajectories))
            if self._turn_is_over():
                self._change_team()
        return collected

    def rate(self, behavior: str, policy: Policy, limit: Callable[[float], IsOver]) -> float | None:
        """Rate a policy by playing it on each of a behavior's teams against the latest policies.

        Nothing learns from these matches. `limit` starts a team's share of the time that they may
        take. Returns None if too few end within that.
        """
        if not (state := self._behaviors.get(behavior)):
            return None
        sides = [
            self._trial(behavior, policy, team, limit(1 / len(state.teams)))
            for team in sorted(state.teams)
        ]
        for name in self._behaviors:
            self._swap_opponents(name)
        self._collector.reset()
        if min(map(len, sides)) < MIN_EPISODES:
            return None
        rivals = self._rivals(behavior) or [state]
        return fmean(e.pool.latest.rating for e in rivals) + fmean(elo_gap(fmean(e)) for e in sides)

    def _trial(self, behavior: str, policy: Policy, team: int, is_over: IsOver) -> list[float]:
        """Return a policy's results on one team."""
        for name, state in self._behaviors.items():
            for each in state.teams:
                self._collector.set_policy(name, state.policy, each)
        self._collector.set_policy(behavior, policy, team)
        self._collector.reset()
        results: list[float] = []
        wanted = behavior, team, policy.version
        # The game waits for a new behavior until training has started it.
        while len(results) < TRIAL_MATCHES and not self._met_in_trial:
            collected = self._collector.collect()
            self._met_in_trial = collected.new_behaviors
            if is_over(collected):
                break
            for key, episode in collected.counted.items():
                is_own = (key.behavior, key.team, episode.version) == wanted
                if is_own and episode.result is not None and not episode.interrupted:
                    results.append(episode.result)
        return results

    def add_to(self, states: Mapping[str, BehaviorState]) -> dict[str, BehaviorState]:
        """Put each pool, with its ratings and the learning team, into its behavior's state."""
        own = dict(self._saved)
        for name, state in self._behaviors.items():
            arrays, values = state.pool.state_dict()
            counts = {"since_save": state.since_save, "since_change": state.since_change}
            own[name] = arrays, values | counts | {"learning_team": self._team}
        return dict(states) | {
            name: replace(
                states[name],
                arrays={**states[name].arrays, **arrays},
                values=states[name].values | {"self_play": values},
            )
            for name, (arrays, values) in own.items()
        }

    def _count_team_steps(self, collected: CollectResult) -> None:
        """Count this turn's steps. Those that a reset cut off may be of the turn before."""
        cut_off = {(key.behavior, key.episode) for key in collected.abandoned}
        for trajectory in collected.trajectories:
            (behavior, _), episode, _ = trajectory.origin
            state = self._behaviors.get(behavior)
            if state and (behavior, episode) not in cut_off and not _is_from_opponent(trajectory):
                state.since_change += trajectory.steps

    def _count_silence(self, collected: CollectResult) -> None:
        """Count how long the opponents have played without the learning team."""
        sides = [side for side in collected.decisions if side.name in self._behaviors]
        if any(side.team == self._team for side in sides):
            self._decisions.clear()
            self._requests.clear()
            return
        for side in sides:
            self._decisions[side] += collected.decisions[side]
            self._requests[side] += collected.requests[side]

    def _count_and_keep(self, trajectory: Trajectory) -> bool:
        """Count a trajectory's steps, and return whether it is one to learn from."""
        behavior = trajectory.origin.behavior.name
        if not (state := self._behaviors.get(behavior)):
            return True
        if _is_from_opponent(trajectory):
            state.since_swap += trajectory.steps
            if state.since_swap >= state.settings.swap_steps:
                self._swap_opponents(behavior)
            return False
        state.since_save += trajectory.steps
        if state.since_save >= state.settings.save_steps:
            state.since_save %= state.settings.save_steps
            state.pool.save()
        return True

    def _update_ratings(self, collected: CollectResult) -> None:
        """Rate the learning team's matches, and drop its opponents' episodes."""
        for episodes in collected.finished, collected.counted:
            for key in list(episodes):
                stale = episodes[key].version == OPPONENT  # counted only after the teams changed
                if key.behavior in self._behaviors and (key.team != self._team or stale):
                    del episodes[key]
        for key, episode in collected.finished.items():
            if not (state := self._behaviors.get(key.behavior)):
                continue
            self._finished += 1
            self._results += episode.result is not None
            opponents = self._opponents(state)
            if opponents and episode.result is not None and not episode.interrupted:
                self._rate_match(state, key.team, opponents, episode.result)
                state.episodes_to_warning = math.inf
            state.episodes_to_warning -= 1
            if state.episodes_to_warning == 0:
                cause = _NO_RESULT if opponents else _NO_OPPONENT
                logger.warning("%s: its ELO cannot move, since %s.", key.behavior, cause)
        collected.ratings = {
            name: each.pool.latest.rating for name, each in self._behaviors.items()
        }
        collected.one_sided = set(filter(self._rivals, self._behaviors))

    def _rivals(self, behavior: str) -> list[SelfPlayBehavior]:
        """List the behaviors on other teams, unless this one plays against itself."""
        teams = self._behaviors[behavior].teams
        return [each for each in self._behaviors.values() if len(teams) == 1 and each.teams - teams]

    def _rate_match(
        self, state: SelfPlayBehavior, team: int, opponents: list[list[Opponent]], result: float
    ) -> None:
        """Update the sides' advantage if both teams had the same weights, and otherwise the ELO."""
        pool, others = state.pool, state.teams - {team}
        if others and all(each is pool.latest.arrays for each in state.opposing_arrays):
            pool.advantage.add(team, others, result)
        else:
            update_elo(pool.latest, opponents, result, pool.advantage.of(team))

    def _opponents(self, state: SelfPlayBehavior) -> list[list[Opponent]]:
        """List a behavior's own snapshots on other teams or, if none, the other behaviors'."""
        opposing = [state] if state.teams - {self._team} else self._behaviors.values()
        return [
            [each.opponents.get(team, each.opponents[None]) for team in sorted(others)]
            for each in opposing
            if (others := each.teams - {self._team})
        ]

    def _team_is_gone(self) -> bool:
        """Return whether the learning team has left the game, or never came back after a resume.

        Many opponents make `team_change` decisions in a few messages, so messages count too.
        """
        turn = max(each.settings.team_change for each in self._behaviors.values())
        env = self._settings.env_settings
        longest = min(turn, MAX_SILENT_MESSAGES) * env.num_envs * env.collectors
        return self._decisions.total() > turn and max(self._requests.values()) > longest

    def _short_turn_is_over(self) -> bool:
        """Return whether `auto` ends this turn early, as it does where matches are short.

        In a board game the sides differ, and a long turn on one would undo what the other learned.
        A change of teams abandons the matches in play, so those must be few.
        """
        if self._results < AUTO_TURN_MATCHES or self._finished < 0.9 * self._begun:
            return False
        sections = map(self._settings.for_behavior, self._behaviors)
        return all(
            each.auto and each.self_play and "team_change" not in each.self_play.given()
            for each in sections
        )

    def _turn_is_over(self) -> bool:
        if self._team_is_gone() or self._short_turn_is_over():
            return True
        learners = [each for each in self._behaviors.values() if self._team in each.teams]
        return bool(learners) and (
            not any(each.learning for each in learners)
            or any(each.since_change >= each.settings.team_change for each in learners)
        )

    def _change_team(self) -> None:
        behaviors, current = self._behaviors.values(), self._team or 0
        self._decisions.clear()
        self._requests.clear()
        self._begun = self._finished = self._results = 0
        for state in behaviors:
            state.since_change = 0
        learners = {team for each in behaviors if each.learning for team in each.teams}
        if waiting := learners - {current}:
            self._team = min(waiting, key=lambda team: (team < current, team))
            logger.debug("Team %d learns now.", self._team)
            for behavior in self._behaviors:
                self._swap_opponents(behavior)
            self._collector.reset()

    def _swap_opponents(self, behavior: str) -> None:
        """Sample an opponent for each of a behavior's other teams, and set all its policies."""
        state = self._behaviors[behavior]
        # The first of the other teams shares its opponent with any that has yet to appear.
        sampled_teams = None, *sorted(state.teams - {self._team})[1:]
        state.opponents = {team: state.pool.sample(self._rng) for team in sampled_teams}
        state.opposing_arrays = [each.arrays for each in state.opponents.values()]
        state.since_swap = 0
        noisy = not self._settings.for_behavior(behavior).network_settings.deterministic
        policies = {
            team: SnapshotPolicy(
                state.policy.snapshot._replace(version=OPPONENT, arrays=opponent.arrays),
                state.spec,
                self._rng if noisy else None,
            )
            for team, opponent in state.opponents.items()
        }
        teams = {team for each in self._behaviors.values() for team in each.teams}
        for team in (None, *sorted(teams - {self._team})):
            self._collector.set_policy(behavior, policies.get(team, policies[None]), team)
        self._collector.set_policy(behavior, state.policy, self._team)


def _is_from_opponent(trajectory: Trajectory) -> bool:
    return OPPONENT in trajectory.versions
