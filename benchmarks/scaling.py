"""Check that speed and memory hold up under strain. It takes about seven minutes.

    python benchmarks/scaling.py
    python benchmarks/scaling.py long-runs observers

Each run has a process of its own. The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import io
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest import mock

import psutil
from bounds import player_limit
from churn import Churn
from published import in_subprocess, print_table
from runner import Game, Job, every_brain, free_ports, scene_settings, verdict
from versus_mlagents import ROWS

from trainers import api
from trainers.cli.main import main as command_line
from trainers.envs.standin.executable import write_player
from trainers.errors import BrainyardError
from trainers.events import Event, Updated
from trainers.runs.console import ConsoleView
from trainers.runs.early_stop import EarlyStop
from trainers.runs.record import Recorder
from trainers.runs.summaries import Summaries
from trainers.settings.dump import dump_settings
from trainers.settings.run import RunSettings

KEPT_RATE = 0.9
LINEAR = 11  # ten times, and a tenth for noise
FLAT = 0.1
OBSERVERS_SHARE = 0.03


class Finding(NamedTuple):
    """A line of the table."""

    check: str
    measured: str
    target: str
    met: bool


class Load(NamedTuple):
    """A run on `Churn`. In inference it lasts for the sum of the steps."""

    steps: Mapping[str, int]  # by behavior
    agents: int = 50
    buffer: int = 4096
    lifetime: float = 50
    vanishing: float = 0.0
    inference: bool = False

    def settings(self, results: Path) -> RunSettings:
        """Give a small network's settings. Inference plays the last run trained in `results`."""
        brain = {
            "hyperparameters": {"batch_size": 256, "buffer_size": self.buffer},
            "network_settings": {"hidden_units": 64},
            "summary_freq": 10_000,
        }
        mode = "inference" if self.inference else "force"
        return RunSettings.model_validate(
            {
                "behaviors": {name: brain | {"max_steps": n} for name, n in self.steps.items()},
                "env_settings": {"seed": 1},
                "checkpoint_settings": {"results_dir": str(results), mode: True},
            }
        )


class Usage(NamedTuple):
    """What a load took."""

    peak: float  # MB resident
    final: float  # the same, at the last event
    ids: int
    updates: list[tuple[float, int]]  # the time of each, and the decisions made by then

    @property
    def seconds_per_decision(self) -> float:
        """Measure from the first update to the last, which leaves out start-up and compiling."""
        if len(self.updates) < 2:
            raise BrainyardError("The run was too short for two updates. Raise --length.")
        (start, before), *_, (end, after) = self.updates
        return (end - start) / (after - before)


@contextlib.contextmanager
def sampled_memory() -> Iterator[list[float]]:
    """Give a list that grows with readings of this process's resident megabytes."""
    readings, done, process = [], threading.Event(), psutil.Process()

    def sample() -> None:
        while not done.is_set():
            readings.append(process.memory_info().rss / 1e6)
            done.wait(0.05)

    threading.Thread(target=sample).start()
    try:
        yield readings
    finally:
        done.set()


def bear(load: Load, results: Path) -> Usage:
    """Run a load in this process."""
    game = Churn(list(load.steps), load.agents, load.lifetime, load.vanishing)
    updates, final = [], 0.0

    def watch(event: Event, control: api.Control) -> None:
        nonlocal final
        final = readings[-1]
        if isinstance(event, Updated):
            updates.append((time.perf_counter(), game.decisions))
        if load.inference and game.decisions >= sum(load.steps.values()):
            control.stop()

    with sampled_memory() as readings:
        run = api.play if load.inference else api.train
        run(load.settings(results), env=game, callbacks=[watch])
    return Usage(max(readings), final, game.ids_used, updates)


def slow_player(length: float, results: Path) -> Iterator[Finding]:
    """Compare seven players' rates with and without a slow eighth."""
    steps = every_brain("max_steps", int(50_000 * length))
    settings = scene_settings("balance", steps, every_brain("threaded", True))
    rates = []
    for slowness in ((), ("--slow-player", "0", "--slow-ms", "400")):
        game = Game("balance", players=8, options=("--sleep-ms", "20", *slowness))
        paces = Job(game, settings, seed=1).result(results).paces
        rates.append([pace.decisions / (pace.last - pace.first) for pace in paces])
    before, after = (fmean(each[1:]) for each in rates)
    yield Finding(
        "Seven players, when the eighth sleeps 20 times as long",
        f"{before:,.0f} to {after:,.0f} decisions a second each ({after / before:.0%}); "
        f"the eighth makes {rates[1][0]:,.0f}",
        f"at least {KEPT_RATE:.0%}",
        after >= KEPT_RATE * before,
    )


def limits(length: float, results: Path) -> Iterator[Finding]:
    """Compare threaded runs of half a minute with the same players answered by stored bytes."""
    steps = int(150_000 * length)
    settings = scene_settings(
        "balance", every_brain("max_steps", steps), every_brain("threaded", True)
    )
    for row in (row for row in ROWS.values() if row.of_limit):
        ours = Job(row.game, settings, seed=1).result(results).rate
        limit = player_limit(row.game, row.steps, results / f"limit-{row.game.players}").rate
        yield Finding(
            f"{row.title}, against the limit",
            f"{ours:,.0f} of {limit:,.0f} decisions a second ({ours / limit:.0%})",
            f"at least {row.of_limit:.0%}",
            ours >= row.of_limit * limit,
        )


