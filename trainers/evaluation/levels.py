"""Choosing models that are evenly spread in skill."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from trainers.evaluation.session import Models, ScoringSession
from trainers.evaluation.watchdog import UnscorableError

PANEL = 3  # the opponents that each model meets in self-play


def measure_skills(
    session: ScoringSession,
    candidates: Mapping[str, Sequence[Models]],
    self_play: Mapping[str, bool],
    episodes: int,
) -> dict[str, list[float]]:
    """Return the mean reward of each behavior's candidates, or their win rate in self-play.

    A candidate is a model for every behavior, of which only this behavior's differs. They are in
    order of age, and the opponents are the oldest, the middle and the newest of them.
    """
    skills = {}
    for name, sets in candidates.items():
        if self_play[name]:
            panel = [sets[round(at)] for at in np.linspace(0, len(sets) - 1, PANEL)]
            skills[name] = [
                fmean(session.match(ours, theirs, episodes).rate for theirs in panel)
                for ours in sets
            ]
        else:
            skills[name] = [_mean_reward(session, models, name, episodes) for models in sets]
    return skills


def _mean_reward(session: ScoringSession, models: Models, behavior: str, episodes: int) -> float:
    score = session.score(models, [behavior], episodes).get(behavior)
    if score is None or not score.episodes:
        raise UnscorableError(behavior, "it finished no episode in this game.")
    return score.mean


def spread_evenly(skills: Sequence[float], count: int) -> list[int]:
    """Pick `count` indices, from the weakest to the best. Of equal skills the last is best."""
    order = sorted(range(len(skills)), key=lambda index: skills[index])
    ranked = np.array([skills[index] for index in order])
    picked = [-1]
    for level, target in enumerate(np.linspace(ranked[0], ranked[-1], count)[:-1]):
        first, above = picked[-1] + 1, count - 1 - level  # each level above needs a model too
        picked.append(first + int(np.abs(ranked[first:-above] - target).argmin()))
    return [order[index] for index in (*picked[1:], -1)]
