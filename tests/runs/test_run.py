import json
import shutil
from datetime import timedelta

import pytest

from tests.support.saved_runs import (
    brain_at,
    checkpoint_of,
    contents,
    launch,
    model_at,
    settings_for,
    train,
)
from trainers.errors import ModelError
from trainers.runs.record.run_json import now
from trainers.runs.run import list_runs, load_run


def test_a_step_of_any_behavior_names_the_whole_checkpoint(tmp_path):
    states = [checkpoint_of(A=brain_at(n), B=brain_at(n * 100)) for n in (1, 2)]
    run = load_run(train(tmp_path, *states))

    assert run.checkpoint(100).brains["A"].step == 1
    assert run.models(1) == {"A": run.path / "A/A-1.onnx", "B": run.path / "B/B-100.onnx"}
    for read in (run.checkpoint, run.models):
        with pytest.raises(ModelError, match=r"step 7\. It keeps 'A' at 1, 2; 'B' at 100, 200"):
            read(7)


def test_models_moved_into_unity_or_overwritten_are_still_found(tmp_path):
    run = load_run(train(tmp_path, brain_at(10), brain_at(20)))
    (run.path / "Walker.onnx").write_bytes(b"something else")
    shutil.rmtree(run.path / "Walker")
    assert run.models()["Walker"].read_bytes() == model_at(20)
    assert run.models(10)["Walker"].read_bytes() == model_at(10)


def test_reading_a_live_run_follows_it_and_changes_nothing(tmp_path):
    with launch(settings_for(tmp_path)) as (folder, _):
        run = load_run(folder.path)
        with pytest.raises(ModelError, match="no checkpoint"):
            run.models()
        folder.save(checkpoint_of(Walker=brain_at(10, 0.5)), {})
        before = contents(tmp_path)

        assert run.status == "running"
        assert run.brains["Walker"].reward == 0.5
        assert run.checkpoint("best").brains["Walker"].step == 10
        assert run.models() == {"Walker": run.path / "Walker.onnx"}
        assert run.settings.env_settings.seed == 7
        assert contents(tmp_path) == before


def test_a_moved_run_opens_and_its_settings_follow_it(tmp_path, monkeypatch):
    (tmp_path / "archive").mkdir()
    moved = train(tmp_path, brain_at(10)).rename(tmp_path / "archive" / "winner")
    monkeypatch.chdir(moved)
    run = load_run(".")
    start = run.settings.checkpoint_settings
    assert (start.results_dir, start.run_id) == (moved.parent.resolve().as_posix(), "winner")
    assert run.models()["Walker"].read_bytes() == model_at(10)


@pytest.mark.parametrize(
    ("process", "silence", "status"),
    [
        ({"started": 0}, 0, "killed"),  # the id now belongs to another process
        ({"host": "another machine"}, 600, "running"),
        ({"host": "another machine"}, 3600, "killed"),
    ],
)
def test_status_does_not_trust_a_bare_process_id(tmp_path, process, silence, status):
    path = train(tmp_path)
    record = json.loads((path / "run.json").read_text())
    updated = now() - timedelta(seconds=silence)
    record["launches"][0].update(status="running", updated=updated.isoformat())
    record["launches"][0]["process"].update(process)
    (path / "run.json").write_text(json.dumps(record))
    assert load_run(path).status == status


def test_only_our_runs_are_listed_and_have_checkpoints(tmp_path):
    train(tmp_path, run_id="b")
    train(tmp_path, run_id="a")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "configuration.yaml").touch()
    (tmp_path / "theirs" / "Walker.onnx").touch()
    (tmp_path / "notes.txt").touch()

    assert [run.id for run in list_runs(tmp_path)] == ["a", "b"]
    assert list_runs(tmp_path / "absent") == []
    with pytest.raises(ModelError, match="mlagents-learn"):
        load_run(tmp_path / "theirs").checkpoint()
    with pytest.raises(ModelError, match="no run in"):
        load_run(tmp_path / "notes.txt")
