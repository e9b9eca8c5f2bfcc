"""The settings that a launch keeps from the run that it resumes or is initialized from."""

import os
import shlex
from pathlib import Path

import pytest
import yaml

from tests.cli.test_resolve import write
from trainers import api
from trainers.api.kept import recorded_files
from trainers.errors import ChangedNetworkError
from trainers.errors.advice import program
from trainers.runs.record.recorder import Recorder


def write_lessons(path, parameter):
    table = {"measure": "reward", "thresholds": [1], "parameters": {parameter: [1, 2]}}
    Path(path).write_text(yaml.safe_dump({"A": table}))


@pytest.fixture
def with_curriculum(launch):
    """A recorded run whose curriculum replaced one of its config's parameters."""
    write("g.yaml", environment_parameters={"wall": 0, "gravity": 3, "wind": 1})
    write_lessons("c.yaml", "wall")
    line = "Build --train --config g.yaml --curriculum c.yaml --num-envs 2 --no-graphics"
    call = launch(f"{line} --env-args -hard")
    Path("results/ppo").mkdir(parents=True)
    with Recorder(Path("results/ppo"), call.settings, command=(), sources=call.sources):
        return call.settings


def test_resuming_with_a_config_keeps_the_game_and_curriculum(launch, with_curriculum):
    edited = {"wall": 0, "gravity": 9}
    write("g.yaml", behaviors={"A": {"max_steps": 99}}, environment_parameters=edited)
    for line in ("--resume", "./Build --resume", "evaluate"):
        settings = launch(f"{line} --config g.yaml").settings
        parameters = settings.environment_parameters
        assert settings.env_settings.env_args == ("-hard",)
        assert Path(settings.env_settings.env_path) == Path("Build")
        assert (settings.env_settings.num_envs, settings.engine_settings.no_graphics) == (2, True)
        assert settings.behaviors["A"].max_steps == 99
        assert parameters["wall"] == with_curriculum.environment_parameters["wall"]
        assert (parameters["gravity"].curriculum[0].value.value, "wind" in parameters) == (9, False)


def test_what_is_named_replaces_the_runs_game_and_curriculum(launch, with_curriculum):
    write_lessons("d.yaml", "gap")
    settings = launch("Other --resume --config g.yaml --curriculum d.yaml").settings
    assert (settings.env_settings.env_path, settings.env_settings.env_args) == ("Other", None)
    lessons = {name: len(each.curriculum) for name, each in settings.environment_parameters.items()}
    assert lessons == {"wall": 1, "gravity": 1, "wind": 1, "gap": 2}
    write("g.yaml", environment_parameters={"wall": 5})
    [lesson] = launch("--resume --config g.yaml").settings.environment_parameters["wall"].curriculum
    assert lesson.value.value == 5


def test_the_mlagents_form_means_the_editor_and_keeps_the_lessons(launch, with_curriculum):
    write("bare.yaml")
    call = launch("bare.yaml --resume")
    assert (call.settings.env_settings.env_path, call.settings.env_settings.num_envs) == (None, 1)
    assert call.settings.environment_parameters == {
        "wall": with_curriculum.environment_parameters["wall"]
    }
    assert "trained on Build" in call.err
    assert "--resume --config=bare.yaml\n" in call.err


def test_an_edited_curriculum_comes_with_the_command_that_applies_it(launch, with_curriculum):
    write_lessons("c.yaml", "gap")
    assert f"--resume --curriculum={Path('c.yaml').absolute()}" in launch("--resume").err


def test_a_hidden_file_in_a_curriculum_folder_is_not_recorded(launch):
    write("lessons/._A.json")
    Path("lessons/A.json").write_text(
        '{"measure": "reward", "thresholds": [1], "parameters": {"wall": [1, 2]}}'
    )
    write("g.yaml")
    call = launch("Build --train --config g.yaml --curriculum lessons")
    (folder := Path("results/ppo")).mkdir(parents=True)
    with Recorder(folder, call.settings, command=(), sources=call.sources):
        assert [file.source.name for file in recorded_files(folder)] == ["g.yaml", "A.json"]


@pytest.mark.skipif(os.name == "nt", reason="reads the commands as a POSIX shell does")
@pytest.mark.parametrize(
    "line", ["--resume", "train Build --resume", "Build --resume", "--load --config g.yaml"]
)
def test_the_advice_to_start_afresh_keeps_the_setup(
    launch, brainyard, with_curriculum, monkeypatch, line
):
    def refuse(*_, **__):
        raise ChangedNetworkError("Cannot resume.")

    with monkeypatch.context() as patch:
        patch.setattr(api, "train", refuse)
        advised = shlex.split(brainyard(line).err.splitlines()[-1])[len(program()) :]
    call = launch(shlex.join(advised))
    assert (call.mode, call.start.resume) == ("train", False)
    assert (call.start.run_id, call.start.initialize_from) == ("ppo-2", "ppo")
    assert call.settings.environment_parameters == with_curriculum.environment_parameters
    game = call.settings.env_settings
    assert (game.env_path, game.env_args) == ("Build", ("-hard",))


