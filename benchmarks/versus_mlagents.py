"""Train with us and with mlagents-learn alternately, on the same stand-in player and config.

    python benchmarks/versus_mlagents.py path/to/mlagents-learn --tune   # each side's best settings
    python benchmarks/versus_mlagents.py path/to/mlagents-learn
    python benchmarks/versus_mlagents.py path/to/mlagents-learn --rows small --steps small=5e5

Times and rewards come from the players' traces, and memory from the operating system. A finished
run in --results is reused if its settings are the same. After a change to our code, delete the
folder `brainyard` in there.
"""

import argparse
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from bounds import Bound, arithmetic_bound, player_limit
from published import in_subprocess
from pydantic import BaseModel
from runner import BRAINYARD, ROOT, Game, Job, every_brain, scene_settings, stored
from versus_report import Measured, Row, draw, print_report

from trainers.errors import BrainyardError

OURS, PEER = SIDES = "brainyard", "mlagents"
CROWD = Game("balance", options=("--agents", "256"))
SLEEPERS = Game("balance", players=8, options=("--sleep-ms", "20"))
ROWS = {
    "small": Row("12 agents, 8 inputs, 2x128", Game("balance"), 66_000, 1000, 5, of_limit=0.7),
    "large": Row("10 agents, 158 inputs, 3x512", Game("reacher"), 44_000, 700, 4),
    "memory": Row("LSTM, memory 128", Game("hallway"), 32_000, 800, 6),
    "camera": Row("PNG camera", Game("gridworld"), 14_000, 400, 4),
    "curriculum": Row("Two brains, curriculum", Game("wall-jump"), 20_000, 1000, 6),
    "crowd": Row("256 agents in one player", CROWD, 80_000, 1800, 12),
    "sleepers": Row("8 players, 20 ms a step", SLEEPERS, 36_000, 1200, None, of_limit=0.9),
}
TUNING_SEED = 0  # not one of the main pass, which would reuse the luckier trial

# For the estimate alone.
LAUNCH_SECONDS = 10
GUESSED_RATIO = 4

# mlagents-learn sets PyTorch's thread count as it is imported, whatever the environment says.
WITH_THREADS = (
    "from mlagents.torch_utils import torch; torch.set_num_threads({}); "
    "from mlagents.trainers.learn import main; main()"
)


class Choice(BaseModel):
    """The settings that affect only one side's speed. None leaves one as it comes."""

    threaded: bool | None = None
    threads: int | None = None

    def __str__(self) -> str:
        return ", ".join(f"{k} {v}".lower() for k, v in self if v is not None) or "not tuned"


