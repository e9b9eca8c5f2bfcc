"""Check that speed and memory hold up under strain. Each run has a process of its own."""

import argparse
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil

from benchmarks import harness
from benchmarks.churn import Churn
from benchmarks.launch import Game, launch
from trainers import api
from trainers.errors import BrainyardError
from trainers.events import Event, Updated
from trainers.settings.dump import dump_settings
from trainers.settings.run import RunSettings

KEPT_RATE = 0.9
LINEAR = 11  # ten times, and a tenth for noise
FLAT = 0.1

Finding = tuple[str, str, str, bool]  # the check, what was measured, the target, and if it is met


class Load(NamedTuple):
    """A run on `Churn`. In inference it lasts for the sum of the steps."""

    steps: Mapping[str, int]  # by behavior
    agents: int = 50
    buffer: int = 4096
    lifetime: float = 50
    vanishing: float = 0.0
    inference: bool = False

    def settings(self, results: Path) -> RunSettings:
        """Return a small network's settings. Inference plays the last run trained in `results`."""
        section = {
            "hyperparameters": {"batch_size": 256, "buffer_size": self.buffer},
            "network_settings": {"hidden_units": 64},
            "summary_freq": 10_000,
        }
        mode = "inference" if self.inference else "force"
        return RunSettings.model_validate(
            {
                "behaviors": {name: section | {"max_steps": n} for name, n in self.steps.items()},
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
        """The pace from the first update to the last, which leaves out start-up and compiling."""
        if len(self.updates) < 2:
            raise BrainyardError("The run was too short for two updates. Raise --length.")
        (start, before), *_, (end, after) = self.updates
        return (end - start) / (after - before)


def measure_here(load: Load, results: Path) -> Usage:
    """Run a load in this process."""
    game = Churn(list(load.steps), load.agents, load.lifetime, load.vanishing)
    updates, readings, final, process = [], [0.0], 0.0, psutil.Process()

    def sample() -> None:
        while True:
            readings.append(process.memory_info().rss / 1e6)
            time.sleep(0.05)

    def watch(event: Event, control: api.Control) -> None:
        nonlocal final
        final = readings[-1]
        if isinstance(event, Updated):
            updates.append((time.perf_counter(), game.decisions))
        if load.inference and game.decisions >= sum(load.steps.values()):
            control.stop()

    threading.Thread(target=sample, daemon=True).start()
    (api.play if load.inference else api.train)(load.settings(results), env=game, callbacks=[watch])
    return Usage(max(readings), final, game.ids_used, updates)


def measure(load: Load, results: Path) -> Usage:
    """Run a load in a fresh interpreter."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure_here, load, results).result()


def slow_player(length: float, results: Path) -> Iterator[Finding]:
    """Compare seven players' rates with and without a slow eighth."""
    changes = {"max_steps": int(50_000 * length), "threaded": True}
    overrides = [harness.every_behavior(*change) for change in changes.items()]
    config = dump_settings(api.load_settings(harness.CONFIGS / "balance.yaml", overrides=overrides))
    rates: list[list[float]] = []
    for slowness in ((), ("--slow-player", "0", "--slow-ms", "400")):
        game = Game("balance", ("--sleep-ms", "20", *slowness), players=8)
        paces = launch(game, config, 1, results / str(len(rates))).paces
        rates.append([pace.decisions / (pace.last - pace.first) for pace in paces])
    before, after = (fmean(each[1:]) for each in rates)
    yield (
        "Seven players, when the eighth sleeps 20 times as long",
        f"{before:,.0f} to {after:,.0f} decisions a second each ({after / before:.0%}); "
        f"the eighth makes {rates[1][0]:,.0f}",
        f"at least {KEPT_RATE:.0%}",
        after >= KEPT_RATE * before,
    )


def growth(length: float, results: Path) -> Iterator[Finding]:
    """Compare a run with ones that have ten times the agents, and ten times the buffer."""
    base = Load({"Agent": int(250_000 * length)}, agents=100, buffer=max(int(4096 * length), 256))
    small = measure(base, results)
    for key, unit in (("agents", "step of the game"), ("buffer", "buffer")):
        size = getattr(base, key)
        large = measure(base._replace(**{key: 10 * size}), results)
        check = f"{key.capitalize()} from {size:,} to {10 * size:,}"
        before, after = small.seconds_per_decision * size, large.seconds_per_decision * 10 * size
        yield (
            f"{check}: time per {unit}",
            f"{1000 * before:,.1f} to {1000 * after:,.1f} ms ({after / before:.1f}x)",
            f"at most {LINEAR}x",
            after <= LINEAR * before,
        )
        yield (
            f"{check}: peak memory",
            f"{small.peak:,.0f} to {large.peak:,.0f} MB ({large.peak / small.peak:.2f}x)",
            f"at most {LINEAR}x",
            large.peak <= LINEAR * small.peak,
        )


def long_runs(length: float, results: Path) -> Iterator[Finding]:
    """Compare the memory of runs with that of ones ten times as long."""
    churning = Load({}, lifetime=5, vanishing=0.1)
    cases = {
        "Short-lived ids, a tenth vanishing": churning,
        "Inference on the same": churning._replace(inference=True),
        "One behavior finished, one training": Load({"Done": 1000}),
    }
    steps = int(50_000 * length)
    for check, load in cases.items():
        loads = (load._replace(steps={**load.steps, "Agent": n}) for n in (steps, 10 * steps))
        short, long = (measure(each, results) for each in loads)
        yield (
            f"{check}: {steps:,} to {10 * steps:,} steps ({long.ids:,} ids)",
            f"{short.peak:,.0f} to {long.peak:,.0f} MB at the peak, "
            f"{short.final:,.0f} to {long.final:,.0f} at the end",
            f"within {FLAT:.0%}",
            max(long.peak / short.peak, long.final / short.final) <= 1 + FLAT,
        )


CHECKS = {"slow-player": slow_player, "growth": growth, "long-runs": long_runs}


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("--tasks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--length", type=harness.positive, default=1, help="scales the steps")


def run(options: argparse.Namespace) -> bool:
    """Run the chosen checks, and print their table."""
    findings: list[Finding] = []
    for name in options.tasks:
        with tempfile.TemporaryDirectory() as results:
            findings += CHECKS[name](options.length, Path(results))
    return harness.print_table(["Check", "Measured", "Target", "Met"], findings)
