"""Recording the play that `explain` measures and shows."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from trainers.evaluation.session import OutOfTimeError, Session
from trainers.evaluation.watchdog import UnscorableError
from trainers.policies.model import ModelPolicy
from trainers.rollout.results import CollectResult, EpisodeKey
from trainers.rollout.trajectory import Trajectory, TrajectorySpec
from trainers.specs import Array, BehaviorSpec

HORIZON = 32  # steps in a piece of a recorded episode
PIECES = 2, 10  # the bounds on how many are kept of an episode
MAX_BYTES = 2**27  # of observations, unless the fewest pieces take more


@dataclass
class RecordedEpisode:
    """All of an episode's rewards, and its first and last steps in full."""

    rewards: list[float] = field(default_factory=list)
    pieces: list[tuple[int, Trajectory]] = field(default_factory=list)  # each with its first step
    total: float | None = None  # once it has ended


class Recording:
    """The episodes that count towards a score, and a tally of the actions in all episodes."""

    def __init__(self, behavior: str, spec: BehaviorSpec, episodes: int) -> None:
        self.behavior, self.spec = behavior, spec
        self.episodes: dict[int, RecordedEpisode] = {}
        self.teams: set[int] = set()
        self.steps = 0
        self.taken, self.allowed = np.zeros((2, sum(spec.actions.branches)), int)
        self.sums = np.zeros(spec.actions.continuous)
        self.lows, self.highs = self.sums + np.inf, self.sums - np.inf
        self._wanted = episodes

    @property
    def totals(self) -> list[float]:
        """The episodes' rewards, or none until all have ended, since short ones end first."""
        ended = [each.total for each in self.episodes.values() if each.total is not None]
        return ended if len(ended) >= self._wanted else []

    def add(self, collected: CollectResult, counted: Collection[EpisodeKey]) -> None:
        """Take this behavior's part of a result."""
        numbers = {key.episode for key in counted if key.behavior == self.behavior}
        for piece in collected.trajectories:
            if piece.origin.behavior.name == self.behavior:
                self._tally(piece)
                if piece.origin.episode in numbers:
                    self._keep(piece)
        for key, ended in collected.finished.items():
            if key.behavior == self.behavior and key.episode in self.episodes:
                self.episodes[key.episode].total = ended.total_reward

    def joined(self) -> tuple[list[Array], Array, list[Array]]:
        """Return the kept steps' observations and masks, and each episode's rows in them."""
        pieces = [piece for each in self.episodes.values() for _, piece in each.pieces]
        sensors = zip(*(piece.observations for piece in pieces), strict=True)
        observations = [np.concatenate([part[:-1] for part in parts]) for parts in sensors]
        masks = np.concatenate([piece.masks for piece in pieces])
        lengths = [sum(piece.steps for _, piece in each.pieces) for each in self.episodes.values()]
        return observations, masks, np.split(np.arange(len(masks)), np.cumsum(lengths)[:-1])

    def _tally(self, piece: Trajectory) -> None:
        starts = np.cumsum((0, *self.spec.actions.branches))[:-1]
        np.add.at(self.taken, piece.discrete + starts, 1)
        self.allowed += piece.masks.sum(0)
        self.sums += piece.continuous.sum(0)
        self.lows = np.minimum(self.lows, piece.continuous.min(0))
        self.highs = np.maximum(self.highs, piece.continuous.max(0))
        self.steps += piece.steps
        self.teams.add(piece.origin.behavior.team)

    def _keep(self, piece: Trajectory) -> None:
        episode = self.episodes.setdefault(piece.origin.episode, RecordedEpisode())
        episode.pieces.append((len(episode.rewards), piece))
        episode.rewards += piece.total_rewards.tolist()
        size = HORIZON * sum(values[0].nbytes for values in piece.observations)
        if len(episode.pieces) > np.clip(MAX_BYTES / self._wanted / max(size, 1), *PIECES):
            del episode.pieces[(len(episode.pieces) - 1) // 2]


def record(
    session: Session, models: Mapping[str, ModelPolicy], episodes: int, optional: Collection[str]
) -> dict[str, Recording]:
    """Play until each behavior has its episodes. Steps are of use even if no episode ends."""
    recordings: dict[str, Recording] = {}

    def watch(collected: CollectResult, counted: Collection[EpisodeKey]) -> None:
        for new in collected.new_behaviors:
            recordings[new.behavior] = Recording(new.behavior, new.spec, episodes)
        for recording in recordings.values():
            recording.add(collected, counted)

    with contextlib.suppress(OutOfTimeError, UnscorableError):
        session.score(models, models, episodes, optional, watch, TrajectorySpec(HORIZON))
    return {name: own for name, own in recordings.items() if own.episodes}
