"""The checks that only the doctor makes, since they need long play at random."""

from collections.abc import Iterable, Mapping
from statistics import NormalDist

import numpy as np

from trainers.diagnosis.action_effect import (
    SIGNIFICANCE,
    actions_have_effect,
    ineffective,
    with_features,
)
from trainers.diagnosis.checks import MIN_STEPS, NOTE, Messages, name_sensor
from trainers.diagnosis.sample import ENOUGH_STEPS, PlaySample
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array, BehaviorSpec, ray_layout

MAX_STEPS, MAX_FEATURES = 40_000, 2_000_000  # the most to keep while an action shows no effect
MAX_EPISODES = 4000  # of a behavior, at each end of a curriculum


class RandomPlay(PlaySample):
    """A sample that goes on while an action has shown no effect, or a ray tag is yet to be seen."""

    def __init__(self, spec: BehaviorSpec) -> None:
        super().__init__(spec)
        # Per sensor, every 8th observation if it is a vector.
        self._readings: list[list[Array]] = [[] for _ in spec.observations]
        # Doubts are an action with no effect or an unseen tag. They are tested at `_look_at` steps.
        self._look_at, self._has_doubts = ENOUGH_STEPS, True

    def add(self, trajectory: Trajectory) -> None:
        """Take a trajectory into account."""
        super().add(trajectory)
        for kept, values in zip(self._readings, trajectory.observations, strict=True):
            if values.ndim == 2 and self.steps <= ENOUGH_STEPS:
                kept.append(values[::-8].copy())
        if self._has_doubts and self.steps >= self._look_at:
            features = with_features(trajectory).observations[0].shape[1]
            most = np.clip(MAX_FEATURES // features, ENOUGH_STEPS, MAX_STEPS)
            self._has_doubts = self.steps < MAX_STEPS and bool(
                (self.steps < most and ineffective(self.transitions))
                or any(check != NOTE for check, _ in self._unseen_tags())
            )
            self._look_at = min(3 * self._look_at, MAX_STEPS)
            self.detailed_steps = most if self._has_doubts else self.detailed_steps

    def is_complete(self, patience: int) -> bool:
        """Return whether to stop sampling."""
        return not self._has_doubts and super().is_complete(patience)

    def findings(self) -> Messages:
        """Yield the check and message of each finding or note."""
        if self.steps >= MIN_STEPS:
            yield from self._ineffective_actions()
            yield from self._unseen_tags()

    def _ineffective_actions(self) -> Messages:
        steps, actions = self.transitions, self.spec.actions
        names = [f"continuous action {index}" for index in range(actions.continuous)]
        names += [f"discrete branch {index}" for index in range(len(actions.branches))]
        if (idle := ineffective(steps)) and actions_have_effect(steps):  # or another check says so
            yield (
                "ineffective-actions" if len(steps.actions) >= ENOUGH_STEPS else NOTE,
                f"In {len(steps.actions):,} steps, neither observations nor rewards depended on "
                f"{' or '.join(names[index] for index in idle)}. Check that OnActionReceived "
                "reads that index, unless it matters only where random play does not reach.",
            )

    def _unseen_tags(self) -> Messages:
        """Name the tags that no ray hit. Sensors with as many tags are taken to share their list.

        The object may just be far away. So it is a fault only if rays hit things of no known tag.
        """
        by_tags: dict[int, list[tuple[int, Array, bool]]] = {}
        for index, kept in enumerate(self._readings):
            readings = np.concatenate(kept) if kept else None
            sensor = self.spec.observations[index]
            if readings is not None and (rays := ray_layout(sensor, readings)) is not None:
                seen = self.highs[index][rays[-1, :, :-2]].max(0) > 0
                untagged = not readings[:, rays[-1, :, :-1]].any(2).all()
                by_tags.setdefault(len(seen), []).append((index, seen, untagged))
        for sensors in by_tags.values():
            indices, seen_by, untagged_by = zip(*sensors, strict=True)
            if unseen := np.flatnonzero(~np.any(seen_by, 0)).tolist():
                message = (
                    f"In {self.steps:,} steps, no ray of "
                    f"{' or '.join(name_sensor(self, index) for index in indices)} hit "
                    f"{' or '.join(f'tag {tag}' for tag in unseen)} of its Detectable Tags, "
                    "counted from 0. Unless random play never gets near such an object, check its "
                    "tag, collider and layer."
                )
                if any(untagged_by):
                    yield "unseen-tag", f"{message} Rays did hit objects with none of the tags."
                else:
                    yield NOTE, message


def describe_episodes(trajectories: Iterable[Trajectory]) -> dict[str, Array]:
    """Return a table for each behavior, with a row for each episode.

    A row has the episode's length and reward, and each feature's first value, mean, mean square
    and mean change.
    """
    episodes: dict[str, dict[int, list[Trajectory]]] = {}
    for piece in map(with_features, trajectories):
        own = episodes.setdefault(piece.origin.behavior.name, {})
        if len(own) < MAX_EPISODES or piece.origin.episode in own:
            own.setdefault(piece.origin.episode, []).append(piece)

    def describe(pieces: list[Trajectory]) -> Array:
        states = np.concatenate([piece.observations[0] for piece in pieces])
        rewards = np.concatenate([piece.total_rewards for piece in pieces])
        moments = (each.mean(0) for each in (states, states**2, abs(np.diff(states, axis=0))))
        return np.hstack([len(rewards), rewards.sum(), rewards.mean(), states[0], *moments])

    return {name: np.array([*map(describe, own.values())]) for name, own in episodes.items()}


def play_differs(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    """Test whether any column of `describe_episodes` differs in its mean or its spread.

    This is Welch's test with Bonferroni's correction.
    """
    if first.keys() != second.keys():
        return True
    for name in first:
        center = np.median(np.concatenate([first[name], second[name]]), axis=0)
        a, b = (np.hstack([x - center, abs(x - center)]) for x in (first[name], second[name]))
        threshold = -NormalDist().inv_cdf(SIGNIFICANCE / 2 / a.shape[1])
        error = np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))
        rounding = 1e-6 * np.tile(abs(center), 2)
        if (abs(a.mean(0) - b.mean(0)) > threshold * error + rounding).any():
            return True
    return False
