"""Launch either trainer on stand-in players, and measure it from the players' own reward logs."""

import json
import math
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.harness import ROOT, free_ports, stand_in
from trainers.errors import BrainyardError

BRAINYARD = (sys.executable, str(ROOT / "learn.py"))
RUN_ID = "run"
POLL_SECONDS = 0.5


class Game(NamedTuple):
    """Copies of a stand-in player, which serves a scene or a `gym:` task."""

    name: str
    options: tuple[str, ...] = ()
    players: int = 1


class Pace(NamedTuple):
    """One player's decisions, and the seconds from launch to its first and last."""

    decisions: int
    first: float
    last: float
    late_rate: float  # decisions a second over the second half of them, when nothing compiles


class Episode(NamedTuple):
    """One episode, as it ended."""

    behavior: str
    seconds: float  # since launch
    step: int  # its behavior's decisions so far, in all players
    reward: float
    parameters: dict[str, float | None]  # those that the trainer had set by then


class Launch(NamedTuple):
    """What the players saw of one run."""

    paces: list[Pace]  # by player number
    episodes: list[Episode]
    peak_bytes: int
    timed_out: bool

    @property
    def first_decision(self) -> float:
        """Seconds from launch to the first answered decision."""
        return min(pace.first for pace in self.paces)

    @property
    def rate(self) -> float:
        """Decisions a second, from the first to the last."""
        seconds = max(pace.last for pace in self.paces) - self.first_decision
        return sum(pace.decisions for pace in self.paces) / seconds


def launch(
    game: Game,
    config: str,
    seed: int,
    folder: Path,
    trainer: Sequence[str] = BRAINYARD,
    *,
    seconds: float = math.inf,
    weigh: bool = False,
) -> Launch:
    """Train with this YAML, killing the trainer after `seconds`. `weigh` samples its memory."""
    logs, path, output = folder / "reward-logs", folder / "config.yaml", folder / "output.log"
    flags = {
        "env": stand_in(folder, game.name, *game.options, "--trace", str(logs)),
        "num-envs": game.players,
        "seed": seed,
        "base-port": free_ports(game.players),
        "results-dir": folder,
        "run-id": RUN_ID,
    }
    path.write_text(config, encoding="utf-8")
    command = [*trainer, str(path), *(f"--{name}={value}" for name, value in flags.items())]
    # Another Python must not see this one's packages.
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" or trainer == BRAINYARD}
    env["BRAINYARD_CACHE"] = "off"  # every launch compiles, like a user's first
    launched, peak = time.time(), 0
    with (
        output.open("wb") as file,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=env
        ) as process,
    ):
        try:
            while process.poll() is None and time.time() < launched + seconds:
                peak = max(peak, trainer_bytes(process.pid)) if weigh else 0
                time.sleep(POLL_SECONDS)
        finally:
            status = process.poll()
            for member in process_tree(process.pid) if status is None else ():
                with suppress(psutil.NoSuchProcess):
                    member.kill()

    paces, episodes = read_logs(logs, launched, seconds)
    if status or len(paces) < game.players:
        fault = "The trainer failed" if status else "A player got too few decisions"
        tail = output.read_text(encoding="utf-8", errors="replace").splitlines()[-15:]
        raise BrainyardError("\n".join([f"{fault}. The output ends:", *tail]))
    return Launch(paces, episodes, peak, timed_out=status is None)


def read_logs(folder: Path, launched: float, seconds: float) -> tuple[list[Pace], list[Episode]]:
    """Merge the first `seconds` of the players' reward logs."""
    paces, lines = [], []
    for path in sorted(folder.glob("*.jsonl")):
        # The first line is the version, and a kill can cut the last one short.
        own = [json.loads(line) for line in path.read_bytes().split(b"\n")[1:-1]]
        own = [line for line in own if line["time"] <= launched + seconds]
        lines += own
        if len(answered := [line for line in own if "decisions" in line]) > 2:
            made = np.cumsum([sum(line["decisions"].values()) for line in answered]).tolist()
            half = (len(made) - 1) // 2
            first, middle, last = (answered[i]["time"] - launched for i in (0, half, -1))
            paces.append(Pace(made[-1], first, last, (made[-1] - made[half]) / (last - middle)))

    episodes, steps = [], Counter[str]()
    parameters: dict[str, float | None] = {}
    for line in sorted(lines, key=lambda line: line["time"]):
        if "parameters" in line:
            parameters = parameters | line["parameters"]
        steps.update(line.get("decisions"))
        for name, reward in line.get("episodes", ()):
            episodes.append(Episode(name, line["time"] - launched, steps[name], reward, parameters))
    return paces, episodes


def process_tree(pid: int) -> list[psutil.Process]:
    """Return a process and then its descendants."""
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def trainer_bytes(pid: int) -> int:
    """Return the memory of a process tree without its players.

    On Linux this is the proportional set size, so pages that forked workers share count once.
    """
    total, linux = 0, sys.platform == "linux"
    for process in process_tree(pid):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if "--mlagents-port" not in process.cmdline():
                total += process.memory_full_info().pss if linux else process.memory_info().rss
    return total
