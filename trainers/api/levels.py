"""Exporting a run's kept models as levels of skill."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trainers.api.models import check_package, write_export
from trainers.api.setup import open_curriculum, open_game, seeded
from trainers.errors import ModelError
from trainers.evaluation.scoring import Score
from trainers.evaluation.session import Models, Session
from trainers.evaluation.watchdog import UnscorableError
from trainers.policies.model import load_models
from trainers.runs.checkpoints import Json, StoredCheckpoint
from trainers.runs.retention import SUCCESS, Rank, behaviors_in, ranks, recorded_skills
from trainers.runs.run import Run
from trainers.settings.behavior import Success
from trainers.settings.options import with_api_messages
from trainers.settings.run import RunSettings
from trainers.specs import Array
from trainers.stop import StopRequest

logger = logging.getLogger(__name__)

EPISODES = 50
_Ranked = list[tuple[StoredCheckpoint, Rank]]

PANEL = 3  # the opponents that each model meets in self-play


class Level(NamedTuple):
    """One exported level of skill."""

    path: Path
    step: int
    score: float
    measure: str  # what the score is
    strength: float  # in percent of the way from the weakest kept model to the best


@with_api_messages
def export_levels(
    run: Run,
    levels: int | Sequence[float],
    *,
    settings: RunSettings | None = None,
    episodes: int = EPISODES,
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
    stored = run.kept_models()
    settings = settings or run.settings
    kept = {name: _distinct(stored, name) for name in behaviors_in(stored)}
    if not (has_build := settings.env_settings.env_path is not None):
        logger.info("With no build to play, the models' scores from training are used.")
        kept = {
            name: [each for each in own if each[1].has_reward and each[1].has_current_measure]
            for name, own in kept.items()
        }
    for name, own in kept.items():
        if not 1 <= count <= len(own):
            raise ModelError(f"Cannot make {count} levels from the {len(own)} models of {name!r}.")
    sections = {name: settings.section_for(name) for name in kept}
    aims = {n: own[-1][0].manifest.brains[n].values.get(SUCCESS, {}) for n, own in kept.items()}
    rated = {n: bool(own and own.self_play and not aims[n]) for n, own in sections.items()}
    if not has_build:
        measures = {
            name: "ELO in training" if rated[name] else "reward in training" for name in kept
        }
        skills = {name: recorded_skills(own) for name, own in kept.items()}
        scores = {name: [rank.level for _, rank in own] for name, own in kept.items()}
    else:
        measures = {name: "win rate" if rated[name] else "mean reward" for name in kept}
        skills = scores = _play(run, kept, settings, rated, aims, episodes, stop or StopRequest())
    chosen: dict[str, list[Level]] = {}
    for name, own in kept.items():
        sign = 1
        if aims[name]:
            aim = Success(**aims[name]["aim"])
            measures[name], sign = aim.statistic + " in training" * (not has_build), aim.sign
        for number, index in enumerate(pick_levels(skills[name], levels), 1):
            state = own[index][0].behavior_state(name)
            path = write_export(run, name, state, f"-level{number}", output, package)
            strength = float(_strengths(skills[name])[index])
            level = Level(path, state.step, sign * scores[name][index], measures[name], strength)
            chosen.setdefault(name, []).append(level)
    return chosen


def _distinct(stored: Sequence[StoredCheckpoint], behavior: str) -> _Ranked:
    """List a behavior's models, oldest first, leaving out copies."""
    ranked = reversed(ranks(stored, behavior))
    return list({each[0].manifest.brains[behavior].model_sha256: each for each in ranked}.values())


def _play(
    run: Run,
    kept: Mapping[str, _Ranked],
    settings: RunSettings,
    self_play: Mapping[str, bool],
    aims: Mapping[str, Json],
    episodes: int,
    stop: StopRequest,
) -> dict[str, list[float]]:
    """Measure each kept model, beside the other behaviors' best."""
    settings = seeded(settings).changed("checkpoint_settings", inference=True)
    curriculum, best = open_curriculum(settings, None), run.models("best")
    curriculum.restore(run.policies("best").curriculum)
    candidates = {
        name: [load_models(settings, best | {name: each.model_path(name)}) for each, _ in own]
        for name, own in kept.items()
    }
    logger.info("Playing %d models, to measure their skill.", sum(map(len, kept.values())))
    with open_game(settings, None, (), None) as game:
        session = Session(game, curriculum, settings.env_settings.timeout_wait, stop)
        return measure_skills(session, candidates, self_play, aims, episodes)


def measure_skills(
    session: Session,
    candidates: Mapping[str, Sequence[Models]],
    self_play: Mapping[str, bool],
    aims: Mapping[str, Json],
    episodes: int,
) -> dict[str, list[float]]:
    """Score each behavior's candidates by its saved aim, its win rate in self-play or its reward.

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
            scores = [_score(session, models, name, episodes) for models in sets]
            skills[name] = _successes(name, scores, aims[name]) or [each.mean for each in scores]
    return skills


def _successes(behavior: str, scores: Sequence[Score], saved: Json) -> list[float] | None:
    """Return the scores of a saved aim. A model that never made the game report it is weakest."""
    if not saved:
        return None
    aim = Success(**saved["aim"])
    values = [each.statistic(aim.statistic, saved["is_sum"]) for each in scores]
    if not (known := [aim.sign * value for value in values if value is not None]):
        raise UnscorableError(behavior, f"the game never reported {aim.statistic!r}.")
    return [min(known) if value is None else aim.sign * value for value in values]


def _score(session: Session, models: Models, behavior: str, episodes: int) -> Score:
    score = session.score(models, [behavior], episodes).get(behavior)
    if score is None or not score.episodes:
        raise UnscorableError(behavior, "it finished no episode in this game.")
    return score


def pick_levels(skills: Sequence[float], levels: int | Sequence[float]) -> list[int]:
    """Pick a different index for each level, weakest first. Of equal skills the last is best."""
    targets = sorted(levels if isinstance(levels, Sequence) else np.linspace(100, 0, levels))
    order = np.argsort(skills, kind="stable")
    ranked, picked = _strengths(skills)[order], [-1]
    for level, target in enumerate(targets, 1):
        first, last = (
            picked[-1] + 1,
            len(order) - 1 - (len(targets) - level),
        )  # leave some for the rest
        nearest = first + int(np.abs(ranked[first : last + 1] - target).argmin())
        picked.append(last if target == 100 else nearest)
    return [int(order[index]) for index in picked[1:]]


def _strengths(skills: Sequence[float]) -> Array:
    """Scale skills from 0 to 100. If all are equal, all are the best."""
    gaps = max(skills) - np.array(skills)
    return np.asarray(100 - 100 * gaps / (gaps.max() or 1))
