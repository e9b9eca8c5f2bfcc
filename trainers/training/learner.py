"""A behavior in training: its trainer, its progress, and the thread that its updates run on."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

import numpy as np

from trainers.events import Updated
from trainers.networks.export.unity_model import unity_model
from trainers.plugins import TrainerPlugin, resolve
from trainers.policies.snapshot import Exploration, Policy, SnapshotPolicy
from trainers.policies.teacher import PHASE, TEACHER, Teacher, is_distilling
from trainers.rollout.trajectory import Trajectory
from trainers.runs.checkpoints import BehaviorState, Json
from trainers.runs.retention import MIN_EPISODES
from trainers.training.builder import TrainerBuilder, TrainerPlan
from trainers.training.plan import SHAPE, describe_network
from trainers.training.progress import Progress

logger = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """A policy as it once was. Only one that is wanted is ever exported."""

    behavior: str
    version: int
    state: BehaviorState  # with only the policy's arrays, and no model yet
    curriculum: Json
    export: Callable[[], bytes]  # on any thread


class Learner:
    """Feeds a trainer and runs its updates, with the game waiting or, if `threaded`, playing on.

    Only one update runs at a time, and the next full buffer waits for it. That bounds how stale
    the acting policy can be. Under `auto` its result is also held back until then, so that the
    lag is exactly one update and a seed repeats.

    While the network is distilled from an imported model, that model plays and is exported.
    """

    def __init__(
        self,
        plan: TrainerPlan,
        builder: TrainerBuilder,
        *,
        step_factor: int = 1,
        agents: int = 1,
        taught: bool = False,
    ) -> None:
        self.behavior, self.spec, self.settings = plan.behavior, plan.spec, plan.settings
        self.step_factor, self.choices, self.agents = step_factor, plan.choices, agents
        settings = plan.settings
        earned = plan.origin.reward_before_growth(plan.spec)
        self.progress = Progress(
            plan.behavior, settings, agents, plan.origin.resumed, taught, earned
        )
        learning, acting = map(np.random.default_rng, plan.seeds.spawn(2))
        self._noise = None if settings.network_settings.deterministic else acting
        self._teacher, self._shape = None, plan.shape
        if plan.imported:
            content, deterministic = plan.imported.content, not self._noise
            seed = int(acting.integers(2**63))
            actions = (plan.imported.spec or plan.spec).actions
            self._teacher = Teacher(content, actions, deterministic=deterministic, seed=seed)
        self._builder = builder
        self._position = self.progress.position  # as it was when the latest update began
        self.trainer_state = builder.build(plan._replace(position=lambda: self._position), learning)
        self._await_compile: Callable[[], None] | None = None  # until the first update
        self._acting: tuple[int, bool] | None = None  # the version, and whether it explores
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="learner")
        self._job: Future[Updated | None] | None = None
        exploration = settings.trainer.exploration if self._noise else None
        with TrainerPlugin.wrap_errors(settings.trainer_type, "cannot explore"):
            self._exploration = resolve(exploration)(settings, acting) if exploration else None

    @property
    def version(self) -> int:
        """The version of the policy that is to act."""
        return Teacher.version if self.teacher_acts else self.trainer_state.acting.snapshot.version

    @property
    def step(self) -> int:
        """The steps that the behavior has learned from."""
        return self.progress.step

    @property
    def done(self) -> bool:
        """Whether the behavior has no training left."""
        return self.progress.done

    def compile_ahead(self) -> None:
        """Compile the update while the first buffer fills."""
        self._await_compile = self._builder.compile(self.trainer_state)

    def add(self, trajectory: Trajectory) -> None:
        """Store a trajectory. As in ML-Agents, steps are counted here and not as they are taken."""
        if trajectory.versions[0] == Teacher.version and not self._teacher:
            return  # left over from the check of an earlier best model
        self.trainer_state.add(trajectory)
        self.progress.step += trajectory.steps

    def learn(self) -> list[Updated]:
        """Start an update on a full buffer, or on what is left at the end.

        Return the reports of updates that have ended.
        """
        reports: list[Updated] = []
        if self.trainer_state.ready or (self.done and not self.trainer_state.is_empty):
            reports += self.finish_update()
            if self._await_compile and self._builder.stopping() and not self.done:
                return reports  # a stop does not wait for compiling
            overlaps = self.settings.threaded and not (self.settings.auto and self.done)
            trajectories = self.trainer_state.take(fixed_lag=overlaps and self.settings.auto)
            self._position = self.progress.position
            self._job = self._thread.submit(self._update, trajectories, self.step)
            if not overlaps:
                reports += self.finish_update()
        elif self._job and self._job.done():
            reports += self.finish_update()
        return reports

    def finish_update(self) -> list[Updated]:
        """Wait for the update in progress, if any, and return its report."""
        if self._job is None:
            return []
        wait([self._job])  # if this is interrupted, the update must still be waited for later
        job, self._job = self._job, None
        return [report] if (report := job.result()) else []

    @property
    def has_new_policy(self) -> bool:
        """Whether `policy` would return another policy than it did last time."""
        return (self.version, self._explores) != self._acting

    def policy(self) -> Policy:
        """Make the latest snapshot ready to act, with the trainer's exploration while it trains."""
        self._acting = self.version, self._explores
        if self._teacher and self.teacher_acts:
            return self._teacher
        snapshot = self.trainer_state.acting.snapshot
        if self._exploration and self._explores:
            with TrainerPlugin.wrap_errors(self.settings.trainer_type, "cannot explore"):
                snapshot = self._exploration(snapshot)
        return SnapshotPolicy(snapshot, self.spec, self._noise)

    def exported_policy(self) -> Policy:
        """Make the latest snapshot ready to act as its model does, with no exploration."""
        if self._teacher and self.teacher_acts:
            return self._teacher
        snapshot = self.trainer_state.snapshot._replace(exploration=Exploration())
        return SnapshotPolicy(snapshot, self.spec, self._noise)

    def model(self, metadata: Mapping[str, str]) -> bytes:
        """Export the latest policy for Unity."""
        state = self.trainer_state
        if self._teacher and is_distilling(state.arrays):
            return self._teacher.original
        return unity_model(state.snapshot, self.spec.actions, self._labels(metadata))

    def candidate(self, metadata: Mapping[str, str], curriculum: Json) -> Candidate:
        """Return the policy that is acting now, with the behavior's reward if that has weight."""
        acting, progress = self.trainer_state.acting, self.progress
        arrays = acting.policy_arrays
        export = partial(unity_model, acting.snapshot, self.spec.actions, self._labels(metadata))
        if self._teacher and self.teacher_acts:
            model = self._teacher.original
            arrays |= {PHASE: acting.arrays[PHASE], TEACHER: np.frombuffer(model, np.uint8)}
            export = partial(bytes, model)
        state = BehaviorState(
            self.step,
            self.spec,
            arrays,
            self._values(metadata) | progress.success_state(progress.score),
            model=None,
            reward=progress.reward if progress.recent.count >= MIN_EPISODES else None,
            stage=progress.lesson_start,
            rated=self.settings.self_play is not None,
        )
        return Candidate(self.behavior, acting.snapshot.version, state, curriculum, export)

    def state(self, metadata: Mapping[str, str]) -> BehaviorState:
        """Return all that a checkpoint needs. No update may be running."""
        try:
            model = self.model(metadata)
        except Exception as error:  # whatever went wrong, the weights must still be saved
            logger.warning("Could not export the model of %r: %r", self.behavior, error)
            model = None
        arrays, values = self.trainer_state.saved(), self._values(metadata) | self.progress.state()
        reward, stage = self.progress.reward, self.progress.lesson_start
        return BehaviorState(self.step, self.spec, arrays, values, model, reward, stage)

    def close(self) -> None:
        """End the thread."""
        self._thread.shutdown()

    @property
    def teacher_acts(self) -> bool:
        """Whether an imported model is playing, while the network is distilled from it."""
        return self._teacher is not None and is_distilling(self.trainer_state.acting.arrays)

    @property
    def _explores(self) -> bool:
        return self._exploration is not None and not self.done

    def _update(self, trajectories: list[Trajectory], step: int) -> Updated | None:
        if await_compile := self._await_compile:
            self._await_compile = None
            await_compile()
        return self.trainer_state.update(trajectories, step)

    def _values(self, metadata: Mapping[str, str]) -> Json:
        return {
            "network": describe_network(self.spec, self.settings),
            "squashed": self.trainer_state.network.squashed,
            "step_factor": self.step_factor,
            "metadata": dict(metadata),
            "auto": self.choices,
            SHAPE: self._shape,
        }

    def _labels(self, metadata: Mapping[str, str]) -> dict[str, str]:
        return {**metadata, "behavior": self.behavior, "step": str(self.step)}
