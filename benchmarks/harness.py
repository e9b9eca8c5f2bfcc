"""What the benchmarks share: options, configs, the results file and tables."""

import argparse
import math
import os
import random
import shlex
import shutil
import socket
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from trainers import api
from trainers.envs.standin.executable import write_player
from trainers.errors import BrainyardError
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "benchmarks" / "configs"
WINDOW = 100  # episodes in a mean reward


class Measurement(BaseModel, ser_json_inf_nan="constants"):
    """One finished run, which is one line of a results file."""

    task: str
    setting: str
    seed: int


Row = TypeVar("Row", bound=Measurement)


class Results(Generic[Row]):
    """A JSON-lines file of finished runs. Several processes may append to it at once."""

    def __init__(self, options: argparse.Namespace, kind: type[Row]) -> None:
        self._path, self._kind, self._read_only = options.results, kind, options.report
        self.failures = 0

    def read(self) -> list[Row]:
        """Return every stored run, in the order of the seeds."""
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        try:
            return sorted(map(self._kind.model_validate_json, lines), key=lambda row: row.seed)
        except ValidationError as error:
            raise BrainyardError(f"{self._path} is not this benchmark's file: {error}") from error

    def grouped(self, *fields: str) -> dict[tuple[Any, ...], list[Row]]:
        """Return the stored runs by their values of these fields, in sorted order."""
        groups = defaultdict(list)
        for row in self.read():
            groups[tuple(getattr(row, field) for field in fields)].append(row)
        return dict(sorted(groups.items()))

    def ensure(self, measure: Callable[[Path], Mapping[str, object]], **key: object) -> None:
        """Append `key` and `measure(scratch folder)`, unless a run with that key is stored.

        A run that fails is reported and counted, and does not stop the others.
        """
        if self._read_only or tuple(key.values()) in self.grouped(*key):
            return
        name, started = ", ".join(f"{k} {v}" for k, v in key.items()), time.monotonic()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix="brainyard-benchmark-") as folder:
                row = self._kind.model_validate({**key, **measure(Path(folder))})
        except Exception as error:
            self.failures += 1
            detail = error if isinstance(error, BrainyardError) else traceback.format_exc()
            print(f"{name}: FAILED: {detail}", file=sys.stderr)
            return
        with self._path.open("ab", buffering=0) as file:
            file.write(f"{row.model_dump_json()}\n".encode())
        print(f"{name}: done in {time.monotonic() - started:.0f} s", file=sys.stderr)


def add_run_options(
    parser: argparse.ArgumentParser, tasks: Iterable[str], settings: Iterable[str], seeds: int
) -> None:
    """Add the options that choose runs, and those of their results file."""
    add = parser.add_argument
    for flag, names in ("--tasks", list(tasks)), ("--settings", list(settings)):
        if names:
            add(flag, nargs="+", choices=names, default=names, metavar="X", help=", ".join(names))
    add("--seeds", nargs="+", type=int, default=range(1, seeds + 1), help=f"default: 1 to {seeds}")
    add_results_options(parser)


def add_results_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `Results` reads."""
    add, name = parser.add_argument, parser.prog.split()[-1]
    add(
        "--results",
        type=Path,
        default=ROOT / "results" / "benchmarks" / f"{name}.jsonl",
        metavar="FILE",
        help="runs in it are skipped, so name a new one after changing the code (%(default)s)",
    )
    add("--report", action="store_true", help="run nothing, and report what the file holds")


def positive(text: str) -> float:
    """Parse an option's finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    """Parse an option's whole number above 0, which may be written as 5e4."""
    return math.ceil(positive(text))


def executable(text: str) -> Path:
    """Parse an option's program, given by its path or on PATH."""
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable")
    return Path(os.path.abspath(found))  # noqa: PTH100 (a virtual environment's link must stay)


def scene_settings(scene: str, config: Path, *overrides: Override) -> RunSettings:
    """Load a config, with the scene's curriculum if it has one."""
    lessons = ROOT / "curricula" / scene
    curriculum = lessons if lessons.exists() else None
    return api.load_settings(config, curriculum=curriculum, overrides=overrides)


def every_behavior(key: str, value: object) -> Override:
    """Return an override of a dotted key in every behavior."""
    return Override(("behaviors", "*", *key.split(".")), value)


def stand_in(folder: Path, game: str, *options: str) -> Path:
    """Write a stand-in player, which also finds the packages on this process's PYTHONPATH."""
    player = write_player(folder / "Player", game, *options)
    if (extra := os.environ.get("PYTHONPATH")) and os.name == "posix":
        text = player.read_text(encoding="utf-8")
        text = text.replace("\nexec ", f'\nPYTHONPATH="$PYTHONPATH":{shlex.quote(extra)}\nexec ')
        player.write_text(text, encoding="utf-8")
    return player


def free_ports(number: int = 1) -> int:
    """Return the first of some consecutive free loopback ports, below the ephemeral range."""
    while True:
        first = random.randrange(20_000, 30_000)
        with suppress(OSError):
            for port in range(first, first + number):
                socket.create_server(("127.0.0.1", port)).close()
            return first


def spread(values: Iterable[float], form: str) -> str:
    """Format a mean over seeds, with the standard deviation if there is one."""
    found = list(values)
    varies = len(found) > 1 and all(map(math.isfinite, found))
    return f"{fmean(found):{form}}" + (f" ± {stdev(found):{form}}" if varies else "")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> bool:
    """Print a Markdown table. Boolean cells are targets: return whether all were met."""
    for row in (header, ["---"] * len(header), *rows):
        cells = ("yes" if cell is True else "**no**" if cell is False else cell for cell in row)
        print(f"| {' | '.join(map(str, cells))} |")
    print()
    return not any(cell is False for row in rows for cell in row)
