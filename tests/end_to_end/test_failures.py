"""Runs in which the game, the data or the export goes wrong."""

import errno
import os
import re

import numpy as np
import onnxruntime
import psutil
import pytest

from tests.end_to_end.editor import Signs, parameters_in
from tests.support.scripted_player import journal, write_scripted_player
from tests.support.wire import free_port
from trainers.api import load_run
from trainers.runs import checkpoints


def assert_finite(saved):
    assert all(np.isfinite(array).all() for array in saved.arrays.values())


def likeliest(model):
    feed = {"obs_0": np.float32([[1, -1], [0.5, 2]])}
    return onnxruntime.InferenceSession(model).run(["deterministic_continuous_actions"], feed)[0]


def train_on_scripted(brainyard, project, failures, *words):
    game = write_scripted_player(project, *failures)
    words = ["--timeout-wait=5", "--restarts-rate-limit-n=-1", *words]
    return brainyard("config.yaml", "--env", game, "--base-port", free_port(), *words)


@pytest.mark.usefixtures("with_frequent_checks")
def test_a_crashed_and_a_hung_player_are_replaced_and_training_finishes(brainyard, project):
    height = "--set=environment_parameters.height=4"
    status, _, err = train_on_scripted(brainyard, project, ["crash", "hang"], height)
    assert (status, err.count("Starting it again")) == (0, 2), err
    assert load_run("results/ppo").status == "finished"

    lives = journal(project)
    assert [life.get("quit_when_asked", False) for life in lives] == [False, False, True]
    for life in lives:
        assert parameters_in(bytes.fromhex(life["opening"])) == {"height": 4}
        assert not psutil.pid_exists(life["pid"])


@pytest.mark.usefixtures("without_updates")
def test_running_out_of_restarts_saves_and_fails(brainyard, project):
    failures, limit = ["crash", "crash"], "--max-lifetime-restarts=1"
    status, out, err = train_on_scripted(brainyard, project, failures, limit)
    assert (status, "no restarts left" in err, "Traceback" in err) == (1, True, False), err
    assert "--resume" in out
    run = load_run("results/ppo")
    assert run.status == "failed"
    assert run.checkpoint().brains["Count"].step > 0
    assert (run.path / "Count.onnx").is_file()


def test_stray_nans_are_reported_once_and_reach_no_weight_or_action(brainyard):
    game = Signs("Runner", spoil=lambda message, agent: agent == 3 and message % 5 == 0)
    status, _, err = brainyard("config.yaml", editor=game)
    assert status == 0, err
    assert len(re.findall(r"Runner: agent 3 .* nan in sensor 0 \(eye\)", err)) == 1
    assert re.search(r"Runner: \d+ entries held NaN", err)
    assert np.isfinite(game.actions).all()
    assert_finite(load_run("results/ppo").checkpoint().brains["Runner"])


def test_a_game_that_turns_to_nan_is_saved_and_stopped(brainyard):
    game = Signs("Runner", spoil=lambda message, agent: message > 20, stop_after=1000)
    status, _, err = brainyard("config.yaml", editor=game)
    assert (status, "Most of the data of 'Runner'" in err, "Traceback" in err) == (1, True, False)
    assert np.isfinite(game.actions).all()
    run = load_run("results/ppo")
    saved = run.checkpoint().brains["Runner"]
    assert (run.status, saved.step) == ("failed", 320)
    assert_finite(saved)


def test_a_failed_export_keeps_the_checkpoint_and_export_rebuilds_the_model(brainyard, monkeypatch):
    from trainers.training.learner import Learner

    export, unwritten = Learner.model, {}

    def fail_late(learner, metadata):
        model = export(learner, metadata)
        if learner.step < 400:
            return model
        unwritten[learner.step] = model
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "model", fail_late)
        status, _, err = brainyard("config.yaml", "--save-freq=300", editor=Signs("Runner"))
    assert (status, "exporting failed" in err) == (0, True), err
    run = load_run("results/ppo")
    early, last = run.steps["Runner"]
    model, earlier = run.path / "Runner.onnx", run.checkpoint(early).brains["Runner"].model
    assert model.read_bytes() == earlier

    assert brainyard("export").status == 0
    np.testing.assert_array_equal(likeliest(model.read_bytes()), likeliest(unwritten[last]))
    assert (likeliest(earlier) != likeliest(unwritten[last])).any()


@pytest.mark.usefixtures("without_updates")
def test_training_outlasts_a_full_disk_and_fails_only_if_the_last_save_does(brainyard, monkeypatch):
    write = checkpoints.write_checkpoint

    def full_but_once(run, checkpoint, *folder):
        if not 400 <= checkpoint.brains["Runner"].step < 600:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(run, checkpoint, *folder)

    monkeypatch.setattr(checkpoints, "write_checkpoint", full_but_once)
    status, out, err = brainyard("config.yaml", "--save-freq=200", editor=Signs("Runner"))
    assert (status, "No space left" in err, "Finished" in out) == (1, True, False)
    [step] = load_run("results/ppo").steps["Runner"]
    assert 400 <= step < 600


@pytest.mark.usefixtures("without_updates")
def test_hostile_names_stay_inside_the_run_and_print_as_text(brainyard, project):
    names = ["../../../x", "CON", "[red]a/b\x1b[2J"]
    run_id, words = "--run-id=../[bold]run", []
    for command, game in [
        (["config.yaml", "--set=behaviors.*.max_steps=150"], Signs(*names)),
        (["evaluate", "--episodes=16"], Signs(*names)),
        (["export"], None),
    ]:
        status, out, err = brainyard(*command, run_id, editor=game)
        assert status == 0, err
        words.append(out + err)
    assert "\x1b" not in "".join(words)
    assert all("[red]a/b" in text for text in words[:2])

    assert list(project.parent.iterdir()) == [project]
    assert {path.name for path in project.iterdir()} == {"config.yaml", "results"}
    [folder] = project.glob("results/[!.]*")
    models = load_run(folder).models()
    assert set(models) == set(names)
    assert set(models.values()) == set(folder.glob("*.onnx"))
    assert folder / "CON.onnx" not in models.values()
