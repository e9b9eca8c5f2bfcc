"""One short run of `balance` with evaluation, and all that can be made from its models."""

import json
import logging
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.support.faulty_games import Walk  # noqa: F401
from trainers import api
from trainers.cli.main import main
from trainers.envs.gym import GymEnvironment
from trainers.envs.scenes.catalog import SCENES, load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scores import random_script
from trainers.envs.standin.executable import write_player
from trainers.errors import GameError, ModelError
from trainers.evaluation import background
from trainers.evaluation.scoring import Score
from trainers.evaluation.session import Session
from trainers.evaluation.video import VideoRecorder
from trainers.events import Concluded, Evaluated
from trainers.runs.metrics import read_metrics
from trainers.training.curriculum import Curriculum


def train(folder, *words, env=None):
    events = []
    words = "env_settings.seed=1", f"checkpoint_settings.results_dir={folder.as_posix()}", *words
    settings = api.load_settings(overrides=[api.parse_override(word) for word in words])
    run = api.train(settings, env=env, callbacks=[lambda event, _: events.append(event)])
    return SimpleNamespace(
        run=run,
        scores=[event for event in events if isinstance(event, Evaluated)],
        verdicts=[event for event in events if isinstance(event, Concluded)],
    )


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("evaluated"),
        "env_settings.env_path=balance",
        "behaviors.*.stop_reward=27",
        "evaluation={interval: 2000, episodes: 12}",
    )


def test_a_confirmed_evaluation_stops_the_run_and_is_its_best_model(solved):
    first, *_ = solved.scores
    confirmed = next(each for each in solved.scores if each.solved)
    assert (first.episodes, first.solved) == (12, False)
    assert (confirmed.episodes, confirmed.mean >= 27) == (50, True)
    assert "confirmed it with a mean reward" in solved.run.record.latest.reason
    assert solved.run.brains["Balance"].reward < 27  # so training reward did not stop it
    best = solved.run.policies("best").brains["Balance"]
    assert best.values["score"] == max(each.mean for each in solved.scores)
    curve = read_metrics(solved.run.path)["Balance"].scalars["Evaluation/Mean Reward"]
    assert [(p.step, p.value) for p in curve] == [(each.step, each.mean) for each in solved.scores]


def test_a_run_started_from_the_best_model_has_that_models_policy(solved, tmp_path):
    best = solved.run.models("best")["Balance"]
    assert solved.run.policies("best").brains["Balance"].step < solved.run.brains["Balance"].step
    words = "behaviors.*.max_steps=1", "behaviors.*.hyperparameters={auto: true, learning_rate: 0}"
    words += (f"behaviors.*.init_path={best.as_posix()}",)
    started = train(tmp_path, "env_settings.env_path=balance", *words).run
    inputs = [np.full((1, 8), 0.1, np.float32)], np.ones((1, 0), bool), np.zeros((1, 0), np.float32)
    ours, theirs, last = (
        api.load_policy(path, deterministic=True).decide(*inputs).actions.continuous
        for path in (started.models()["Balance"], best, solved.run.models()["Balance"])
    )
    assert np.abs(ours - theirs).max() < np.abs(ours - last).max() / 3


def test_a_behavior_that_never_appears_is_not_awaited_for_ever(solved):
    models = {"Balance": api.load_policy(solved.run.models()["Balance"])}
    game = SceneEnvironment("balance", 0)
    session = Session(game, Curriculum({}, 0), 0.05, api.StopRequest())
    assert session.score(models, ["Absent"], 5) == {}


def test_the_final_model_is_scored_after_a_time_limit(tmp_path):
    words = "checkpoint_settings.max_seconds=0.2", "evaluation={episodes: 2}"
    trained = train(tmp_path, "env_settings.env_path=balance", *words)
    assert [each.step for each in trained.scores] == [trained.run.brains["Balance"].step]


