"""Real processes, killed inside a force, a save and a prune.

A sample of the moments is tried. Set BRAINYARD_EVERY_KILL=1 to try every one.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.saved_runs import brain_at, checkpoint_of, model_at, restored, train
from trainers.errors import OutputError
from trainers.runs.run import list_runs, load_run

ROOT = Path(__file__).parents[2]
OLD_STEP = 99


def start_trainer(*words):
    return subprocess.Popen(
        [sys.executable, "-B", "-m", "tests.support.doomed_trainer", *map(str, words)],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def force_and_kill(folder, moments):
    """Kill a trainer at each moment, in a results folder of that name. Return what each printed."""
    words = []
    for moment in moments:
        train(folder / str(moment), checkpoint_of(A=brain_at(OLD_STEP), B=brain_at(OLD_STEP)))
        words += [folder / str(moment), moment]
    lines = start_trainer(*words).communicate()[0].splitlines()
    return dict(zip(moments, map(str.split, lines), strict=True))


def test_resume_works_after_a_kill_at_any_disk_operation(tmp_path, caplog):
    operations = int(force_and_kill(tmp_path, ["never"])["never"][-1])
    moments = {*range(2, 8), *range(12, operations, 13)}
    if os.environ.get("BRAINYARD_EVERY_KILL"):
        moments = set(range(operations))

    outcomes = set()
    for moment, printed in force_and_kill(tmp_path, sorted(moments)).items():
        results = tmp_path / str(moment)
        assert "survived" not in printed
        for model in (results / "ppo").glob("*.onnx"):
            assert model.read_bytes() in map(model_at, (1, 2, 3, OLD_STEP))

        back = restored(results)
        (step,) = {saved.step for saved in back.brains.values()} if back else {0}
        assert step in ((len(printed), len(printed) + 1) if printed else (OLD_STEP, 0, 1))
        assert back is None or (back.brains["B"].arrays["policy/dense/kernel"] == step).all()
        assert any(OLD_STEP in run.steps.get("A", ()) for run in list_runs(results))
        outcomes.add(step)

        path = train(results, checkpoint_of(A=brain_at(100), B=brain_at(100)), resume=True)
        assert load_run(path).models()["B"].read_bytes() == model_at(100)
        assert not list(path.rglob("*.partial"))
    assert outcomes == {OLD_STEP, 0, 1, 2, 3}
    assert "damaged" not in caplog.text


def test_a_live_trainer_holds_its_run_and_a_dead_one_does_not(tmp_path):
    with start_trainer(tmp_path, "wait") as trainer:
        try:
            assert trainer.stdout.readline().split() == ["1", "2", "3"]
            run = load_run(tmp_path / "ppo")
            assert run.status == "running"
            with pytest.raises(OutputError, match="Another trainer"):
                restored(tmp_path)
        finally:
            trainer.kill()

    assert run.status == "killed"
    train(tmp_path, resume=True)
    assert [launch.status for launch in run.record.launches] == ["killed", "finished"]


@pytest.mark.parametrize("left", ["run_models/000005.partial/0.onnx", "A/.A-7.onnx.partial"])
def test_a_save_removes_the_half_written_models_that_a_kill_left(tmp_path, left):
    path = train(tmp_path, checkpoint_of(A=brain_at(1)))
    (path / left).parent.mkdir(parents=True, exist_ok=True)
    (path / left).touch()
    train(tmp_path, checkpoint_of(A=brain_at(10)), resume=True)
    assert not list(path.rglob("*.partial"))
