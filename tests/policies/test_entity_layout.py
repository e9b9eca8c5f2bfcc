import dataclasses
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.quizzes import AGENTS, Quiz, quiz_settings, says, signs
from trainers import api
from trainers.cli.main import main
from trainers.errors import ModelError
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import open_session
from trainers.runs.reader import Run
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SPEC = BehaviorSpec((ObservationSpec((3, 5)),), ActionSpec(0, (2,)))


def pose(rng):
    """One row holds a sign to name and then four to ignore. The others are padding."""
    entities, shown = np.zeros((AGENTS, 3, 5), np.float32), signs(rng, 5)
    entities[np.arange(AGENTS), rng.integers(3, size=AGENTS)] = shown
    return [[entities]], lambda actions: says(actions, shown[:, 0])


def game(package):
    quiz = Quiz(SPEC, pose)
    quiz.package_version = package
    return quiz


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = quiz_settings(tmp_path_factory.mktemp("results"), max_steps=3000)
    return api.train(settings, env=game("2.3.0-exp.3"))


def scores_in_unity(path):
    """Score the file as package 2.x feeds it, and as later packages do."""
    session, rng, scores = open_session(path.read_bytes()), np.random.default_rng(1), []
    for _ in range(10):
        ((entities,),), _ = pose(rng)
        shuffled = np.stack([each.reshape(5, 3).T for each in entities])
        feeds = (
            {"obs_0": fed, "action_masks": np.ones((AGENTS, 2), np.float32)}
            for fed in (shuffled, entities)
        )
        chosen = [session.run(["deterministic_discrete_actions"], feed)[0] for feed in feeds]
        scores.append([np.mean(each[:, 0] == (entities.sum(1)[:, 0] > 0)) for each in chosen])
    return np.mean(scores, 0)


def layout_metadata(path):
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return metadata["package_version"], metadata["entity_layout"]


def test_a_run_exports_for_the_package_of_its_game(run):
    path = run.path / "Quiz.onnx"
    old, new = scores_in_unity(path)
    assert old == 1
    assert new < 0.8
    assert layout_metadata(path) == ("2.3.0-exp.3", "transposed")
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert [node.op_type for node in model.graph.node if "obs_0" in node.input] == ["Transpose"]


def test_export_names_another_package_and_both_files_play(run, tmp_path):
    later = api.export(run, output=tmp_path / "later", package="3.0.0")["Quiz"]
    old, new = scores_in_unity(later)
    assert new == 1
    assert old < 0.8
    assert layout_metadata(later) == ("3.0.0", "plain")
    same = api.export(run, output=tmp_path)["Quiz"]
    assert same.read_bytes() == (run.path / "Quiz.onnx").read_bytes()
    for path in (same, later):
        settings = run.settings.changed("checkpoint_settings", models={"Quiz": str(path)})
        assert api.evaluate(settings, env=game(None))["Quiz"].mean > 0.95


def test_a_checkpoint_that_kept_no_package_takes_it_from_the_record(run, tmp_path, monkeypatch):
    plain = onnx.load(api.export(run, output=tmp_path, package="3")["Quiz"])
    del plain.metadata_props[:]
    saved = run.checkpoint()
    saved.brains["Quiz"] = dataclasses.replace(
        saved.brains["Quiz"], model=plain.SerializeToString(), values={"metadata": {}}
    )
    monkeypatch.setattr(Run, "policies", lambda *_: saved)
    assert scores_in_unity(api.export(run, output=tmp_path)["Quiz"])[0] == 1
    with pytest.raises(ModelError, match="Name it with package"):
        api.export(Run(tmp_path))


def test_a_file_that_does_not_state_its_layout_is_fed_by_its_graph(run):
    model = onnx.load(run.path / "Quiz.onnx")
    del model.metadata_props[:]
    policy = ModelPolicy(Path(), content=model.SerializeToString(), deterministic=True)
    (seen,), mark = pose(np.random.default_rng(2))
    masks, memory = np.ones((AGENTS, 2), bool), np.zeros((AGENTS, 0), np.float32)
    assert mark(policy.decide(seen, masks, memory).actions).all()


@pytest.mark.parametrize("package", ["1.9.1", "latest", ""])
def test_a_package_that_loads_no_model_is_refused(run, package):
    with pytest.raises(ModelError, match=r"from 2\.0 on"):
        api.export(run, package=package)


def test_the_command_line_names_a_package(run, tmp_path):
    main(["export", str(run.path), "--package=4.0.0", f"--output={tmp_path}"])
    assert layout_metadata(tmp_path / "Quiz.onnx") == ("4.0.0", "plain")


@pytest.mark.usefixtures("without_updates")
def test_a_resume_with_a_game_that_reports_no_package_keeps_the_saved_one(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "ppo")
    settings = quiz_settings(tmp_path, max_steps=3050, run={"resume": True})
    resumed = api.train(settings, env=game(None))
    assert resumed.brains["Quiz"].step > run.brains["Quiz"].step
    assert layout_metadata(resumed.path / "Quiz.onnx") == ("2.3.0-exp.3", "transposed")
