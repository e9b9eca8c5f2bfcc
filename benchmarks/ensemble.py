"""Measure the steps and the wall time to a target, for the model ensemble, PPO and SAC.

The exported policy is scored after each update, on episodes of its own, and a run ends at the
first score that reaches the target. The clock stops for saving and for scoring.
"""

import argparse
import importlib
import itertools
import math
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.in_process import score_model, train
from trainers import api
from trainers.events import Event, Played, Saved, Updated


class Setting(NamedTuple):
    """A config, the steps between scores of its policy, and changes to its behavior."""

    config: str
    interval: int
    changes: Mapping[str, object]

    def tuned(self, **hyperparameters: object) -> "Setting":
        """Return a copy with other hyperparameters."""
        changes = {f"hyperparameters.{key}": value for key, value in hyperparameters.items()}
        return self._replace(changes={**self.changes, **changes})


class Task(NamedTuple):
    """A scene, which a stand-in player serves, or a `gym:` task."""

    game: str
    episodes: int  # in each score
    target: float
    settings: Mapping[str, Setting]
    ratios: Mapping[tuple[str, str], float]  # targets: (setting, measure) over the ensemble's
    sleep_ms: int = 0


ENSEMBLE = Setting("config/ensemble.yaml", 120, {"max_steps": 10_000})
BALANCE, PENDULUM = "benchmarks/configs/balance.yaml", "benchmarks/configs/Pendulum-v1.yaml"
SHORT_HORIZON = {"time_horizon": 32, "reward_signals.extrinsic.gamma": 0.95}
UNTUNED = {
    "ensemble": ENSEMBLE,
    "auto": Setting("benchmarks/configs/auto.yaml", 256, {"max_steps": 100_000}),
    "sac-auto": Setting("benchmarks/configs/sac-auto.yaml", 120, {"max_steps": 30_000}),
    "sac-classic": Setting("benchmarks/configs/sac-classic.yaml", 120, {"max_steps": 60_000}),
}
THROUGH_MODELS = "bptt", "deterministic_bptt", "svg", "lbfgs"
ON_BALANCE = {
    **UNTUNED,
    **{name: ENSEMBLE.tuned(policy_optimizer=name) for name in THROUGH_MODELS},
    "short-rounds": ENSEMBLE.tuned(steps_per_round=120),
    "tuned-ppo": Setting(BALANCE, 256, SHORT_HORIZON)
    .tuned(buffer_size=512, num_epoch=20, epsilon=0.3, lambd=0.9)
    .tuned(learning_rate=1e-3, learning_rate_schedule="constant"),
    # Unity's 3DBall.yaml differs from balance.yaml in these three values.
    "ppo": Setting(BALANCE, 3000, {"max_steps": 500_000}).tuned(buffer_size=12_000, lambd=0.99),
}
ON_PENDULUM = {
    **UNTUNED,
    **{name: ENSEMBLE.tuned(policy_optimizer=name) for name in ("bptt", "trpo", "vpg")},
    "one-model": ENSEMBLE.tuned(num_models=1),
    "no-vote": ENSEMBLE.tuned(stopping_rule="none"),
    "tuned-ppo": Setting(PENDULUM, 512, {"time_horizon": 64}).tuned(buffer_size=1000, num_epoch=20),
    "ppo": Setting(PENDULUM, 2048, {"max_steps": 200_000}),
}
CHEETAH = Setting("config/gym/HalfCheetah-v5-ensemble.yaml", 5000, {"max_steps": 15_000})
ON_CHEETAH = {
    "ensemble": CHEETAH,
    "one-model": CHEETAH.tuned(num_models=1),
    "no-vote": CHEETAH.tuned(stopping_rule="none"),
    "sac-auto": CHEETAH._replace(config="benchmarks/configs/sac-auto.yaml"),
}
FEWER_STEPS = {("tuned-ppo", "steps"): 5, ("ppo", "steps"): 10}
LESS_TIME = {("tuned-ppo", "seconds"): 3, ("ppo", "seconds"): 3}
TASKS = {
    "balance": Task("balance", 48, 27.17, ON_BALANCE, FEWER_STEPS),
    "slow-balance": Task("balance", 48, 27.17, ON_BALANCE, LESS_TIME, sleep_ms=50),
    "pendulum": Task("gym:Pendulum-v1", 40, -200, ON_PENDULUM, {}),
    "half-cheetah": Task("gym:HalfCheetah-v5", 5, 5000, ON_CHEETAH, {}),
}
LABELS = dict(zip(UNTUNED, ["Ensemble", "PPO, auto", "SAC, auto", "Classic SAC"], strict=True))
COLORS = {name: f"C{index}" for index, name in enumerate(UNTUNED)}


