"""Train the configs in config/gym, and print their scores beside published ones.

    python benchmarks/published.py                       # every task, on seeds 1, 2 and 3
    python benchmarks/published.py CartPole-v1 speaker-listener --jobs 2 --results scores

A finished run in --results is reused if its settings are the same. After a change to the code,
give a new folder.
"""

import argparse
import hashlib
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainers import api
from trainers.envs.base import Actions
from trainers.envs.launch import open_environment
from trainers.errors import BrainyardError
from trainers.settings.dump import dump_settings
from trainers.settings.load import load_settings
from trainers.settings.overrides import Override, parse_override
from trainers.settings.run import RunSettings

CONFIGS = Path(__file__).resolve().parents[1] / "config" / "gym"
SPEAKER_LISTENER = "pettingzoo:mpe2.simple_speaker_listener_v4"
EVALUATION_SEEDS = 1000  # added to a run's seed, so that it is scored on episodes it never saw


class Target(NamedTuple):
    """A row of the table: the mean to reach, and what others have published."""

    reach: float
    published: str


TARGETS = {
    "CartPole-v1": Target(500, "500"),
    "CartPoleNoVel-v1": Target(475, "500"),
    "Acrobot-v1": Target(-80, "-73.5"),
    "Pendulum-v1": Target(-200, "-172"),
    "LunarLander-v3": Target(240, "242"),
    "Hopper-v5": Target(2000, "2,410; 2,609 ± 701"),
}


class Trial(NamedTuple):
    """One game on one seed."""

    game: str
    seed: int
    results: Path
    overrides: Sequence[Override] = ()

    def settings(self, *extra: Override) -> RunSettings:
        """Load the game's config. The run id ends in a digest of everything else."""
        name = self.game.rpartition(":")[2].rpartition(".")[2]
        config = CONFIGS / f"{name}.yaml"
        overrides = [
            Override(("env_settings", "env_path"), self.game),
            Override(("env_settings", "seed"), self.seed),
            *self.overrides,
        ]
        text = dump_settings(load_settings(config, overrides=overrides))
        run_id = f"{name}-{self.seed}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        overrides += [
            Override(("checkpoint_settings", "run_id"), run_id),
            Override(("checkpoint_settings", "results_dir"), str(self.results)),
        ]
        return load_settings(config, overrides=[*overrides, *extra])

    def changed(self, *overrides: Override) -> "Trial":
        """Give the same trial with more overrides."""
        return self._replace(overrides=[*self.overrides, *overrides])


def in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a fresh interpreter."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def train(trial: Trial) -> dict[str, Path]:
    """Train from the start, setting aside any unfinished attempt, and return the models."""
    return api.train(trial.settings(Override(("checkpoint_settings", "force"), True))).models()


def trained_score(trial: Trial, episodes: int, frozen: str | None = None) -> float:
    """Train, unless that is done, and return the mean reward of deterministic episodes."""
    if frozen:
        untrained = trial.changed(Override(("behaviors", "*", "max_steps"), 1))
        model = trial.results / f"untrained-{untrained.settings().checkpoint_settings.run_id}.onnx"
        if not model.exists():
            model.write_bytes(train(untrained)[frozen].read_bytes())
        trial = trial.changed(Override(("checkpoint_settings", "models"), {frozen: str(model)}))

    run_id = trial.settings().checkpoint_settings.run_id
    finished = trial.results / f"{run_id}.finished"
    if not finished.exists():
        train(trial)
        finished.touch()
    evaluation = trial.settings(
        Override(("checkpoint_settings", "inference"), True),
        Override(("behaviors", "*", "network_settings", "deterministic"), True),
        Override(("env_settings", "seed"), trial.seed + EVALUATION_SEEDS),
    )
    scores = api.evaluate(evaluation, episodes=episodes)
    mean = statistics.mean(score.mean for score in scores.values())
    print(f"{run_id}: {mean:,.1f}", file=sys.stderr)
    return mean


