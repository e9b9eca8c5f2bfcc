"""Stopping a real trainer process in the ways that people and schedulers do."""

import contextlib
import os
import re
import signal
import sys

import pytest

from tests.end_to_end.trainer_process import TrainerProcess
from tests.support.saved_runs import contents
from tests.support.wire import free_port
from trainers.api import load_policy, load_run
from trainers.envs.standin.executable import write_player
from trainers.runs.metrics import read_metrics

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

NEVER_FINISH = ["--set=behaviors.*.max_steps=1e9", "--set=behaviors.*.checkpoint_interval=1e9"]
# Makes standard input the controlling terminal, then runs the rest of the command line.
LOGIN = """
import os, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be running under nohup
os.login_tty(0)
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@pytest.fixture
def training(project, without_extras):
    game = write_player(project / "game", "balance", "--sleep-ms", "2")
    return ["config.yaml", "--env", game, "--num-envs=2", "--base-port", free_port(), *NEVER_FINISH]


def await_learning(trainer, project, meanwhile=lambda: None):
    """Return a step that the run has reached, and has not saved."""
    path = project / "results" / "ppo"

    def losses():
        meanwhile()
        metrics = read_metrics(path)
        return metrics and metrics["Balance"].scalars.get("Losses/Policy Loss")

    trainer.wait_until(losses)
    assert len(trainer.players()) == 2
    assert not load_run(path).brains
    return losses()[-1].step


def assert_stopped_well(trainer, project, reached, reason):
    assert trainer.exit_code() == 0, trainer.output
    assert not trainer.strays(grace=0)
    run = load_run(project / "results" / "ppo")
    assert (run.status, run.record.latest.reason) == ("stopped", reason)
    saved = run.checkpoint().brains["Balance"]
    assert saved.step >= reached
    assert (run.path / "Balance.onnx").read_bytes() == saved.model
    load_policy(run.path / "Balance.onnx").check_fits("Balance", saved.spec)
    for log in ("Player-0.log", "Player-1.log"):
        assert "Quitting: the trainer said so" in (run.path / "run_logs" / log).read_text()


@pytest.mark.usefixtures("as_users_launch")
def test_sigterm_saves_a_run_that_no_second_trainer_could_take(project, training, brainyard):
    with TrainerProcess(project, *training) as trainer:
        reached = await_learning(trainer, project)
        for flag in ("--resume", "--force"):
            status, _, err = brainyard(*training, flag)
            assert (status, "Another trainer is using" in err) == (1, True)
        trainer.process.terminate()
        assert_stopped_well(trainer, project, reached, "terminated")
    assert not re.search(r"(?i)tensorflow|absl|onednn|cuda|xla|warning", trainer.output)


def test_closing_the_terminal_saves(project, training):
    window, terminal = os.openpty()
    with TrainerProcess(project, *training, python=["-c", LOGIN], stdin=terminal) as trainer:
        os.close(terminal)
        os.set_blocking(window, False)

        def read_the_screen():
            with contextlib.suppress(BlockingIOError):
                os.read(window, 1 << 16)

        reached = await_learning(trainer, project, read_the_screen)
        os.close(window)
        assert_stopped_well(trainer, project, reached, "the terminal was closed")


def test_ctrl_c_saves_and_the_models_then_play_without_tensorflow(project, training):
    with TrainerProcess(project, *training, start_new_session=True) as trainer:
        reached = await_learning(trainer, project)
        os.killpg(trainer.process.pid, signal.SIGINT)  # a terminal signals the whole group
        assert_stopped_well(trainer, project, reached, "interrupted")

    before = contents(project / "results")
    with TrainerProcess(project, "./game", python=["-X", "importtime"]) as player:
        player.wait_until(lambda: "mean reward" in player.output)
        player.players()
        player.process.send_signal(signal.SIGINT)
        assert player.exit_code() == 0
        assert not player.strays(grace=0)
    imported = set(re.findall(r"(?m)^import time:.*\| +(\w+)", player.output))
    assert "onnxruntime" in imported
    assert not imported & {"tensorflow", "keras", "tf2onnx"}
    assert contents(project / "results") == before
