"""A round: store the real steps, fit the models, and improve the policy while they agree."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from trainers.algorithms.base import Stateful, TrainerContext, first_step
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.ensemble.dataset import TransitionDataset
from trainers.algorithms.ensemble.fitting import DynamicsOptimizer
from trainers.algorithms.ensemble.models import DynamicsEnsemble
from trainers.algorithms.ensemble.optimizers import (
    OPTIMIZERS,
    PolicyOptimizer,
    Progress,
    actor_variables,
)
from trainers.algorithms.ensemble.simulator import ModelSimulator
from trainers.algorithms.ensemble.validation import STARTS, ModelValidation
from trainers.algorithms.ensemble.vote import Vote
from trainers.algorithms.metrics import UpdateMetrics, report_update
from trainers.algorithms.ppo.optimizer import ScheduledValues
from trainers.algorithms.ppo.trainer import scheduled_rates
from trainers.errors import SettingsError
from trainers.events import Updated
from trainers.networks.actor_critic import ActorCritic
from trainers.rollout.trajectory import Trajectory
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

UNPREDICTABLE = {
    "image": "a camera or a grid, and its models are too small to predict pictures",
    "entities": "a buffer sensor, whose entities come, go and change places between steps",
}


class EnsembleTrainer:
    """Trains PPO's networks on imagined steps alone. Real steps only teach the models."""

    normalizes_first = False

    def __init__(self, context: TrainerContext) -> None:
        _check_sensors(context.spec)
        self._context, self._settings = context, context.settings.ensemble
        settings, rng = self._settings, context.rng
        self.network = ActorCritic(context.spec, context.settings.network_settings, False, rng)
        self._store = store = TransitionDataset(
            self.network, settings.store_size, settings.validation_share, rng
        )
        masks = sum(context.spec.actions.branches)
        self._models = DynamicsEnsemble(store.state_size, store.action_size, masks, settings, rng)
        self._fitter = DynamicsOptimizer(self._models, settings, rng)
        self._imagination = ModelSimulator(context, self.network, self._models)
        self._audit = ModelValidation(context, self._models, self._imagination)
        optimizer = OPTIMIZERS[settings.policy_optimizer]
        self._optimizer: PolicyOptimizer = optimizer(context, self._imagination)
        self.parts: Sequence[Stateful] = [
            self._models,
            self._fitter.optimizer,
            self._optimizer.adam,
        ]
        self.stores: Sequence[Stateful] = [store]

    @property
    def update_interval(self) -> int:
        """Give a round's size. It grows, since a few steps say little beside a large store."""
        settings = self._settings
        return max(settings.steps_per_round, int(settings.round_growth * len(self._store)))

    def compile(self) -> None:
        """Compile the fit, the update and the vote, unless the run is stopping."""
        states = np.zeros((STARTS, self._store.state_size), np.float32)
        imagination = self._imagination
        for stage in (
            lambda: self._fitter.compile(self._store.steps),
            lambda: self._optimizer.compile(states),
            lambda: imagination.scores(imagination.draw_for_each_model(states)),
        ):
            if not self._context.stopping():
                stage()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Run one round. When stopping, or just after a lesson change, it only stores steps."""
        experience, store, stopping = (
            RolloutBatch(trajectories, 1),
            self._store,
            self._context.stopping,
        )
        figures: dict[str, float] = {"Real Steps": len(experience.rewards)}
        scalars: dict[str, float] = {}
        if (stage := max(each.origin.stage for each in trajectories)) > store.stage:
            store.begin_stage(stage)
        if self._models.stage != store.stage:  # a rollback takes back the models but not the store
            self._models.stage = store.stage
            self._fitter.restart()
        current = [each for each in trajectories if each.origin.stage == store.stage]
        if current and self._models.fits and not stopping():
            figures |= self._audit.returns(current)
        store.add(current)
        figures["Stored Steps"] = len(store)
        split = 0 < store.steps.held_out.sum() < len(store)
        max_steps = self._context.settings.max_steps
        enough = split and (len(store) >= self._settings.steps_per_round or step >= max_steps)
        if current and enough and not stopping():
            figures |= self._fit()
            rates = scheduled_rates(self._settings, first_step(trajectories, step) / max_steps)
            with self._normalized_as_it_will_be(trajectories):
                counts, scalars = self._improve(rates)
            figures |= counts
            self._log(step, figures)
        scalars |= {f"Ensemble/{name}": float(value) for name, value in figures.items()}
        return report_update(self._context, self.network, experience, step, UpdateMetrics(scalars))

    def _fit(self) -> dict[str, float]:
        steps, period = self._store.steps, self._settings.model_restart_rounds
        if period and self._models.fits >= period:
            self._fitter.restart()
        fit = self._fitter.fit(steps, self._context.stopping)
        self._imagination.rescale(steps.rewards)
        losses = {f"Validation Loss {k}": loss for k, loss in enumerate(fit.losses.tolist(), 1)}
        summary = {"No-Change Loss": fit.idle_loss, "Fit Steps": fit.steps}
        return losses | summary | self._audit.errors(steps)

    def _improve(self, rates: ScheduledValues) -> tuple[dict[str, float], dict[str, float]]:
        """Update until the models stop agreeing, then go back to the last policy that they chose.

        Returns the counts of updates and steps, and the figures that PPO reports too.
        """
        settings, imagination, stopping = self._settings, self._imagination, self._context.stopping
        whole = settings.rollout_starts == "episode_starts"
        starts = self._store.starts(held_out=False, of_episodes=whole)
        held_out = self._context.rng.permutation(
            self._store.starts(held_out=True, of_episodes=whole)
        )
        trial = imagination.draw_for_each_model(np.resize(held_out, (STARTS, starts.shape[1])))
        vote = Vote(lambda: imagination.scores(trial), settings.vote_share, settings.vote_patience)

        actor = actor_variables(self.network)
        best, accepted = [variable.numpy() for variable in actor], 0
        done: list[Progress] = []
        while len(done) < settings.max_updates and vote.is_open and not stopping():
            done.append(self._optimizer.update(starts, rates))
            due = len(done) % settings.updates_per_vote == 0 or len(done) == settings.max_updates
            if due and vote.passes():
                best, accepted = [variable.numpy() for variable in actor], len(done)
        for variable, weights in zip(actor, best, strict=True):
            variable.assign(weights)

        counts: dict[str, float] = {
            "Imagined Steps": sum(progress.steps for progress in done),
            "Updates Tried": len(done),
            "Updates Accepted": accepted,
        }
        scalars = {"Policy/Learning Rate": rates.learning_rate, "Policy/Beta": rates.beta}
        if done:
            last = done[max(accepted - 1, 0)]
            scalars |= {"Losses/Value Loss": last.value_loss, "Policy/Entropy": last.entropy}
        return counts, scalars

    @contextlib.contextmanager
    def _normalized_as_it_will_be(self, trajectories: Sequence[Trajectory]) -> Iterator[None]:
        """Anticipate the ledger's change to the normalizer, so that the policy chosen is played."""
        normalizer = self.network.normalizer
        before = normalizer.moments
        seen = {i: np.concatenate([each.observations[i] for each in trajectories]) for i in before}
        normalizer.update(seen)
        try:
            yield
        finally:
            normalizer.set_moments(before)

    def _log(self, step: int, figures: dict[str, float]) -> None:
        losses = (figures[f"Validation Loss {k + 1}"] for k in range(self._models.count))
        line = (
            f"{self._context.behavior} at {step:,}: model losses "
            f"{' '.join(f'{loss:.2g}' for loss in losses)} "
            f"(no change: {figures['No-Change Loss']:.2g}); kept {figures['Updates Accepted']} of "
            f"{figures['Updates Tried']} updates on {figures['Imagined Steps']:,} imagined steps"
        )
        if "Real Return" in figures:
            line += f"; return {figures['Real Return']:.3g}"
            line += f", predicted {figures['Predicted Return']:.3g}"
        logger.info("%s.", line)


def _check_sensors(spec: BehaviorSpec) -> None:
    for index, sensor in enumerate(spec.observations):
        if reason := UNPREDICTABLE.get(sensor.kind):
            raise SettingsError(
                f"trainer_type ensemble takes only vector observations. The sensor "
                f"{sensor.name or index!r} ({sensor}) is {reason}. Use ppo or sac."
            )
