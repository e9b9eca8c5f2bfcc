"""The ensemble trainer. Each round fits the dynamics models, then trains the policy in them."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from trainers.algorithms.base import Stateful, TrainerContext, first_step
from trainers.algorithms.batch import RolloutBatch, update_normalizer
from trainers.algorithms.ensemble.dataset import TransitionDataset
from trainers.algorithms.ensemble.models import DynamicsEnsemble, DynamicsOptimizer
from trainers.algorithms.ensemble.optimizers import OPTIMIZERS, PolicyUpdate
from trainers.algorithms.ensemble.simulator import ModelSimulator
from trainers.algorithms.ensemble.validation import (
    STARTS,
    ModelValidation,
    RealValidation,
    make_vote,
)
from trainers.algorithms.imitation.demonstrations import demonstrations
from trainers.algorithms.metrics import UpdateMetrics, report_update
from trainers.algorithms.optimize import variables_in
from trainers.algorithms.ppo.optimizer import ScheduledValues
from trainers.algorithms.ppo.trainer import scheduled_values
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
    """Trains PPO's networks on imagined steps alone. Real steps train only the models."""

    normalizes_first = False

    def __init__(self, context: TrainerContext) -> None:
        _check_sensors(context.spec)
        self._context, self._settings = context, context.settings.ensemble
        settings, rng = self._settings, context.rng
        self.network = ActorCritic(context.spec, context.settings.network_settings, False, rng)
        self._dataset = dataset = TransitionDataset(
            self.network, settings.store_size, settings.validation_share, rng
        )
        masks = sum(context.spec.actions.branches)
        self._models = DynamicsEnsemble(
            dataset.state_size, dataset.action_size, masks, settings, rng
        )
        self._model_optimizer = DynamicsOptimizer(self._models, settings, rng, context.use_xla)
        self._simulator = ModelSimulator(context, self.network, self._models)
        self._validation = ModelValidation(context, self._models, self._simulator)
        self._optimizer = OPTIMIZERS[settings.policy_optimizer](context, self._simulator)
        self.parts: Sequence[Stateful] = [
            self._models,
            self._model_optimizer.adam,
            self._optimizer.adam,
        ]
        self.stores: Sequence[Stateful] = [dataset]
        self._actor = list(variables_in(self.network, "actor").values())
        self._real_validation = RealValidation(self._actor, settings.vote_patience)
        if settings.demo_path:
            recorded = demonstrations(context, settings.demo_path).trajectories
            dataset.add_recorded(recorded, context.settings.horizon)

    @property
    def update_interval(self) -> int:
        """Steps in a round. It grows, since a few steps add little to a large dataset."""
        settings = self._settings
        return max(settings.steps_per_round, int(settings.round_growth * len(self._dataset)))

    def compile(self) -> None:
        """Compile the fit, the update and the vote, unless the run is stopping."""
        states = np.zeros((STARTS, self._dataset.state_size), np.float32)
        simulator = self._simulator
        for compile_next in (
            lambda: self._model_optimizer.compile(self._dataset.steps),
            lambda: self._optimizer.compile(states),
            lambda: simulator.scores(simulator.sample_noise_per_model(states)),
        ):
            if not self._context.stopping():
                compile_next()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Run one round. When stopping, or just after a lesson change, it only stores steps."""
        batch = RolloutBatch(trajectories, 1)
        dataset, stopping = self._dataset, self._context.stopping
        metrics: dict[str, float] = {"Real Steps": len(batch.rewards)}
        scalars: dict[str, float] = {}
        if (stage := max(each.origin.stage for each in trajectories)) > dataset.stage:
            dataset.begin_stage(stage)
            self._real_validation.forget()
        if self._models.stage != dataset.stage:  # a rollback restores the models only
            self._models.stage = dataset.stage
            self._model_optimizer.restart()
        current = [each for each in trajectories if each.origin.stage == dataset.stage]
        if current and self._models.fits and not stopping():
            metrics |= self._validation.returns(current)
        dataset.add(current)
        metrics["Stored Steps"] = len(dataset)
        split = 0 < dataset.steps.held_out.sum() < len(dataset)
        is_last = self._context.schedule(step) == 1
        enough = split and (len(dataset) >= self._settings.steps_per_round or is_last)
        judged = self._settings.stopping_rule != "real" or self._real_validation.evaluate(current)
        if self._settings.stopping_rule == "real" and is_last:
            self._real_validation.restore_best()  # no episode is left to judge another
            judged = False
        if current and enough and judged and not stopping():
            metrics |= self._fit()
            rates = scheduled_values(
                self._settings, self._context.schedule(first_step(trajectories, step))
            )
            with self._with_next_normalizer(trajectories):
                counts, scalars = self._improve(rates)
            metrics |= counts
            self._log(step, metrics)
        scalars |= {f"Ensemble/{name}": float(value) for name, value in metrics.items()}
        return report_update(self._context, self.network, batch, step, UpdateMetrics(scalars))

    def _fit(self) -> dict[str, float]:
        steps, period = self._dataset.steps, self._settings.model_restart_rounds
        if period and self._models.fits >= period:
            self._model_optimizer.restart()
        fit = self._model_optimizer.fit(steps, self._context.stopping)
        self._simulator.rescale(steps.rewards)
        self._simulator.real_steps = steps
        losses = {f"Validation Loss {k}": loss for k, loss in enumerate(fit.losses.tolist(), 1)}
        summary = {"No-Change Loss": fit.no_change_loss, "Fit Steps": fit.steps}
        return losses | summary | self._validation.errors(steps)

    def _improve(self, rates: ScheduledValues) -> tuple[dict[str, float], dict[str, float]]:
        """Update until the models stop agreeing, then go back to the last policy that they chose.

        Returns the counts of updates and steps, and the metrics that PPO reports too.
        """
        settings, simulator, stopping = self._settings, self._simulator, self._context.stopping
        of_episodes = settings.rollout_starts == "episode_starts"
        starts = self._dataset.starts(held_out=False, of_episodes=of_episodes)
        held_out = self._context.rng.permutation(
            self._dataset.starts(held_out=True, of_episodes=of_episodes)
        )
        vote_noise = simulator.sample_noise_per_model(
            np.resize(held_out, (STARTS, starts.shape[1]))
        )
        vote, actor = make_vote(settings, lambda: simulator.scores(vote_noise)), self._actor
        best, accepted = [variable.numpy() for variable in actor], 0
        updates: list[PolicyUpdate] = []
        while len(updates) < settings.max_updates and vote.has_patience and not stopping():
            updates.append(self._optimizer.update(starts, rates))
            tried = len(updates)
            due = tried % settings.updates_per_vote == 0 or tried == settings.max_updates
            if due and vote.passes():
                best, accepted = [variable.numpy() for variable in actor], tried
        for variable, weights in zip(actor, best, strict=True):
            variable.assign(weights)

        counts: dict[str, float] = {
            "Imagined Steps": sum(update.steps for update in updates),
            "Updates Tried": len(updates),
            "Updates Accepted": accepted,
        }
        scalars = {"Policy/Learning Rate": rates.learning_rate, "Policy/Beta": rates.beta}
        if updates:
            last = updates[max(accepted - 1, 0)]
            scalars |= {"Losses/Value Loss": last.value_loss, "Policy/Entropy": last.entropy}
        return counts, scalars

    @contextlib.contextmanager
    def _with_next_normalizer(self, trajectories: Sequence[Trajectory]) -> Iterator[None]:
        """Apply `TrainerState`'s next normalizer update, to validate the policy that will act."""
        normalizer = self.network.normalizer
        moments, recent = normalizer.moments, normalizer.recent
        update_normalizer(normalizer, trajectories)
        try:
            yield
        finally:
            normalizer.set_moments(moments)
            normalizer.recent = recent

    def _log(self, step: int, metrics: dict[str, float]) -> None:
        losses = (metrics[f"Validation Loss {k + 1}"] for k in range(self._models.count))
        line = (
            f"{self._context.behavior} at step {step:,}: model losses "
            f"{' '.join(f'{loss:.2g}' for loss in losses)} "
            f"(no change: {metrics['No-Change Loss']:.2g}); kept {metrics['Updates Accepted']} of "
            f"{metrics['Updates Tried']} updates on {metrics['Imagined Steps']:,} imagined steps"
        )
        if "Real Return" in metrics:
            line += f"; return {metrics['Real Return']:.3g}"
            line += f", predicted {metrics['Predicted Return']:.3g}"
        logger.info("%s.", line)


def _check_sensors(spec: BehaviorSpec) -> None:
    for index, sensor in enumerate(spec.observations):
        if reason := UNPREDICTABLE.get(sensor.kind):
            raise SettingsError(
                f"trainer_type ensemble takes only vector observations. The sensor "
                f"{sensor.name or index!r} ({sensor}) is {reason}. Use ppo or sac."
            )
