"""Measure training with workers.

  scaling    4 workers against 1, with players that sleep 50 ms a step
  node-loss  wall-jump on two Ray nodes, one of which is killed (Linux, with `unshare`)
  capacity   what a decision costs the learner, in processor time and in bytes

Everything runs on this machine and listens on loopback only.
"""

import argparse
import contextlib
import logging
import os
import pickle
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

import psutil
from runner import ROOT, Game, every_brain, family, free_ports, scene_settings, verdict

from trainers import api
from trainers.distributed.cluster import ray_session
from trainers.events import Event, LessonChanged, Played, Updated
from trainers.settings.run import RunSettings

sys.path.append(str(ROOT))
from tests.support.ray_node import pull_the_plug, write_build

SPEEDUP = 3.4

# Runs in a mount namespace of its own, where it covers the folders that the node must lack.
BARE_NODE = """
import subprocess, sys
from tests.support.ray_node import serve
cpus, head, *lacking = sys.argv[1:]
for folder in lacking:
    subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
serve(cpus, head)
"""


def in_folder(settings: RunSettings, folder: Path, **env: object) -> RunSettings:
    """Give a run its folder and its `env_settings`."""
    placed = settings.changed("checkpoint_settings", results_dir=str(folder), run_id="run")
    return placed.changed("env_settings", **env)


def sleepy_run(folder: Path, workers: int, seed: int, steps: int) -> tuple[float, float, float]:
    """Give decisions a second by the players' traces, the model's score, and the mean lag."""
    game = Game("balance", workers, ("--sleep-ms", "50", "--agents", "24"))
    own = {"max_steps": steps, "time_horizon": 32, "hyperparameters.learning_rate": 1e-3}
    settings = scene_settings("balance", *(every_brain(*each) for each in own.items()))
    env = {"workers": workers, "seed": seed, "base_port": free_ports(workers).start}
    settings = in_folder(settings, folder, env_path=str(game.write(folder)), **env)
    lags, launched = [], time.time()

    def watch(event: Event, _: api.Control) -> None:
        if isinstance(event, Updated):
            lags.append(event.scalars["Policy/Lag"])

    api.train(settings, callbacks=[watch])
    result = game.read(folder, launched)
    scores = api.evaluate(settings.changed("env_settings", env_path="balance"), episodes=120)
    print(
        f"{workers} worker(s), seed {seed}: {result.late_rate:,.0f} decisions a second in the "
        f"second half, {result.rate:,.0f} overall; score {scores['Balance'].mean:.1f}",
        flush=True,
    )
    return result.late_rate, scores["Balance"].mean, fmean(lags)


def scaling(folder: Path, options: argparse.Namespace) -> bool:
    """Compare rates, and scores after equal steps."""
    runs: dict[int, list[tuple[float, float, float]]] = {1: [], 4: []}
    with ray_session(None):
        for seed in range(1, options.seeds + 1):
            for workers, found in runs.items():
                found.append(sleepy_run(folder / f"{workers}-{seed}", workers, seed, options.steps))
    rates, scores, variance = {}, {}, 0.0
    for workers, found in runs.items():
        rates[workers], scores[workers], lag = map(fmean, zip(*found, strict=True))
        deviation = stdev(score for _, score, _ in found)
        variance += deviation**2 / len(found)
        print(
            f"{workers} worker(s): {rates[workers]:,.0f} decisions a second, "
            f"score {scores[workers]:.1f} ± {deviation:.1f}, lag {lag:.2f}"
        )
    fast, level = rates[4] >= SPEEDUP * rates[1], scores[1] - scores[4] <= 2 * variance**0.5
    print(f"{rates[4] / rates[1]:.2f} times the rate; at least {SPEEDUP}: {verdict(fast)}")
    print(f"The score is no more than two standard errors lower: {verdict(level)}")
    return fast and level


@contextlib.contextmanager
def node(cpus: int, head: str, *lacking: Path) -> Iterator[tuple[int, str]]:
    """Run a node, and give its process id and the cluster's address."""
    command = ["unshare", "-rm", sys.executable, "-c", BARE_NODE, str(cpus), head, *lacking]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        try:
            yield process.pid, process.stdout.readline().strip()
        finally:
            pull_the_plug(process.pid)


