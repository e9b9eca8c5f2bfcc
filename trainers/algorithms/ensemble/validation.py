"""Validating the models against real steps, and the policy by the models' vote or by real play."""

import logging
import math
from collections.abc import Callable, Sequence
from statistics import fmean

import keras
import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.dataset import RealSteps, states_of
from trainers.algorithms.ensemble.models import DynamicsEnsemble
from trainers.algorithms.ensemble.simulator import ModelSimulator
from trainers.networks.layers import AnyBatch
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import EnsembleHyperparameters
from trainers.specs import Array

logger = logging.getLogger(__name__)

STARTS = 48  # of the rollouts that each model plays for a vote or a forecast
REPLAYS = 256
REPLAY_STEPS = 10
LARGE_GAP = 0.25  # of the returns' size
SUSPECT_ROUNDS = 3

VALIDATION_EPISODES = 5
# A model prefers a policy only if its return is higher by this share. Once a task is solved,
# smaller gains are the models' errors, and following them lets the policy drift until it fails.
LEAST_GAIN = 0.002


def overestimates(predicted: Array, real: Array) -> bool:
    """Return whether returns [N] were predicted too high: by much, and by more than chance."""
    gaps = predicted - real
    size = (np.abs(predicted) + np.abs(real)).mean() / 2
    return bool(gaps.mean() > max(LARGE_GAP * size, 2 * gaps.std() / np.sqrt(len(gaps))))


class ModelValidation:
    """Measures how far the models can be trusted, and warns when the policy exploits them."""

    def __init__(
        self, context: TrainerContext, models: DynamicsEnsemble, simulator: ModelSimulator
    ) -> None:
        self._context, self._models, self._simulator = context, models, simulator
        self._next_states = AnyBatch(lambda *inputs: models.predict(*inputs).next_states)
        self._suspect_rounds = 0

    def returns(self, trajectories: Sequence[Trajectory]) -> dict[str, float]:
        """Compare the newest policy's real returns with those that the models predict.

        Both run from its first decision in a trajectory to where that was, or would have been, cut.
        """
        settings = self._context.settings
        newest = max(trajectory.versions[-1] for trajectory in trajectories)
        played = [each for each in trajectories if each.versions[-1] == newest]
        starts, lengths, earned = [], [], []
        for index in self._context.rng.permutation(len(played))[:STARTS]:
            trajectory = played[index]
            first = int((trajectory.versions == newest).argmax())
            cut = settings.horizon if trajectory.ending == "terminal" else trajectory.steps
            length = min(cut - first, settings.ensemble.vote_length)
            starts.append(states_of(trajectory)[first])
            lengths.append(length)
            earned.append(trajectory.total_rewards[first:][:length].sum())
        noise = self._simulator.sample_noise_per_model(np.resize(starts, (STARTS, len(starts[0]))))
        totals = self._simulator.expected_rewards(noise).mean(1).cumsum(0)
        predicted, real = totals[np.array(lengths) - 1, np.arange(len(starts))], np.array(earned)
        self._warn_if_exploited(predicted, real)
        return {"Predicted Return": float(predicted.mean()), "Real Return": float(real.mean())}

    def errors(self, steps: RealSteps) -> dict[str, float]:
        """Replay held-out actions in every model, for `REPLAY_STEPS` or until a trajectory ends.

        Both metrics describe the final states, in units of each number's deviation.
        """
        count = self._models.count
        rows = self._context.rng.choice(np.flatnonzero(steps.held_out), REPLAYS)
        states = np.stack([steps.states[rows]] * count)
        running = np.ones(REPLAYS, bool)
        for step in range(REPLAY_STEPS):
            if step:
                running &= ~steps.last[rows]
                rows += running
            moved = self._next_states(states, np.stack([steps.actions[rows]] * count))
            states = np.where(running[:, None], moved, states)
        observed_size = sum(sensor.shape[0] for sensor in self._context.spec.observations)
        deviation = self._models.scales.deviation.numpy()[:observed_size]
        errors = (states - steps.next_states[rows])[..., :observed_size] / deviation
        return {
            "Multi-Step Error": float(np.sqrt(np.square(errors).mean())),
            "Disagreement": float(np.sqrt(errors.var(0).mean())),
        }

    def _warn_if_exploited(self, predicted: Array, real: Array) -> None:
        suspect = overestimates(predicted, real)
        self._suspect_rounds = self._suspect_rounds + 1 if suspect else 0
        if self._suspect_rounds == SUSPECT_ROUNDS:
            logger.warning(
                "%s: the policy seems to be exploiting the models. For %d rounds they have "
                "predicted higher returns than the game gave, now %.3g against %.3g. Try a lower "
                "rollout_length or max_updates, or more or larger models.",
                self._context.behavior,
                SUSPECT_ROUNDS,
                predicted.mean(),
                real.mean(),
            )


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
        if np.mean(scores > self._best + LEAST_GAIN * np.abs(self._best)) < self._share:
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
