"""Runs that earlier versions saved. Add one for each new format, and never remake an old one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.end_to_end.editor import Signs
from trainers.api import load_policy, load_run
from trainers.runs.checkpoints import FORMAT
from trainers.runs.metrics import read_metrics


def open_stored(name, project):
    stored = Path(__file__).parent / "stored_runs" / name
    return load_run(shutil.copytree(stored, project / "results" / "ppo"))


def likeliest_actions(model, path):
    """Play a few steps, with the memory fed back."""
    path.write_bytes(model)
    policy, actions = load_policy(path, deterministic=True), []
    memory = np.zeros((1, policy.memory_size), np.float32)
    for seen in np.random.default_rng(0).standard_normal((5, 1, 2), np.float32):
        decision = policy.decide([seen], np.ones((1, 0), bool), memory)
        memory = decision.memory
        actions.append(decision.actions.continuous)
    return actions


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_means_the_same_and_resumes(brainyard, project, version):
    from trainers.api.models import rebuild_model

    run = open_stored(f"format-{version}", project)
    saved = run.checkpoint().brains["Runner"]
    then, now = (
        likeliest_actions(model, project / "model.onnx")
        for model in (saved.model, rebuild_model("Runner", saved))
    )
    np.testing.assert_allclose(now, then, atol=1e-6)

    game = Signs("Runner")
    status, _, err = brainyard("--resume", "--set=behaviors.*.max_steps=640", editor=game)
    assert (status, game.parameters["height"]) == (0, 2), err
    assert [launch.brains["Runner"].first_step for launch in run.record.launches] == [0, 320]
    assert run.brains["Runner"].step >= 640
    assert read_metrics(run.path)["Runner"].lessons[0].step < 320


@pytest.mark.parametrize(
    ("trainer", "step", "height", "kept"), [("ppo", 1600, 2.0, 2), ("sac", 1200, 1.6, 1)]
)
def test_a_stored_auto_run_opens_whole_and_resumes(brainyard, project, trainer, step, height, kept):
    """Version 0.2.0 saved these, part of the way along a range."""
    run = open_stored(f"auto-{trainer}", project)
    saved = run.checkpoint().brains["Runner"]
    assert (run.status, run.steps) == ("finished", {"Runner": [step]})
    assert len(run.kept_models()) == 1 + kept
    assert load_policy(run.models("best")["Runner"]).actions.continuous == 1
    longer = "--resume", f"--set=behaviors.*.max_steps={step + 640}"

    # Stopped before an update, it saves all that it loaded.
    game = Signs("Runner", stop_after=2)
    status, _, err = brainyard(*longer, editor=game)
    assert status == 0, err
    assert game.parameters["height"].intervals[0] == pytest.approx((1, height))
    assert len(run.record.launches) == 2
    loaded = run.checkpoint().brains["Runner"]
    for name, array in saved.arrays.items():
        np.testing.assert_array_equal(loaded.arrays[name], array, name)

    status, _, err = brainyard(*longer, editor=Signs("Runner"))
    assert status == 0, err
    trained = run.checkpoint().brains["Runner"]
    assert trained.step >= step + 640
    assert any(
        not np.array_equal(trained.arrays[name], array)
        for name, array in saved.arrays.items()
        if name.startswith("actor/")
    )
    chosen = saved.values["auto"]["hyperparameters"]
    if trainer == "ppo":
        chosen |= {"epsilon": 0.2}  # its 0.6 was for another loss than the clip
    assert chosen.items() <= trained.values["auto"]["hyperparameters"].items()
    assert min(each.manifest.brains["Runner"].step for each in run.kept_models()) < step
