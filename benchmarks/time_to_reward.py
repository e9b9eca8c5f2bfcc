"""Compare the wall time from launch to a good reward, with that of mlagents-learn.

Both trainers drive the same stand-in player, one at a time. A reward is the mean of the last
--window episodes in the player's own log. The goal is Unity's benchmark for PushBlock, and
otherwise the best that the peer reaches with the same seed. Ratios are averaged geometrically.

  peer         mlagents-learn with Unity's sample config nearest to the task
  peer-eager   mlagents-learn with configs/eager.yaml as far as it has the keys, on the first seed
  auto         Brainyard as with no config, until the time is up or it ends by itself
  same-config  Brainyard with the peer's config, until the time or its max_steps is up
"""

import argparse
import itertools
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import yaml
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.launch import BRAINYARD, Game, launch
from trainers.errors import BrainyardError
from trainers.specs import Array


class Task(NamedTuple):
    """A game, and how many times sooner auto aims to be in it."""

    game: str
    example: str  # Unity's nearest
    target: float
    seconds: float = 300
    agents: int = 8
    goal: float | None = None
    # Wins end before time-outs, so a mean also takes in all episodes of this many last steps.
    span: int = 0


TASKS = {
    "PushBlock": Task("benchmarks.games.rays:PushBlock", "PushBlock", 10, 600, 32, 4.5, 33_000),
    "DefendCenter": Task("gym:benchmarks.gym_tasks:DefendCenter", "GridWorld", 8, 600),
    "DefendLine": Task("gym:benchmarks.gym_tasks:DefendLine", "GridWorld", 8, 600),
    "Hopper": Task("gym:Hopper-v5", "Walker", 15),
    "LunarLander": Task("gym:LunarLander-v3", "PushBlock", 15),
    "reacher": Task("reacher", "Crawler", 10),
    "balance": Task("balance", "3DBall", 10),
}
SIDES = {  # the legend's label and color
    "peer": ("mlagents-learn, Unity's config", "#d55e00"),
    "peer-eager": ("mlagents-learn, eager settings", "#e6b422"),
    "auto": ("Brainyard, no config", "#0059a0"),
    "same-config": ("Brainyard, Unity's config", "#7cc4ee"),
}
COMPARISONS = ("peer", "auto"), ("peer", "same-config"), ("peer-eager", "auto")
OUR_KEYS = {
    "hyperparameters": ("joint_ratio", "max_grad_norm", "normalize_rewards", "target_kl"),
    "network_settings": ("scale_actions", "initial_log_sigma"),
}


class Run(harness.Measurement):
    """Every episode of a run, so that the smoothing can be chosen afterwards."""

    seconds: float
    max_steps: int | str
    decisions: int
    episodes: list[tuple[float, int, float]]  # seconds since launch, step and reward

    def curve(self, window: int) -> tuple[Array, Array]:
        """Return seconds since launch, and the mean reward of the last episodes by then."""
        seconds, steps, rewards = np.array(self.episodes).T
        ends, span = np.arange(len(steps)) + 1, TASKS[self.task].span
        starts = np.minimum(ends - window, steps.searchsorted(steps - span, "right"))
        sums, full = np.append(0, rewards.cumsum()), (starts >= 0) & (steps >= span)
        means = (sums[ends] - sums[starts.clip(0)]) / (ends - starts)
        return seconds[full], means[full].round(6)  # so that equal rewards compare equal

    def reaches(self, reward: float, window: int) -> float:
        """Return the seconds until the curve first reached a reward, or infinity."""
        seconds, means = self.curve(window)
        return float(min(seconds[means >= reward], default=math.inf))


