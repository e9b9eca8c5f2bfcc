"""A behavior in training: its trainer, its step count, and the thread that its updates run on."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from statistics import fmean

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.state import build_trainer
from trainers.events import Episode, Updated
from trainers.networks.export.convert import convert_policy
from trainers.networks.export.unity_model import unity_model
from trainers.networks.policy_network import PolicyNetwork
from trainers.plugins import TrainerPlugin, resolve
from trainers.rollout.policy import Snapshot, SnapshotPolicy
from trainers.rollout.trajectory import Trajectory
from trainers.runs.state import BrainState, Json
from trainers.settings.auto import Choices
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import BehaviorSpec
from trainers.training.restore import describe_network, described_policy

logger = logging.getLogger(__name__)

RECENT_EPISODES = 100
# A compilation cannot be interrupted, so a stop waits for all that have begun.
_COMPILING = threading.Semaphore(2)


class Learner:
    """Feeds a trainer and runs its updates, with the game waiting or, if `threaded`, playing on.

    Only one update runs at a time, and the next full buffer waits for it. That bounds how stale
    the acting policy can be. Under `auto` its result is also held back until then, so that the
    lag is exactly one update and a seed repeats.
    """

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        seeds: np.random.SeedSequence,
        *,
        device: str | None = None,
        step_factor: int = 1,
        stopping: Callable[[], bool] = lambda: False,
        reward_function: Callable[..., object] | None = None,
        choices: Choices | None = None,
    ) -> None:
        self.behavior, self.spec, self.settings = behavior, spec, settings
        self.step, self.step_factor, self.choices = 0, step_factor, choices or {}
        learning, acting = map(np.random.default_rng, seeds.spawn(2))
        context = TrainerContext(
            behavior,
            spec,
            settings,
            learning,
            True,
            stopping,
            reward_function,
            choices=self.choices,
        )
        self.trainer_state = build_trainer(context, device)
        self._noise = None if settings.network_settings.deterministic else acting
        exploration = settings.trainer.exploration if self._noise else None
        with TrainerPlugin.blame(settings.trainer_type, "cannot explore"):
            self._exploration = resolve(exploration)(settings, acting) if exploration else None
        self._acting = -1, False  # the version, and whether it explores
        self._rewards: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._lesson_start = 0
        self._stopping, self._compile_skipped = stopping, False
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="learner")
        self._job: Future[Updated | None] | None = None

    @property
    def progress(self) -> float:
        """The share of `max_steps` that has been taken."""
        return self.step / self.settings.max_steps

    @property
    def done(self) -> bool:
        """Whether the behavior has reached `max_steps`."""
        return self.step >= self.settings.max_steps

    def restore(self, state: BrainState) -> None:
        """Go on from a checkpoint."""
        self.trainer_state.load(state.arrays)
        self.step, self._lesson_start = state.step, state.stage
        self._rewards.extend(state.values["recent_rewards"])

    def warm_up(self) -> None:
        """Compile the update while the first buffer fills."""
        self._job = self._thread.submit(self._compile)

    def add(self, trajectory: Trajectory) -> None:
        """Store a trajectory. As in ML-Agents, steps are counted here and not as they are taken."""
        self.trainer_state.add(trajectory)
        self.step += trajectory.steps

    def score(self, episode: Episode, lesson_start: int) -> None:
        """Count an episode towards the reward by which checkpoints are compared."""
        self._enter_lesson(lesson_start)
        if episode.stage >= lesson_start:
            self._rewards.append(episode.reward + episode.group_reward)

    def mean_reward(self, lesson_start: int) -> float | None:
        """Return the mean reward of this lesson's latest episodes, if there are any."""
        self._enter_lesson(lesson_start)
        return fmean(self._rewards) if self._rewards else None

    def learn(self) -> list[Updated]:
        """Start an update on a full buffer, or on what is left at `max_steps`.

        Return the reports of updates that have ended.
        """
        reports = []
        if self.trainer_state.ready or (self.done and not self.trainer_state.is_empty):
            reports += self.finish_update()
            if self._compile_skipped and not self.done:
                return reports
            overlaps = self.settings.threaded and not (self.settings.auto and self.done)
            trajectories = self.trainer_state.take(fixed_lag=overlaps and self.settings.auto)
            self._job = self._thread.submit(self.trainer_state.update, trajectories, self.step)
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
        return (self.trainer_state.acting.snapshot.version, self._explores) != self._acting

    def policy(self) -> SnapshotPolicy:
        """Make the latest snapshot ready to act, with the trainer's exploration while it trains."""
        snapshot = self.trainer_state.acting.snapshot
        self._acting = snapshot.version, self._explores
        if self._exploration and self._explores:
            with TrainerPlugin.blame(self.settings.trainer_type, "cannot explore"):
                snapshot = self._exploration(snapshot)
        return SnapshotPolicy(snapshot, self.spec, self._noise)

    def model(self, metadata: Mapping[str, str]) -> bytes:
        """Export the latest snapshot for Unity."""
        return unity_model(self.trainer_state.snapshot, self.spec.actions, self._labels(metadata))

    def acting_state(self, metadata: Mapping[str, str]) -> tuple[BrainState, Callable[[], bytes]]:
        """Return the policy that is acting now, and a function that exports it on any thread."""
        acting = self.trainer_state.acting
        state = BrainState(self.step, self.spec, acting.policy_arrays, self._values(metadata), None)
        labels = self._labels(metadata)
        return state, partial(unity_model, acting.snapshot, self.spec.actions, labels)

    def state(self, metadata: Mapping[str, str], lesson_start: int) -> BrainState:
        """Return all that a checkpoint needs. No update may be running."""
        reward = self.mean_reward(lesson_start)
        try:
            model = self.model(metadata)
        except Exception as error:  # whatever went wrong, the weights must still be saved
            logger.warning("Could not export the model of %r: %r", self.behavior, error)
            model = None
        values = self._values(metadata) | {"recent_rewards": list(self._rewards)}
        arrays = self.trainer_state.saved()
        return BrainState(self.step, self.spec, arrays, values, model, reward, lesson_start)

    def close(self) -> None:
        """End the thread."""
        self._thread.shutdown()

    @property
    def _explores(self) -> bool:
        return self._exploration is not None and not self.done

    def _values(self, metadata: Mapping[str, str]) -> Json:
        return {
            "network": describe_network(self.spec, self.settings),
            "squashed": self.trainer_state.network.squashed,
            "step_factor": self.step_factor,
            "metadata": dict(metadata),
            "auto": self.choices,
        }

    def _labels(self, metadata: Mapping[str, str]) -> dict[str, str]:
        return {**metadata, "behavior": self.behavior, "step": str(self.step)}

    def _compile(self) -> None:
        queued = not _COMPILING.acquire(blocking=False)
        if queued:
            _COMPILING.acquire()
        try:
            self._compile_skipped = self._stopping()
            if not self._compile_skipped:
                if queued:
                    logger.info("Compiling the update of %r.", self.behavior)
                self.trainer_state.compile()
        finally:
            _COMPILING.release()

    def _enter_lesson(self, lesson_start: int) -> None:
        if lesson_start != self._lesson_start:
            self._lesson_start = lesson_start
            self._rewards.clear()


def rebuild_model(behavior: str, state: BrainState) -> bytes:
    """Export a saved behavior for Unity, from its arrays alone."""
    settings, squashed = described_policy(state)
    network = PolicyNetwork(state.spec, settings, np.random.default_rng(0), squashed=squashed)
    network.load_state_dict(state.arrays)
    snapshot = Snapshot(0, convert_policy(network), network.policy_arrays())
    labels = {**state.values["metadata"], "behavior": behavior, "step": str(state.step)}
    return unity_model(snapshot, state.spec.actions, labels)