def random_score(trial: Trial, episodes: int) -> float:
    """Return the mean reward of uniformly random discrete actions."""
    settings = trial.settings(Override(("env_settings", "num_envs"), 1))
    generator = np.random.default_rng(trial.seed)
    running: dict[int, float] = defaultdict(float)
    returns = defaultdict(list)
    with closing(open_environment(settings, log_dir=None)) as game:
        while min(map(len, returns.values()), default=0) < episodes:
            actions = {}
            for behavior, spec, decisions, endings in game.poll(0)[0].behaviors:
                if endings:
                    for agent, reward in zip(endings.ids, endings.rewards.tolist(), strict=True):
                        returns[behavior].append(running.pop(agent) + reward)
                for agent, reward in zip(decisions.ids, decisions.rewards.tolist(), strict=True):
                    running[agent] += reward
                count, branches = len(decisions.ids), spec.actions.branches
                choices = generator.integers(branches, size=(count, len(branches)), dtype=np.int32)
                actions[behavior] = Actions(np.zeros((count, 0), np.float32), choices)
            game.act(0, actions)
    return statistics.mean(map(statistics.mean, returns.values()))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table, followed by a blank line."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def score_cells(scores: Sequence[float]) -> list[str]:
    """Format each seed's score, and their mean."""
    return [" / ".join(f"{score:,.1f}" for score in scores), f"{statistics.mean(scores):,.1f}"]


def run(options: argparse.Namespace, results: Path) -> bool:
    """Run the chosen tasks, print their tables, and tell whether every target was reached."""
    overrides = [parse_override(text) for text in options.set]
    tasks = [task for task in TARGETS if task in options.tasks]
    rows = {task: (f"gym:{task}", trained_score) for task in tasks}
    comparison = {
        "Random play": (SPEAKER_LISTENER, random_score),
        "Speaker frozen untrained": (SPEAKER_LISTENER, trained_score, "speaker"),
        "Both trained": (SPEAKER_LISTENER, trained_score),
    }
    if "speaker-listener" in options.tasks:
        rows |= comparison

    def measure(job: tuple[str, int]) -> float:
        game, function, *rest = rows[job[0]]
        trial = Trial(game, job[1], results, overrides)
        return in_subprocess(function, trial, options.episodes, *rest)

    with ThreadPoolExecutor(options.jobs) as pool:
        found = pool.map(measure, [(row, seed) for row in rows for seed in options.seeds])
        scores = {row: [next(found) for _ in options.seeds] for row in rows}

    seeds = f"Seeds {' / '.join(map(str, options.seeds))}"
    reached, table = [], []
    for task in tasks:
        reach, published = TARGETS[task]
        steps = Trial(f"gym:{task}", 0, results, overrides).settings().for_behavior(task).max_steps
        reached.append(statistics.mean(scores[task]) >= reach)
        verdict = "yes" if reached[-1] else "**no**"
        table.append(
            [task, f"{steps:,}", *score_cells(scores[task]), f"{reach:,}", verdict, published]
        )
    if table:
        print_table(["Task", "Steps", seeds, "Mean", "Target", "Reached", "Published"], table)
    if "speaker-listener" in options.tasks:
        table = [[row, *score_cells(scores[row])] for row in comparison]
        print_table(["simple_speaker_listener", seeds, "Mean"], table)
        reached.append(
            min(scores["Both trained"])
            > max(scores["Random play"] + scores["Speaker frozen untrained"])
        )
        print(f"Every trained pair beats every control: {'yes' if reached[-1] else '**no**'}")
    return all(reached)


def main() -> None:
    """Exit with 1 if a target is missed."""
    known = [*TARGETS, "speaker-listener"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=known, help=f"any of {', '.join(known)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=100, help="to evaluate each run on")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--results", type=Path, help="keep the runs here")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if unknown := [task for task in options.tasks if task not in known]:
        parser.error(f"unknown task {', '.join(unknown)}; choose from {', '.join(known)}")

    with tempfile.TemporaryDirectory() as temporary:
        results = (options.results or Path(temporary)).resolve()
        results.mkdir(parents=True, exist_ok=True)
        try:
            sys.exit(0 if run(options, results) else 1)
        except BrainyardError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
