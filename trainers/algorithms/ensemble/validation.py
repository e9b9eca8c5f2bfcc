"""Validating the models against real steps."""

import logging
from collections.abc import Sequence

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.dataset import RealSteps, states_of
from trainers.algorithms.ensemble.models import DynamicsEnsemble
from trainers.algorithms.ensemble.simulator import ModelSimulator
from trainers.networks.layers import AnyBatch
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

logger = logging.getLogger(__name__)

STARTS = 48  # of the rollouts that each model plays for a vote or a forecast
REPLAYS = 256
REPLAY_STEPS = 10
LARGE_GAP = 0.25  # of the returns' size
SUSPECT_ROUNDS = 3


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