def players_of(pid: int) -> list[psutil.Process]:
    """List the players that run on a node."""
    found = []
    for process in family(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if "--mlagents-port" in process.cmdline() else []
    return found


def node_loss(folder: Path, options: argparse.Namespace) -> bool:
    """Train with a worker on each of two nodes, and kill the second when a lesson 2 begins.

    It lacks both the build and this package. So does the node that takes its place.
    """
    build = write_build(folder / "build", "wall-jump", "--agents", "48")
    lacking = build.parent, ROOT / "trainers"
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    logging.basicConfig(format="%(relativeCreated)6d ms  %(message)s")
    with contextlib.ExitStack() as stack:
        head, address = stack.enter_context(node(1, str(folder)))
        nodes = [head, stack.enter_context(node(1, address, *lacking))[0]]
        env = {"env_path": str(build), "workers": 2, "ray_address": address, "seed": 1}
        settings = in_folder(scene_settings("wall-jump"), folder, **env)
        lessons, episodes, players = Counter[str](), Counter[int](), set[psutil.Process]()

        def watch(event: Event, _: api.Control) -> None:
            if isinstance(event, Played):
                episodes.update(episode.agent[0] for episode in event.episodes)
            elif isinstance(event, LessonChanged):
                lessons[event.parameter] = event.lesson
                logging.warning("%s is in lesson %d.", event.parameter, event.lesson)
                players.update(player for pid in nodes for player in players_of(pid))
                if event.lesson >= 2 and len(nodes) == 2 and len(episodes) == 2:
                    logging.warning("Killing the second node, and starting a third.")
                    pull_the_plug(nodes[1])
                    nodes.append(stack.enter_context(node(1, address, *lacking))[0])

        api.train(settings, callbacks=[watch])
        left = [player for pid in nodes for player in players_of(pid)]
    scores = api.evaluate(settings.changed("env_settings", env_path="wall-jump"), episodes=500)
    last = {
        name: len(each.curriculum) - 1 for name, each in settings.environment_parameters.items()
    }
    print(f"Lessons: {dict(lessons)}, of {last}")
    print(f"Episodes by player: {dict(episodes)}")
    print(f"Players seen: {len(players)}; left running: {len(left)}")
    print(f"Scores: { {name: round(score.mean, 2) for name, score in scores.items()} }")
    return lessons == Counter(last) and len(episodes) == 3 and not left


def cost_of_a_decision(folder: Path, scene: str, steps: int) -> None:
    """Watch the learner's process from its second update to its last."""
    settings = scene_settings(scene, every_brain("max_steps", steps))
    marks, loads = [], mock.Mock(wraps=pickle.loads)

    def watch(event: Event, _: api.Control) -> None:
        if isinstance(event, Updated):
            marks.append((event.step, time.process_time()))

    with mock.patch("trainers.distributed.handle.pickle", loads=loads):
        api.train(in_folder(settings, folder, env_path=scene, workers=1, seed=1), callbacks=[watch])
    received = sum(len(call.args[0]) for call in loads.call_args_list)
    (first, began), (last, ended) = marks[1], marks[-1]
    print(
        f"{scene}: {(last - first) / (ended - began):,.0f} decisions for each second of the "
        f"learner's processor time, and {received / steps:,.0f} bytes each"
    )


def capacity(folder: Path, options: argparse.Namespace) -> bool:
    """Measure a small dense brain and one with a camera."""
    with ray_session(None):
        cost_of_a_decision(folder / "dense", "balance", 2 * options.steps)
        cost_of_a_decision(folder / "camera", "gridworld", options.steps // 2)
    return True


CHECKS = {"scaling": scaling, "node-loss": node_loss, "capacity": capacity}


def main() -> None:
    """Run one check, and exit with 1 if it misses its target."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--seeds", type=int, default=3, help="for scaling; at least 2")
    parser.add_argument("--steps", type=int, default=20_000, help="for scaling and capacity")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ray-") as folder:
        sys.exit(0 if CHECKS[options.check](Path(folder), options) else 1)


if __name__ == "__main__":
    main()
