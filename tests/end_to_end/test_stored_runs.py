"""Runs that earlier versions saved. Add one for each new format, and never remake an old one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.end_to_end.editor import Signs
from trainers.api import load_policy, load_run
from trainers.runs.checkpoints import FORMAT
from trainers.runs.metrics import read_metrics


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
    from trainers.training.rebuild import rebuild_model

    stored = Path(__file__).parent / "stored_runs" / f"format-{version}"
    run = load_run(shutil.copytree(stored, project / "results" / "ppo"))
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
