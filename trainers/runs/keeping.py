"""Which checkpoints are worth keeping. Every list of them here is newest first."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from trainers.runs.checkpoints import StoredCheckpoint


def behaviors_in(stored: Sequence[StoredCheckpoint]) -> list[str]:
    """Name every brain that any of the checkpoints holds."""
    return list(dict.fromkeys(name for each in stored for name in each.manifest.brains))


def with_model(stored: Sequence[StoredCheckpoint], behavior: str) -> list[StoredCheckpoint]:
    """Select the checkpoints in which a brain was exported."""
    return [
        each
        for each in stored
        if behavior in each.manifest.brains and each.manifest.brains[behavior].model_sha256
    ]


def recent_steps(
    stored: Sequence[StoredCheckpoint], behavior: str, count: int
) -> dict[int, StoredCheckpoint]:
    """Give the newest checkpoint of each of a brain's last steps; all of them if `count` < 1."""
    by_step: dict[int, StoredCheckpoint] = {}
    for each in with_model(stored, behavior):
        by_step.setdefault(each.manifest.brains[behavior].step, each)
    return dict(list(by_step.items())[:count]) if count > 0 else by_step


def best_first(stored: Sequence[StoredCheckpoint], behavior: str) -> list[StoredCheckpoint]:
    """Rank a brain's checkpoints by lesson, then by reward or, in self-play, ELO, then by age.

    Rewards of different lessons cannot be compared, so the latest lesson with a reward wins.
    """

    def merit(each: StoredCheckpoint) -> tuple[bool, int, float]:
        brain = each.manifest.brains[behavior]
        level = brain.values.get("self_play", {}).get("rating", brain.reward or 0.0)
        return brain.reward is not None, brain.stage, level

    return sorted(with_model(stored, behavior), key=merit, reverse=True)


def worth_keeping(stored: Sequence[StoredCheckpoint], keep: Mapping[str, int]) -> set[Path]:
    """Give the folders of each brain's recent and best checkpoints, and of the newest two.

    The second newest is what a resume falls back on. A brain that `keep` omits keeps all.
    """
    kept = list(stored[:2])
    for behavior in behaviors_in(stored):
        kept += recent_steps(stored, behavior, keep.get(behavior, 0)).values()
        kept += best_first(stored, behavior)[:1]
    return {each.folder for each in kept}
