"""Playing one set of models against another, on each side of the game in turn."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from trainers.errors import GameError, ModelError
from trainers.evaluation.watchdog import UnscorableError, Watchdog
from trainers.rollout.collector import Collector
from trainers.rollout.model_policy import ModelPolicy
from trainers.rollout.trajectory import CollectResult, EpisodeKey, NewBehavior
from trainers.runs.confidence import share_interval

IDLE_MATCHES = 20  # per table, passed over while others still owe theirs, before quotas rise
UNDECIDED = 1000  # episodes per table that may end before the first match does


class WinRate(NamedTuple):
    """How matches went. In `rate` a draw counts half; `low` and `high` bound it at 95%."""

    wins: int
    draws: int
    losses: int
    rate: float
    low: float
    high: float


def win_rate(results: Iterable[float]) -> WinRate:
    """Sum up results of 1, 0.5 and 0. Without any, the figures are NaN."""
    counts = Counter(results)
    wins, draws, losses = counts[1], counts[0.5], counts[0]
    if not (played := counts.total()):
        return WinRate(0, 0, 0, math.nan, math.nan, math.nan)
    rate = (wins + draws / 2) / played
    return WinRate(wins, draws, losses, rate, *share_interval(rate, played, 0.95))


def play_matches(
    harvests: Iterator[CollectResult],
    collector: Collector,
    ours: Mapping[str, ModelPolicy],
    theirs: Mapping[str, ModelPolicy] | ModelPolicy,
    matches: int,
    watchdog: Watchdog,
) -> WinRate:
    """Score our models against theirs. A single model plays each behavior that it fits."""
    new_behaviors = _lineup(harvests, watchdog)
    if not new_behaviors:
        return win_rate(())
    rivals = _cast(theirs, new_behaviors)
    teams = sorted({team for new_behavior in new_behaviors for team in new_behavior.teams})
    rival_teams = {team for each in new_behaviors if each.behavior in rivals for team in each.teams}
    if not (sides := [team for team in teams if rival_teams - {team}]):
        raise GameError(f"A match needs two teams, and the game has only team {teams[0]}.")

    def seat(behavior: str, side: int) -> None:
        for team in (None, *teams):  # None stands for any team that has not appeared yet
            models = ours if team == side else {**ours, **rivals}
            collector.set_policy(behavior, models[behavior], team)

    def seating_latecomers(side: int) -> Iterator[CollectResult]:
        for collected in harvests:
            new_behaviors.extend(collected.new_behaviors)
            for new_behavior in collected.new_behaviors:
                rivals.update(_cast(theirs, new_behaviors))
                seat(new_behavior.behavior, side)
            yield collected

    results: list[float] = []
    for index, side in enumerate(sides):
        for new_behavior in new_behaviors:
            seat(new_behavior.behavior, side)
        collector.reset()
        judged = next(each.behavior for each in new_behaviors if side in each.teams)
        wanted = (matches + index) // len(sides)
        results += _results(seating_latecomers(side), judged, side, wanted, watchdog)
    return win_rate(results)


def _lineup(harvests: Iterator[CollectResult], watchdog: Watchdog) -> list[NewBehavior]:
    """Play until an episode has ended, by when both sides must have shown themselves."""
    new_behaviors: dict[str, NewBehavior] = {}
    playing: set[EpisodeKey] = set()
    for collected in harvests:
        new_behaviors |= {
            new_behavior.behavior: new_behavior for new_behavior in collected.new_behaviors
        }
        for key in collected.begun:  # in a game of turns, the second team comes later
            known = new_behaviors[key.behavior]
            new_behaviors[key.behavior] = known._replace(teams=tuple({*known.teams, key.team}))
        playing.update(collected.begun)
        playing.difference_update(collected.abandoned, watchdog.vanished(collected, playing))
        if collected.finished:
            return list(new_behaviors.values())
        if new_behaviors and watchdog.idle:
            raise GameError("No match can be played: every agent left before an episode ended.")
    return []


def _cast(
    theirs: Mapping[str, ModelPolicy] | ModelPolicy, new_behaviors: Iterable[NewBehavior]
) -> dict[str, ModelPolicy]:
    """Give the rival's model for each behavior that has one. One given by name must fit."""
    cast, problems = {}, []
    for behavior, spec, *_ in new_behaviors:
        if isinstance(theirs, ModelPolicy):
            try:
                theirs.check_fits(behavior, spec)
                cast[behavior] = theirs
            except ModelError as error:
                problems.append(str(error))
        elif behavior in theirs:
            theirs[behavior].check_fits(behavior, spec)
            cast[behavior] = theirs[behavior]
        else:
            problems.append(f"The rival has no model for the behavior {behavior!r}.")
    if not cast:
        raise ModelError("\n".join(problems))
    return cast


def _results(
    harvests: Iterator[CollectResult], behavior: str, team: int, wanted: int, watchdog: Watchdog
) -> list[float]:
    """Take equally many matches from each group or lone agent, so that short ones gain nothing."""

    def table(key: EpisodeKey, group: int) -> object:
        return group or key.agent

    results: list[float] = []
    taken: Counter[object] = Counter()
    ranks: dict[object, int] = {}
    playing: dict[EpisodeKey, object] = {}
    passed_over = undecided = 0
    at_once = 1  # the most tables in play, since a game may make new agents for each match
    while len(results) < wanted and (collected := next(harvests, None)) is not None:
        for key, group in collected.begun.items():
            if (key.behavior, key.team) == (behavior, team):
                playing[key] = table(key, group)
                ranks.setdefault(playing[key], len(ranks))
        at_once = max(at_once, len(set(playing.values())))
        for key in (
            *collected.finished,
            *collected.abandoned,
            *watchdog.vanished(collected, playing),
        ):
            playing.pop(key, None)
        if watchdog.idle:
            raise UnscorableError(behavior, f"the game plays on with no agent of its team {team}.")
        for key, episode in collected.finished.items():
            if (key.behavior, key.team) != (behavior, team):
                continue
            if episode.result is None:
                undecided += 1
                continue
            own = table(key, episode.group)
            rank, tables = ranks.setdefault(own, len(ranks)), len(ranks)
            update_interval = math.ceil((wanted - rank) / tables) + passed_over // (
                IDLE_MATCHES * at_once
            )
            if taken[own] < update_interval and len(results) < wanted:
                taken[own] += 1
                results.append(0.5 if episode.interrupted else episode.result)
            else:
                passed_over += 1
        if not results and undecided > UNDECIDED * at_once:
            raise GameError(
                f"{undecided} episodes of {behavior!r} have ended, but no match has. A group's "
                "match ends when all its agents have, as after EndGroupEpisode()."
            )
    return results
