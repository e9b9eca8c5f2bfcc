"""When a round's policy updates stop, and which of them are kept."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

import keras
import numpy as np

from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import EnsembleHyperparameters
from trainers.specs import Array

VALIDATION_EPISODES = 5


class Vote:
    """ME-TRPO's policy validation: the models compare each policy's returns [K] with the best's."""

    def __init__(self, score: Callable[[], Array], share: float, patience: int) -> None:
        self._score, self._share, self._patience = score, share, patience
        self._best = score() if share else None
        self._failures = 0

    @property
    def has_patience(self) -> bool:
        """Whether fewer than `patience` votes in a row have been lost."""
        return self._failures < self._patience

    def passes(self) -> bool:
        """Score the policy as it is now. It is the new best if `share` of the models prefer it.

        With a share of 0 every policy passes, and none is scored.
        """
        if self._best is None:
            return True
        scores = self._score()
        if np.mean(scores > self._best) < self._share:
            self._failures += 1
            return False
        self._best, self._failures = scores, 0
        return True


def make_vote(settings: EnsembleHyperparameters, scores: Callable[[], Array]) -> Vote:
    """Begin a round's vote, in which `stopping_rule` says whose scores [K] count."""
    voters: dict[str, Callable[[], Array]] = {
        "vote": scores,
        "mean": lambda: scores().mean(keepdims=True),
        "single": lambda: scores()[:1],
    }
    rule, patience = settings.stopping_rule, settings.vote_patience
    return Vote(voters.get(rule, scores), settings.vote_share * (rule in voters), patience)


class RealValidation:
    """Validates each new policy on real episodes, and rolls it back if their return is lower.

    A lucky score must not stand for ever, so after `patience` losses in a row a policy stays.
    """

    def __init__(self, actor: Sequence[keras.Variable], patience: int) -> None:
        self._actor, self._patience = actor, patience
        self._best: list[Array] = []
        self._score, self._failures = -math.inf, 0
        self._open: dict[int, float] = {}  # each episode's return so far, NaN if it began earlier
        self._returns: list[float] = []

    def evaluate(self, trajectories: Sequence[Trajectory]) -> bool:
        """Take in a round's play. With enough episodes, judge the policy and return true."""
        for each in trajectories:
            episode, earned = each.origin.episode, each.total_rewards.sum()
            total = self._open.pop(episode, 0) + float(earned)
            if each.ending == "horizon":
                self._open[episode] = total
            elif not math.isnan(total):
                self._returns.append(total)
        if len(self._returns) < VALIDATION_EPISODES:
            return False
        score, self._returns = fmean(self._returns), []
        self._open = dict.fromkeys(self._open, math.nan)
        if score >= self._score or self._failures >= self._patience:
            self._best, self._score, self._failures = [v.numpy() for v in self._actor], score, 0
        else:
            self._failures += 1
            self.restore_best()
        return True

    def restore_best(self) -> None:
        """Go back to the best policy, if one has been judged."""
        for variable, weights in zip(self._actor, self._best, strict=False):
            variable.assign(weights)

    def forget(self) -> None:
        """Drop the best score, since the game has changed."""
        self._score, self._returns = -math.inf, []
