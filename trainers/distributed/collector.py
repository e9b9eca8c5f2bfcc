"""The learner's side of its workers: one `Collector` in place of many.

A round is one call of `Worker.play`. `RemoteCollector` joins the rounds of a `WorkerPool`, which
keeps a `WorkerHandle` for each worker and replaces those that are lost.
"""

import contextlib
import itertools
import logging
import math
import pickle
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainers.distributed.builds import can_send, pack_build
from trainers.distributed.worker import (
    BehaviorConfig,
    BuildArchive,
    PolicyRef,
    Worker,
    WorkerCommands,
    WorkerConfig,
    WorkerResult,
)
from trainers.envs.base import Statistic
from trainers.envs.launch import is_unity
from trainers.envs.unity.process import find_executable
from trainers.errors import GameError
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Policy, SnapshotPolicy
from trainers.rollout.collector import LONGEST_WAIT, log_bad_entries
from trainers.rollout.results import CollectResult, EpisodeKey
from trainers.rollout.trajectory import TrajectorySpec
from trainers.settings.parameters import Sampler
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

LONGEST_LAG = 4  # updates between asking for a round and reading it, for an on-policy behavior
REPLAY_STEPS = 1024  # in flight, for a behavior that learns from a replay buffer
ROUNDS_AHEAD = 2  # one to play, and one to start on while the learner reads the first

MAX_FAILED_STARTS = 3  # workers in a row that may be lost in one slot before any agent acts
PENDING_SECONDS = 20.0  # before a warning that a worker is waiting for CPUs
CLOSING_SECONDS = 5.0
_LONGEST_TICK = 1.0  # a longer gap between two checks was our own delay, not a worker's


class Timestamp(NamedTuple):
    """The learner's policy versions and number of resets when it asked for a round."""

    versions: Mapping[str, int]  # of each behavior's latest policy
    resets: int


class RemoteCollector:
    """A `Collector` whose players belong to workers. It needs an open `ray_session`.

    Workers play only the rounds that `collect` has asked for, and those are sized to fill one
    buffer between them. So a busy learner holds them back, and its data is never far behind.
    """

    def __init__(self, settings: RunSettings, log_dir: Path) -> None:
        self._workers = settings.env_settings.workers
        self._arrived: set[str] = set()
        self._versions: dict[str, int] = {}  # of the on-policy behaviors
        self._resets = 0
        self._latest: dict[int, WorkerResult] = {}  # each worker's last round, even if it is lost
        # Workers only act, so they get no settings that would have them import a plug-in.
        training = ("behaviors", "default_settings", "stats_writers")
        for_workers = {key: value for key, value in settings if key not in training}
        self._pool = WorkerPool(RunSettings(**for_workers), log_dir)

    @property
    def seconds(self) -> dict[str, float]:
        """The time that the average worker has spent on "game" and on "acting"."""
        return {
            name: sum(each.seconds[name] for each in self._latest.values()) / self._workers
            for name in ("game", "acting")
        }

    @property
    def package_version(self) -> str | None:
        """The version of the game's Unity package, once a worker has reported it."""
        return next(filter(None, (each.package_version for each in self._latest.values())), None)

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
        config = BehaviorConfig(spec, _shared(policy), trajectory_spec, batch)
        self._pool.send(WorkerCommands(behaviors={behavior: config}))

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
        collected, now = CollectResult(), Timestamp(dict(self._versions), self._resets)
        for worker, report, asked in self._pool.rounds(now):
            self._latest[worker] = report
            self._drop_stale(report.collected, asked)
            collected.extend(report.collected)
        collected.abandoned += self._pool.replace_lost()
        return collected

    def report_bad_values(self) -> None:
        """Log how many of each behavior's entries held a NaN or an infinity."""
        counts = (Counter(each.bad_entries) for each in self._latest.values())
        log_bad_entries(sum(counts, Counter()))

    def close(self) -> None:
        """End the workers and their players."""
        self._pool.close()

    def _drop_stale(self, collected: CollectResult, asked: Timestamp) -> None:
        """Take out of a round what is out of date by the time that it is read.

        That is a behavior which another worker has announced, episodes from before a reset, and
        trajectories that were asked for more than `LONGEST_LAG` updates ago.
        """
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