THEIRS = """\
behaviors:
  A:
    trainer_type: sac
    hyperparameters: {tau: 0.5}
    reward_signals: {gail: {demo_path: a.demo}}
    network_settings: {memory: {sequence_length: 8}}
    init_path: results/parent/A/checkpoint.pt
environment_parameters:
  wall:
    curriculum:
      - {name: low, value: 1, completion_criteria: {behavior: A}}
      - {name: high, value: 2}
  wind: 3
env_settings: {env_path: Build, env_args: [-hard], num_envs: 8}
"""


@pytest.fixture
def theirs():
    """A run of mlagents-learn that reached its second lesson."""
    folder = Path("results/old")
    (folder / "run_logs").mkdir(parents=True)
    (folder / "A.onnx").touch()
    (folder / "configuration.yaml").write_text(THEIRS)
    (folder / "run_logs/training_status.json").write_text('{"wall": {"lesson_num": 1}}')
    return folder


def test_initializing_keeps_the_task_and_no_more(launch, theirs):
    call = launch("train Build --initialize-from old")
    own, game = call.settings.for_behavior("A"), call.settings.env_settings
    assert (own.trainer_type, own.auto, list(own.signals)) == ("sac", True, ["gail"])
    assert (own.network_settings.sequence_length, own.init_path) == (8, None)
    assert list(call.settings.environment_parameters) == ["wall", "wind"]
    assert (call.start.lessons, game.env_args, game.num_envs) == ({"wall": 1}, ("-hard",), 1)
    other = launch("train Other --initialize-from old")
    assert (other.settings.env_settings.env_args, "not kept" in other.err) == (None, True)


def test_what_the_user_gives_beats_the_origins_task(launch, theirs):
    write("a.yaml")
    named = launch("train Build --config a.yaml --initialize-from old").settings
    assert (named.behaviors["A"].trainer_type, named.environment_parameters) == ("ppo", {})
    write_lessons("c.yaml", "wall")
    call = launch("train Build --initialize-from old --curriculum c.yaml")
    assert (call.start.lessons, call.settings.behaviors["A"].trainer_type) == ({}, "sac")
    typed = launch("train Build --initialize-from old --set default_settings.trainer_type=poca")
    assert typed.settings.behaviors["A"].trainer_type == "poca"
    write("config/Build.yaml", default_settings={"trainer_type": "ppo"})
    call = launch("train Build --initialize-from old")
    own = call.settings.behaviors["A"]
    assert (own.trainer_type, own.max_steps, list(own.signals)) == ("ppo", 7, ["gail"])
    assert call.start.lessons == {"wall": 1}
    assert "A trained with sac" in call.err


def test_a_misplaced_trainer_type_is_named_when_initializing_too(brainyard, theirs):
    status, _, err = brainyard("train Build --initialize-from old --set trainer_type=sac")
    assert (status, "it belongs under behaviors.NAME" in err) == (1, True)


def test_an_origins_trainer_that_has_no_auto_keeps_its_hyperparameters(launch, theirs):
    cloning = "A: {trainer: offline_bc, demo_path: a.demo, batch_size: 16}"
    (theirs / "configuration.yaml").write_text(cloning)
    own = launch("train Build --initialize-from old").settings.for_behavior("A")
    assert (own.hyperparameters.batch_size, own.behavioral_cloning.demo_path) == (16, "a.demo")


def test_initializing_imports_no_plug_in_that_the_origin_names(brainyard, theirs):
    Path("theirs.py").write_text("open('imported', 'w')")
    (theirs / "configuration.yaml").write_text("behaviors: {A: {trainer_type: 'theirs:A'}}")
    status, _, err = brainyard("train Build --initialize-from old")
    assert (status, "--config" in err, Path("imported").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("init_path", "stays"),
    [("results/parent", False), ("results/old/A/A-5.pt", True), ("A-5.pt", True)],
)
def test_initialize_from_beats_an_init_path_that_is_not_in_its_run(
    launch, theirs, init_path, stays
):
    write("a.yaml", behaviors={name: {"init_path": init_path} for name in "AB"})
    behaviors = launch("a.yaml --initialize-from old").settings.behaviors
    assert behaviors["A"].init_path == (init_path if stays else None)
    assert behaviors["B"].init_path == init_path  # which that run lacks
