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
from trainers.rollout.trajectory import EpisodeKey

ROUNDS_AHEAD = 2  # one to play, and one to start on while the learner reads the first


class Timestamp(NamedTuple):
    """Where the learner stood when it asked for a round."""

    versions: Mapping[str, int]  # of each behavior's latest policy
    resets: int


class PendingCall(NamedTuple):
    """A call that has been made and whose answer has not been read."""

    answer: Future[bytes]
    moment: Timestamp | None = None  # None unless it asks for a round


class WorkerHandle:
    """Starts a worker wherever Ray finds `cpus` free, and talks to it without ever blocking."""

    def __init__(self, assignment: WorkerConfig, cpus: int) -> None:
        self.number = assignment.number
        self.node: str | None = None  # None while it waits for room
        self.orders = WorkerCommands()  # not yet sent
        self.open_episodes: set[EpisodeKey] = set()
        self.latest: WorkerResult | None = None  # its last round
        self.has_played = False
        self.loss: str | None = None  # why it is gone
        self.silence = 0.0  # seconds since its last answer
        options = {"num_cpus": cpus, "scheduling_strategy": "SPREAD"}
        self._actor = ray.remote(Worker).options(**options).remote(assignment)
        opening = self._actor.greet, self._actor.start
        self.calls = deque(PendingCall(method.remote().future()) for method in opening)

    def __str__(self) -> str:
        return f"Worker {self.number}" + (f" on {self.node}" if self.node else "")

    @property
    def started(self) -> bool:
        """Tell whether the worker has launched its game."""
        return all(call.moment for call in self.calls)

    def ask_for_rounds(self, moment: Timestamp) -> None:
        """Keep the worker busy, but never more than `ROUNDS_AHEAD` ahead of the learner."""
        while self.started and len(self.calls) < ROUNDS_AHEAD:
            self.calls.append(PendingCall(self._actor.play.remote(self.orders).future(), moment))
            self.orders = WorkerCommands()

    def answers(self) -> Iterator[tuple[WorkerResult, Timestamp | None]]:
        """Read the answers that have come, in order. If the worker is gone, set `loss`."""
        while self.calls and self.calls[0].answer.done():
            call = self.calls.popleft()
            try:
                report: WorkerResult = pickle.loads(call.answer.result())
            except RayError as error:
                if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                    raise  # a fault in our code, which a replacement would meet too
                self.loss = str(error).strip()
                return
            self.node, self.silence = report.node, 0.0
            self.has_played |= bool(report.collected.begun)
            yield report, call.moment

    def finish(self) -> Future[bytes]:
        """Ask the worker to end its players, once its rounds are over."""
        answer: Future[bytes] = self._actor.finish.remote().future()
        return answer

    def kill(self) -> None:
        """End the worker's process, and so its players, or withdraw its request for room."""
        ray.kill(self._actor)