Runs = Mapping[tuple[str, str, int], Run]  # by task, side and seed


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, (), seeds=3)
    add = parser.add_argument
    add("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    add("--peer", type=harness.executable, help="the mlagents-learn command")
    add("--samples", type=Path, help="a folder with Unity's ppo/*.yaml somewhere below it")
    add("--seconds", type=harness.positive, help="from launch (default: each task's own)")
    add("--our-seconds", type=harness.positive, help="for our sides, if not --seconds")
    add("--window", type=harness.count, default=harness.WINDOW, help="episodes (default: 100)")
    add("--picture", type=Path, metavar="PNG", help="default: beside the results file")


def behavior_section(task: str, side: str, samples: Path | None) -> dict[str, Any]:
    """Return the settings that a side trains with."""
    if side == "auto":
        return {"hyperparameters": "auto", "max_steps": "auto"}
    example = TASKS[task].example
    if not (found := sorted(samples.rglob(f"ppo/{example}.yaml")) if samples else []):
        raise BrainyardError(f"{side} needs --samples, a folder with ppo/{example}.yaml below it.")
    sample: dict[str, Any] = yaml.safe_load(found[0].read_bytes())["behaviors"][example]
    if example == "GridWorld":  # it looks 5 steps ahead, and learns nothing in ViZDoom that way
        sample |= {"time_horizon": 64, "reward_signals": {"extrinsic": {"gamma": 0.99}}}
    if side != "peer-eager":
        return sample
    eager = yaml.safe_load((harness.CONFIGS / "eager.yaml").read_bytes())["default_settings"]
    for name, keys in OUR_KEYS.items():
        eager[name] = {key: value for key, value in eager[name].items() if key not in keys}
    return {**eager, "max_steps": 10**9}  # its schedules are constant


def measure(
    task: str, side: str, seed: int, seconds: float, options: argparse.Namespace, folder: Path
) -> dict[str, object]:
    """Train once. If the peer reaches `max_steps` early, it starts again with enough of them."""
    is_peer, section = side.startswith("peer"), behavior_section(task, side, options.samples)
    if is_peer and not options.peer:
        raise BrainyardError(f"{side} needs --peer, the mlagents-learn command.")
    if side in ("peer", "same-config"):
        peers = harness.Results(options, Run).grouped("task", "setting").get((task, "peer"), [])
        section["max_steps"] = max([section["max_steps"], *(run.max_steps for run in peers)])
    game = Game(TASKS[task].game, ("--agents", str(TASKS[task].agents)))
    trainer = [str(options.peer)] if is_peer else BRAINYARD
    for attempt in itertools.count():
        config = yaml.safe_dump({"default_settings": section})
        result = launch(game, config, seed, folder / str(attempt), trainer, seconds=seconds)
        if result.timed_out or not is_peer:
            break
        section["max_steps"] = math.ceil(1.2 * max(section["max_steps"], result.rate * seconds))
    return {
        "max_steps": section["max_steps"],
        "decisions": result.paces[0].decisions,
        "episodes": [(round(e.seconds, 3), e.step, round(e.reward, 4)) for e in result.episodes],
    }


def compare(runs: Runs, peer: str, ours: str, window: int) -> bool:
    """Print one comparison, if any seed has both runs, and return whether it meets its target."""
    rows, ratios = [], {}
    for task, seed in itertools.product(TASKS, sorted({key[2] for key in runs})):
        if len(pair := [runs[key] for s in (peer, ours) if (key := (task, s, seed)) in runs]) < 2:
            continue
        goal = TASKS[task].goal or pair[0].curve(window)[1].max()
        times = [run.reaches(goal, window) for run in pair]
        # This is 0 if we never reached it, and a lower bound if the peer did not.
        ratios[task, seed] = min(times[0], pair[0].seconds) / times[1]
        ratio = "over " * (times[0] == math.inf) + f"{ratios[task, seed]:.1f}"
        reached = [f"{time:.1f} s" if time < math.inf else "never" for time in times]
        ends = [f"{run.curve(window)[1][-1]:,.2f} at {run.episodes[-1][0]:.0f} s" for run in pair]
        rows.append([task, seed, f"{goal:,.2f}", *reached, ratio, *ends])
    if not rows:
        return True
    header = ["Task", "Seed", "Goal", f"Time, {peer}", f"Time, {ours}", "Ratio"]
    harness.print_table([*header, f"End, {peer}", f"End, {ours}"], rows)

    means = {
        task: geometric_mean(reached)
        for task in TASKS
        if (reached := [ratio for key, ratio in ratios.items() if key[0] == task and ratio])
    }
    misses = [*ratios.values()].count(0)
    by_task = ", ".join(f"{task} {mean:.1f}" for task, mean in means.items())
    note = f" This leaves out {misses} of {len(ratios)} runs that never got there." * bool(misses)
    print(f"Times sooner, {ours} against {peer}: {by_task}.{note}\n")
    met = not misses and all(mean >= TASKS[task].target for task, mean in means.items())
    return met or (peer, ours) != ("peer", "auto")


def draw(runs: Runs, window: int, path: Path) -> None:
    """Draw reward against wall time, with a panel for each task and a line for each run."""
    tasks = [task for task in TASKS if any(key[0] == task for key in runs)]
    figure = Figure((max(2.9 * len(tasks), 7), 3.7), dpi=110, layout="constrained")
    handles = {}
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        own = [run for run in runs.values() if run.task == task]
        for run in own:
            (label, color), (seconds, means) = SIDES[run.setting], run.curve(window)
            width, order = (1.8, 3) if run.setting == "auto" else (1.2, 2)
            [handles[label]] = axes.plot(seconds, means, color=color, lw=width, zorder=order)
        if goal := TASKS[task].goal:
            handles[f"Unity's benchmark, {goal:g}"] = axes.axhline(goal, color="0.4", lw=1, ls=":")
        axes.set(title=task, xlim=(0, max(run.seconds for run in own)))
        axes.spines[["top", "right"]].set_visible(False)
    labels = sorted(handles)
    legend = {"loc": "outside upper center", "ncols": 2, "frameon": False}
    figure.legend([handles[label] for label in labels], labels, **legend)
    figure.supxlabel("Seconds since launch (one line for each seed)", fontsize=10)
    figure.supylabel("Mean reward", fontsize=10)
    figure.savefig(path, format="png")
    print(f"Reward against time: {path}")


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, a seed at a time, and report each one's longest."""
    results = harness.Results(options, Run)
    for seed, task, side in itertools.product(options.seeds, options.tasks, options.sides):
        if side != "peer-eager" or seed == options.seeds[0]:
            seconds = options.seconds or TASKS[task].seconds
            seconds = (not side.startswith("peer") and options.our_seconds) or seconds
            once = partial(measure, task, side, seed, seconds, options)
            results.ensure(once, task=task, setting=side, seed=seed, seconds=seconds)

    runs = {}
    for key, lengths in results.grouped("task", "setting", "seed").items():
        longest = max(lengths, key=lambda run: run.seconds)
        if key[0] not in options.tasks:
            continue
        if not longest.episodes or not longest.curve(options.window)[0].size:
            print(f"{key} is left out: it has only {len(longest.episodes)} episodes.\n")
        else:
            runs[key] = longest
    met = [compare(runs, peer, ours, options.window) for peer, ours in COMPARISONS]
    if runs:
        draw(runs, options.window, options.picture or options.results.with_suffix(".png"))
    return all(met) and not results.failures
