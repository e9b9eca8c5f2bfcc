"""Keeping a run's workers alive: starting them, hearing them, and replacing those that are lost."""

import contextlib
import itertools
import logging
import pickle
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainers.distributed.builds import can_travel, pack_build
from trainers.distributed.handle import Timestamp, WorkerHandle
from trainers.distributed.messages import BuildArchive, WorkerCommands, WorkerConfig, WorkerResult
from trainers.envs.launch import is_unity
from trainers.envs.unity.process import find_executable
from trainers.errors import GameError
from trainers.rollout.collector import LONGEST_WAIT
from trainers.rollout.trajectory import EpisodeKey
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings

logger = logging.getLogger(__name__)

FALSE_STARTS = 3  # workers in a row that may be lost in one place before any agent has acted
ROOM_SECONDS = 20.0  # before we say that a worker is waiting for room
CLOSING_SECONDS = 5.0
_LONGEST_TICK = 1.0  # a longer gap between two looks was our own delay, and no worker's silence


class WorkerPool:
    """`env_settings.workers` places, each with a worker that is playing or is on its way."""

    def __init__(self, settings: RunSettings, log_dir: Path) -> None:
        env = self._env = settings.env_settings
        game, home = env.env_path, ray.get_runtime_context().get_node_id()
        # On our own Ray there is nobody to share with, so every worker has room.
        self._cpus, parcel = env.num_envs if env.on_cluster else 0, None
        if game and is_unity(game):
            game = str(typed_path(game).absolute())
            parcel = _parcel(game, home) if env.on_cluster else None
        settings = settings.changed("env_settings", env_path=game)
        self._assignments = (
            WorkerConfig(number, settings, home, log_dir.absolute(), parcel)
            for number in itertools.count()
        )
        self._log_dir = log_dir
        self._standing = WorkerCommands()  # all that a newcomer must be told
        self._speakers: dict[str, int] = {}  # who first logged each message
        self._losses, self._false_starts = [0] * env.workers, [0] * env.workers
        self._looked = time.monotonic()
        self.links = [self._hire() for _ in range(env.workers)]

    def order(self, orders: WorkerCommands) -> None:
        """Send orders with every worker's next round, and to all future workers."""
        for pending in (self._standing, *(link.orders for link in self.links)):
            pending.extend(orders)

    def rounds(self, moment: Timestamp) -> Iterator[tuple[WorkerHandle, WorkerResult, Timestamp]]:
        """Ask for more rounds, wait briefly for one, and give all that have been played."""
        for link in self.links:
            link.ask_for_rounds(moment)
        wait([link.calls[0].answer for link in self.links], LONGEST_WAIT, FIRST_COMPLETED)
        for link in self.links:
            for report, asked in link.answers():
                self._hear(link, report)
                if report.failure:
                    raise type(report.failure)(f"{link}: {report.failure}")
                if asked:
                    yield link, report, asked

    def replace_lost(self) -> list[EpisodeKey]:
        """Replace the workers that have died or hung, and list the episodes that they leave."""
        now, abandoned = time.monotonic(), list[EpisodeKey]()
        tick, self._looked = min(now - self._looked, _LONGEST_TICK), now
        for place, link in enumerate(self.links):
            self._time(link, tick)
            if link.loss:
                link.kill()
                self._count_loss(place, link)
                self.links[place] = self._hire()
                abandoned += link.open_episodes
        return abandoned

    def close(self) -> None:
        """Let the workers end their players and send their logs, then kill them."""
        links, self.links = self.links, []
        try:
            finishing = {link.finish(): link for link in links if link.started}
            for answer in wait(finishing, CLOSING_SECONDS).done:
                if not answer.exception():
                    self._hear(finishing[answer], pickle.loads(answer.result()))
        finally:
            for link in links:
                link.kill()

    def _hire(self) -> WorkerHandle:
        link = WorkerHandle(next(self._assignments), self._cpus)
        link.orders.extend(self._standing)
        link.orders.reset = False
        return link

    def _hear(self, link: WorkerHandle, report: WorkerResult) -> None:
        for level, message in report.messages:
            if self._speakers.setdefault(message, link.number) == link.number:
                logger.log(level, "%s: %s", link, message)
        for name, content in report.logs.items():
            try:
                self._log_dir.mkdir(parents=True, exist_ok=True)
                (self._log_dir / Path(name).name).write_bytes(content)
            except OSError as error:
                logger.warning("Cannot keep the log %s: %s", name, error)

    def _time(self, link: WorkerHandle, tick: float) -> None:
        before, link.silence = link.silence, link.silence + tick
        if link.node is None and before <= ROOM_SECONDS < link.silence and self._cpus:
            logger.warning(
                "%s is waiting for a node with free CPUs: it needs %d, one for each of --num-envs.",
                *(link, self._cpus),
            )
        elif link.started and not link.loss and link.silence > self._env.timeout_wait:
            link.loss = f"It sent nothing within {self._env.timeout_wait:g} s (--timeout-wait)."

    def _count_loss(self, place: int, link: WorkerHandle) -> None:
        """Warn of a lost worker, or raise if another in its place is pointless or forbidden."""
        self._losses[place] += 1
        self._false_starts[place] = 0 if link.has_played else self._false_starts[place] + 1
        limit = self._env.max_lifetime_restarts
        if self._false_starts[place] == FALSE_STARTS:
            raise GameError(
                f"{link} was lost before it could play, as were the {FALSE_STARTS - 1} that it "
                f"replaced.\n{link.loss}"
            )
        if 0 <= limit < self._losses[place]:
            raise GameError(
                f"{link} was lost, and --max-lifetime-restarts is {limit}.\n{link.loss}"
            )
        logger.warning("%s was lost. Another will start as soon as there is room.", link)
        logger.debug("%s", link.loss)


def _parcel(game: str, home: str) -> BuildArchive | None:
    """Start packing the build on the learner's node, if it is there and can travel."""
    with contextlib.suppress(GameError):  # a worker that lacks it too will say so
        if can_travel(executable := find_executable(game)):
            here = NodeAffinitySchedulingStrategy(home, soft=False)
            task = ray.remote(num_cpus=0, num_returns=2, scheduling_strategy=here)(pack_build)
            return BuildArchive(*task.remote(executable))
    return None
