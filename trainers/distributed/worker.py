"""A worker, and its messages: a `LocalCollector` in a Ray actor that plays when it is asked to."""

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
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple, TypeAlias

import ray
from ray import ObjectRef
from ray.exceptions import RayTaskError

from trainers.distributed.builds import unpack_build
from trainers.envs.launch import open_environment
from trainers.episodes import Episode
from trainers.errors import BrainyardError
from trainers.policies.snapshot import PackedPolicy, Policy
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult, EpisodeKey
from trainers.rollout.trajectory import TrajectorySpec
from trainers.settings.parameters import Sampler
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec

# A `PackedPolicy` in Ray's object store, so that it crosses the network once for each node.
PolicyRef: TypeAlias = ObjectRef

ROUND_SECONDS = 0.1  # the longest that a worker plays before it reports
LOG_BYTES = 2**20  # of the end of each player's log, which are sent to the learner
SEEDS_PER_WORKER = 100_000  # for its players and their restarts
IDS_PER_WORKER = 2**48  # of episodes, and of groups


class BuildArchive(NamedTuple):
    """A build in Ray's object store, as the two results of `pack_build`."""

    label: ObjectRef
    archive: ObjectRef


class WorkerConfig(NamedTuple):
    """All that a worker is started with."""

    number: int  # no other worker of this launch has it, not even a replacement
    settings: RunSettings
    learner_node: str  # the id of the learner's node
    log_dir: Path  # on that node
    build: BuildArchive | None  # None if other nodes must have the game themselves


class BehaviorConfig(NamedTuple):
    """How a worker is to play a `NewBehavior`."""

    spec: BehaviorSpec
    policy: PolicyRef
    trajectory_spec: TrajectorySpec | None
    round_steps: int  # a worker reports as soon as its trajectories hold this many steps


@dataclass
class WorkerCommands:
    """The calls on a collector that wait for a worker's next round.

    Only their net effect is kept, so of two policies for one team only the later is sent. The
    fields are applied in this order.
    """

    behaviors: dict[str, BehaviorConfig] = field(default_factory=dict)
    policies: dict[tuple[str, int | None], PolicyRef] = field(default_factory=dict)  # by team
    stop_storing: set[str] = field(default_factory=set)  # behaviors that store no more
    parameters: dict[str, Sampler] = field(default_factory=dict)
    stage: int | None = None  # None if no parameters were set
    reset: bool = False

    def extend(self, later: "WorkerCommands") -> None:
        """Add newer commands, which replace any that they contradict."""
        self.behaviors |= later.behaviors
        self.policies |= later.policies
        self.stop_storing |= later.stop_storing
        self.parameters |= later.parameters
        self.stage = self.stage if later.stage is None else later.stage
        self.reset |= later.reset


@dataclass
class WorkerResult:
    """The result of any call on a worker: what has happened since its previous call."""

    node: str  # its name and address
    collected: CollectResult = field(default_factory=CollectResult)
    seconds: dict[str, float] = field(default_factory=dict)  # totals
    bad_entries: dict[str, int] = field(default_factory=dict)  # totals
    package_version: str | None = None
    messages: list[tuple[int, str]] = field(default_factory=list)  # logged, with their levels
    logs: dict[str, bytes] = field(default_factory=dict)  # players' files, by name
    failure: BrainyardError | None = None


