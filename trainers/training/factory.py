"""The learners of a training run, each made when its behavior first appears."""

import contextlib
import logging
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trainers.demos.reader import DemoError, check_demos
from trainers.envs.launch import is_adapter
from trainers.errors import BrainyardError, SettingsError
from trainers.events import BrainStarted
from trainers.networks.device import gpu_index
from trainers.networks.export.read_model import read_network
from trainers.networks.transfer import has_grown
from trainers.policies.entity_layout import PACKAGE_KEY
from trainers.policies.model import ModelPolicy, behavior_seeds, load_models
from trainers.policies.snapshot import Policy
from trainers.policies.teacher import TEACHER, ImportedModel, distilled_model
from trainers.rollout.results import NewBehavior
from trainers.rollout.trajectory import TrajectorySpec
from trainers.runs.checkpoints import BehaviorState
from trainers.settings.auto import Circumstances, choose_on_policy, choose_trainer
from trainers.settings.behavior import (
    BehavioralCloningSettings,
    BehaviorSettings,
    EnsembleHyperparameters,
    GAILSettings,
)
from trainers.settings.built_in import TRAINERS
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec
from trainers.training.builder import TrainerBuilder, TrainerPlan
from trainers.training.learner import Learner
from trainers.training.origin import Origin, find_origin, initial_run, spec_of_model
from trainers.training.plan import plan_behavior
from trainers.training.progress import FINISHED, Progress

logger = logging.getLogger(__name__)


class StartedBehavior(NamedTuple):
    """A behavior that is ready to play."""

    event: BrainStarted
    policy: Policy
    trajectory_spec: TrajectorySpec | None  # None if it stores no trajectories