class Comparison:
    """The runs that a command line asks for."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._results = options, options.results.resolve()
        lengths = dict(options.steps)
        self.rows = {
            name: ROWS[name]._replace(steps=lengths.get(name, ROWS[name].steps))
            for name in options.rows
        }

    def job(self, name: str, side: str, seed: int, choice: Choice, steps: int) -> Job:
        """Describe one run."""
        game, overrides = self.rows[name].game, [every_brain("max_steps", steps)]
        if choice.threaded is not None:
            overrides.append(every_brain("threaded", choice.threaded))
        program = self._options.ours if side == OURS else self._options.peer
        trainer = (str(program),) if program else BRAINYARD
        if choice.threads:
            python = self._options.peer.with_stem("python")
            trainer = (str(python), "-c", WITH_THREADS.format(choice.threads))
        return Job(game, scene_settings(game.scene, *overrides), seed, trainer)

    def choice(self, name: str, side: str) -> Choice:
        """Give the winner of the tuning pass, if there has been one."""
        path = self._choice_file(name, side)
        return Choice.model_validate_json(path.read_bytes()) if path.exists() else Choice()

    def main_job(self, name: str, side: str, seed: int) -> Job:
        """Describe a run of the main pass."""
        return self.job(name, side, seed, self.choice(name, side), self.rows[name].steps)

    def trials(self, name: str, side: str) -> list[tuple[Choice, Job]]:
        """List a side's candidates. The peer's runs are cut to about two updates or more."""
        row, counts = self.rows[name], [None]
        steps = row.steps
        if side == PEER:
            cores = os.cpu_count() or 1
            brains = scene_settings(row.game.scene).behaviors.values()
            buffer = max(brain.ppo.buffer_size for brain in brains)
            steps = min(steps, max(steps // 6, int(2.3 * buffer)))
            counts = sorted({1, min(2, cores), min(4, cores), cores})
        choices = [Choice(threaded=on, threads=count) for on in (False, True) for count in counts]
        return [(choice, self.job(name, side, TUNING_SEED, choice, steps)) for choice in choices]

    def estimate(self) -> float:
        """Guess the minutes of training that are left to do."""
        seconds = 0.0
        for name, row in self.rows.items():
            for side in self._options.sides:
                if self._options.tune:
                    jobs = [job for _, job in self.trials(name, side)]
                else:
                    jobs = [self.main_job(name, side, seed) for seed in self._options.seeds]
                rate = row.peer_rate * (GUESSED_RATIO if side == OURS else 1)
                for job in jobs:
                    if not job.is_done(self._results / side):
                        steps = sum(brain.max_steps for brain in job.settings.behaviors.values())
                        seconds += LAUNCH_SECONDS + steps / rate
        return seconds / 60

    def tune(self, name: str, side: str) -> None:
        """Store the settings with the most decisions a second."""
        rates = [(job.result(self._results / side).rate, c) for c, job in self.trials(name, side)]
        _, winner = max(rates, key=lambda pair: pair[0])
        path = self._choice_file(name, side)
        path.parent.mkdir(exist_ok=True)
        path.write_text(winner.model_dump_json(), encoding="utf-8")
        for rate, choice in rates:
            print(f"{name}, {side}, {choice}: {rate:,.0f}{' (best)' * (choice is winner)}")

    def train(self, name: str) -> None:
        """Run a row's seeds, one side after the other."""
        for seed in self._options.seeds:
            for side in self._options.sides:
                self.main_job(name, side, seed).result(self._results / side)

    def measured(self, name: str) -> Measured | None:
        """Gather a row's runs and take its bounds, or give None while a side has runs to do."""
        jobs = {s: [self.main_job(name, s, seed) for seed in self._options.seeds] for s in SIDES}
        if not all(job.is_done(self._results / side) for side in SIDES for job in jobs[side]):
            return None
        ours, peer = ([job.result(self._results / side) for job in jobs[side]] for side in SIDES)

        row = self.rows[name]
        shipped = Job(row.game, scene_settings(row.game.scene), seed=0)
        folder = shipped.folder(self._results / "bounds")
        limit = partial(player_limit, row.game, row.steps, folder)
        arithmetic = partial(in_subprocess, arithmetic_bound, row.game.scene, shipped.settings)
        shapes = shipped._replace(game=Game(row.game.scene)).folder(self._results / "bounds")
        return Measured(
            row,
            ours,
            peer,
            limit=stored(folder / f"limit-{row.steps}.json", Bound, limit).rate,
            arithmetic=stored(shapes / "arithmetic.json", Bound, arithmetic).rate,
            choices=(str(self.choice(name, OURS)), str(self.choice(name, PEER))),
        )

    def _choice_file(self, name: str, side: str) -> Path:
        return self._results / "tuned" / f"{name}-{side}.json"


def executable(text: str) -> Path:
    """Find a program by its path or on PATH."""
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable")
    return Path(found).resolve()


def length(text: str) -> tuple[str, int]:
    """Read ROW=N."""
    name, _, steps = text.partition("=")
    if name not in ROWS or not 1 <= float(steps) < 2**31:
        raise ValueError(text)
    return name, int(float(steps))


def run(options: argparse.Namespace) -> None:
    """Tune, or train and report."""
    comparison = Comparison(options)
    print(f"About {comparison.estimate():.0f} minutes of training on 2 cores.", file=sys.stderr)
    finished = []
    for name in comparison.rows:
        if options.tune:
            for side in options.sides:
                comparison.tune(name, side)
            continue
        comparison.train(name)
        if measured := comparison.measured(name):
            finished.append(measured)
        else:
            print(f"{name} waits for the other side's runs.", file=sys.stderr)
    if finished:
        print_report(finished)
        picture = options.picture or options.results / "reward-against-time.png"
        draw(finished, picture)
        print(f"Reward against time: {picture}")


def main() -> None:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("peer", type=executable, help="mlagents-learn, in a folder with its Python")
    add("--ours", type=executable, help="a brainyard command to time, if not this Python's")
    add("--tune", action="store_true", help="try threaded and thread counts, and store the best")
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--seeds", nargs="+", type=int, default=[1, 2, 3])
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--steps", nargs="+", action="extend", type=length, default=[], metavar="ROW=N")
    add("--results", type=Path, default=ROOT / "results" / "versus-mlagents")
    add("--picture", type=Path, help="the PNG file to draw, if not one in --results")
    try:
        run(parser.parse_args())
    except (BrainyardError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from the last finished run.")


if __name__ == "__main__":
    main()