def test_the_report_shows_the_verdict_and_the_other_figures(solved, tmp_path):
    assert [each.verdict for each in solved.verdicts] == ["still improving"]
    main(["report", str(solved.run.path), f"--output={tmp_path / 'report.html'}"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in "Still improving. The mean", "Evaluation score", "Entropy", "Episode length":
        assert words in page


def test_exported_levels_are_apart_on_a_new_seed(solved, tmp_path, capsys):
    main(["export", str(solved.run.path), "--levels=3", "--episodes=24", f"--output={tmp_path}"])
    assert capsys.readouterr().out.count("mean reward") == 3
    scores = []
    for level in 1, 2, 3:
        model = f"--model=Balance={tmp_path / f'Balance-level{level}.onnx'}"
        main(["evaluate", str(solved.run.path), model, "--seed=99", "--json"])
        scores.append(json.loads(capsys.readouterr().out)["Balance"])
    assert scores[0]["high"] < scores[1]["low"] < scores[1]["high"] < scores[2]["low"]


def test_levels_can_be_asked_for_by_strength(solved, tmp_path, capsys):
    words = ["export", str(solved.run.path), "--episodes=12", f"--output={tmp_path}"]

    def strengths(levels):
        main([*words, f"--levels={levels}"])
        return [int(line.split()[-4]) for line in capsys.readouterr().out.splitlines()[1:]]

    _, middle, _ = strengths(3)
    assert 10 < middle < 90
    assert strengths(f"100,{middle + 2}") == [middle, 100]
    with pytest.raises(SystemExit, match="1"):
        main([*words, "--levels=50,120"])


def test_levels_need_enough_models_and_fall_back_on_training_without_a_game(solved, tmp_path):
    with pytest.raises(SystemExit, match="1"):
        main(["export", str(solved.run.path), "--levels=99"])
    editor = solved.run.settings.changed("env_settings", env_path=None)
    low, high = api.export_levels(solved.run, 2, settings=editor, output=tmp_path)["Balance"]
    assert (low.measure, low.score < high.score) == ("reward in training", True)


def test_playing_stops_when_its_video_is_full(solved, tmp_path, monkeypatch):
    monkeypatch.setattr("trainers.evaluation.video.MAX_FRAMES", 20)
    results = f"--results-dir={solved.run.path.parent}"
    main(["balance", results, f"--video={tmp_path / 'clip.gif'}"])
    with Image.open(tmp_path / "clip.gif") as video:
        assert (video.size, 10 < video.n_frames <= 20) == ((320, 100), True)
    with pytest.raises(SystemExit, match="1"):
        main(["balance", results, "--video=clip.mp4"])


def film(game, specs, path, steps):
    script = random_script(specs, seed=0)
    with VideoRecorder(game, path) as recorder:
        for _ in range(steps):
            [step] = recorder.poll(0)
            deciding = (part for part in step.behaviors if part.decisions)
            recorder.act(0, {p.behavior: script(p.behavior.name, p.decisions) for p in deciding})


@pytest.mark.parametrize("scene", SCENES)
def test_every_scene_has_a_picture_that_moves(scene, tmp_path):
    film(SceneEnvironment(scene, 0), load_scene(scene).behaviors, tmp_path / "clip.gif", 8)
    with Image.open(tmp_path / "clip.gif") as video:
        assert video.n_frames > 1
        assert len(np.unique(video)) > 2


def test_a_game_with_no_camera_is_refused_at_once(tmp_path):
    game = GymEnvironment("Walk-v0", 0)
    with pytest.raises(GameError, match="needs a camera"):
        film(game, {"Walk-v0": game._codec.spec}, tmp_path / "clip.gif", 10)
    assert list(tmp_path.iterdir()) == []


def test_a_second_player_gets_its_own_parameters_and_changes_no_weight(tmp_path):
    player = write_player(tmp_path / "Player", "balance").as_posix()
    words = f"env_settings.env_path={player}", "env_settings.base_port=21700"
    words += "behaviors.*.max_steps=1200", "environment_parameters.gravity=9"
    evaluation = "evaluation={episodes: 2, environment_parameters: {gravity: 0}}"
    evaluated, plain = train(tmp_path / "a", *words, evaluation), train(tmp_path / "b", *words)
    [final] = evaluated.scores
    assert (final.step, final.mean) == (1200, pytest.approx(30))  # with no gravity, nothing falls
    ours, theirs = (each.run.checkpoint().brains["Balance"].arrays for each in (evaluated, plain))
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("failure", [GameError, ModelError, MemoryError])
@pytest.mark.usefixtures("without_updates")
def test_a_lucky_score_is_not_solved_and_a_failure_leaves_training_alone(
    tmp_path, monkeypatch, caplog, failure
):
    means = [30, 1]

    def score(self, models, behaviors, episodes):
        if not means:
            raise failure("It crashed.")
        return {"Balance": Score(episodes, means.pop(0), 0, 0, 0)}

    monkeypatch.setattr(Session, "score", score)
    words = "behaviors.*.stop_reward=27", "behaviors.*.max_steps=2000", "evaluation.interval=100"
    trained = train(tmp_path, "env_settings.env_path=balance", *words)
    [unconfirmed] = trained.scores
    assert (unconfirmed.episodes, unconfirmed.mean) == (background.CONFIRMING_EPISODES, 1)
    assert (unconfirmed.solved, trained.run.status) == (False, "finished")
    cause = "MemoryError('It crashed.')" if failure is MemoryError else "It crashed."
    assert f"training reward decides from now. {cause}" in caplog.text


def test_training_names_a_games_fault_once_and_records_it(tmp_path, caplog):
    game = GymEnvironment("Walk-v0", 0, 8, {"speed": 0, "drift": 0.2})
    trained = train(tmp_path, "behaviors.*.max_steps=6000", "evaluation={}", env=game)
    warnings = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    assert len(warnings) == 2
    assert "cannot start a second copy" in warnings[0]
    assert warnings[1].startswith("Walk-v0 [ineffective-actions]")
    record = trained.run.record.latest.brains["Walk-v0"]
    assert [each.check for each in record.findings] == ["ineffective-actions"]
    assert record.verdict.startswith("not learning.")
    assert "Likely cause: ineffective-actions" in record.verdict
