"""Launch a trainer on stand-in players, watch it from outside, and store what the players saw."""

import contextlib
import hashlib
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np
import psutil
from pydantic import BaseModel

from trainers.envs.scenes.catalog import load_scene
from trainers.envs.standin.executable import write_player
from trainers.errors import BrainyardError
from trainers.runs.metrics import read_metrics
from trainers.settings.dump import dump_settings
from trainers.settings.load import load_settings
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings
from trainers.specs import Array

ROOT = Path(__file__).resolve().parents[1]
BRAINYARD = (sys.executable, str(ROOT / "learn.py"))
RUN_ID = "run"
WINDOW = 100  # episodes in a mean reward
SAMPLE_SECONDS = 0.5
ACTIVITIES = ("Game", "Acting", "Learning")

Stored = TypeVar("Stored", bound=BaseModel)


class Pace(NamedTuple):
    """One player's decisions, and the seconds from launch to its first and last."""

    decisions: int
    first: float
    last: float
    late_rate: float  # decisions a second over the second half of them


class Ending(NamedTuple):
    """One episode, as it ended."""

    seconds: float  # since launch
    step: int  # its behavior's decisions so far, in all players
    reward: float
    standard: bool  # the parameters were the scene's own, which are those of its last lesson


class Result(BaseModel):
    """What came of one run."""

    paces: list[Pace]  # by player number
    episodes: dict[str, list[Ending]]
    parameters: dict[str, float | None]  # at the end
    peak_bytes: int = 0
    split: dict[str, float] = {}  # seconds by activity, which only Brainyard reports

    @property
    def first_decision(self) -> float:
        """Give the seconds from launch to the first answered decision."""
        return min(pace.first for pace in self.paces)

    @property
    def last_decision(self) -> float:
        """Give the seconds from launch to the last one."""
        return max(pace.last for pace in self.paces)

    @property
    def rate(self) -> float:
        """Give the decisions a second, from the first to the last."""
        decisions = sum(pace.decisions for pace in self.paces)
        return decisions / (self.last_decision - self.first_decision)

    @property
    def late_rate(self) -> float:
        """Give the decisions a second in the run's second half, when nothing is compiling."""
        return sum(pace.late_rate for pace in self.paces)

    def final_reward(self, behavior: str, steps: float = np.inf) -> float:
        """Average the last episodes that ended within a number of steps."""
        rewards = [end.reward for end in self.episodes.get(behavior, []) if end.step <= steps]
        return fmean(rewards[-WINDOW:]) if rewards else np.nan

    def curve(self, behavior: str, *, standard: bool = False) -> tuple[Array, Array]:
        """Give seconds since launch, and the mean reward of the latest episodes by then."""
        ends = [end for end in self.episodes.get(behavior, []) if end.standard or not standard]
        totals = np.cumsum([0, *(end.reward for end in ends)])
        seconds = np.array([end.seconds for end in ends[WINDOW - 1 :]])
        return seconds, (totals[WINDOW:] - totals[:-WINDOW]) / WINDOW


class Game(NamedTuple):
    """Some copies of a stand-in player."""

    scene: str
    players: int = 1
    options: tuple[str, ...] = ()

    def write(self, folder: Path) -> Path:
        """Write a launcher whose players leave their traces in `folder`."""
        traces = folder / "traces"
        for old in traces.glob("*.jsonl"):
            old.unlink()
        return write_player(folder / "Player", self.scene, *self.options, "--trace", str(traces))

    def read(self, folder: Path, launched: float) -> Result:
        """Merge those traces."""
        paces, lines = [], []
        for path in sorted((folder / "traces").glob("*.jsonl")):
            _version, *own = map(json.loads, path.read_text(encoding="utf-8").splitlines())
            lines += own
            if answered := [line for line in own if "decisions" in line]:
                made = np.cumsum([sum(line["decisions"].values()) for line in answered])
                half = int(np.searchsorted(made, made[-1] / 2))
                first, middle, last = (answered[i]["time"] - launched for i in (0, half, -1))
                late_rate = (made[-1] - made[half]) / (last - middle)
                paces.append(Pace(int(made[-1]), first, last, float(late_rate)))
        if len(paces) < self.players:
            raise BrainyardError(f"Only {len(paces)} of {self.players} players ran, in {folder}.")

        defaults = load_scene(self.scene).default_parameters
        parameters, steps, episodes = dict(defaults), Counter(), defaultdict(list)
        for line in sorted(lines, key=lambda line: line["time"]):
            parameters |= line.get("parameters", {})
            steps.update(line.get("decisions"))
            for behavior, reward in line.get("episodes", ()):
                # Parameters cross the wire as 32-bit floats.
                standard = all(np.float32(parameters[k]) == v for k, v in defaults.items())
                ending = Ending(line["time"] - launched, steps[behavior], reward, standard)
                episodes[behavior].append(ending)
        return Result(paces=paces, episodes=episodes, parameters=parameters)