class PendingCall(NamedTuple):
    """A remote call whose result has not been read."""

    future: Future[bytes]
    timestamp: Timestamp | None = None  # None unless it asks for a round


class WorkerHandle:
    """Starts a worker wherever Ray finds `cpus` free, and talks to it without ever blocking."""

    def __init__(self, config: WorkerConfig, cpus: int) -> None:
        self.number = config.number
        self.node: str | None = None  # None while it waits for free CPUs
        self.commands = WorkerCommands()  # not yet sent
        self.open_episodes: set[EpisodeKey] = set()
        self.has_played = False
        self.lost_because: str | None = None
        self.silent_seconds = 0.0  # since its last result
        options = {"num_cpus": cpus, "scheduling_strategy": "SPREAD"}
        self._actor = ray.remote(Worker).options(**options).remote(config)
        opening = self._actor.locate, self._actor.start
        self.calls = deque(PendingCall(method.remote().future()) for method in opening)

    def __str__(self) -> str:
        return f"Worker {self.number}" + (f" on {self.node}" if self.node else "")

    @property
    def started(self) -> bool:
        """Whether the worker has launched its game."""
        return all(call.timestamp for call in self.calls)

    def request_rounds(self, timestamp: Timestamp) -> None:
        """Keep the worker busy, but never more than `ROUNDS_AHEAD` ahead of the learner."""
        while self.started and len(self.calls) < ROUNDS_AHEAD:
            future = self._actor.play.remote(self.commands).future()
            self.calls.append(PendingCall(future, timestamp))
            self.commands = WorkerCommands()

    def results(self) -> Iterator[tuple[WorkerResult, Timestamp | None]]:
        """Read the results that have come, in order. If the worker is lost, set `lost_because`."""
        while self.calls and self.calls[0].future.done():
            call = self.calls.popleft()
            try:
                result: WorkerResult = pickle.loads(call.future.result())
            except RayError as error:
                if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                    raise  # a fault in our code, which a replacement would meet too
                self.lost_because = str(error).strip()
                return
            self.node, self.silent_seconds = result.node, 0.0
            collected = result.collected
            self.has_played |= bool(collected.begun)
            self.open_episodes.update(collected.begun)
            self.open_episodes.difference_update(collected.finished, collected.abandoned)
            yield result, call.timestamp

    def finish(self) -> Future[bytes]:
        """Ask the worker to end its players, once its rounds are over."""
        future: Future[bytes] = self._actor.finish.remote().future()
        return future

    def kill(self) -> None:
        """End the worker's process, and so its players, or cancel its request for CPUs."""
        ray.kill(self._actor)


