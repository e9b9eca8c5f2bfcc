"""Exporting a run's kept models as levels of skill, from weak to strong."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trainers.api.models import check_package, write_export
from trainers.api.setup import open_curriculum, open_game, seeded
from trainers.errors import ModelError
from trainers.evaluation.session import Models, Session
from trainers.evaluation.watchdog import UnscorableError
from trainers.policies.model import (
    load_models,
)
from trainers.runs.checkpoints import Json, StoredCheckpoint
from trainers.runs.reader import Run
from trainers.runs.retention import SUCCESS, Rank, behaviors_in, judged_by, ranks, recorded_skills
from trainers.settings.behavior import Success
from trainers.settings.options import with_api_messages
from trainers.settings.run import RunSettings
from trainers.specs import Array
from trainers.stop import StopRequest

logger = logging.getLogger(__name__)

PANEL = 3  # the opponents that each model meets in self-play


class Level(NamedTuple):
    """One exported level of skill."""

    path: Path
    step: int
    score: float
    measure: str  # what the score is
    strength: float  # in percent of the way from the weakest kept model to the best


class _Candidates(NamedTuple):
    """The models of one behavior that can become levels, and what its skill is measured by."""

    behavior: str
    ranked: list[tuple[StoredCheckpoint, Rank]]  # oldest first
    success: Json  # as the newest model saved it; if empty, skill is the reward or the rating
    is_rated: bool  # by matches, as in self-play

    @property
    def aim(self) -> Success | None:
        """The statistic that is the behavior's skill, if one is."""
        return Success(**self.success["aim"]) if self.success else None


@with_api_messages
def export_levels(
    run: Run,
    levels: int | Sequence[float],
    *,
    settings: RunSettings | None = None,
    episodes: int = 50,
    output: Path | None = None,
    package: str | None = None,
    stop: StopRequest | None = None,
) -> dict[str, list[Level]]:
    """Write `<Behavior>-level1.onnx` and up, from weak to strong.

    `levels` is a count to spread evenly, or strengths from 0 (the weakest model) to 100 (the best).
    Every kept model plays the game of `settings`, which are the run's by default, in the run's
    latest lessons. With no game but the Editor, their scores from training are used.
    """
    check_package(package)
    count = len(levels) if isinstance(levels, Sequence) else levels
    if isinstance(levels, Sequence) and not all(0 <= each <= 100 for each in levels):
        raise ModelError("A level's strength is from 0, the weakest model, to 100, the best.")
    settings, stored = settings or run.settings, run.kept_models()
    if not (has_build := settings.env_settings.env_path is not None):
        logger.info("With no build to play, the models' scores from training are used.")
    kept = [_candidates(stored, name, settings, count) for name in behaviors_in(stored)]
    played = _play(run, kept, settings, episodes, stop or StopRequest()) if has_build else {}

    chosen: dict[str, list[Level]] = {}
    for own in kept:
        name, aim = own.behavior, own.aim
        if has_build:
            skills = scores = played[name]
            measure = aim.statistic if aim else "win rate" if own.is_rated else "mean reward"
        else:
            skills, scores = recorded_skills(own.ranked), [rank.level for _, rank in own.ranked]
            measure = f"{aim.statistic if aim else 'ELO' if own.is_rated else 'reward'} in training"
            if judged_by(own.ranked[-1][0].manifest.brains[name])[0] == "step":
                measure = "steps of training"
        for number, index in enumerate(pick_levels(skills, levels), 1):
            state = own.ranked[index][0].behavior_state(name)
            path = write_export(run, name, state, f"-level{number}", output, package)
            score, strength = scores[index] * (aim.sign if aim else 1), _strengths(skills)[index]
            level = Level(path, state.step, score, measure, float(strength))
            chosen.setdefault(name, []).append(level)
    return chosen


