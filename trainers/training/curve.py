"""Reading a learning curve: whether it rises, has levelled off, or has collapsed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainers.confidence import RewardStats
from trainers.runs.checkpoints import Json
from trainers.runs.retention import MIN_EPISODES

MAX_ROWS = 512
PLATEAU_EPISODES = 100  # in a quarter of a curve; with fewer, a steady climb can look flat
PARTS = 8

# For `max_steps: auto`: the steps that a curve gets to gain `LEAST_GAIN` of what it has so far.
PATIENCE, LONG_PATIENCE = 500_000, 1_000_000
LEAST_GAIN = 0.02
# Headroom is (best episode - best mean) / gain so far. With this much, the wait is `PATIENCE`.
USUAL_HEADROOM = 0.2


class RewardCurve:
    """One behavior's episode rewards, or other scores, in one lesson, in bounded memory.

    Later rewards are compared with its start, which is the first `start_episodes`.
    """

    def __init__(self, step: int, start_episodes: int) -> None:
        self._start_episodes = start_episodes
        self.restart(step)

    def restart(self, step: int) -> None:
        """Forget every episode."""
        self.first_step, self.best_episode = step, -math.inf
        self._start = np.zeros(3)  # episodes, sum and sum of squares
        self._rows: list[list[float]] = []  # the last step, and then the same three
        self._row_size = 1

    def state(self) -> Json:
        """Return all that `restore` needs."""
        best = self.best_episode if self._rows else None  # JSON has no infinity
        rows = {"start": self._start.tolist(), "rows": list(self._rows), "row_size": self._row_size}
        return {"first_step": self.first_step, "best_episode": best, **rows}

    def restore(self, state: Json) -> None:
        """Go on from a saved curve."""
        self.restart(state["first_step"])
        if state["rows"]:
            self.best_episode, self._start = state["best_episode"], np.array(state["start"])
            self._rows, self._row_size = list(state["rows"]), state["row_size"]

    def add(self, step: int, reward: float) -> None:
        """Count an episode's reward."""
        sums = 1, reward, reward**2
        if self._start[0] < self._start_episodes:
            self._start += sums
        self.best_episode = max(self.best_episode, reward)
        if self._rows and (last := self._rows[-1])[1] < self._row_size:
            self._rows[-1] = [step, last[1] + sums[0], last[2] + sums[1], last[3] + sums[2]]
            return
        if len(self._rows) == MAX_ROWS:
            pairs = np.reshape(self._rows, (-1, 2, 4))
            self._rows = np.column_stack([pairs[:, 1, 0], pairs[..., 1:].sum(1)]).tolist()
            self._row_size *= 2
        self._rows.append([step, *sums])

    def patience(self, from_random: bool, scores_repeat: bool) -> float | None:
        """Return the steps to wait for a gain, or None if nothing has been learned.

        That is longer if the best episode shows much to be left. It is shorter only if that is
        likely the top score: it is positive, and scores repeat exactly, as when a ball never falls.
        A robot whose episodes are merely alike may yet find a better gait, and an agent that has
        only learned to avoid costs may yet find the goal.
        """
        trend = self.trend()
        if not trend or not (gain := trend.best_gain(from_random)):
            return None
        factor = ((self.best_episode - trend.peak.mean) / gain / USUAL_HEADROOM) ** 2
        has_top = scores_repeat and self.best_episode > 0
        return min(PATIENCE * max(factor, 0 if has_top else 1), LONG_PATIENCE)

    def has_gained(self, first: float, last: float, from_random: bool) -> bool:
        """Return whether any quarter of these steps has a clearly better mean than all before."""
        rows, trend = np.reshape(self._rows, (-1, 4)), self.trend()
        if not trend or not (gain := trend.best_gain(from_random)):
            return False
        quarters = np.ceil(4 * (rows[:, 0] - first) / (last - first))  # these steps' are 1 to 4
        parts = {each: _reward_stats(rows[quarters == each, 1:].sum(0)) for each in set(quarters)}
        # A part of few episodes must not win by luck.
        means = {key: p.mean - trend.recent.std / math.sqrt(p.episodes) for key, p in parts.items()}
        before = max((means[key] for key in means if key <= 0), default=trend.start.mean)
        return max(means.values()) > before + LEAST_GAIN * gain

    def rise(self, first: float, last: float) -> float:
        """Return how far the last quarter of these steps is above their lowest quarter."""
        rows = np.reshape(self._rows, (-1, 4))
        quarters = np.ceil(4 * (rows[:, 0] - first) / (last - first))
        parts = (rows[quarters == each, 1:].sum(0) for each in np.unique(quarters[quarters > 0]))
        means = [_reward_stats(part).mean for part in parts]
        return means[-1] - min(means) if means else 0.0

    def trend(self) -> "Trend | None":
        """Summarize the curve, once it has enough episodes beyond its start."""
        rows = np.reshape(self._rows, (-1, 4))
        if rows[:, 1].sum() < 2 * self._start_episodes:
            return None
        # Agents often finish together, so parts hold equal numbers of rows, not of steps.
        late = rows[rows[:, 0] > (self.first_step + rows[-1, 0]) / 2]
        last_half = late if len(late) >= PARTS else rows[len(rows) // 2 :]
        if len(last_half) < 2:
            return None
        parts = np.array_split(rows, min(PARTS, max(int(rows[:, 1].sum()) // 10, 2), len(rows)))
        before, recent = (
            _reward_stats(each[:, 1:].sum(0)) for each in np.array_split(last_half, 2)
        )
        by_part = [_reward_stats(part[:, 1:].sum(0)) for part in parts]
        means = [part.mean for part in by_part]
        peak = int(np.argmax(means))
        return Trend(
            _reward_stats(self._start),
            before,
            recent,
            by_part[peak],
            int(parts[peak][-1, 0]),
            max(means[: 3 * len(means) // 4]),
            self.best_episode,
            by_part,
        )


class Trend(NamedTuple):
    """A curve's start, the two halves of its second half, and its best part."""

    start: RewardStats
    before: RewardStats
    recent: RewardStats
    peak: RewardStats
    peak_step: int
    early_peak: float  # the best mean before the last quarter
    best_episode: float
    parts: Sequence[RewardStats] = ()  # of equally many episodes

    @property
    def gain(self) -> float:
        """How far the last quarter is above the start, or 0."""
        return max(self.recent.mean - self.start.mean, 0)

    def best_gain(self, from_random: bool) -> float:
        """Return how far the best part is above unskilled play, or 0 if that is not clear.

        A curve that began with some skill, as in a later lesson, is also measured from 0.
        """
        rose = any(self.peak.exceeds(each, z=4) for each in (self.start, self.parts[0]))
        return max(
            rose * (self.peak.mean - self.start.mean), 0 if from_random else self.peak.mean, 0
        )

    @property
    def improved(self) -> bool:
        """Whether the curve has ended above its start, or its first part, which is less noisy."""
        return self.gain > 0 and any(map(self.recent.exceeds, [self.start, *self.parts[:1]]))

    @property
    def conclusive(self) -> bool:
        """Whether the start is a small part of the curve. If not, it holds some of the learning."""
        return self.recent.episodes >= 2 * self.start.episodes

    def has_collapsed_to(self, later: RewardStats) -> bool:
        """Return whether most of a clear gain is lost in these later episodes."""
        gain, loss = self.peak.mean - self.start.mean, self.peak.mean - later.mean
        clear = self.peak.exceeds(self.start, z=5) and self.peak.exceeds(later, z=5)
        return clear and loss > 2 / 3 * gain

    @property
    def rising(self) -> bool:
        """Whether the curve is still going up, has room to, and is not just back from a dip."""
        now = self.recent.mean
        gaps = now - self.before.mean, self.best_episode - now, abs(now - self.early_peak)
        return self.recent.exceeds(self.before, z=2) and min(gaps) > 0.02 * self.gain

    @property
    def settled(self) -> bool:
        """Whether the last quarter has surely added less than 5% to the gain."""
        added = self.recent.mean - max(self.before.mean, self.early_peak)
        return added + 2 * self.recent.error(self.before) < 0.05 * self.gain

    @property
    def at_best_episode(self) -> bool:
        """Whether nearly every episode of the last quarter was as good as the best one."""
        enough = self.recent.episodes >= MIN_EPISODES
        return enough and self.best_episode - self.recent.mean <= 0.02 * self.gain

    @property
    def flat(self) -> bool:
        """Whether the whole second half is as high as the best part, over enough episodes."""
        return all(
            each.episodes >= PLATEAU_EPISODES and not self.peak.exceeds(each, z=2)
            for each in (self.before, self.recent)
        )

    @property
    def near_best_episode(self) -> bool:
        """Whether the usual episode has come most of the way to the best one."""
        return self.gain > 0.7 * (self.best_episode - self.start.mean)


def _reward_stats(sums: np.ndarray) -> RewardStats:
    episodes, total, squares = sums.tolist()
    mean = total / episodes
    return RewardStats(episodes, mean, math.sqrt(max(squares / episodes - mean**2, 0)))
