"""All the brains of a training run, each made when its behavior first appears."""

import contextlib
import logging
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from trainers.brains.given import brain_seeds, load_models
from trainers.brains.origins import changes, check_resumable, initial_brain, initial_run
from trainers.errors import BrainyardError, SettingsError
from trainers.events import BrainStarted
from trainers.networks.device import gpu_index
from trainers.networks.transfer import transfer
from trainers.rollout.harvest import Arrival
from trainers.rollout.policy import Policy
from trainers.rollout.trajectory import Storing
from trainers.settings.run import RunSettings
from trainers.state import BrainState

if TYPE_CHECKING:
    from trainers.brains.learner import Learner

logger = logging.getLogger(__name__)


class Started(NamedTuple):
    """A brain that is ready to play."""

    event: BrainStarted
    policy: Policy
    storing: Storing | None  # None if it stores no trajectories


class Staff:
    """Makes learners afresh, from a checkpoint or from another run, and opens given models.

    What can be checked without the game is checked at once, before any player starts.
    """

    def __init__(
        self,
        settings: RunSettings,
        saved: Mapping[str, BrainState],
        stopping: Callable[[], bool],
        reward_functions: Mapping[str, Callable[..., object]],
    ) -> None:
        self.learners: dict[str, Learner] = {}
        self._settings, self._stopping = settings, stopping
        self._reward_functions = reward_functions
        self._absent = dict(saved)  # these keep their state until they reappear
        self._seen: set[str] = set()
        self._models = load_models(settings, {})
        self._initial_run = None
        # A run that has brains of its own must not be held up because its origin is gone.
        with contextlib.suppress(BrainyardError) if saved else contextlib.nullcontext():
            self._initial_run = initial_run(settings.checkpoint_settings)
        for behavior, state in saved.items():
            if behavior in settings.behaviors and behavior not in self._models:
                check_resumable(behavior, state, state.spec, settings.for_behavior(behavior))
        if settings.torch_settings.device is not None:
            gpu_index(settings.torch_settings.device)
        for behavior, own in settings.behaviors.items():
            try:
                if own.init_path and behavior not in saved:
                    initial_brain(behavior, own.init_path, self._initial_run)
            except BrainyardError as error:  # it blocks the run only if the behavior appears
                logger.warning("%s", error)

    def start(self, arrivals: Collection[Arrival]) -> list[Started]:
        """Give each new behavior a brain."""
        self._seen.update(arrival.behavior for arrival in arrivals)
        return [self._start(arrival) for arrival in arrivals]

    def awaited(self) -> list[str]:
        """List the saved brains that have training left and have not reappeared."""
        settings = self._settings
        return [
            behavior
            for behavior, state in self._absent.items()
            if behavior not in self._models
            and (own := settings.behaviors.get(behavior, settings.default_settings))
            and state.step < own.in_decisions(state.values["step_factor"]).max_steps
        ]

    def states(
        self, metadata: Mapping[str, str], lesson_start: Callable[[str], int]
    ) -> dict[str, BrainState]:
        """Give the state of every brain that has trained in this run."""
        present = {n: each.state(metadata, lesson_start(n)) for n, each in self.learners.items()}
        return self._absent | present

    def close(self) -> None:
        """End the learners' threads, and point out a model that was given in vain."""
        for learner in self.learners.values():
            learner.close()
        if self._seen and (unused := self._models.keys() - self._seen):
            logger.warning(
                "--model names %s, but the game only showed %s.", sorted(unused), sorted(self._seen)
            )

    def _start(self, arrival: Arrival) -> Started:
        behavior, spec = arrival.behavior, arrival.spec
        if model := self._models.get(behavior):
            model.check_fits(behavior, spec)
            return Started(BrainStarted(behavior, spec, 0, None, model.graph), model, None)
        learner = self._learner(arrival)
        event = BrainStarted(
            behavior, spec, learner.step, learner.settings, learner.model({}), learner.step_factor
        )
        if learner.done:
            return Started(event, learner.policy(), None)
        learner.warm_up()
        storing = Storing(learner.settings.time_horizon, learner.settings.trainer_type == "poca")
        return Started(event, learner.policy(), storing)

    def _learner(self, arrival: Arrival) -> "Learner":
        behavior, spec, run = arrival.behavior, arrival.spec, self._settings
        settings, saved = run.for_behavior(behavior, self._seen), self._absent.get(behavior)
        if behavior in self._reward_functions and settings.trainer_type != "ensemble":
            raise SettingsError(f"{behavior!r} has a reward function, which only ensemble can use.")
        factor, initial = 1, None
        if saved:
            check_resumable(behavior, saved, spec, settings)
        else:
            initial = initial_brain(behavior, settings.init_path, self._initial_run)
        if settings.step_unit == "exchanges":
            factor = saved.values["step_factor"] if saved else arrival.agents
            logger.info("%s: its settings count exchanges, of %d decisions each.", behavior, factor)

        from trainers.brains.learner import Learner  # needs TensorFlow

        seeds, device = (
            brain_seeds(run, behavior, saved.step if saved else 0),
            run.torch_settings.device,
        )
        try:
            learner = Learner(
                behavior,
                spec,
                settings.in_decisions(factor),
                seeds,
                device=device,
                step_factor=factor,
                stopping=self._stopping,
                reward_function=self._reward_functions.get(behavior),
            )
        except SettingsError as error:
            raise SettingsError(f"{behavior!r} cannot train: {error}") from error
        if saved:
            learner.restore(self._absent.pop(behavior))
        elif initial:
            _initialize(learner, *initial)
        elif self._initial_run:
            logger.warning("%s has no brain %r, which starts afresh.", self._initial_run, behavior)
        self.learners[behavior] = learner
        return learner


def _initialize(learner: "Learner", source: BrainState, description: str) -> None:
    network = learner.ledger.network
    result = transfer(
        source.arrays, source.spec.observations, network.arrays(), learner.spec.observations
    )
    learner.ledger.load(result.arrays)
    report = f"kept {len(result.kept)} of {len(result.arrays)} arrays whole"
    for label, names in (("kept in part", result.widened), ("new", result.fresh)):
        report += f"; {label}: {', '.join(names)}" if names else ""
    logger.info("%s starts from %s: %s.", learner.behavior, description, report)
    for change in changes(source, learner.spec, learner.settings):
        logger.warning("%s: %s, so it may not begin by acting as it did.", learner.behavior, change)
