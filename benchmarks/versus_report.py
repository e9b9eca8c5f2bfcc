"""The tables and the picture of `versus_mlagents.py`."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from published import print_table
from runner import ACTIVITIES, WINDOW, Game, Result, verdict

from trainers.envs.scenes.scores import measure_scores
from trainers.runs.confidence import student_quantile

OF_BOUND = 0.7  # stands in for a ratio that the players or the arithmetic rule out
OF_RATIO = 0.75  # of a row's ratio, for the time to reward in a long run
LONG_RUN_SECONDS = 300
MEMORY_RATIO = 1.25
FIRST_DECISION_SECONDS = 10
CURVE_POINTS = 100
SIDES = {"Brainyard": "#0072b2", "mlagents-learn": "#d55e00"}


class Row(NamedTuple):
    """A kind of work, and its targets."""

    title: str
    game: Game
    steps: int  # of each brain
    peer_rate: float  # a guess, for the estimate
    ratio: float | None  # our decisions a second over the peer's
    of_limit: float | None = None  # ours over the players' limit


class Measured(NamedTuple):
    """A row's runs, one a seed, and its bounds in decisions a second."""

    row: Row
    ours: Sequence[Result]
    peer: Sequence[Result]
    limit: float
    arithmetic: float
    choices: tuple[str, str]

    @property
    def sides(self) -> tuple[Sequence[Result], Sequence[Result]]:
        """Give our runs, then the peer's."""
        return self.ours, self.peer


@cache
def good_scores(scene: str) -> dict[str, float]:
    """Give each behavior's good score."""
    return {behavior: scores.good for behavior, scores in measure_scores(scene).items()}


def spread(values: Iterable[float], form: str) -> str:
    """Format a mean over seeds, with the standard deviation if there are several."""
    found = np.array(list(values))
    return f"{found.mean():{form}}" + (f" ± {found.std(ddof=1):{form}}" if len(found) > 1 else "")


def speed_row(measured: Measured) -> list[str]:
    """Compare decisions a second."""
    row, bound = measured.row, min(measured.limit, measured.arithmetic)
    ours, peer = (fmean(run.rate for run in runs) for runs in measured.sides)
    late, peer_late = (fmean(run.late_rate for run in runs) for runs in measured.sides)
    targets = []
    if row.ratio and row.ratio * peer > bound:
        wording = f"{OF_BOUND:.0%} of the lower bound, which rules out {row.ratio}x"
        targets.append((wording, OF_BOUND * bound))
    elif row.ratio:
        targets.append((f"{row.ratio}x", row.ratio * peer))
    if row.of_limit:
        targets.append((f"{row.of_limit:.0%} of the limit", row.of_limit * measured.limit))
    return [
        row.title,
        *(spread((run.rate for run in runs), ",.0f") for runs in measured.sides),
        f"{ours / peer:.1f}x",
        f"{late:,.0f} ({late / peer_late:.1f}x)",
        *(f"{rate:,.0f} ({ours / rate:.0%})" for rate in (measured.limit, measured.arithmetic)),
        "; ".join(f"{wording}: {verdict(ours >= rate)}" for wording, rate in targets),
    ]


def seconds_to(run: Result, levels: Mapping[str, float]) -> float:
    """Give the seconds until every brain has reached its level in the last lesson, or infinity."""
    curves = {behavior: run.curve(behavior, standard=True) for behavior in levels}
    return max(
        min(seconds[rewards >= levels[behavior]], default=math.inf)
        for behavior, (seconds, rewards) in curves.items()
    )


def time_rows(measured: Measured) -> list[list[str]]:
    """Compare the time to the good score or, failing that, to the best that all runs reached."""
    good, every = good_scores(measured.row.game.scene), [*measured.ours, *measured.peer]
    goals = {"good": good}
    common = {
        behavior: min(max(run.curve(behavior, standard=True)[1], default=-np.inf) for run in every)
        for behavior in good
    }
    if np.isfinite(list(common.values())).all() and any(common[b] < good[b] for b in good):
        goals["reached by all"] = common

    rows, ratio = [], measured.row.ratio
    for label, levels in goals.items():
        times = [np.array([seconds_to(run, levels) for run in runs]) for runs in measured.sides]
        cells = [
            f"{spread(each, '.1f')} s"
            if np.isfinite(each).all()
            else f"not reached in {np.isinf(each).sum()} of {len(each)}"
            for each in times
        ]
        gain = target = ""
        if np.isfinite(times).all():
            factor = times[1].mean() / times[0].mean()
            gain = f"{factor:.1f}x"
            if ratio and fmean(run.last_decision for run in measured.peer) >= LONG_RUN_SECONDS:
                target = f"{OF_RATIO * ratio:g}x: {verdict(factor >= OF_RATIO * ratio)}"
            elif ratio:
                target = "none in so short a run"
        goal = " and ".join(f"{level:.2f}" for level in levels.values())
        rows.append([measured.row.title, f"{goal} ({label})", *cells, gain, target])
    return rows


