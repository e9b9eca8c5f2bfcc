"""Measure the real steps and the wall time that a model ensemble needs, against PPO.

    python benchmarks/ensemble.py --results measured --plot docs/images/ensemble.png
    python benchmarks/ensemble.py pendulum --only Ensemble bptt --seeds 1
    python benchmarks/ensemble.py cheetah --minutes 10

A run ends at its first policy that reaches the task's target. A finished run in --results is
reused if its settings are the same. After a change to the code, give a new folder.
"""

import argparse
import importlib
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ensemble_trials import Curve, Recipe, Task, trial
from matplotlib.figure import Figure
from published import print_table
from runner import verdict

from trainers.envs.scenes.scores import measure_scores
from trainers.errors import BrainyardError

OURS, SHORT, TUNED, UNITY = "Ensemble", "Ensemble, short rounds", "PPO, tuned", "PPO, 3DBall.yaml"
COLORS = {OURS: "C0", SHORT: "C9", TUNED: "C1", UNITY: "C2", "PPO": "C2"}

ENSEMBLE = Recipe(Path("config/ensemble.yaml"), 120, {"max_steps": 10_000})
BALANCE = Path("config/balance.yaml")
ON_BALANCE = {
    OURS: ENSEMBLE,
    SHORT: ENSEMBLE.tuned(steps_per_round=120),
    TUNED: Recipe(BALANCE, 256, {"time_horizon": 32, "reward_signals.extrinsic.gamma": 0.95}).tuned(
        buffer_size=512,
        num_epoch=20,
        learning_rate=1e-3,
        learning_rate_schedule="constant",
        epsilon=0.3,
        lambd=0.9,
    ),
    # Unity's file differs from ours in these three values.
    UNITY: Recipe(BALANCE, 3000, {"max_steps": 500_000}).tuned(buffer_size=12_000, lambd=0.99),
}
PENDULUM = Recipe(Path("config/gym/Pendulum-v1.yaml"), 2048, {"max_steps": 200_000})
ON_PENDULUM = {
    OURS: ENSEMBLE,
    **{name: ENSEMBLE.tuned(policy_optimizer=name) for name in ("bptt", "trpo", "vpg")},
    "1 model": ENSEMBLE.tuned(num_models=1),
    "No vote": ENSEMBLE.tuned(vote_share=0),
    TUNED: Recipe(PENDULUM.config, 512, {"time_horizon": 64}).tuned(buffer_size=1000, num_epoch=20),
    "PPO": PENDULUM,
}
CHEETAH = Recipe(Path("config/gym/HalfCheetah-v5-ensemble.yaml"), 2500)
CHEETAH_PPO = Recipe(Path("config/gym/Hopper-v5.yaml"), 50_000, {"max_steps": 3_000_000})


class Contest(NamedTuple):
    """Each recipe's runs on one task, by seed."""

    title: str
    target: float
    curves: Mapping[str, Sequence[Curve]]

    def cost(self, name: str, measure: str) -> float:
        """Average the "steps" or "seconds" to the target. It is infinite if any seed missed."""
        points = (curve.reaches(self.target) for curve in self.curves[name])
        return fmean(getattr(point, measure, float("inf")) for point in points)

    def show(self) -> None:
        """Print a row for each recipe."""
        rows = []
        for name, curves in self.curves.items():
            cells = [name]
            for measure in "steps", "seconds":
                seeds = (
                    f"{getattr(point, measure):,.0f}"
                    if (point := curve.reaches(self.target))
                    else f"over {getattr(curve.points[-1], measure):,.0f}"
                    for curve in curves
                )
                cells += [" / ".join(seeds), f"{self.cost(name, measure):,.0f}"]
            rows.append(cells)
        header = f"{self.title}, to {self.target:,.2f}"
        print_table([header, "Real steps", "Mean", "Seconds", "Mean"], rows)

    def judge(self, rival: str, measure: str, factor: int) -> bool:
        """Print whether each ensemble needed `factor` times less than a rival. One has to."""
        met = []
        for ours in OURS, SHORT:
            if {ours, rival} <= self.curves.keys():
                ratio = self.cost(rival, measure) / self.cost(ours, measure)
                met.append(ratio >= factor)
                aim = f"at least {factor}: {verdict(met[-1])}"
                print(f"{rival} takes {ratio:.1f} times the {measure} of {ours}; {aim}\n")
        return any(met) or not met