class Run(harness.Measurement):
    """For each scored policy: the decisions and wall time before it, and its score."""

    steps: list[int]
    seconds: list[float]
    scores: list[float]

    def cost(self, measure: str) -> float:
        """Return the "steps" or "seconds" to the target, or infinity."""
        reached = self.scores and self.scores[-1] >= TASKS[self.task].target
        return float(getattr(self, measure)[-1]) if reached else math.inf


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, ON_BALANCE | ON_PENDULUM, seeds=3)
    parser.add_argument("--picture", type=Path, metavar="PNG", help="draw the curves")


def measure(task: Task, setting: Setting, seed: int, folder: Path) -> Mapping[str, object]:
    """Train until the target is reached."""
    changes = {**setting.changes, "checkpoint_interval": setting.interval, "keep_checkpoints": 1}
    overrides = [harness.every_behavior(*change) for change in changes.items()]
    settings = api.load_settings(harness.ROOT / setting.config, overrides=overrides)
    game = task.game
    if not game.startswith("gym:"):
        game = str(harness.stand_in(folder, game, "--sleep-ms", str(task.sleep_ms)))
    importlib.import_module("trainers.algorithms.state")  # or the first run pays for TensorFlow
    curve: dict[str, list[float]] = {"steps": [], "seconds": [], "scores": []}
    started, saving, scoring, unscored = time.perf_counter(), 0.0, 0.0, None

    def watch(event: Event, control: api.Control, decisions: int) -> None:
        nonlocal saving, scoring, unscored
        now = time.perf_counter()
        if isinstance(event, Played):
            saving = event.seconds["saving"]
        elif isinstance(event, Updated):
            unscored = decisions, now - started - saving - scoring
        elif (
            isinstance(event, Saved)
            and unscored
            and task.target > max(curve["scores"], default=-math.inf)
        ):
            (model,) = event.models.values()
            score = score_model(model, task.game, seed, task.episodes)
            for values, value in zip(curve.values(), (*unscored, score), strict=True):
                values.append(value)
            unscored, scoring = None, scoring + time.perf_counter() - now
            if score >= task.target:
                control.stop("the target is reached")

    train(settings, folder, watch, env_path=game, seed=seed)
    return curve


def draw(tasks: Mapping[tuple[str, ...], list[Run]], path: Path) -> None:
    """Draw score against steps and, below that, against wall time."""
    figure = Figure((3.1 * len(tasks) + 0.4, 6), dpi=100, layout="constrained")
    columns, handles = figure.subplots(2, len(tasks), sharey="col", squeeze=False).T, {}
    for column, ((name,), runs) in zip(columns, tasks.items(), strict=True):
        for axes, measure in zip(column, ("steps", "seconds"), strict=True):
            for run in (run for run in runs if run.setting in COLORS):
                spent, color = getattr(run, measure), COLORS[run.setting]
                [handles[run.setting]] = axes.plot(spent, run.scores, color=color, lw=1.1)
            axes.axhline(TASKS[name].target, color="0.5", lw=1, ls=":")
            axes.set_xlabel(measure.capitalize())
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set(xscale="log", title=name)
        column[0].set_xticks([300, 1000, 3000, 10_000], ["300", "1k", "3k", "10k"])
        column[0].minorticks_off()
    labels = [LABELS[name] for name in handles]
    figure.legend(handles.values(), labels, loc="outside upper center", ncols=4, frameon=False)
    figure.supylabel("Score of the exported policy", fontsize=10)
    figure.savefig(path, format="png")


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, and print the table."""
    results = harness.Results(options, Run)
    for name, setting, seed in itertools.product(options.tasks, options.settings, options.seeds):
        if setting in TASKS[name].settings:
            once = partial(measure, TASKS[name], TASKS[name].settings[setting], seed)
            results.ensure(once, task=name, setting=setting, seed=seed)

    groups, rows = results.grouped("task", "setting"), []
    for (name, setting), runs in groups.items():
        for unit in "steps", "seconds":
            costs = [run.cost(unit) for run in runs]
            ours = [run.cost(unit) for run in groups.get((name, "ensemble"), [])]
            ratio = fmean(costs) / fmean(ours or [math.nan])
            target = TASKS[name].ratios.get((setting, unit)) if ours else None
            cells = [" / ".join(f"{cost:,.0f}" for cost in costs), f"{fmean(costs):,.0f}"]
            verdict = [target, ratio >= target] if target else ["", ""]
            last = " / ".join(f"{run.scores[-1]:,.1f}" for run in runs if run.scores)
            rows.append([name, setting, last, unit, *cells, f"{ratio:.1f}", *verdict])
    if options.picture and groups:
        draw(results.grouped("task"), options.picture)
    header = ["Task", "Setting", "Last score", "In", "By seed", "Mean", "Times the ensemble's"]
    header += ["Target", "Met"]
    return harness.print_table(header, rows) and not results.failures