def reward_rows(measured: Measured) -> list[list[str]]:
    """Compare final rewards. Seed noise is the one-sided 95% margin of the means' difference."""
    rows, row, seeds = [], measured.row, len(measured.ours)
    for behavior in good_scores(row.game.scene):
        ours, peer = (
            np.array([run.final_reward(behavior, row.steps) for run in runs])
            for runs in measured.sides
        )
        outcome = "needs more seeds"
        if seeds > 1:
            error = math.sqrt((ours.var(ddof=1) + peer.var(ddof=1)) / seeds)
            noise = student_quantile(0.95, 2 * seeds - 2) * error
            outcome = verdict(ours.mean() >= peer.mean() - noise)
        cells = [spread(ours, ".2f"), spread(peer, ".2f")]
        rows.append([row.title, behavior, f"{row.steps:,}", *cells, outcome])
    every = [*measured.ours, *measured.peer]
    if any(not end.standard for run in every for ends in run.episodes.values() for end in ends):
        for name in every[0].parameters:
            cells = [spread((r.parameters[name] for r in runs), ".1f") for runs in measured.sides]
            rows.append([row.title, f"`{name}` at the end", "", *cells, ""])
    return rows


def cost_row(measured: Measured) -> list[str]:
    """Compare the wait for the first decision, and peak memory. Each is the worst seed's."""
    waits = [max(run.first_decision for run in runs) for runs in measured.sides]
    ours, peer = (max(run.peak_bytes for run in runs) / 1e6 for runs in measured.sides)
    return [
        measured.row.title,
        *(f"{wait:.1f} s" for wait in waits),
        verdict(waits[0] <= FIRST_DECISION_SECONDS),
        f"{ours:,.0f} MB",
        f"{peer:,.0f} MB",
        f"{ours / peer:.2f}x: {verdict(ours <= MEMORY_RATIO * peer)}",
    ]


def split_row(measured: Measured) -> list[str]:
    """Show where our main loop's time went, and each side's settings."""
    total = sum(run.last_decision - run.first_decision for run in measured.ours)
    shares = [sum(run.split[activity] for run in measured.ours) / total for activity in ACTIVITIES]
    return [measured.row.title, *(f"{share:.0%}" for share in shares), *measured.choices]


def print_report(rows: Sequence[Measured]) -> None:
    """Print the tables, in Markdown."""
    print("Decisions a second, from the first to the last. In brackets: our share of a bound.\n")
    header = [
        "Work",
        *SIDES,
        "Ratio",
        "Second half",
        "Players' limit",
        "Arithmetic bound",
        "Target",
    ]
    print_table(header, [speed_row(row) for row in rows])

    print(f"Time from launch to a mean reward over {WINDOW} episodes, in the last lesson.\n")
    header = ["Work", "Reward", *SIDES, "Ratio", "Target"]
    print_table(header, [line for row in rows for line in time_rows(row)])

    print(f"Mean reward of the last {WINDOW} episodes, at equal steps.\n")
    header = ["Work", "Brain", "Steps", *SIDES, "No lower, beyond seed noise"]
    print_table(header, [line for row in rows for line in reward_rows(row)])

    print("Time to the first decision, and peak memory without the players, on the worst seed.\n")
    header = ["Work", *SIDES, f"Within {FIRST_DECISION_SECONDS} s", *SIDES]
    print_table([*header, f"At most {MEMORY_RATIO}x"], [cost_row(row) for row in rows])

    print("Our main loop's time, without updates that run beside it, and each side's settings.\n")
    header = ["Work", *ACTIVITIES, *SIDES]
    print_table(header, [split_row(row) for row in rows])


def draw(rows: Sequence[Measured], path: Path) -> None:
    """Draw reward against wall time, with a panel for each brain and a line for each seed."""
    panels = [(each, behavior) for each in rows for behavior in good_scores(each.row.game.scene)]
    columns = min(len(panels), 4)
    lines = math.ceil(len(panels) / columns)
    figure = Figure((max(3 * columns, 6), 2.5 * lines + 0.8), dpi=100, layout="constrained")
    for number, (measured, behavior) in enumerate(panels, 1):
        axes, good = (
            figure.add_subplot(lines, columns, number),
            good_scores(measured.row.game.scene),
        )
        handles = {}
        for (side, color), runs in zip(SIDES.items(), measured.sides, strict=True):
            for run in runs:
                seconds, rewards = run.curve(behavior)
                kept = slice(None, None, max(len(seconds) // CURVE_POINTS, 1))
                [handles[side]] = axes.plot(seconds[kept], rewards[kept], color=color, lw=1.1)
        handles["Good score"] = axes.axhline(good[behavior], color="0.5", linewidth=1, ls=":")
        title = measured.row.title if len(good) == 1 else f"{behavior}, through its lessons"
        axes.set_title(title, fontsize=10)
        axes.set_xlim(left=0)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Seconds since launch", fontsize=10)
    figure.supylabel(f"Mean reward of {WINDOW} episodes", fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture := io.BytesIO(), format="png")
    palette = Image.open(picture).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    palette.save(path, "png", optimize=True)
