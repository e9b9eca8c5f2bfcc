"""Which model is the best, and which checkpoints to keep. Every list here is newest first."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from trainers.runs.checkpoints import (
    BehaviorState,
    Checkpoint,
    Json,
    SavedBehavior,
    StoredCheckpoint,
)
from trainers.settings.parameters import EVERY_BEHAVIOR

MAX_KEPT_MODELS = 24  # models of each behavior
MIN_EPISODES = 20  # a mean reward of fewer is mostly luck
# Among a saved behavior's values. `Progress` counts them.
GAME_CHANGES, UNCHECKED_RESUMES = "game_changes", "unchecked_resumes"
SUCCESS = "success"  # see `Progress.success_state`
ONE_SIDED = "one_sided"  # marks a model whose ELO includes the advantage of its side
UNPLAYED = "unplayed"  # marks a checkpoint, whose score is that of the policies before its own


def behaviors_in(stored: Sequence[StoredCheckpoint]) -> list[str]:
    """List every behavior that any of the checkpoints holds."""
    return list(dict.fromkeys(name for each in stored for name in each.manifest.brains))


def with_model(stored: Sequence[StoredCheckpoint], behavior: str) -> list[StoredCheckpoint]:
    """Select the checkpoints in which a behavior was exported."""
    return [
        each
        for each in stored
        if behavior in each.manifest.brains and each.manifest.brains[behavior].model_sha256
    ]


def recent_steps(
    stored: Sequence[StoredCheckpoint], behavior: str, count: int
) -> dict[int, StoredCheckpoint]:
    """Return the newest checkpoint of each step that a behavior keeps; of all if `count` < 1.

    These are its newest step and the last `count` that its interval asked for. Steps saved for
    another reason only fill the places that are left.
    """
    by_step: dict[int, StoredCheckpoint] = {}
    for each in with_model(stored, behavior):
        by_step.setdefault(each.manifest.brains[behavior].step, each)
    if count < 1:
        return by_step
    ranked = sorted(by_step, key=lambda step: not by_step[step].manifest.brains[behavior].requested)
    kept = {*list(by_step)[:1], *ranked[:count]}
    return {step: each for step, each in by_step.items() if step in kept}


def with_earlier_requests(checkpoint: Checkpoint, stored: Sequence[StoredCheckpoint]) -> Checkpoint:
    """Carry a behavior's `requested` flag over if it is saved again at the same step.

    That happens when it has finished and others train on. Without the flag, `recent_steps` would
    no longer count that step among its `keep_checkpoints`.
    """
    before = stored[0].manifest.brains if stored else {}
    again = {
        name: replace(state, requested=True)
        for name, state in checkpoint.brains.items()
        if name in before and before[name].step == state.step and before[name].requested
    }
    return replace(checkpoint, brains={**checkpoint.brains, **again})


def newest_first(*lists: Sequence[StoredCheckpoint]) -> list[StoredCheckpoint]:
    """Merge the checkpoints with the models kept between them."""
    return list(heapq.merge(*lists, key=lambda each: each.manifest.time, reverse=True))


class Rank(NamedTuple):
    """How good a model is. Earlier fields outweigh later ones."""

    game_changes: int  # resumes before it at which the same policy earned clearly less
    evaluation: float  # -inf if it was not evaluated as the behavior is now
    has_reward: bool  # it has a mean reward, and any success score, from enough episodes
    lesson: tuple[int, int]
    unchecked_resumes: int  # resumes before it at which a change could not have been noticed
    has_current_measure: bool  # scored in the success, ELO, step or reward that now judges it
    has_own_score: bool  # false for an older checkpoint whose own weights were never scored
    level: float  # its score in that measure


def ranks(stored: Sequence[StoredCheckpoint], behavior: str) -> list[tuple[StoredCheckpoint, Rank]]:
    """Pair each of a behavior's models with its rank, but for those of a game that has grown.

    Rewards of different lessons cannot be compared, so the furthest lesson with a reward wins.
    Nor can a reward be compared with an ELO or a success, or scores under different parameters,
    so the measure that the behavior has now wins. A score from before a resume competes with later
    ones only if the resume showed that the game pays as it did.

    A checkpoint's weights had not played when it was saved, so it gives way to the models that were
    kept for their own episodes, once anything has been saved after it.
    """
    candidates = with_model(stored, behavior)
    if not candidates:
        return []
    game = candidates[0].manifest.brains[behavior].spec
    candidates = [each for each in candidates if each.manifest.brains[behavior].spec.matches(game)]
    saved_parameters = stored[0].manifest.curriculum.get("parameters", {})
    gated = {name: each for name, each in saved_parameters.items() if each.get("behaviors")}
    own = [name for name in gated if {behavior, EVERY_BEHAVIOR} & {*gated[name]["behaviors"]}]
    parameters = {name: gated[name]["lessons"] for name in own or gated}
    states = [each.manifest.brains[behavior] for each in candidates]
    measure_now, _ = judged_by(states[0])
    evaluation = next((s.values["evaluation"] for s in states if "evaluation" in s.values), None)
    scored = (s for s in states if _has_reward(s) or s.values.get("score") is not None)
    latest = max((s.values.get(UNCHECKED_RESUMES, 0) for s in scored), default=0)

    any_played = not all(UNPLAYED in s.values for s in states)

    def rank(index: int, each: StoredCheckpoint) -> Rank:
        saved = states[index]
        is_past = any_played and any(s.step >= saved.step for s in states[:index])
        measure, level = judged_by(saved)
        comparable = evaluation is not None and saved.values.get("evaluation") == evaluation
        comparable &= measure == measure_now
        unchecked = saved.values.get(UNCHECKED_RESUMES, 0)
        score = saved.values["score"] if comparable and unchecked == latest else None
        passed = _lessons_passed(each.manifest.curriculum, parameters)
        return Rank(
            saved.values.get(GAME_CHANGES, 0),
            -math.inf if score is None else score,
            _has_reward(saved) and level is not None,
            (-1, saved.stage) if passed is None else (passed, 0),
            unchecked,
            measure == measure_now,
            not (UNPLAYED in saved.values and is_past),
            level or 0.0,
        )

    return [(each, rank(index, each)) for index, each in enumerate(candidates)]


def best_first(stored: Sequence[StoredCheckpoint], behavior: str) -> list[StoredCheckpoint]:
    """Order a behavior's models by rank, and then by age."""
    return [each for each, _ in sorted(ranks(stored, behavior), key=itemgetter(1), reverse=True)]


