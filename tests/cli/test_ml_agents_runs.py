"""Folders laid out as mlagents-learn leaves them."""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import yaml
from onnx import TensorProto, helper, numpy_helper
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.support.experiments import make_run
from tests.support.wire import free_port
from trainers import api
from trainers.cli.main import main
from trainers.envs.standin.executable import write_player
from trainers.errors import ModelError
from trainers.policies.model import load_models
from trainers.report.comparison import group_runs
from trainers.settings.run import CheckpointSettings
from trainers.summaries import values
from trainers.training.origin import find_origin, initial_run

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
    assert find_origin("Balance", given, theirs).path.name == found


def test_a_tilde_that_no_shell_expanded_means_the_home_folder(theirs, tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    model, typed = theirs / "Balance.onnx", "~/results/theirs/Balance.onnx"
    for start, found in [
        ({"initialize_from": "~/results/theirs"}, theirs),
        ({"initialize_from": "theirs", "results_dir": "~/results"}, theirs),
        ({"initialize_from": typed}, model),
    ]:
        assert initial_run(CheckpointSettings(**start)) == found
    assert find_origin("Balance", typed, None).path == api.load_policy(typed).path == model

    (tmp_path / "mine.yaml").write_text(f"behaviors: {{Balance: {{init_path: {typed}}}}}")
    given = {
        "checkpoint_settings.initialize_from": str(theirs),
        "checkpoint_settings.models.Balance": typed,
        "env_settings.seed": 1,
    }
    settings = api.load_settings("~/mine.yaml", overrides=given)
    assert settings.behaviors["Balance"].init_path == typed  # which points into that run
    assert load_models(settings, {})["Balance"].path == model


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


def published(name, *, inputs=8, actions=2, config="behaviors: {Ball: {}}"):
    """A run as people push it: with its model and status, but no curves and no .pt files."""
    (folder := Path("results", name, "run_logs")).mkdir(parents=True)
    observations = helper.make_tensor_value_info("obs_0", TensorProto.FLOAT, ["batch", inputs])
    weights = numpy_helper.from_array(np.zeros((8, actions), np.float32), "weights")
    model = helper.make_model(helper.make_graph([], "policy", [observations], [], [weights]))
    (folder.parent / "Ball.onnx").write_bytes(model.SerializeToString())
    (folder.parent / "configuration.yaml").write_text(f"{config}\nenv_settings: {{seed: -1}}")
    status = {
        "Ball": {
            "checkpoints": [{"steps": 499}],
            "final_checkpoint": {"steps": 730, "reward": None},
        },
        "metadata": {"stats_format_version": "0.3.0"},
    }
    (folder / "training_status.json").write_text(json.dumps(status))
    return api.load_run(folder.parent)


def test_a_run_without_curves_shows_the_steps_of_its_status_file(brainyard):
    published("a")
    (listed,) = json.loads(brainyard("runs --json").out)
    assert (listed["brains"], listed["seed"]) == ({"Ball": {"steps": 730, "reward": None}}, None)


def test_behaviors_that_were_saved_as_a_python_object_are_read_as_data():
    text = yaml.dump({"behaviors": defaultdict(os.system, Ball={"max_steps": 77})})
    theirs = text.replace(
        "collections.defaultdict", "mlagents.trainers.settings.DefaultTrainerDict"
    )
    assert "behaviors: !!python/object/apply:mlagents" in theirs
    for name, config in ("a", text), ("b", theirs):
        assert published(name, config=config).settings.behaviors["Ball"].max_steps == 77


def test_seeds_and_commits_that_nobody_knows_are_not_called_equal(brainyard):
    published("a"), published("b")
    assert brainyard("runs a b").out.split() == ["a", "b", "env_settings.seed", *["unknown"] * 2]
    brainyard("report a b")
    page = Path("report.html").read_text("utf-8")
    assert "share a seed" not in page and "name no commit or build" in page


def test_runs_whose_models_differ_in_shape_do_not_pool(brainyard):
    runs = published("a"), published("b"), published("c", inputs=9), published("d", actions=3)
    assert [list(group.runs) for group in group_runs(runs)] == [["a", "b"], ["c"], ["d"]]
    assert json.loads(brainyard("runs a c --json").out)["Ball inputs"] == {"a": ["8"], "c": ["9"]}

    ours = [api.load_run(make_run(name, seed=seed)) for seed, name in enumerate("xyz")]
    record = json.loads((file := ours[2].path / "run.json").read_text())
    record["launches"][0]["brains"]["Walker"]["actions"]["continuous"] += 1
    file.write_text(json.dumps(record))
    assert [list(group.runs) for group in group_runs(ours)] == [["x", "y"], ["z"]]


def test_a_model_left_by_a_renamed_behavior_is_not_waited_for(theirs, brainyard, tmp_path):
    build = write_player(tmp_path / "Ball", "balance").as_posix()
    line = f"evaluate theirs --episodes=2 --json --env={build} --base-port={free_port()}"
    old = theirs / "Old.onnx"
    old.write_bytes((theirs / "Balance.onnx").read_bytes())
    _, out, err = brainyard(f"{line} --timeout-wait=100000")
    old.unlink()
    assert list(json.loads(out)) == ["Balance"]
    assert "'Old' played 0 of 2 episodes" in err and "Waiting" not in err