def draw(contests: Sequence[Contest], path: Path) -> None:
    """Draw score against real steps and, below that, against wall time."""
    figure = Figure((3.1 * len(contests) + 0.4, 6), dpi=100, layout="constrained")
    for column, contest in zip(
        figure.subplots(2, len(contests), sharey="col", squeeze=False).T, contests, strict=True
    ):
        for axes, measure in zip(column, ("steps", "seconds"), strict=True):
            for name in filter(COLORS.get, contest.curves):
                for seed, curve in enumerate(contest.curves[name]):
                    spent = [getattr(point, measure) for point in curve.points]
                    scores = [point.score for point in curve.points]
                    axes.plot(spent, scores, color=COLORS[name], lw=1.1, label="_" * seed + name)
            axes.axhline(contest.target, color="0.5", linewidth=1, ls=":")
            axes.set_xlabel("Real steps" if measure == "steps" else "Seconds", fontsize=9)
            axes.tick_params(labelsize=8)
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_xscale("log")
        column[0].set_title(contest.title, fontsize=10)
        column[1].set_xlim(left=0)
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
        column[1].legend(fontsize=8, frameon=False, ncols=2, columnspacing=1, **below)
    figure.supylabel("Score of the exported policy", fontsize=10)
    figure.savefig(path)


def run(options: argparse.Namespace, results: Path) -> bool:
    """Run the chosen tasks, print their tables, and tell whether every target was reached."""
    contests, met = [], []

    def hold(title: str, task: Task, recipes: Mapping[str, Recipe]) -> Contest:
        chosen = {name: recipes[name] for name in recipes if name in (options.only or recipes)}
        curves = {
            name: [trial(task, recipe, seed, results) for seed in options.seeds]
            for name, recipe in chosen.items()
        }
        contests.append(Contest(title, task.target, curves))
        contests[-1].show()
        return contests[-1]

    balance = Task("balance", 48, round(measure_scores("balance")["Balance"].good, 2))
    if "balance" in options.tasks:
        contest = hold("balance", balance, ON_BALANCE)
        met += [contest.judge(TUNED, "steps", 5), contest.judge(UNITY, "steps", 10)]
    if "slow-balance" in options.tasks:
        contest = hold("balance, 50 ms a step", balance._replace(sleep_ms=50), ON_BALANCE)
        met += [contest.judge(rival, "seconds", 3) for rival in (TUNED, UNITY)]
    if "pendulum" in options.tasks:
        contest = hold("Pendulum-v1", Task("gym:Pendulum-v1", 40, -200), ON_PENDULUM)
        if OURS in contest.curves:
            met.append(contest.cost(OURS, "steps") <= 10_000)
            print(f"The ensemble takes at most 10,000 steps: {verdict(met[-1])}\n")
    if "cheetah" in options.tasks:
        task, seed = Task("gym:HalfCheetah-v5", 5, seconds=60 * options.minutes), options.seeds[0]
        ours = trial(task, CHEETAH, seed, results)
        steps, seconds, score = ours.points[-1]
        print(f"The ensemble ends at {score:,.0f}, after {steps:,} steps and {seconds:,.0f} s.\n")
        theirs = trial(task, CHEETAH_PPO, seed, results)
        contests.append(Contest("HalfCheetah-v5", score, {OURS: [ours], "PPO": [theirs]}))
        contests[-1].show()
    if options.plot:
        draw(contests, options.plot)
    return all(met)


def main() -> None:
    """Exit with 1 if a target is missed."""
    known = ["balance", "slow-balance", "pendulum", "cheetah"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=known, help=f"any of {', '.join(known)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="cheetah takes one")
    parser.add_argument("--only", nargs="+", choices=list(ON_BALANCE | ON_PENDULUM), metavar="ROW")
    parser.add_argument("--minutes", type=float, default=60, help="for each trainer on cheetah")
    parser.add_argument("--results", type=Path, help="keep the measurements here")
    parser.add_argument("--plot", type=Path, help="write a picture of the curves")
    options = parser.parse_args()
    if unknown := [task for task in options.tasks if task not in known]:
        parser.error(f"unknown task {', '.join(unknown)}; choose from {', '.join(known)}")

    importlib.import_module(
        "trainers.training.learner"
    )  # or the first run would pay for TensorFlow
    with tempfile.TemporaryDirectory() as temporary:
        try:
            sys.exit(0 if run(options, (options.results or Path(temporary)).resolve()) else 1)
        except BrainyardError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
