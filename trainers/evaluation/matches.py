"""Matches between two sets of models, and the win rate that they give."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from trainers.confidence import wilson_interval
from trainers.errors import GameError, ModelError
from trainers.evaluation.scoring import EpisodeSampler
from trainers.evaluation.watchdog import UnscorableError, Watchdog
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Policy
from trainers.rollout.collector import Collector
from trainers.rollout.results import CollectResult, EpisodeKey, NewBehavior

MAX_WITHOUT_RESULT = 1000  # episodes per group that may end before the first match does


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
