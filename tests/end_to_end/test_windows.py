"""One run through what differs on Windows: job objects, open files and code pages."""

import sys

import pytest

from tests.end_to_end.trainer_process import TrainerProcess
from tests.support.wire import free_port
from trainers.api import load_run
from trainers.envs.standin.executable import write_player
from trainers.runs.metrics import read_metrics

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="other tests cover POSIX systems")
BRAINS = {"SmallWallJump", "BigWallJump"}


def steps_of(path):
    return {name: brain.step for name, brain in load_run(path).checkpoint().brains.items()}


def test_a_build_trains_through_a_killed_player_and_a_killed_trainer(project):
    folder = project / "Mes jeux d'été"
    build = write_player(folder / "Saut à mur", "wall-jump")
    path = folder / "results" / "mur"
    common = ["--run-id=mur", f"--base-port={free_port()}"]
    start = [build, "--train", "--num-envs=2", "--config", project / "config.yaml", *common]

    def both_have_learned():
        brains = read_metrics(path)
        return {name for name in brains if brains[name].scalars.get("Losses/Policy Loss")} == BRAINS

    endless = ["--set=behaviors.*.max_steps=1e9", "--save-freq=2000"]
    with TrainerProcess(folder, *start, *endless) as trainer:

        def players():  # each is the last child of a launcher
            return [player for player in trainer.players() if not player.children()]

        # Under Wine, reading a process's command line while it starts can hang it.
        trainer.wait_until(both_have_learned)
        victim, survivor = players()
        victim.kill()
        trainer.wait_until(lambda: any(path.glob("run_logs/Player-?-prev.log")))
        [previous] = path.glob("run_logs/Player-?-prev.log")
        log = previous.with_name(previous.name.replace("-prev", ""))
        trainer.wait_until(lambda: log.exists() and "seed" in log.read_text("utf-8").lower())
        assert "Starting it again" in trainer.output
        assert len(players()) == 2 and survivor in players() and victim not in players()

        trainer.wait_until(lambda: all(any(path.glob(f"{name}/*.onnx")) for name in BRAINS))
        trainer.kill()
        assert not trainer.strays()
    assert "WARNING" not in trainer.output

    saved = steps_of(path)
    goal = max(saved.values()) + 500
    resume = ["--resume", f"--set=behaviors.*.max_steps={goal}", *common]
    with TrainerProcess(folder, *resume) as trainer:
        trainer.wait_until(lambda: "trains from step" in trainer.output)
        assert trainer.exit_code() == 0, trainer.output
        assert not trainer.strays(grace=0)
    run = load_run(path)
    assert {name: brain.first_step for name, brain in run.record.latest.brains.items()} == saved
    assert min(steps_of(path).values()) >= goal
    assert set(run.models()) == BRAINS
