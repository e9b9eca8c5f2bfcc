"""Scoring policies without favoring short episodes."""

import logging
import math
import time
from collections.abc import Collection, Iterable
from statistics import fmean, stdev
from typing import NamedTuple

from trainers.confidence import student_quantile
from trainers.evaluation.sampler import EpisodeSampler
from trainers.evaluation.watchdog import UnscorableError, Watchdog
from trainers.rollout.results import CollectResult

logger = logging.getLogger(__name__)


class Score(NamedTuple):
    """A behavior's own plus group rewards. `low` and `high` bound the mean with 95% confidence."""

    episodes: int
    mean: float
    std: float
    low: float
    high: float


def summarize(rewards: Collection[float]) -> Score:
    """Return the mean with Student's t interval. A figure that needs more episodes is NaN."""
    count = len(rewards)
    mean = fmean(rewards) if count else math.nan
    if count < 2:
        return Score(count, mean, math.nan, math.nan, math.nan)
    deviation = stdev(rewards)
    margin = student_quantile(0.975, count - 1) * deviation / math.sqrt(count)
    return Score(count, mean, deviation, mean - margin, mean + margin)


def score_behaviors(
    steps: Iterable[CollectResult],
    behaviors: Collection[str],
    episodes: int,
    timeout: float,
    watchdog: Watchdog,
) -> dict[str, Score]:
    """Score each behavior. One that has no agent in the game gets `timeout` seconds to appear.

    Episodes are picked as they begin, and then awaited. A behavior whose episodes do not end gets
    an empty score, or raises if no other is left to score.
    """
    samplers = {behavior: EpisodeSampler(episodes) for behavior in behaviors}
    seen: set[str] = set()
    active_at = math.inf
    for collected in steps:
        beginning = {key.behavior for key in collected.begun}
        seen |= beginning
        if seen:
            active_at = min(active_at, time.monotonic())
        for behavior in beginning & samplers.keys():
            keys = [key for key in collected.begun if key.behavior == behavior]
            samplers[behavior].add_sources([key.agent for key in keys])
            for key in keys:
                samplers[behavior].offer(key, key.agent)
        awaited = {key for sampler in samplers.values() for key in sampler.awaited}
        ended = {key: each.total_reward for key, each in collected.finished.items()}
        try:
            lost = watchdog.vanished(collected, awaited)
        except UnscorableError as error:
            del samplers[error.behavior]
            if seen.isdisjoint(samplers):
                raise
            logger.warning("%s", error)
            lost = []
        for key in (*ended, *collected.abandoned, *lost):
            if key.behavior in samplers:
                samplers[key.behavior].end(key, ended.get(key))
        waiting = [behavior for behavior, sampler in samplers.items() if not sampler.complete]
        if any(samplers[name].awaited or name in beginning for name in waiting):
            active_at = time.monotonic()
        elif not waiting or time.monotonic() - active_at > timeout:
            break
    for behavior, sampler in samplers.items():
        if not sampler.complete:
            logger.warning("%r played %d of %d episodes.", behavior, len(sampler.values), episodes)
    rewards = {name: sampler.values for name, sampler in samplers.items()}
    return {name: summarize(rewards.get(name, ())) for name in behaviors if name in seen}
