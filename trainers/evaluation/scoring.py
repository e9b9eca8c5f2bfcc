"""Mean rewards and win rates, from episodes that are picked without favoring short ones."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from trainers.confidence import student_quantile, wilson_interval
from trainers.envs.base import Statistic
from trainers.errors import GameError, ModelError
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Policy
from trainers.rollout.collector import Collector, LocalCollector
from trainers.rollout.results import CollectResult, EpisodeKey, NewBehavior

logger = logging.getLogger(__name__)

MAX_SKIPPED = 20  # episodes per source, skipped while none is awaited, before all quotas rise by 1
MAX_WITHOUT_RESULT = 1000  # episodes per group that may end before the first match does
LONGEST_EPISODE = 100_000  # decisions
NOTICE_SECONDS = 15.0  # of waiting before it is first reported; the pause then doubles
CHECK_SECONDS = 0.25

Watcher = Callable[[CollectResult, Collection[EpisodeKey]], None]
"""Is shown each result, and the episodes in it that count towards the score."""


class EpisodeSampler:
    """Takes an equal quota of episodes from each source, which is an agent or a group.

    Taking the first episodes to end would favor short ones. Stable-Baselines3's `evaluate_policy`
    has such quotas too, but here a source may join or leave the game at any time.
    """

    def __init__(self, episodes: int) -> None:
        self.values: list[float] = []
        self.awaited: dict[EpisodeKey, Hashable] = {}  # picked and not yet ended, to their source
        self.concurrent = 1  # the most sources seen together; a game may keep making new ones
        self._episodes = episodes
        self._ranks: dict[Hashable, int] = {}  # in order of appearance
        self._picked: Counter[Hashable] = Counter()
        self._skipped = 0

    @property
    def complete(self) -> bool:
        """Whether enough episodes have ended."""
        return len(self.values) >= self._episodes

    def add_sources(self, sources: Collection[Hashable]) -> None:
        """Share the quotas with these sources, which are playing at the same time."""
        for source in sources:
            self._ranks.setdefault(source, len(self._ranks))
        self.concurrent = max(self.concurrent, len(set(sources)))

    def offer(self, key: EpisodeKey, source: Hashable) -> None:
        """Pick an episode if its source has quota left."""
        self.add_sources([source])
        quota = math.ceil((self._episodes - self._ranks[source]) / len(self._ranks))
        quota += self._skipped // (MAX_SKIPPED * self.concurrent)
        if self._picked[source] < quota and len(self.values) + len(self.awaited) < self._episodes:
            self._picked[source] += 1
            self.awaited[key] = source
        elif not self.awaited:  # the sources with quota left may have left the game
            self._skipped += 1

    def end(self, key: EpisodeKey, value: float | None) -> None:
        """Count an episode if it was picked. One with no value was abandoned, and is replaced."""
        if key in self.awaited:
            source = self.awaited.pop(key)
            if value is None:
                self._picked[source] -= 1
            else:
                self.values.append(value)


class UnscorableError(GameError):
    """A behavior's episodes do not end."""

    def __init__(self, behavior: str, cause: str) -> None:
        super().__init__(f"{behavior!r} cannot be scored: {cause}")
        self.behavior = behavior


@dataclass
class _AwaitedEpisode:
    decisions: int
    found_at: float
    decided_at: float