class Job(NamedTuple):
    """One trainer on one game. Both trainers take the same config file and the same flags."""

    game: Game
    settings: RunSettings
    seed: int
    trainer: tuple[str, ...] = BRAINYARD

    def folder(self, parent: Path) -> Path:
        """Name a folder in `parent` after everything that the job's result depends on."""
        text = repr((self.game, dump_settings(self.settings), self.trainer))
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        return parent / f"{self.game.scene}-{self.seed}-{digest}"

    def is_done(self, parent: Path) -> bool:
        """Tell whether `result` would only read a file."""
        return (self.folder(parent) / "result.json").exists()

    def result(self, parent: Path) -> Result:
        """Train, unless that is done."""
        folder = self.folder(parent)
        return stored(folder / "result.json", Result, lambda: self._train(folder))

    def _train(self, folder: Path) -> Result:
        player, config, log = self.game.write(folder), folder / "config.yaml", folder / "output.log"
        config.write_text(dump_settings(self.settings), encoding="utf-8")
        flags = {
            "env": player,
            "num-envs": self.game.players,
            "seed": self.seed,
            "base-port": free_ports(self.game.players)[0],
            "results-dir": folder,
            "run-id": RUN_ID,
        }
        command = [*self.trainer, str(config), "--force", *(f"--{k}={v}" for k, v in flags.items())]
        launched, peak = time.time(), 0
        with log.open("wb") as output, running(command, stdout=output, stderr=output) as trainer:
            while trainer.poll() is None:
                peak = max(peak, trainer_bytes(trainer.pid))
                time.sleep(SAMPLE_SECONDS)
        if trainer.returncode:
            tail = log.read_text(encoding="utf-8", errors="replace").splitlines()[-15:]
            raise BrainyardError("\n".join([f"The trainer failed. {log} ends:", *tail]))

        result = self.game.read(folder, launched)
        result.peak_bytes, result.split = peak, split_of_time(folder / RUN_ID)
        print(f"{folder}: {result.rate:,.0f} decisions a second", file=sys.stderr)
        return result


def scene_settings(scene: str, *overrides: Override) -> RunSettings:
    """Load a scene's shipped config, with its curriculum if it has one."""
    curriculum = ROOT / "curricula" / scene
    return load_settings(
        ROOT / "config" / f"{scene}.yaml",
        curriculum=curriculum if curriculum.exists() else None,
        overrides=overrides,
    )


def every_brain(key: str, value: object) -> Override:
    """Set a dotted key in every behavior."""
    return Override(("behaviors", "*", *key.split(".")), value)


def verdict(met: bool) -> str:
    """Word a target's outcome."""
    return "yes" if met else "**no**"


def stored(path: Path, kind: type[Stored], measure: Callable[[], Stored]) -> Stored:
    """Read a measurement, taking it first if its file is missing."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(measure().model_dump_json(), encoding="utf-8")
        partial.replace(path)
    return kind.model_validate_json(path.read_bytes())


@contextlib.contextmanager
def running(command: Sequence[str], **streams: object) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process, and afterwards kill it and its descendants if it still runs."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **streams) as process:
        try:
            yield process
        finally:
            for member in family(process.pid) if process.poll() is None else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


def family(pid: int) -> list[psutil.Process]:
    """List a process and its descendants."""
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def trainer_bytes(pid: int) -> int:
    """Add up the memory of a process tree without its players.

    On Linux this is the proportional set size, so pages that forked workers share count once.
    """
    total = 0
    for process in family(pid):
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if "--mlagents-port" not in process.cmdline():
                linux = sys.platform == "linux"
                total += process.memory_full_info().pss if linux else process.memory_info().rss
    return total


def split_of_time(run: Path) -> dict[str, float]:
    """Total a Brainyard run's timed sections. Every brain's summaries cover the whole loop."""
    brains = read_metrics(run).values()
    return {
        activity: max(
            sum(point.value for point in brain.scalars.get(f"Time/{activity}", ()))
            for brain in brains
        )
        for activity in (ACTIVITIES if brains else ())
    }


def free_ports(count: int) -> range:
    """Find consecutive free ports on loopback, below those that the system hands out."""
    while True:
        first = random.randrange(20_000, 30_000)
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return range(first, first + count)
