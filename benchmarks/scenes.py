"""Count the steps until each built-in scene reaches its good score, with auto and when tuned.

Auto is told only of a scene's memory, self-play, POCA and curriculum, and gets twice the steps of
the tuned config in benchmarks/configs; sac-auto is the same with SAC. A run ends once every
behavior's last 100 training episodes (or one for each agent, if that is more) have averaged the
good score in the last lesson. In self-play, the exported model must earn that score against the
scene's script. Steps are all the decisions made in the game, by every behavior and team.
"""

import argparse
import itertools
import math
import time
from collections import defaultdict, deque
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml

from benchmarks import harness
from benchmarks.in_process import SELF_PLAY_AGENTS, CountingEnvironment, score_model, train
from trainers import api
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scores import measure_scores
from trainers.events import Event, Played, Saved

SELF_PLAY_INTERVAL = 2000  # steps between scores of the exported model


class Task(NamedTuple):
    """A scene, perhaps changed in a way that should not matter to auto."""

    scene: str
    agents: int | None = None
    reward_scale: float = 1
    max_steps: int | None = None  # where one episode of every agent is much of the usual limit


SCENES = "balance", "dungeon", "gridworld", "hallway", "reacher", "tennis", "wall-jump"
TASKS = {name: Task(name) for name in SCENES} | {
    "balance-1": Task("balance", agents=1),
    "balance-256": Task("balance", agents=256, max_steps=500_000),
    "balance-2000": Task("balance", agents=2000, max_steps=2_000_000),
    "balance-x1e-5": Task("balance", reward_scale=1e-5),
    "balance-x1e5": Task("balance", reward_scale=1e5),
}


class Run(harness.Measurement):
    """How far a run went, and each behavior's score when it reached the good one or ended."""

    length: float
    solved: bool
    steps: int
    scores: dict[str, float]
    seconds: float


@cache
def good_scores(scene: str) -> dict[str, float]:
    """Return each behavior's good score."""
    return {behavior: scores.good for behavior, scores in measure_scores(scene).items()}


class Judge:
    """Stops a run once every behavior has reached its good score."""

    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._seed, self._stage = task, seed, 0
        self._self_play = any(load_scene(task.scene).teams)
        self._window = max(harness.WINDOW, task.agents or 0)
        self._rewards: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=self._window))
        self._unsolved = dict(good_scores(task.scene))
        self.scores: dict[str, float] = {}
        self.solved_at: int | None = None

    def __call__(self, event: Event, control: api.Control, decisions: int) -> None:
        """Take in an event."""
        if self._self_play and isinstance(event, Saved):
            for name in self._unsolved:
                model = event.models[name]
                self.scores[name] = score_model(
                    model, self._task.scene, self._seed, SELF_PLAY_AGENTS
                )
        elif not self._self_play and isinstance(event, Played) and event.episodes:
            self._count(event)
        for name, good in list(self._unsolved.items()):
            if self.scores.get(name, -math.inf) >= good:
                del self._unsolved[name]
        if not self._unsolved and self.solved_at is None:
            self.solved_at = decisions
            control.stop("the good score is reached")

    def _count(self, event: Played) -> None:
        if any(gate.lesson < gate.lesson_count - 1 for gate in event.gates()):
            return
        for episode in event.episodes:
            if episode.stage > self._stage:  # the earlier ones began in an easier lesson
                self._stage = episode.stage
                self._rewards.clear()
            if episode.stage == self._stage:
                self._rewards[episode.behavior].append(episode.reward + episode.group_reward)
        for name in self._unsolved:
            if len(self._rewards[name]) == self._window:
                self.scores[name] = fmean(self._rewards[name]) / self._task.reward_scale


def automatic(tuned: dict[str, Any]) -> dict[str, Any]:
    """Return auto's section for a behavior, with what is particular to it in the tuned one."""
    section = {"hyperparameters": "auto", "max_steps": 2 * tuned["max_steps"]}
    section |= {key: tuned[key] for key in ("trainer_type", "self_play") if key in tuned}
    if memory := tuned["network_settings"].get("memory"):
        section["network_settings"] = {"memory": memory}
    return section


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, ["auto", "tuned", "sac-auto"], seeds=5)
    parser.set_defaults(settings=["auto", "tuned"])
    parser.add_argument("--length", type=harness.positive, default=1, help="scales max_steps")


def measure(task: Task, setting: str, seed: int, length: float, folder: Path) -> dict[str, object]:
    """Train once."""
    behaviors = yaml.safe_load((harness.CONFIGS / f"{task.scene}.yaml").read_bytes())["behaviors"]
    for name, section in behaviors.items():
        section["max_steps"] = math.ceil((task.max_steps or section["max_steps"]) * length)
        if setting != "tuned":
            behaviors[name] = section = automatic(section)
        if setting == "sac-auto":
            section["trainer_type"] = "sac"
        if "self_play" in section:
            section["checkpoint_interval"] = SELF_PLAY_INTERVAL
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump({"behaviors": behaviors}), encoding="utf-8")
    settings = harness.scene_settings(task.scene, config)

    scene = SceneEnvironment(task.scene, seed, agents=task.agents)
    env, judge = CountingEnvironment(scene, task.reward_scale), Judge(task, seed)
    started = time.monotonic()
    steps = train(settings, folder, judge, env, env_path=task.scene, seed=seed)
    return {
        "solved": judge.solved_at is not None,
        "steps": judge.solved_at or steps,
        "scores": judge.scores,
        "seconds": time.monotonic() - started,
    }


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, a seed at a time, and print the table."""
    results = harness.Results(options, Run)
    for seed, task, setting in itertools.product(options.seeds, options.tasks, options.settings):
        if setting != "tuned" or task in SCENES:
            once = partial(measure, TASKS[task], setting, seed, options.length)
            results.ensure(once, task=task, setting=setting, seed=seed, length=options.length)

    groups, rows = results.grouped("length", "task", "setting"), []
    for (length, task, setting), runs in groups.items():
        solved, mean = sum(run.solved for run in runs), mean_steps(runs)
        tuned = mean_steps(groups.get((length, task, "tuned"), []))
        cells = [
            f"{solved} of {len(runs)}",
            f"{mean:,.0f}" if solved == len(runs) else "",
            "; ".join(f"{run.seed}: {outcome(run)}" for run in runs),
            f"{fmean(run.seconds for run in runs):.0f}",
            (solved == len(runs) and mean <= tuned) if setting == "auto" else "",
        ]
        rows.append([task if length == 1 else f"{task}, length {length:g}", setting, *cells])
    header = ["Scene", "Setting", "Solved", "Mean steps", "By seed", "Seconds"]
    met = harness.print_table([*header, "All solved, no later than tuned"], rows)
    return met and not results.failures


def mean_steps(runs: list[Run]) -> float:
    """Return the mean steps to the good score, which is infinite with no runs or a miss."""
    return fmean([run.steps if run.solved else math.inf for run in runs] or [math.inf])


def outcome(run: Run) -> str:
    """Format a run's steps, with its last scores if it missed."""
    scores = " and ".join(f"{score:.2f}" for score in run.scores.values()) or "no score"
    return f"{run.steps:,}" if run.solved else f"over {run.steps:,} ({scores})"