def recorded_skills(ranked: Sequence[tuple[StoredCheckpoint, Rank]]) -> list[float]:
    """Put ranks on one scale from 0 to 1, on which each lesson counts the same."""
    tasks = [(rank.game_changes, rank.lesson) for _, rank in ranked]
    order = sorted(set(tasks))
    low, high = (extreme(rank.level for _, rank in ranked) for extreme in (min, max))
    return [
        (order.index(task) + 0.99 * (rank.level - low) / (high - low or 1)) / len(order)
        for task, (_, rank) in zip(tasks, ranked, strict=True)
    ]


def surplus_model(models: Sequence[StoredCheckpoint], behavior: str) -> StoredCheckpoint | None:
    """Return the model to delete if too many are kept: the one that leaves the least gap.

    A training reward lags behind its policy, so the gap counts the steps' logarithm as well as the
    skill. The oldest and newest stay, and so do the best by evaluation and by training,
    and one that only a resume has outranked.
    """
    ranked = ranks(models, behavior)
    if len(ranked) <= MAX_KEPT_MODELS:
        return None
    ages = [math.log1p(each.manifest.brains[behavior].step) for each, _ in ranked]
    span = 2 * (max(ages) - min(ages)) or 1
    points = [(s, age / span) for s, age in zip(recorded_skills(ranked), ages, strict=True)]
    overall = [rank for _, rank in ranked]
    by_training = [rank._replace(evaluation=0) for rank in overall]
    of_any_launch = [rank._replace(unchecked_resumes=0) for rank in by_training]
    best = [each.index(max(each)) for each in (overall, by_training, of_any_launch)]
    spare = (i for i in range(1, len(ranked) - 1) if i not in best)
    return ranked[min(spare, key=lambda i: math.dist(points[i - 1], points[i + 1]))][0]


def _has_reward(saved: SavedBehavior) -> bool:
    return saved.reward is not None and saved.values.get("episodes", MIN_EPISODES) >= MIN_EPISODES


def judged_by(saved: SavedBehavior | BehaviorState) -> tuple[Json | str, float | None]:
    """Return what a model was judged by in training, and its score.

    An ELO that includes a side's advantage can fall as skill rises, so there the later model wins.
    """
    if success := saved.values.get(SUCCESS):
        return success["aim"], success["score"]
    if saved.values.get(ONE_SIDED):
        return "step", saved.step
    rating = saved.values.get("self_play", {}).get("rating") if saved.rated else None
    return ("reward", saved.reward) if rating is None else ("ELO", rating)


def _lessons_passed(curriculum: Json, parameters: Mapping[str, Sequence[Json]]) -> int | None:
    """Find a saved curriculum's values among today's lessons, and add up the lessons' numbers.

    Returns None if there are no lessons, or if a value has since been edited out of them.
    """
    passed = 0
    for name, lessons in parameters.items():
        value = curriculum.get("parameters", {}).get(name, {}).get("value")
        numbers = [number for number, lesson in enumerate(lessons) if lesson == value]
        if not numbers:
            return None
        passed += saved if (saved := curriculum["lessons"][name]) in numbers else numbers[0]
    return passed if parameters else None


def folders_to_keep(stored: Sequence[StoredCheckpoint], keep: Mapping[str, int]) -> set[Path]:
    """Return the folders of each behavior's recent and best checkpoints, and of the newest two.

    The second newest is what a resume falls back on. A behavior that `keep` omits keeps all.
    """
    kept = list(stored[:2])
    for behavior in behaviors_in(stored):
        kept += recent_steps(stored, behavior, keep.get(behavior, 0)).values()
        kept += best_first(stored, behavior)[:1]
    return {each.folder for each in kept}
