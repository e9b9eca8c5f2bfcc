"""Start a sweep from a learning rate that fails, and see whether its best config solves `balance`.

    python -m benchmarks.sweep_balance

The failing config is the sweep's own trial 0. The best config trains once more, on a seed that the
sweep never used. Both models then play 100 episodes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.runner import BRAINYARD, verdict
from trainers import api
from trainers.envs.scenes.scores import measure_scores
from trainers.runs.run import Run

RATE = "behaviors.*.hyperparameters.learning_rate"
POOR = 1e-6
SEED = 1


def main() -> None:
    """Run the sweep and both checks. Exits with 1 unless the first fails and the second solves."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--parallel", type=int, default=1)
    parser.add_argument("--output", type=Path, help="where to keep the runs (a temporary folder)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="brainyard-sweep-") as scratch:
        met = measure(options.output or Path(scratch), options)
    sys.exit(0 if met else 1)


def measure(folder: Path, options: argparse.Namespace) -> bool:
    """Work in `folder`, print the scores, and tell whether the target is met."""

    def brainyard(*words: str) -> None:
        subprocess.run([*BRAINYARD, *words], cwd=folder, check=True)

    plan = {
        "search": "optuna",
        "trials": options.trials,
        "seeds": options.seeds,
        "finalists": 2,
        "final_seeds": 2,
        "space": {RATE: {"min": POOR, "max": 0.1, "log": True}},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "space.yaml").write_text(yaml.safe_dump(plan), encoding="utf-8")
    started = time.monotonic()
    start = [f"--set={RATE}={POOR}", f"--seed={SEED}", f"--parallel={options.parallel}"]
    brainyard("sweep", "balance", "--space=space.yaml", *start)
    print(f"The sweep took {time.monotonic() - started:.0f} s.", flush=True)

    poor = Run(folder / "results/sweep/trial-00-s1")
    if poor.status != "finished":  # it was stopped early, and deserves all its steps
        brainyard("--resume", f"--run-id={poor.id}", "--results-dir=results/sweep")
    brainyard("results/sweep/best.yaml", f"--seed={SEED + 1}")
    good = measure_scores("balance")["Balance"].good
    means = []
    for run in (poor, Run(folder / "results/sweep-best")):
        score = api.evaluate(run.settings, episodes=100)["Balance"]
        rate = run.settings.behaviors["Balance"].hyperparameters.learning_rate
        print(f"Learning rate {rate:g}: {score.mean:.2f} ({score.low:.2f} to {score.high:.2f})")
        means.append(score.mean)
    met = means[0] < good <= means[1]
    print(f"Solved is {good:.2f}. The first fails and the second solves: {verdict(met)}")
    return met


if __name__ == "__main__":
    main()