class Worker:
    """Every call returns a pickled `WorkerResult`, which carries this process's log messages too.

    Ray's own serialization would leave each small array as a read-only view of its object store.
    """

    _collector: LocalCollector

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._result = WorkerResult(f"{socket.gethostname()} ({ray.util.get_node_ip_address()})")
        self._round_steps: dict[str, int] = {}
        self._game = contextlib.ExitStack()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None  # for logs, on other nodes
        self._logged = BufferingHandler(capacity=sys.maxsize)
        logger = logging.getLogger("trainers")
        logger.setLevel(logging.INFO)
        logger.addHandler(self._logged)

    def locate(self) -> bytes:
        """Return the node on which Ray has put this worker."""
        return self._call(lambda: None)

    def start(self) -> bytes:
        """Get the build if this node needs it, and launch the game."""
        return self._call(self._start)

    def play(self, commands: WorkerCommands) -> bytes:
        """Apply the commands, then play for one round."""
        return self._call(lambda: self._play(commands))

    def finish(self) -> bytes:
        """End the players, and return their logs."""
        result = self._call(self._game.close, with_logs=True)
        if self._scratch:
            self._scratch.cleanup()
        return result

    def _call(self, work: Callable[[], None], *, with_logs: bool = False) -> bytes:
        result = self._result
        try:
            work()
        except BrainyardError as error:
            result.failure = error.cause if isinstance(error, RayTaskError) else error
        result.messages = [(each.levelno, each.getMessage()) for each in self._logged.buffer]
        self._logged.flush()
        warned = any(level >= logging.WARNING for level, _ in result.messages)
        if self._scratch and (with_logs or warned or result.failure):
            result.logs = {log.name: _tail(log) for log in Path(self._scratch.name).glob("*.log")}
        self._result = WorkerResult(result.node)
        return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)

    def _start(self) -> None:
        number, settings, learner_node, log_dir, build = self._config
        game = settings.env_settings.env_path
        if ray.get_runtime_context().get_node_id() != learner_node:
            self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            log_dir = Path(self._scratch.name)
            if build:
                cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
                label, cache = ray.get(build.label), cache / "brainyard" / "builds"
                game = str(unpack_build(label, lambda: ray.get(build.archive), cache))
        environment = open_environment(
            worker_settings(settings, number, game),
            log_dir=log_dir,
            first_player=first_player(settings, number),
        )
        self._game.callback(environment.close)
        self._collector = LocalCollector(environment)

    def _play(self, commands: WorkerCommands) -> None:
        collector, result = self._collector, self._result
        self._apply(commands)
        deadline, steps = time.monotonic() + ROUND_SECONDS, Counter[str]()
        while time.monotonic() < deadline:
            collected = collector.collect()
            result.collected.extend(collected)
            for trajectory in collected.trajectories:
                steps[trajectory.origin.behavior.name] += trajectory.steps
            full = any(steps[name] >= self._round_steps[name] for name in steps)
            if full or collected.new_behaviors:
                break
        result.collected = renumber(result.collected, self._config.settings, self._config.number)
        result.seconds, result.bad_entries = collector.seconds, collector.bad_entries
        result.package_version = collector.package_version

    def _apply(self, commands: WorkerCommands) -> None:
        collector = self._collector
        for behavior, config in commands.behaviors.items():
            collector.add_behavior(
                behavior, config.spec, self._policy(config.policy), config.trajectory_spec
            )
            self._round_steps[behavior] = config.round_steps
        for (behavior, team), policy in commands.policies.items():
            collector.set_policy(behavior, self._policy(policy), team)
        for behavior in commands.stop_storing:
            collector.stop_storing(behavior)
        if commands.stage is not None:
            collector.set_parameters(commands.parameters, commands.stage)
        if commands.reset:
            collector.reset()

    def _policy(self, reference: PolicyRef) -> Policy:
        packed: PackedPolicy = ray.get(reference)
        return packed.unpack(self._config.number)


def first_player(settings: RunSettings, worker: int) -> int:
    """Return the number that a worker's first player has in the whole run."""
    return worker * settings.env_settings.num_envs


def worker_settings(settings: RunSettings, worker: int, game: str | None) -> RunSettings:
    """Return a worker's settings, with seeds and ports that no other worker has."""
    env = settings.env_settings
    return settings.changed(
        "env_settings",
        env_path=game,
        seed=(env.seed + worker * SEEDS_PER_WORKER) % 2**31,
        base_port=env.base_port + first_player(settings, worker),
    )


def renumber(collected: CollectResult, settings: RunSettings, worker: int) -> CollectResult:
    """Turn a worker's own numbers, which all count from 0, into the run's."""
    players, ids = first_player(settings, worker), worker * IDS_PER_WORKER

    def agent(own: tuple[int, int]) -> tuple[int, int]:
        return own[0] + players, own[1]

    def key(own: EpisodeKey) -> EpisodeKey:
        return own._replace(agent=agent(own.agent), episode=own.episode + ids)

    def group(own: int) -> int:
        return own and own + ids

    def episodes(by_key: dict[EpisodeKey, Episode]) -> dict[EpisodeKey, Episode]:
        return {
            key(own): each._replace(agent=agent(each.agent), group=group(each.group))
            for own, each in by_key.items()
        }

    return replace(
        collected,
        trajectories=[
            each._replace(origin=each.origin._replace(episode=each.origin.episode + ids))
            for each in collected.trajectories
        ],
        begun={key(own): group(number) for own, number in collected.begun.items()},
        finished=episodes(collected.finished),
        counted=episodes(collected.counted),
        abandoned=[key(own) for own in collected.abandoned],
    )


def _tail(log: Path) -> bytes:
    with log.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - LOG_BYTES, 0))
        return file.read(LOG_BYTES)
