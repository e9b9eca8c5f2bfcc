"""Train `balance` while a player is killed every few seconds and the trainer every minute.

Four stand-in players run with the restart limits off and a 10-second checkpoint timer. The soak
passes if no trainer exits by itself, no saved step is lost, no player is left behind, and
the final model reaches the scene's good score.
"""

import argparse
import contextlib
import random
import shutil
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import ROOT, free_ports, positive, stand_in
from benchmarks.in_process import score_model
from benchmarks.scenes import good_scores
from tests.end_to_end.trainer_process import TrainerProcess
from trainers.errors import BrainyardError
from trainers.runs.reader import Run

SCENE, BEHAVIOR = "balance", "Balance"
PLAYER_LIFE = (3, 8)  # seconds between two kills of a player
TRAINING = [
    str(ROOT / "config" / f"{SCENE}.yaml"),
    "--run-id=soak",
    "--num-envs=4",
    "--max-lifetime-restarts=-1",
    "--restarts-rate-limit-n=-1",
    "--set=checkpoint_settings.checkpoint_seconds=10",
    "--set=behaviors.*.max_steps=1e9",  # the clock ends the soak
]


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("--minutes", type=positive, default=20)
    parser.add_argument("--trainer-life", type=positive, default=60, metavar="SECONDS")
    parser.add_argument("--sleep-ms", default="30", help="each player's sleep in a step")
    parser.add_argument("--seed", type=int, default=0)


def run(options: argparse.Namespace) -> bool:
    """Soak and judge. The run's folder is kept only if the soak fails."""
    folder = Path(tempfile.mkdtemp(prefix="brainyard-soak-"))
    try:
        model = soak(folder, options).models()[BEHAVIOR]
        mean, good = score_model(model, SCENE, options.seed, 240), good_scores(SCENE)[BEHAVIOR]
        print(f"The final model scores {mean:.2f}, and a good score is {good:.2f}.")
        assert mean >= good, "The scene is not solved."
    except (AssertionError, BrainyardError) as error:
        raise BrainyardError(f"Failed: {error}\nThe run is in {folder}") from error
    shutil.rmtree(folder)
    return True


def soak(folder: Path, options: argparse.Namespace) -> Run:
    """Kill and resume until the time is up, then let one last launch stop by itself."""
    game = stand_in(folder, SCENE, "--sleep-ms", options.sleep_ms)
    words = [*TRAINING, f"--env={game}", f"--base-port={free_ports()}", f"--seed={options.seed}"]
    run, chance = Run(folder / "results" / "soak"), random.Random(options.seed)
    started, step, trainers, players = time.monotonic(), 0, 0, 0

    while time.monotonic() - started < 60 * options.minutes:
        with TrainerProcess(folder, *words, *["--resume"] * bool(trainers)) as trainer:
            players += kill_players(trainer, options.trainer_life, chance)
            trainer.kill()
            trainers += 1
            step = check(run, trainer, step)
        minutes = (time.monotonic() - started) / 60
        reward = run.brains[BEHAVIOR].reward if run.brains else None
        shown = "none yet" if reward is None else f"{reward:.2f}"
        print(f"{minutes:5.1f} min  saved step {step:9,}  reward {shown}", flush=True)

    ending = ["--resume", "--set=checkpoint_settings.max_seconds=5"]
    with TrainerProcess(folder, *words, *ending) as trainer:
        assert trainer.exit_code() == 0, trainer.output
        step = check(run, trainer, step)
    print(f"Killed {trainers} trainers and {players} players. The run reached step {step:,}.")
    return run


def kill_players(trainer: TrainerProcess, seconds: float, chance: random.Random) -> int:
    """Kill random players for a while, and return how many."""
    deadline, killed = time.monotonic() + seconds, 0
    while (pause := chance.uniform(*PLAYER_LIFE)) < deadline - time.monotonic():
        trainer.run_for(pause)
        if players := trainer.players():
            with contextlib.suppress(psutil.NoSuchProcess):
                chance.choice(players).kill()
                killed += 1
    trainer.run_for(deadline - time.monotonic())
    return killed


def check(run: Run, trainer: TrainerProcess, before: int) -> int:
    """Check what a launch that began at step `before` has left, and return its saved step."""
    assert "Traceback" not in trainer.output, trainer.output
    assert not trainer.strays(), "A player outlived the trainer."
    launch = run.record.latest
    if launch.process.id == trainer.process.pid and launch.brains:
        first = launch.brains[BEHAVIOR].first_step
        assert first == before, f"Resumed at step {first}, not {before}."
    step = run.checkpoint().brains[BEHAVIOR].step if run.brains else 0
    assert step >= before, f"Step {before} was saved, and now the newest is {step}."
    return step
