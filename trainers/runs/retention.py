"""Which checkpoints to keep. Every list of them here is newest first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trainers.runs.checkpoints import SavedBehavior, StoredCheckpoint
from trainers.runs.state import Checkpoint, Json
from trainers.settings.parameters import EVERY_BEHAVIOR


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
    """Keep a step requested when a behavior that has not moved on is saved again."""
    before = stored[0].manifest.brains if stored else {}
    again = {
        name: replace(state, requested=True)
        for name, state in checkpoint.brains.items()
        if name in before and before[name].step == state.step and before[name].requested
    }
    return replace(checkpoint, brains={**checkpoint.brains, **again})


def best_first(stored: Sequence[StoredCheckpoint], behavior: str) -> list[StoredCheckpoint]:
    """Rank a behavior's checkpoints by lesson, then by reward or, in self-play, ELO, then by age.

    Rewards of different lessons cannot be compared, so the furthest lesson with a reward wins.
    Nor can a reward be compared with an ELO, so the measure that the behavior has now wins.
    """
    candidates = with_model(stored, behavior)
    if not candidates:
        return []
    parameters = {
        name: parameter["lessons"]
        for name, parameter in stored[0].manifest.curriculum.get("parameters", {}).items()
        if not {behavior, EVERY_BEHAVIOR}.isdisjoint(parameter.get("behaviors", ()))
    }
    rated_now = _rating(candidates[0].manifest.brains[behavior]) is not None

    def rank(each: StoredCheckpoint) -> tuple[bool, tuple[int, int], bool, float]:
        saved = each.manifest.brains[behavior]
        passed = _lessons_passed(each.manifest.curriculum, parameters)
        lesson = (-1, saved.stage) if passed is None else (passed, 0)
        rating = _rating(saved)
        level = (saved.reward or 0.0) if rating is None else rating
        return saved.reward is not None, lesson, (rating is not None) == rated_now, level

    return sorted(candidates, key=rank, reverse=True)


def _rating(saved: SavedBehavior) -> float | None:
    return saved.values.get("self_play", {}).get("rating") if saved.rated else None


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
