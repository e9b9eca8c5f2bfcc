"""SAC's replay buffer: a preallocated ring of steps."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import psutil

from trainers.algorithms.batch import OpenEpisodes, Transitions
from trainers.errors import SettingsError
from trainers.networks.body import sensor_name
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array, BehaviorSpec

logger = logging.getLogger(__name__)

PREFIX = "replay_1/"  # a new layout needs a new number
GIB = 2**30


class ReplaySample(NamedTuple):
    """B sequences of T steps. One that its episode cuts short repeats the last observation."""

    observations: Sequence[Array]  # per sensor, [B, T + 1, *shape], raw
    memory: Array  # [B, M], the actor's before each sequence
    masks: Array  # [B, T, choices]
    continuous: Array  # [B, T, continuous], as sampled
    discrete: Array  # [B, T, branches]
    rewards: Array  # [B, T]
    ended: Array  # [B, T], true for a terminal step
    loss_mask: Array  # [B, T], false for padding

    def transitions(self, chosen: Array) -> Transitions:
        """Return the transitions for which `chosen` [B, T] is true."""
        count, length = chosen.shape
        tables = [each.reshape(count * (length + 1), *each.shape[2:]) for each in self.observations]
        steps = np.flatnonzero(chosen)
        rows = steps + steps // length
        columns = (self.continuous, self.discrete, self.ended, self.rewards)
        return Transitions(tables, rows, rows + 1, *(column[chosen] for column in columns))


class ReplayBuffer:
    """Keeps the latest observations, each once, with the action taken on it.

    A row's `ahead` says how many rows later the next observation is, or 0 if it has no action.
    That observation is never the older of the two, so overwriting the oldest row breaks no step.
    `state_dict` holds the newest rows that fit in `saved_bytes`.
    """

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        memory_size: int,
        size: int,
        saved_bytes: int | None = None,
    ) -> None:
        self._behavior, self._capacity = behavior, size + 1
        self._sensors = [sensor_name(index) for index in range(len(spec.observations))]
        sensors, actions = zip(self._sensors, spec.observations, strict=True), spec.actions
        layout: dict[str, tuple[tuple[int, ...], str]] = {
            **{name: (sensor.shape, sensor.dtype) for name, sensor in sensors},
            "memory": ((memory_size,), "float32"),
            "masks": ((sum(actions.branches),), "bool"),
            "continuous": ((actions.continuous,), "float32"),
            "discrete": ((len(actions.branches),), "int32"),
            "rewards": ((), "float32"),
            "ended": ((), "bool"),
            "ahead": ((), "int32"),
            "place": ((), "int32"),  # the step's index in its trajectory
        }
        row = sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in layout.values())
        _check_fits(behavior, size, row)
        self._columns = {
            name: np.zeros((self._capacity, *shape), kind) for name, (shape, kind) in layout.items()
        }
        self.steps = 0  # ever added
        self._written = 0  # rows, likewise
        self._pending = OpenEpisodes[int]()  # by episode, the row with no action yet
        self._saved_rows = saved_bytes // row if saved_bytes else self._capacity
        self.window = self._capacity  # only this many of the newest rows are sampled

    def add(self, trajectory: Trajectory) -> None:
        """Store a trajectory over the oldest rows."""
        steps, episode = trajectory.steps, trajectory.origin.episode
        pending = self._pending.pop(episode, None)
        if pending is not None and self._continues(pending, trajectory):
            numbers = np.arange(self._written - 1, self._written + steps)
            numbers[0] = pending
        else:
            numbers = np.arange(self._written, self._written + steps + 1)
        indices = np.arange(steps)
        fields = {
            "memory": trajectory.memory,
            "masks": trajectory.masks,
            "continuous": trajectory.continuous,
            "discrete": trajectory.discrete,
            "rewards": trajectory.total_rewards,
            "ended": (indices == steps - 1) & (trajectory.ending == "terminal"),
            "ahead": numbers[1:] - numbers[:-1],
            "place": indices,
        }
        rows = numbers % self._capacity
        for name, values in fields.items():
            self._columns[name][rows[:-1]] = values
        for name, values in zip(self._sensors, trajectory.observations, strict=True):
            self._columns[name][rows] = values
        self._columns["ahead"][rows[-1]] = 0
        self.steps, self._written = self.steps + steps, int(numbers[-1]) + 1
        if trajectory.ending == "horizon":
            self._pending[episode] = self._written - 1

    def sample(
        self, count: int, length: int, rng: np.random.Generator, lookahead: int = 0
    ) -> ReplaySample:
        """Draw sequences, which begin every `length` steps from the start of a trajectory.

        Each is followed by `lookahead` more steps.
        """
        columns, starts = self._columns, np.zeros(0, np.int64)
        stored = min(self._written, self._capacity)
        while len(starts) < count:
            drawn = rng.integers(min(stored, self.window), size=count * length)
            if self.window < stored:
                drawn = (self._written - 1 - drawn) % self._capacity
            begins = (columns["ahead"][drawn] > 0) & (columns["place"][drawn] % length == 0)
            starts = np.append(starts, drawn[begins])
        return self.read(starts[:count], length + lookahead)

    def read(self, starts: Array, length: int) -> ReplaySample:
        """Return the sequences that begin at the rows `starts` [B]."""
        columns, chain = self._columns, [starts]
        for _ in range(length):
            chain.append((chain[-1] + columns["ahead"][chain[-1]]) % self._capacity)
        rows = np.stack(chain, 1)
        fields = ("masks", "continuous", "discrete", "rewards", "ended")
        return ReplaySample(
            observations=[columns[name].take(rows, axis=0) for name in self._sensors],
            memory=columns["memory"].take(starts, axis=0),
            loss_mask=columns["ahead"][rows[:, :-1]] > 0,
            **{name: columns[name].take(rows[:, :-1], axis=0) for name in fields},
        )

    def state_dict(self) -> dict[str, Array]:
        """Return views of the rows in use, valid only until the next `add`."""
        rows: slice | Array = slice(self._written)
        written = self._written
        if self._saved_rows < min(written, self._capacity):
            rows = np.arange(written - self._saved_rows, written) % self._capacity
            written = self._saved_rows
        used = {PREFIX + name: column[rows] for name, column in self._columns.items()}
        return used | {f"{PREFIX}counts": np.array([self.steps, written])}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore the buffer, or as many of its newest rows as there is room for."""
        if any(arrays[PREFIX + name].dtype != own.dtype for name, own in self._columns.items()):
            logger.warning(
                "%s: the observations' data type has changed (image compression?), so the saved "
                "replay buffer is not used.",
                self._behavior,
            )
            return
        self.steps, written = arrays[f"{PREFIX}counts"].tolist()
        saved = len(arrays[f"{PREFIX}ahead"])
        self._written = min(saved, self._capacity)
        rows = np.arange(written - self._written, written) % max(saved, 1)
        for name, column in self._columns.items():
            # Any mode but the default writes straight to `out`, with no copy in between.
            arrays[PREFIX + name].take(rows, axis=0, out=column[: self._written], mode="clip")
        self._pending.clear()

    def _continues(self, number: int, trajectory: Trajectory) -> bool:
        """Return whether a row holds the trajectory's first observation and survives the add."""
        firsts = zip(self._sensors, trajectory.observations, strict=True)
        return number + self._capacity >= self._written + trajectory.steps and all(
            np.array_equal(self._columns[name][number % self._capacity], values[0])
            for name, values in firsts
        )


def _check_fits(behavior: str, size: int, row_bytes: int) -> None:
    needed, memory = size * row_bytes, psutil.virtual_memory()
    problem = f"a buffer_size of {size:,} needs {needed / GIB:,.1f} GiB"
    if needed > memory.total:
        raise SettingsError(
            f"{problem}, and this machine has {memory.total / GIB:,.1f} GiB of memory. "
            f"Lower it: {GIB // row_bytes:,} steps take 1 GiB."
        )
    if needed > memory.available:
        logger.warning("%s: %s, and %.1f GiB is free.", behavior, problem, memory.available / GIB)
