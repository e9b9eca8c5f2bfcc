"""A worker: a `LocalCollector` in a Ray actor, which plays only when it is asked to."""

import contextlib
import logging
import os
import pickle
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from logging.handlers import BufferingHandler
from pathlib import Path

import ray
from ray.exceptions import RayTaskError

from trainers.distributed.builds import unpack_build
from trainers.distributed.messages import PolicyRef, WorkerCommands, WorkerConfig, WorkerResult
from trainers.distributed.numbering import first_player, own_settings, renumber
from trainers.envs.launch import open_environment
from trainers.errors import BrainyardError
from trainers.rollout.collector import LocalCollector
from trainers.rollout.policy import PackedPolicy, Policy

ROUND_SECONDS = 0.1  # the longest that a worker plays before it reports
LOG_BYTES = 2**20  # of the end of each player's log, which are sent to the learner


class Worker:
    """Every call gives a pickled `WorkerResult`, which carries this process's log messages too.

    Ray's own serialization would leave each small array as a read-only view of its object store.
    """

    _collector: LocalCollector

    def __init__(self, assignment: WorkerConfig) -> None:
        self._assignment = assignment
        self._report = WorkerResult(f"{socket.gethostname()} ({ray.util.get_node_ip_address()})")
        self._batches: dict[str, int] = {}
        self._game = contextlib.ExitStack()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None  # for logs, away from home
        self._logged = BufferingHandler(capacity=sys.maxsize)
        logger = logging.getLogger("trainers")
        logger.setLevel(logging.INFO)
        logger.addHandler(self._logged)

    def greet(self) -> bytes:
        """Tell where Ray has put this worker."""
        return self._answer(lambda: None)

    def start(self) -> bytes:
        """Get the build if this node needs it, and launch the game."""
        return self._answer(self._start)

    def play(self, orders: WorkerCommands) -> bytes:
        """Carry out the orders, then play for one round."""
        return self._answer(lambda: self._play(orders))

    def finish(self) -> bytes:
        """End the players, and hand over their logs."""
        answer = self._answer(self._game.close, with_logs=True)
        if self._scratch:
            self._scratch.cleanup()
        return answer

    def _answer(self, work: Callable[[], None], *, with_logs: bool = False) -> bytes:
        report = self._report
        try:
            work()
        except BrainyardError as error:
            report.failure = error.cause if isinstance(error, RayTaskError) else error
        report.messages = [(each.levelno, each.getMessage()) for each in self._logged.buffer]
        self._logged.flush()
        troubled = any(level >= logging.WARNING for level, _ in report.messages)
        if self._scratch and (with_logs or troubled or report.failure):
            report.logs = {log.name: _ending(log) for log in Path(self._scratch.name).glob("*.log")}
        self._report = WorkerResult(report.node)
        return pickle.dumps(report, pickle.HIGHEST_PROTOCOL)

    def _start(self) -> None:
        number, settings, home, log_dir, parcel = self._assignment
        game = settings.env_settings.env_path
        if ray.get_runtime_context().get_node_id() != home:
            self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            log_dir = Path(self._scratch.name)
            if parcel:
                cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
                label, cache = ray.get(parcel.label), cache / "brainyard" / "builds"
                game = str(unpack_build(label, lambda: ray.get(parcel.archive), cache))
        environment = open_environment(
            own_settings(settings, number, game),
            log_dir=log_dir,
            first_player=first_player(settings, number),
        )
        self._game.callback(environment.close)
        self._collector = LocalCollector(environment)

    def _play(self, orders: WorkerCommands) -> None:
        collector, report = self._collector, self._report
        self._obey(orders)
        deadline, steps = time.monotonic() + ROUND_SECONDS, Counter[str]()
        while time.monotonic() < deadline:
            collected = collector.collect()
            report.collected.extend(collected)
            for trajectory in collected.trajectories:
                steps[trajectory.origin.behavior.name] += trajectory.steps
            if collected.new_behaviors or any(steps[name] >= self._batches[name] for name in steps):
                break
        report.collected = renumber(
            report.collected, self._assignment.settings, self._assignment.number
        )
        report.seconds, report.bad_entries = collector.seconds, collector.bad_entries
        report.package_version = collector.package_version

    def _obey(self, orders: WorkerCommands) -> None:
        collector = self._collector
        for behavior, role in orders.roles.items():
            collector.add_behavior(
                behavior, role.spec, self._policy(role.policy), role.trajectory_spec
            )
            self._batches[behavior] = role.batch
        for (behavior, team), policy in orders.policies.items():
            collector.set_policy(behavior, self._policy(policy), team)
        for behavior in orders.done:
            collector.stop_storing(behavior)
        if orders.stage is not None:
            collector.set_parameters(orders.parameters, orders.stage)
        if orders.reset:
            collector.reset()

    def _policy(self, reference: PolicyRef) -> Policy:
        packed: PackedPolicy = ray.get(reference)
        return packed.unpack(self._assignment.number)


def _ending(log: Path) -> bytes:
    with log.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - LOG_BYTES, 0))
        return file.read(LOG_BYTES)