class Watchdog:
    """Follows the episodes that a score waits for, and logs when the wait is long.

    An agent has vanished if the game plays on for `timeout` seconds without it. Time in which
    the game sends nothing, as at a breakpoint, does not count.
    """

    def __init__(
        self,
        collector: LocalCollector,
        timeout: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._collector, self._timeout, self._clock = collector, timeout, clock
        self._checked_at = self._waiting_since = clock()
        self._notice_after = NOTICE_SECONDS
        self._messages = 0
        self._played = self._awaited_at = 0.0  # in seconds of play, as in `_AwaitedEpisode`
        self._watched: dict[EpisodeKey, _AwaitedEpisode] = {}
        self._lost_at: dict[str, float] = {}  # by behavior, since its last finished episode
        self._warned: set[str] = set()

    @property
    def idle(self) -> bool:
        """Whether the game has played on for `timeout` seconds with no awaited episode."""
        return self._played - self._awaited_at > self._timeout

    def vanished(
        self, collected: CollectResult, awaited: Collection[EpisodeKey]
    ) -> list[EpisodeKey]:
        """Return the awaited episodes to give up. `awaited` includes those ending in `collected`.

        Raises `UnscorableError` if an episode is too long, or if agents only ever vanish.
        """
        now = self._clock()
        for key in collected.finished:
            self._lost_at.pop(key.behavior, None)
            if key in awaited:
                self._waiting_since, self._notice_after = now, NOTICE_SECONDS
        if awaited:
            self._awaited_at = self._played
        if (elapsed := now - self._checked_at) < CHECK_SECONDS:
            return []
        if self._messages != self._collector.messages:
            self._played += min(elapsed, 4 * CHECK_SECONDS)  # one long step is a pause too
        self._checked_at, self._messages = now, self._collector.messages
        self._follow(awaited)
        if now - self._waiting_since > self._notice_after:
            self._notice_after *= 2
            self._report(now - self._waiting_since)
        silent_since = self._played - self._timeout
        lost = [key for key, each in self._watched.items() if each.decided_at < silent_since]
        for key in lost:
            self._give_up(key)
        return lost

    def _follow(self, awaited: Collection[EpisodeKey]) -> None:
        earlier, self._watched = self._watched, {}
        for key, decisions in self._collector.open_episodes().items():
            if key not in awaited:
                continue
            if decisions > LONGEST_EPISODE:
                raise UnscorableError(
                    key.behavior,
                    f"an episode has passed the limit of {LONGEST_EPISODE:,} decisions. "
                    "Give its agents a Max Step, or end their episodes in the game.",
                )
            watched = earlier.get(key) or _AwaitedEpisode(decisions, self._played, self._played)
            if decisions != watched.decisions:
                watched.decisions, watched.decided_at = decisions, self._played
            self._watched[key] = watched

    def _report(self, seconds: float) -> None:
        if not self._watched:
            logger.info("Waiting for an episode to begin, for %.0f s so far.", seconds)
            return
        key, longest = max(self._watched.items(), key=lambda item: item[1].decisions)
        logger.info(
            "Waiting for an episode to end, for %.0f s so far. The longest, of %r, has %s "
            "decisions, and the limit is %s.",
            *(seconds, key.behavior, f"{longest.decisions:,}", f"{LONGEST_EPISODE:,}"),
        )

    def _give_up(self, key: EpisodeKey) -> None:
        silence = f"asked for no decision in {self._timeout:g} s (--timeout-wait)"
        if self._watched[key].found_at > self._lost_at.setdefault(key.behavior, self._played):
            raise UnscorableError(
                key.behavior, f"one agent after another {silence}, and no episode has ended."
            )
        if key.behavior not in self._warned:
            self._warned.add(key.behavior)
            logger.warning(
                "An agent of %r %s, and did not end its episode. Such episodes are left out.",
                *(key.behavior, silence),
            )


class GameStatistics:
    """The game's `StatsRecorder` values during the episodes that count towards a score.

    A value names no agent. So it is weighted by the share that counts of the episodes which ended
    with it, or else of those in play. Otherwise quick agents would add many more values than slow.
    """

    def __init__(self) -> None:
        self._playing: set[EpisodeKey] = set()
        self._latest: dict[str, Statistic] = {}
        self._totals: dict[str, float] = {}
        self._weights: dict[str, float] = {}

    def add(self, collected: CollectResult, counted: Collection[EpisodeKey]) -> None:
        """Take one result's values."""
        self._playing.update(collected.begun)
        if collected.statistics:
            sources = collected.finished or self._playing
            share = sum(key in counted for key in sources) / max(len(sources), 1)
            weight = max(share, 1e-12)  # a name that only other episodes report still has a mean
            for each in collected.statistics:
                if math.isfinite(each.value):
                    name, self._latest[each.name] = each.name, each
                    self._totals[name] = self._totals.get(name, 0) + weight * each.value
                    self._weights[name] = self._weights.get(name, 0) + weight
        self._playing.difference_update(collected.finished, collected.abandoned)

    def values(self, episodes: int) -> dict[str, float]:
        """Return each mean, latest value or sum per episode, as its aggregation asks."""
        values = {}
        for name, latest, aggregation in sorted(self._latest.values()):
            divisor = max(episodes, 1) if aggregation == "sum" else self._weights[name]
            mean = round(self._totals[name] / divisor, 9)
            values[name] = latest if aggregation == "most_recent" else mean
        return values


class Score(NamedTuple):
    """A behavior's own plus group rewards. `low` and `high` bound the mean with 95% confidence.

    `statistics` are the whole game's, and so the same for each behavior.
    """

    episodes: int
    mean: float
    std: float
    low: float
    high: float
    statistics: Mapping[str, float] = {}

    def statistic(self, name: str, is_sum: bool) -> float | None:
        """Return one of the statistics. A `Sum` that the game never sent is 0."""
        return self.statistics.get(name, 0.0 if is_sum else None)


def summarize(rewards: Collection[float]) -> Score:
    """Return the mean with Student's t interval. A figure that needs more episodes is NaN."""
    count = len(rewards)
    mean = fmean(rewards) if count else math.nan
    if count < 2:
        return Score(count, mean, math.nan, math.nan, math.nan)
    deviation = stdev(rewards)
    margin = student_quantile(0.975, count - 1) * deviation / math.sqrt(count)
    return Score(count, mean, deviation, mean - margin, mean + margin)


def score_behaviors(
    steps: Iterable[CollectResult],
    behaviors: Collection[str],
    episodes: int,
    timeout: float,
    watchdog: Watchdog,
    optional: Collection[str] = (),
    watch: Watcher = lambda _, __: None,
) -> dict[str, Score]:
    """Score each behavior. One that has no agent in the game gets `timeout` seconds to appear.

    One in `optional` is not waited for, and is scored only if it appears. Episodes are picked as
    they begin, and then awaited. A behavior whose episodes do not end gets an empty score, or
    raises if no other is left to score.
    """
    samplers = {behavior: EpisodeSampler(episodes) for behavior in behaviors}
    seen: set[str] = set()
    statistics, active_at, announced = GameStatistics(), math.inf, False
    for collected in steps:
        beginning = {key.behavior for key in collected.begun}
        seen |= beginning
        if seen:
            active_at = min(active_at, time.monotonic())
        for behavior in beginning & samplers.keys():
            keys = [key for key in collected.begun if key.behavior == behavior]
            samplers[behavior].add_sources([key.agent for key in keys])
            for key in keys:
                samplers[behavior].offer(key, key.agent)
        awaited = {key for sampler in samplers.values() for key in sampler.awaited}
        statistics.add(collected, awaited)
        watch(collected, awaited)
        ended = {key: each.total_reward for key, each in collected.finished.items()}
        try:
            lost = watchdog.vanished(collected, awaited)
        except UnscorableError as error:
            del samplers[error.behavior]
            if seen.isdisjoint(samplers):
                raise
            logger.warning("%s", error)
            lost = []
        for key in (*ended, *collected.abandoned, *lost):
            if key.behavior in samplers:
                samplers[key.behavior].end(key, ended.get(key))
        waiting = [
            name
            for name, sampler in samplers.items()
            if not sampler.complete and (name in seen or name not in optional)
        ]
        if any(samplers[name].awaited or name in beginning for name in waiting):
            active_at = time.monotonic()
        elif not waiting or time.monotonic() - active_at > timeout:
            break
        elif seen and seen.isdisjoint(waiting) and not announced:
            announced = True
            logger.warning(
                "No agent of %s has appeared. Waiting up to %g s (--timeout-wait) for one.",
                *(" or ".join(map(repr, waiting)), timeout),
            )
    for behavior, sampler in samplers.items():
        if not sampler.complete:
            logger.warning("%r played %d of %d episodes.", behavior, len(sampler.values), episodes)
    rewards = {name: sampler.values for name, sampler in samplers.items()}
    reported = statistics.values(sum(map(len, rewards.values())))
    return {
        name: summarize(rewards.get(name, ()))._replace(statistics=reported)
        for name in behaviors
        if name in seen
    }


class WinRate(NamedTuple):
    """Match results. In `rate` a draw counts half; `low` and `high` are Wilson's 95% interval."""

    wins: int
    draws: int
    losses: int
    rate: float
    low: float
    high: float


def win_rate(results: Iterable[float], per_match: int = 1) -> WinRate:
    """Summarize results of 1, 0.5 and 0. Without any, the figures are NaN.

    `per_match` results come from each match, so the interval rests on that many times fewer.
    """
    counts = Counter(results)
    wins, draws, losses = counts[1], counts[0.5], counts[0]
    if not (played := counts.total()):
        return WinRate(0, 0, 0, math.nan, math.nan, math.nan)
    rate = (wins + draws / 2) / played
    interval = wilson_interval(rate, math.ceil(played / per_match), 0.95)
    return WinRate(wins, draws, losses, rate, *interval)


def play_matches(
    steps: Iterator[CollectResult],
    collector: Collector,
    ours: Mapping[str, Policy],
    theirs: Mapping[str, Policy] | ModelPolicy,
    matches: int,
    watchdog: Watchdog,
) -> WinRate:
    """Score our models against theirs. A single model plays each behavior that it fits."""
    behaviors = _find_behaviors(steps, watchdog)
    if not behaviors:
        return win_rate(())
    opponents = _opponent_models(theirs, behaviors)
    teams = sorted({team for each in behaviors for team in each.teams})
    their_teams = {team for each in behaviors if each.behavior in opponents for team in each.teams}
    if not (sides := [team for team in teams if their_teams - {team}]):
        raise GameError(f"A match needs two teams, and the game has only team {teams[0]}.")

    def set_policies(behavior: str, side: int) -> None:
        for team in (None, *teams):  # None stands for any team that has not appeared yet
            models = ours if team == side else {**ours, **opponents}
            collector.set_policy(behavior, models[behavior], team)

    def with_late_behaviors(side: int) -> Iterator[CollectResult]:
        for collected in steps:
            behaviors.extend(collected.new_behaviors)
            for each in collected.new_behaviors:
                opponents.update(_opponent_models(theirs, behaviors))
                set_policies(each.behavior, side)
            yield collected

    results: list[float] = []
    per_match = 1
    for index, side in enumerate(sides):
        for each in behaviors:
            set_policies(each.behavior, side)
        collector.reset()
        scored = next(each.behavior for each in behaviors if side in each.teams)
        share = (matches + index) // len(sides)
        own, teammates = _results(with_late_behaviors(side), scored, side, share, watchdog)
        results, per_match = results + own, max(per_match, teammates)
    return win_rate(results, per_match)


def note_behaviors(known: dict[str, NewBehavior], collected: CollectResult) -> None:
    """Add a result's new behaviors, and new teams: in a game of turns, the second comes later."""
    known |= {each.behavior: each for each in collected.new_behaviors}
    for key in collected.begun:
        if key.team not in (own := known[key.behavior]).teams:
            known[key.behavior] = own._replace(teams=(*own.teams, key.team))


def _find_behaviors(steps: Iterator[CollectResult], watchdog: Watchdog) -> list[NewBehavior]:
    """Play until an episode has ended, by when both sides must have appeared."""
    behaviors: dict[str, NewBehavior] = {}
    playing: set[EpisodeKey] = set()
    for collected in steps:
        note_behaviors(behaviors, collected)
        playing.update(collected.begun)
        playing.difference_update(collected.abandoned, watchdog.vanished(collected, playing))
        if collected.finished:
            return list(behaviors.values())
        if behaviors and watchdog.idle:
            raise GameError("No match can be played: every agent left before an episode ended.")
    return []


def _opponent_models(
    theirs: Mapping[str, Policy] | ModelPolicy, behaviors: Iterable[NewBehavior]
) -> dict[str, Policy]:
    """Return the opponent's model for each behavior that has one. One given by name must fit."""
    models, problems = dict[str, Policy](), []
    for behavior, spec, *_ in behaviors:
        if isinstance(theirs, ModelPolicy):
            try:
                theirs.check_fits(behavior, spec)
                models[behavior] = theirs
            except ModelError as error:
                problems.append(str(error))
        elif behavior in theirs:
            models[behavior] = model = theirs[behavior]
            if isinstance(model, ModelPolicy):
                model.check_fits(behavior, spec)
        else:
            problems.append(f"The opponent has no model for the behavior {behavior!r}.")
    if not models:
        raise ModelError("\n".join(problems))
    return models


def _results(
    steps: Iterator[CollectResult], behavior: str, team: int, matches: int, watchdog: Watchdog
) -> tuple[list[float], int]:
    """Return the results of a team's matches, equally many from each group or ungrouped agent.

    Only the last agent of a group to end has a result, so matches are picked as they end.
    Also return how many ungrouped agents may share a match. The game does not say, but teammates
    end together with one result, so their number divides every count of such endings.
    """
    sampler = EpisodeSampler(matches)
    playing: dict[EpisodeKey, Hashable] = {}
    without_result = teammates = 0
    while not sampler.complete and (collected := next(steps, None)) is not None:
        for key, group in collected.begun.items():
            if (key.behavior, key.team) == (behavior, team):
                playing[key] = group or key.agent
        sampler.add_sources(playing.values())
        vanished = watchdog.vanished(collected, playing)
        for key in (*collected.finished, *collected.abandoned, *vanished):
            playing.pop(key, None)
        if watchdog.idle:
            raise UnscorableError(behavior, f"the game plays on with no agent of its team {team}.")
        alike = Counter[float]()
        for key, episode in collected.finished.items():
            if (key.behavior, key.team) != (behavior, team):
                continue
            if episode.result is None:
                without_result += 1
            else:
                sampler.offer(key, episode.group or key.agent)
                sampler.end(key, 0.5 if episode.interrupted else episode.result)
                alike[episode.result] += not episode.group
        teammates = math.gcd(teammates, *alike.values())
        if not sampler.values and without_result > MAX_WITHOUT_RESULT * sampler.concurrent:
            raise GameError(
                f"{without_result} episodes of {behavior!r} have ended, but no match has. A "
                "group's match ends when all its agents have, as after EndGroupEpisode()."
            )
    return sampler.values, max(teammates, 1)