def _candidates(
    stored: Sequence[StoredCheckpoint], behavior: str, settings: RunSettings, levels: int
) -> _Candidates:
    """Find a behavior's distinct models. With no build, each needs a score from training."""
    oldest_first = reversed(ranks(stored, behavior))
    by_hash = {each[0].manifest.brains[behavior].model_sha256: each for each in oldest_first}
    ranked = list(by_hash.values())
    if settings.env_settings.env_path is None:
        ranked = [each for each in ranked if each[1].has_reward and each[1].has_current_measure]
    if not 1 <= levels <= len(ranked):
        raise ModelError(
            f"Cannot make {levels} levels from the {len(ranked)} models of {behavior!r}."
        )
    success = ranked[-1][0].manifest.brains[behavior].values.get(SUCCESS, {})
    return _Candidates(behavior, ranked, success, settings.uses_self_play(behavior) and not success)


def _play(
    run: Run, kept: Sequence[_Candidates], settings: RunSettings, episodes: int, stop: StopRequest
) -> dict[str, list[float]]:
    """Measure the skill of each candidate, playing beside the other behaviors' best models."""
    settings = seeded(settings).changed("checkpoint_settings", inference=True)
    curriculum, best = open_curriculum(settings, None), run.models("best")
    curriculum.restore(run.policies("best").curriculum)
    lineups = {
        name: [load_models(settings, best | {name: each.model_path(name)}) for each, _ in ranked]
        for name, ranked, *_ in kept
    }
    logger.info("Playing %d models, to measure their skill.", sum(map(len, lineups.values())))
    with open_game(settings, None, (), None) as game:
        session = Session(game, curriculum, settings.env_settings.timeout_wait, stop)
        return {
            own.behavior: _skills(session, own, lineups[own.behavior], episodes) for own in kept
        }


def _skills(
    session: Session, own: _Candidates, lineups: Sequence[Models], episodes: int
) -> list[float]:
    """Return each lineup's success, its win rate or its mean reward. Higher is always better."""
    if own.is_rated:  # against the oldest, the middle and the newest
        panel = [lineups[round(at)] for at in np.linspace(0, len(lineups) - 1, PANEL)]
        return [
            fmean(session.match(ours, theirs, episodes).rate for theirs in panel)
            for ours in lineups
        ]
    scores = []
    for models in lineups:
        score = session.score(models, [own.behavior], episodes).get(own.behavior)
        if score is None or not score.episodes:
            raise UnscorableError(own.behavior, "it finished no episode in this game.")
        scores.append(score)
    if not (aim := own.aim):
        return [each.mean for each in scores]
    values = [each.statistic(aim.statistic, own.success["is_sum"]) for each in scores]
    if not (known := [aim.sign * value for value in values if value is not None]):
        raise UnscorableError(own.behavior, f"the game never reported {aim.statistic!r}.")
    # A model that never made the game report the statistic is the weakest.
    return [min(known) if value is None else aim.sign * value for value in values]


def pick_levels(skills: Sequence[float], levels: int | Sequence[float]) -> list[int]:
    """Pick a different index for each level, weakest first. Of equal skills the last is best."""
    targets = sorted(levels if isinstance(levels, Sequence) else np.linspace(100, 0, levels))
    order = np.argsort(skills, kind="stable")
    ranked, picked = _strengths(skills)[order], [-1]
    for level, target in enumerate(targets, 1):
        first = picked[-1] + 1
        last = len(order) - 1 - (len(targets) - level)  # which leaves one for each higher level
        nearest = first + int(np.abs(ranked[first : last + 1] - target).argmin())
        picked.append(last if target == 100 else nearest)
    return [int(order[index]) for index in picked[1:]]


def _strengths(skills: Sequence[float]) -> Array:
    """Scale skills from 0 to 100. If all are equal, all are the best."""
    gaps = max(skills) - np.array(skills)
    return np.asarray(100 - 100 * gaps / (gaps.max() or 1))
