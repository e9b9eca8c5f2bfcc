"""The collector that a learner sees in place of many workers."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import ray

from trainers.distributed.pool import ROUNDS_AHEAD, Timestamp, WorkerHandle, WorkerPool
from trainers.distributed.worker import BehaviorConfig, PolicyRef, WorkerCommands, WorkerResult
from trainers.envs.base import Statistic
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Policy, SnapshotPolicy
from trainers.rollout.collector import log_bad_entries
from trainers.rollout.results import CollectResult
from trainers.rollout.trajectory import TrajectorySpec
from trainers.settings.parameters import Sampler
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec

LONGEST_LAG = 4  # updates between asking for a round and reading it, for an on-policy behavior
REPLAY_STEPS = 1024  # in flight, for a behavior that learns from a replay buffer


class RemoteCollector:
    """A `Collector` whose players belong to workers. It needs an open `ray_session`.

    Workers play only the rounds that `collect` has asked for, and those are sized to fill one
    buffer between them. So a busy learner holds them back, and its data is never far behind.
    """

    def __init__(self, settings: RunSettings, log_dir: Path) -> None:
        self.seconds = {"game": 0.0, "acting": 0.0}  # of the average worker
        self.package_version: str | None = None
        self._workers = settings.env_settings.workers
        self._arrived: set[str] = set()
        self._versions: dict[str, int] = {}  # of the on-policy behaviors
        self._resets = 0
        self._bad_entries: Counter[str] = Counter()
        # Workers only act, so they get no settings that would have them import a plug-in.
        training = ("behaviors", "default_settings", "stats_writers")
        for_workers = {key: value for key, value in settings if key not in training}
        self._pool = WorkerPool(RunSettings(**for_workers), log_dir)

    def add_behavior(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: Policy,
        trajectory_spec: TrajectorySpec | None = None,
    ) -> None:
        """Start an actor for a behavior on every worker, each of which checks `spec` for itself."""
        in_flight = REPLAY_STEPS
        if trajectory_spec and trajectory_spec.buffer_size:
            self._versions[behavior], in_flight = policy.version, trajectory_spec.buffer_size
        batch = in_flight // (ROUNDS_AHEAD * self._workers)
        if trajectory_spec and trajectory_spec.steps_left:
            trajectory_spec = trajectory_spec._replace(
                steps_left=math.ceil(trajectory_spec.steps_left / self._workers)
            )
        self._pool.send(
            WorkerCommands(
                behaviors={behavior: BehaviorConfig(spec, _shared(policy), trajectory_spec, batch)}
            )
        )

    def set_policy(self, behavior: str, policy: Policy, team: int | None = None) -> None:
        """Have a behavior, or one team of it, act with another policy from the next round on."""
        if behavior in self._versions:
            self._versions[behavior] = max(self._versions[behavior], policy.version)
        self._pool.send(WorkerCommands(policies={(behavior, team): _shared(policy)}))

    def stop_storing(self, behavior: str) -> None:
        """Let a behavior go on acting, with no trajectories after those already on their way."""
        self._pool.send(WorkerCommands(stop_storing={behavior}))

    def set_parameters(self, parameters: Mapping[str, Sampler], stage: int) -> None:
        """Send parameters to all players. Episodes that begin under them carry `stage`."""
        self._pool.send(WorkerCommands(parameters=dict(parameters), stage=stage))

    def reset(self) -> None:
        """Restart all episodes. Those that end before a worker hears of it count as none."""
        self._resets += 1
        self._pool.send(WorkerCommands(reset=True))

    def collect(self) -> CollectResult:
        """Gather every round that has been played, waiting a moment at most for the first."""
        collected = CollectResult()
        for worker, report, asked in self._pool.rounds(
            Timestamp(dict(self._versions), self._resets)
        ):
            self._record_totals(worker, report)
            self._drop_stale(report.collected, asked)
            collected.extend(report.collected)
        collected.abandoned += self._pool.replace_lost()
        return collected

    def report_bad_values(self) -> None:
        """Log how many of each behavior's entries held a NaN or an infinity."""
        log_bad_entries(self._bad_entries)

    def close(self) -> None:
        """End the workers and their players."""
        self._pool.close()

    def _record_totals(self, worker: WorkerHandle, report: WorkerResult) -> None:
        before, worker.latest = worker.latest or WorkerResult(report.node), report
        for name, total in report.seconds.items():
            self.seconds[name] += (total - before.seconds.get(name, 0)) / self._workers
        self._bad_entries.update(report.bad_entries)
        self._bad_entries.subtract(before.bad_entries)
        self.package_version = self.package_version or report.package_version
        worker.open_episodes.update(report.collected.begun)
        worker.open_episodes.difference_update(
            report.collected.finished, report.collected.abandoned
        )

    def _drop_stale(self, collected: CollectResult, asked: Timestamp) -> None:
        """Take out of a round what the learner has heard already, or has left too far behind."""
        collected.new_behaviors = [
            each for each in collected.new_behaviors if each.behavior not in self._arrived
        ]
        self._arrived.update(each.behavior for each in collected.new_behaviors)
        if asked.resets != self._resets:
            collected.abandoned += collected.finished
            # Without their episodes, statistics would be taken for the next lesson's.
            collected.finished, collected.counted, collected.statistics = {}, {}, []
        for behavior, version in asked.versions.items():
            if self._versions[behavior] - version > LONGEST_LAG:
                _drop_trajectories(collected, behavior)


def _drop_trajectories(collected: CollectResult, behavior: str) -> None:
    trajectories = collected.trajectories
    collected.trajectories = [
        each for each in trajectories if each.origin.behavior.name != behavior
    ]
    if steps := sum(each.steps for each in trajectories if each.origin.behavior.name == behavior):
        collected.statistics.append(Statistic(f"Environment/Stale Steps/{behavior}", steps, "sum"))


def _shared(policy: Policy) -> PolicyRef:
    if not isinstance(policy, SnapshotPolicy | ModelPolicy):
        raise TypeError(f"A {type(policy).__name__} cannot be sent to workers.")
    return ray.put(policy.pack())