class TrainerFactory:
    """Makes learners afresh, from a checkpoint or from another run, and opens given models.

    What can be checked without the game is checked at once, before any player starts.
    """

    def __init__(
        self,
        settings: RunSettings,
        saved: Mapping[str, BehaviorState],
        stopping: Callable[[], bool],
        reward_functions: Mapping[str, Callable[..., object]],
        termination_functions: Mapping[str, Callable[..., object]],
    ) -> None:
        self.learners: dict[str, Learner] = {}
        self.builder = TrainerBuilder(settings.torch_settings.device, stopping)
        self._settings, self._stopping = settings, stopping
        self._rewards, self._terminations = reward_functions, termination_functions
        self._absent = dict(saved)  # these keep their state until they reappear
        self._packages = {  # for a resume with a game that reports none
            name: {PACKAGE_KEY: package}
            for name, state in saved.items()
            if (package := state.values.get("metadata", {}).get(PACKAGE_KEY))
        }
        self._seen: set[str] = set()
        self._models = load_models(settings, {})
        self._initial_run = None
        # A run that has checkpoints of its own must not be held up because its origin is gone.
        with contextlib.suppress(BrainyardError) if saved else contextlib.nullcontext():
            self._initial_run = initial_run(settings.checkpoint_settings)
        for behavior, state in saved.items():
            if behavior in settings.behaviors and behavior not in self._models:
                own = settings.for_behavior(behavior)
                plan_behavior(behavior, own, Circumstances(state.spec), Origin("resumed", state))
        if settings.torch_settings.device is not None:
            gpu_index(settings.torch_settings.device)
        for behavior, own in settings.behaviors.items():
            try:
                if own.init_path and behavior not in saved:
                    find_origin(behavior, own.init_path, self._initial_run)
            except BrainyardError as error:  # it blocks the run only if the behavior appears
                logger.warning("%s", error)
        _check_demonstrations(settings, saved.keys(), self._models.keys())

    def start(self, new_behaviors: Collection[NewBehavior]) -> list[StartedBehavior]:
        """Start each new behavior, or only the first few if a stop is requested."""
        self._seen.update(new_behavior.behavior for new_behavior in new_behaviors)
        started: list[StartedBehavior] = []
        if len(new_behaviors) > 2:
            logger.info("Building the trainers of %d behaviors.", len(new_behaviors))
        for new_behavior in new_behaviors:
            if started and self._stopping():
                break
            started.append(self._start(new_behavior))
        names = [each.event.behavior for each in started]
        for each in started:  # only now, as compiling would slow down building the others
            if each.trajectory_spec:
                self.learners[each.event.behavior].compile_ahead()
        defaulted = self.learners.keys() & set(names) - self._settings.behaviors.keys()
        if defaulted and (sections := self._unmatched_sections()):
            logger.warning(
                "The config has no section for %s, so default_settings apply. These sections "
                "match no behavior so far: %s.",
                *(_listed(defaulted), _listed(sections)),
            )
        return started

    def awaited(self) -> list[str]:
        """List the saved behaviors that have training left and have not reappeared."""
        return [
            behavior
            for behavior, state in self._absent.items()
            if behavior not in self._models
            and (own := self._settings.section_or_fallback(behavior))
            and not Progress(behavior, own.in_decisions(state.values["step_factor"]), 1, state).done
        ]

    def states(self, metadata: Mapping[str, str]) -> dict[str, BehaviorState]:
        """Return the state of every behavior that has trained in this run."""
        present = {
            name: each.state({**self._packages.get(name, {}), **metadata})
            for name, each in self.learners.items()
        }
        finished = {FINISHED: all(each.done for each in self.learners.values())}
        return self._absent | {
            n: replace(s, values=s.values | finished) for n, s in present.items()
        }

    def close(self) -> None:
        """End the learners' threads, and point out sections and models that were given in vain."""
        self.builder.close()
        for learner in self.learners.values():
            learner.close()
        if self._seen and (sections := self._unmatched_sections()):
            logger.warning(
                "These sections of the config matched no behavior: %s. The game showed %s.",
                *(_listed(sections), _listed(self._seen)),
            )
        if self._seen and (unused := self._models.keys() - self._seen):
            logger.warning(
                "--model names %s, but the game only showed %s.", sorted(unused), sorted(self._seen)
            )

    def _unmatched_sections(self) -> set[str]:
        return self._settings.behaviors.keys() - self._seen - self._absent.keys()

    def _start(self, new_behavior: NewBehavior) -> StartedBehavior:
        behavior, spec = new_behavior.behavior, new_behavior.spec
        if model := self._models.get(behavior):
            model.check_fits(behavior, spec)
            return StartedBehavior(BrainStarted(behavior, spec, 0, None), model, None)
        learner = self._learner(new_behavior)
        event = BrainStarted(
            behavior,
            spec,
            learner.step,
            learner.settings,
            partial(learner.model, {}),
            learner.step_factor,
            learner.choices,
            self._suits_sac(new_behavior),
            learner.agents,
            device=learner.trainer_state.device,
        )
        if learner.done:
            return StartedBehavior(event, learner.policy(), None)
        own = learner.settings
        trajectory_spec = TrajectorySpec(
            own.horizon,
            own.trainer.needs_groupmates,
            None if own.max_steps == "auto" else own.max_steps - learner.step,
            own.hyperparameters.buffer_size if own.trainer.on_policy else None,
        )
        return StartedBehavior(event, learner.policy(), trajectory_spec)

    def _suits_sac(self, new_behavior: NewBehavior) -> bool:
        """Return whether the trainer was left to its default, where `auto` would choose SAC."""
        own = self._settings.for_behavior(new_behavior.behavior, self._seen)
        if not own.auto or "trainer_type" in own.given():
            return False
        return choose_trainer(own, self._circumstances(new_behavior))[0] == "sac"

    def _circumstances(self, new_behavior: NewBehavior, gpu: bool = False) -> Circumstances:
        env = self._settings.env_settings
        # An adapter's copies are all in its first message.
        players = 1 if is_adapter(env.env_path) else env.num_envs
        agents = new_behavior.agents * players * env.collectors
        return Circumstances(new_behavior.spec, agents, new_behavior.grouped, gpu)

    def _has_gpu(self) -> bool:
        """Return whether updates may use a GPU. To tell, this may have to wait for TensorFlow."""
        device = self._settings.torch_settings.device
        index = 0 if device is None else gpu_index(device)
        return index is not None and index < self.builder.load().result().count_gpus()

    def _learner(self, new_behavior: NewBehavior) -> Learner:
        behavior, spec, run = new_behavior.behavior, new_behavior.spec, self._settings
        given = run.for_behavior(behavior, self._seen)
        if not (spec.actions.continuous or spec.actions.branches):
            raise SettingsError(f"{behavior!r} cannot train: it has no actions to learn.")
        known = self._rewards.get(behavior), self._terminations.get(behavior)
        if any(known) and not given.trainer.takes_reward_function:
            able = [name for name, each in TRAINERS.items() if each.takes_reward_function]
            raise SettingsError(
                f"{behavior!r} has a {'reward' if known[0] else 'termination'} function, "
                f"which only {' or '.join(able)} can use."
            )
        origin, imported = self._origin(behavior, spec, given)
        # Only SAC is sized for a GPU, and asking for one waits for TensorFlow.
        may_be_sac = given.trainer_type == "auto" or given.trainer.choose is not choose_on_policy
        game = self._circumstances(new_behavior, given.auto and may_be_sac and self._has_gpu())
        settings, choices, shape = plan_behavior(behavior, given, game, origin)
        if origin.resumed and shape:
            logger.info("%s keeps its imported network, whatever the config says.", behavior)
        if origin.state and bool(origin.state.values.get("auto")) != settings.auto:
            now = "on" if settings.auto else "off"  # which changes the unit of its values
            logger.warning("%s: auto is now %s, so its critic has to learn again.", behavior, now)
        factor, saved = 1, origin.resumed
        if settings.step_unit == "exchanges":
            factor = saved.values["step_factor"] if saved else new_behavior.agents
            logger.info("%s: its settings count exchanges, of %d decisions each.", behavior, factor)
        seeds = behavior_seeds(run, behavior, saved.step if saved else 0)
        settings = settings.in_decisions(factor)
        plan = TrainerPlan(
            behavior, spec, settings, seeds, choices, *known, origin, imported, shape
        )
        taught = (
            run.checkpoint_settings.initialize_from or given.init_path or given.behavioral_cloning
        )
        learner = self.learners[behavior] = Learner(
            plan, self.builder, step_factor=factor, agents=game.agents, taught=bool(taught)
        )
        self._absent.pop(behavior, None)
        return learner

    def _origin(
        self, behavior: str, spec: BehaviorSpec, given: BehaviorSettings
    ) -> tuple[Origin, ImportedModel | None]:
        """Return what a behavior starts from, and any model that it has yet to take over from."""
        if saved := self._absent.get(behavior):
            imported = None
            if TEACHER in saved.arrays:
                model = ModelPolicy(Path(), content=saved.arrays[TEACHER].tobytes())
                imported = ImportedModel(model.content, None, spec_of_model(model, spec))
            return Origin("resumed", saved), imported
        origin = find_origin(behavior, given.init_path, self._initial_run)
        if origin.kind == "fresh" and (run := self._initial_run):
            logger.warning("%s has no behavior %r, which starts afresh.", run, behavior)
        # A run that was still distilling has nothing better to give than the model it imported.
        content = distilled_model(origin.state.arrays) if origin.state else None
        if not ((origin.kind == "model" or content) and origin.path):
            return origin, None
        model = ModelPolicy(origin.path, content=content)
        if not has_grown(made_for := spec_of_model(model, spec), spec):
            model.check_fits(behavior, spec)
            made_for = spec
        shape, arrays = read_network(model.content)
        shown = ", ".join(f"{key} {value}" for key, value in shape.items())
        logger.info("%s starts from %s, which sets %s.", behavior, origin.path, shown)
        imported = ImportedModel(model.content, arrays, made_for)
        return Origin("model", None, origin.path, shape, made_for), imported


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(names)))


