"""Folders laid out as mlagents-learn leaves them."""

import json
import os

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from trainers import api
from trainers.cli.main import main
from trainers.errors import ModelError
from trainers.summaries import values
from trainers.training.init_path import find_origin

REWARD = "Environment/Cumulative Reward"
CONFIG = """\
behaviors:
  Balance: {trainer_type: ppo, max_steps: 2000}
env_settings: {env_path: balance, seed: 3}
checkpoint_settings: {run_id: theirs, resume: true, train_model: false, load_model: false}
"""


@pytest.fixture
def theirs(tmp_path, monkeypatch, samples):
    """Unity's 3DBall model has the sensors and actions of `balance`."""
    monkeypatch.chdir(tmp_path)
    folder, model = tmp_path / "results/theirs", (samples / "onnx/3DBall.onnx").read_bytes()
    for name in "Balance", "run_logs":
        (folder / name).mkdir(parents=True)
    for name in "Balance", "Balance/Balance-1000", "Balance/Balance-2000":
        (folder / f"{name}.onnx").write_bytes(model)
    for name in "checkpoint", "Balance-1000":
        (folder / f"Balance/{name}.pt").write_text("not even a pickle")
    (folder / "configuration.yaml").write_text(CONFIG)
    kept = [{"steps": 1000, "reward": 7.0}, {"steps": 2000, "reward": 4.0}]
    status = {"Balance": {"checkpoints": kept, "final_checkpoint": kept[1]}}
    (folder / "run_logs/training_status.json").write_text(json.dumps(status))
    with (folder / "Balance/events.out.tfevents.1700000000.pc.1.0").open("wb") as file:
        for step, rewards in (0, []), (1000, [6, 8]), (2000, [3, 4, 5]):
            own = [values.scalar(REWARD, sum(rewards) / max(len(rewards), 1))]
            own.append(values.histogram(f"{REWARD}_hist", rewards))
            event = Event(
                wall_time=100 + step / 100, step=step, summary=Summary(value=own * bool(step))
            )
            RecordWriter(file).write(event.SerializeToString())
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    yield folder
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_their_curves_and_models_are_read(theirs):
    run = api.load_run(theirs)
    (curve,) = api.load_curves(run)
    rows = curve.steps, curve.seconds, curve.episodes, curve.reward
    assert [each.tolist() for each in rows] == [[1000, 2000], [10, 20], [2, 3], [7, 4]]
    names = [run.models(which)["Balance"].name for which in (None, "best", 2000)]
    assert names == ["Balance.onnx", "Balance-1000.onnx", "Balance-2000.onnx"]
    with pytest.raises(ModelError, match="checkpoints are never read"):
        api.export(run)


def test_a_model_that_their_force_left_behind_is_passed_over(theirs):
    stale = theirs / "Balance/Balance-900000.onnx"
    stale.touch()
    os.utime(stale, (1e9, 1e9))
    assert api.load_run(theirs).models()["Balance"].name == "Balance.onnx"
    os.utime(stale, (4e9, 4e9))  # now it is from a later launch, which was killed
    assert api.load_run(theirs).models()["Balance"] == stale
    stale.unlink()


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ("results/theirs", "Balance.onnx"),
        ("results/theirs/Balance", "Balance.onnx"),
        ("results/theirs/Balance/checkpoint.pt", "Balance.onnx"),
        ("results/theirs/Balance/Balance-1000.pt", "Balance-1000.onnx"),
        ("Balance-1000.pt", "Balance-1000.onnx"),
    ],
)
def test_init_path_finds_the_model_for_each_of_their_files(theirs, given, found):
    assert find_origin("Balance", given, theirs).name == found


def test_one_page_shows_their_run_and_ours_that_goes_on_from_it(theirs, capsys):
    main(["evaluate", "theirs", "--episodes=2", "--json"])
    assert json.loads(capsys.readouterr().out)["Balance"]["episodes"] == 2
    main(["train", "balance", "--initialize-from=theirs", "--set=behaviors.*.max_steps=400"])
    assert "Balance has the model's weights" in capsys.readouterr().err
    main(["runs", "--json"])
    listed = {run["id"]: run for run in json.loads(capsys.readouterr().out)}
    assert listed["theirs"]["brains"] == {"Balance": {"steps": 2000, "reward": 4}}
    main(["report", "theirs", "balance"])
    page = (theirs.parents[1] / "report.html").read_text("utf-8")
    assert "theirs vs balance" in page and "mlagents-learn" in page and "Left out" not in page


def test_a_statistic_that_is_not_a_number_is_left_out_of_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "results/theirs/Balance").mkdir(parents=True)
    (folder.parent / "configuration.yaml").write_text(CONFIG)
    (folder.parent / "Balance.onnx").touch()
    with (folder / "events.out.tfevents.1700000000.pc.1.0").open("wb") as file:
        for step, value in enumerate([1, float("nan"), 3], 1):
            own = [Summary.Value(tag=tag, simple_value=value) for tag in (REWARD, "Game/Ratio")]
            event = Event(wall_time=step, step=step, summary=Summary(value=own))
            RecordWriter(file).write(event.SerializeToString())
    (curve,) = api.load_curves(api.load_run(folder.parent))
    assert curve.reward.tolist() == [point.value for point in curve.scalars["Game/Ratio"]] == [1, 3]
    main(["report", "theirs"])
