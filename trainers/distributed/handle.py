"""The learner's end of one worker: its calls in flight, and whether it is still there."""

import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from trainers.distributed.messages import WorkerCommands, WorkerConfig, WorkerResult
from trainers.distributed.worker import Worker
from trainers.rollout.results import EpisodeKey

ROUNDS_AHEAD = 2  # one to play, and one to start on while the learner reads the first


class Timestamp(NamedTuple):
    """The learner's policy versions and number of resets when it asked for a round."""

    versions: Mapping[str, int]  # of each behavior's latest policy
    resets: int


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
        self.latest: WorkerResult | None = None  # its last round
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
            self.has_played |= bool(result.collected.begun)
            yield result, call.timestamp

    def finish(self) -> Future[bytes]:
        """Ask the worker to end its players, once its rounds are over."""
        future: Future[bytes] = self._actor.finish.remote().future()
        return future

    def kill(self) -> None:
        """End the worker's process, and so its players, or cancel its request for CPUs."""
        ray.kill(self._actor)