def _check_demonstrations(run: RunSettings, saved: Set[str], playing: Set[str]) -> None:
    """Refuse a run whose saved behaviors, or all of whose sections, lack demonstrations.

    A config may describe more behaviors than the game has, so any other lack only warns.
    """
    problems = []
    sections = {name: own for name, own in run.behaviors.items() if name not in playing}
    for behavior in sorted(saved - playing):
        own = sections.get(behavior, run.default_settings)
        if own and (problem := _missing_demonstrations(repr(behavior), own)):
            raise DemoError(
                f"{problem}\nA run keeps no copy of its recordings. To resume, put them back "
                "or give their new place in the config or with --set."
            )
    labeled = {repr(name): own for name, own in sections.items()}
    if run.default_settings:
        labeled["default_settings"] = run.default_settings
    for label, own in labeled.items():
        if problem := _missing_demonstrations(label, own):
            problems.append(problem)
    if problems and len(problems) == len(labeled):
        raise DemoError("\n".join(problems))
    for problem in problems:
        logger.warning("%s", problem)


def _missing_demonstrations(label: str, settings: BehaviorSettings) -> str | None:
    """Say why a section's demonstrations cannot be read, if it has any and they cannot."""
    signals = {f"reward_signals.{name}": signal for name, signal in settings.signals.items()}
    own = {key: getattr(settings, key) for key in ("behavioral_cloning", "hyperparameters")}
    readers = BehavioralCloningSettings, GAILSettings, EnsembleHyperparameters
    for key, section in (own | signals).items():
        try:
            if isinstance(section, readers) and section.demo_path:
                check_demos(section.demo_path)
        except DemoError as error:
            return f"{label} cannot learn from its {key}.demo_path: {error}"
    return None