class WorkerPool:
    """`env_settings.workers` slots, each with a worker that is playing or is on its way."""

    def __init__(self, settings: RunSettings, log_dir: Path) -> None:
        env = self._env = settings.env_settings
        game, learner_node = env.env_path, ray.get_runtime_context().get_node_id()
        # On our own Ray there is nobody to share with, so workers reserve no CPUs.
        self._cpus, build = env.num_envs if env.on_cluster else 0, None
        if game and is_unity(game):
            game = str(typed_path(game).absolute())
            build = _start_packing(game, learner_node) if env.on_cluster else None
        settings = settings.changed("env_settings", env_path=game)
        self._configs = (
            WorkerConfig(number, settings, learner_node, log_dir.absolute(), build)
            for number in itertools.count()
        )
        self._log_dir = log_dir
        self._all_commands = WorkerCommands()  # all that a new worker must be sent
        self._first_logged_by: dict[str, int] = {}  # the worker that first logged each message
        self._losses, self._failed_starts = [0] * env.workers, [0] * env.workers
        self._checked_at = time.monotonic()
        self.workers = [self._start_worker() for _ in range(env.workers)]

    def send(self, commands: WorkerCommands) -> None:
        """Send commands with every worker's next round, and to all future workers."""
        for pending in (self._all_commands, *(worker.commands for worker in self.workers)):
            pending.extend(commands)

    def rounds(self, timestamp: Timestamp) -> Iterator[tuple[int, WorkerResult, Timestamp]]:
        """Ask for more rounds, wait briefly for one, and yield all that have been played.

        Each comes with its worker's number, and the timestamp with which it was asked for.
        """
        for worker in self.workers:
            worker.request_rounds(timestamp)
        wait([worker.calls[0].future for worker in self.workers], LONGEST_WAIT, FIRST_COMPLETED)
        for worker in self.workers:
            for result, requested_at in worker.results():
                self._write_logs(worker, result)
                if result.failure:
                    raise type(result.failure)(f"{worker}: {result.failure}")
                if requested_at:
                    yield worker.number, result, requested_at

    def replace_lost(self) -> list[EpisodeKey]:
        """Replace the workers that have died or hung, and list the episodes that they leave."""
        now, abandoned = time.monotonic(), list[EpisodeKey]()
        tick, self._checked_at = min(now - self._checked_at, _LONGEST_TICK), now
        for slot, worker in enumerate(self.workers):
            self._check_timeout(worker, tick)
            if worker.lost_because:
                worker.kill()
                self._count_loss(slot, worker)
                self.workers[slot] = self._start_worker()
                abandoned += worker.open_episodes
        return abandoned

    def close(self) -> None:
        """Let the workers end their players and send their logs, then kill them."""
        workers, self.workers = self.workers, []
        try:
            finishing = {worker.finish(): worker for worker in workers if worker.started}
            for future in wait(finishing, CLOSING_SECONDS).done:
                if not future.exception():
                    self._write_logs(finishing[future], pickle.loads(future.result()))
        finally:
            for worker in workers:
                worker.kill()

    def _start_worker(self) -> WorkerHandle:
        worker = WorkerHandle(next(self._configs), self._cpus)
        worker.commands.extend(self._all_commands)
        worker.commands.reset = False
        return worker

    def _write_logs(self, worker: WorkerHandle, result: WorkerResult) -> None:
        for level, message in result.messages:
            if self._first_logged_by.setdefault(message, worker.number) == worker.number:
                logger.log(level, "%s: %s", worker, message)
        for name, content in result.logs.items():
            try:
                self._log_dir.mkdir(parents=True, exist_ok=True)
                (self._log_dir / Path(name).name).write_bytes(content)
            except OSError as error:
                logger.warning("Cannot keep the log %s: %s", name, error)

    def _check_timeout(self, worker: WorkerHandle, tick: float) -> None:
        before, timeout = worker.silent_seconds, self._env.timeout_wait
        worker.silent_seconds += tick
        if worker.node is None and before <= PENDING_SECONDS < worker.silent_seconds and self._cpus:
            logger.warning(
                "%s is waiting for a node with free CPUs: it needs %d, one for each of --num-envs.",
                *(worker, self._cpus),
            )
        elif worker.started and not worker.lost_because and worker.silent_seconds > timeout:
            worker.lost_because = f"It sent nothing within {timeout:g} s (--timeout-wait)."

    def _count_loss(self, slot: int, worker: WorkerHandle) -> None:
        """Warn of a lost worker, or raise if another in its slot is pointless or forbidden."""
        self._losses[slot] += 1
        self._failed_starts[slot] = 0 if worker.has_played else self._failed_starts[slot] + 1
        limit = self._env.max_lifetime_restarts
        if self._failed_starts[slot] == MAX_FAILED_STARTS:
            raise GameError(
                f"{worker} was lost before it could play, as were the {MAX_FAILED_STARTS - 1} "
                f"that it replaced.\n{worker.lost_because}"
            )
        if 0 <= limit < self._losses[slot]:
            raise GameError(
                f"{worker} was lost, and --max-lifetime-restarts is {limit}.\n{worker.lost_because}"
            )
        logger.warning("%s was lost. Another will start as soon as CPUs are free.", worker)
        logger.debug("%s", worker.lost_because)


def _start_packing(game: str, learner_node: str) -> BuildArchive | None:
    """Start packing the build on the learner's node, if it is there and can be sent."""
    with contextlib.suppress(GameError):  # a worker that lacks it too will say so
        if can_send(executable := find_executable(game)):
            here = NodeAffinitySchedulingStrategy(learner_node, soft=False)
            task = ray.remote(num_cpus=0, num_returns=2, scheduling_strategy=here)(pack_build)
            return BuildArchive(*task.remote(executable))
    return None