def growth(length: float, results: Path) -> Iterator[Finding]:
    """Compare a run with ones that have ten times the agents, and ten times the buffer."""
    base = Load({"Brain": int(250_000 * length)}, agents=100, buffer=max(int(4096 * length), 256))
    small = in_subprocess(bear, base, results)
    for key, unit in (("agents", "step of the game"), ("buffer", "buffer")):
        size = getattr(base, key)
        large = in_subprocess(bear, base._replace(**{key: 10 * size}), results)
        check = f"{key.capitalize()} from {size:,} to {10 * size:,}"
        before, after = small.seconds_per_decision * size, large.seconds_per_decision * 10 * size
        yield Finding(
            f"{check}: time per {unit}",
            f"{1000 * before:,.1f} to {1000 * after:,.1f} ms ({after / before:.1f}x)",
            f"at most {LINEAR}x",
            after <= LINEAR * before,
        )
        yield Finding(
            f"{check}: peak memory",
            f"{small.peak:,.0f} to {large.peak:,.0f} MB ({large.peak / small.peak:.2f}x)",
            f"at most {LINEAR}x",
            large.peak <= LINEAR * small.peak,
        )


def long_runs(length: float, results: Path) -> Iterator[Finding]:
    """Compare the memory of runs with that of ones ten times as long."""
    cases: dict[str, Callable[[int], Load]] = {
        "Short-lived ids, a tenth vanishing": lambda n: Load(
            {"Brain": n}, lifetime=5, vanishing=0.1
        ),
        "Inference on the same": lambda n: Load(
            {"Brain": n}, lifetime=5, vanishing=0.1, inference=True
        ),
        "One brain finished, one training": lambda n: Load({"Done": 1000, "Brain": n}),
    }
    steps = int(50_000 * length)
    for check, load in cases.items():
        short, long = (in_subprocess(bear, load(n), results) for n in (steps, 10 * steps))
        yield Finding(
            f"{check}: {steps:,} to {10 * steps:,} steps ({long.ids:,} ids)",
            f"{short.peak:,.0f} to {long.peak:,.0f} MB at the peak, "
            f"{short.final:,.0f} to {long.final:,.0f} at the end",
            f"within {FLAT:.0%}",
            max(long.peak / short.peak, long.final / short.final) <= 1 + FLAT,
        )


class Terminal(io.StringIO):
    """Makes the console draw its live table, which is the costlier of its two forms."""

    def isatty(self) -> bool:
        """Claim to be a terminal."""
        return True


def observer_shares(words: list[str]) -> dict[str, float]:
    """Run a command line, and give each observer's share of the time from first event to last."""
    seconds: dict[str, float] = defaultdict(float)
    first = last = 0.0

    def timed(observe: Callable[[object, Event], None]) -> Callable[[object, Event], None]:
        def call(observer: object, event: Event) -> None:
            nonlocal first, last
            start = time.perf_counter()
            observe(observer, event)
            first, last = first or start, time.perf_counter()
            seconds[type(observer).__name__] += last - start

        return call

    os.environ["TERM"] = "xterm-256color"
    with contextlib.ExitStack() as stack:
        for kind in (Summaries, ConsoleView, Recorder, EarlyStop):
            stack.enter_context(mock.patch.object(kind, "__call__", timed(kind.__call__)))
        stack.enter_context(contextlib.redirect_stdout(Terminal()))
        command_line(words)
    return {name: total / (last - first) for name, total in seconds.items()}


def observers(length: float, results: Path) -> Iterator[Finding]:
    """Time the observers of two real runs, one of them with pictures in its summaries."""
    for scene, steps in (("balance", 150_000), ("gridworld", 60_000)):
        config, player = results / f"{scene}.yaml", write_player(results / "Player", scene)
        settings = scene_settings(scene, every_brain("max_steps", int(steps * length)))
        config.write_text(dump_settings(settings), encoding="utf-8")
        words = [str(config), f"--env={player}", f"--base-port={free_ports(1)[0]}", "--seed=1"]
        shares = in_subprocess(observer_shares, [*words, f"--results-dir={results}", "--force"])
        total = sum(shares.values())
        yield Finding(
            f"Observers' share of a run of `{scene}`",
            f"{total:.1%} ({', '.join(f'{name} {share:.1%}' for name, share in shares.items())})",
            f"under {OBSERVERS_SHARE:.0%}",
            total < OBSERVERS_SHARE,
        )


CHECKS = {
    "slow-player": slow_player,
    "limits": limits,
    "growth": growth,
    "long-runs": long_runs,
    "observers": observers,
}


def main() -> None:
    """Run the chosen checks and print their table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", default=CHECKS, help=f"any of {', '.join(CHECKS)}")
    parser.add_argument("--length", type=float, default=1.0, help="scales every run's steps")
    options = parser.parse_args()
    if unknown := [name for name in options.checks if name not in CHECKS]:
        parser.error(f"unknown check {', '.join(unknown)}; choose from {', '.join(CHECKS)}")

    findings = []
    try:
        for name in options.checks:
            with tempfile.TemporaryDirectory() as results:
                for finding in CHECKS[name](options.length, Path(results)):
                    print(f"{finding.check}: {finding.measured}", file=sys.stderr)
                    findings.append(finding)
    except BrainyardError as error:
        sys.exit(str(error))
    rows = [[*cells, verdict(met)] for *cells, met in findings]
    print_table(["Check", "Measured", "Target", "Met"], rows)
    sys.exit(0 if all(finding.met for finding in findings) else 1)


if __name__ == "__main__":
    main()
