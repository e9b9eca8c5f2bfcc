"""Going on from a run with the stand-in player, by the commands that are printed."""

import contextlib
import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.experts import record
from tests.support.saved_runs import contents
from tests.training.test_growth import quiz
from trainers.api import load_run
from trainers.cli.main import main
from trainers.envs.standin.executable import write_player
from trainers.envs.unity import replies
from trainers.errors.advice import program

pytestmark = pytest.mark.skipif(os.name == "nt", reason="reads commands as a POSIX shell does")

SHORT = "--seed 1 --set behaviors.*.max_steps=100"
CONFIG = """\
behaviors:
  Tennis:
    trainer_type: poca
    max_steps: 300
    time_horizon: 8
    hyperparameters: {batch_size: 32, buffer_size: 128, num_epoch: 1}
    network_settings: {hidden_units: 8, num_layers: 1}
    reward_signals: {extrinsic: {gamma: 0.9}, rnd: {strength: 0.1}}
    self_play: {window: 3}
environment_parameters:
  size:
    curriculum:
      - name: small
        value: 1
        completion_criteria: {behavior: Tennis, measure: progress, threshold: 0.1}
      - name: large
        value: 2
        completion_criteria: {behavior: Tennis, threshold: 99}
      - {name: huge, value: 3}
"""


def pasted(text, label):
    """Return the first command after a label, without the program's name."""
    line = text[text.index(label) + len(label) :].strip().splitlines()[0]
    return shlex.join(shlex.split(line)[len(program()) :])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with contextlib.chdir(folder):
        write_player(Path("Game"), "tennis")
        Path("game.yaml").write_text(CONFIG)
        main(["game.yaml", "--env=Game", "--run-id=old", "--seed=1"])
    return folder


@pytest.fixture
def old(trained, project):
    shutil.copytree(trained, project, dirs_exist_ok=True)
    return Path("results/old")


def assert_has_the_old_task(run_id):
    run = load_run(f"results/{run_id}")
    own = run.record.latest.brains["Tennis"].settings
    assert (own["trainer_type"], own["self_play"]["window"]) == ("poca", 3)
    assert own["reward_signals"]["rnd"]["strength"] == 0.1
    assert run.checkpoint().curriculum["lessons"] == {"size": 1}
    received = (run.path / "run_logs/Player-0.log").read_text()
    assert "size = Constant(value=2.0" in received and "value=1.0" not in received


def test_initializing_from_a_run_keeps_its_task_and_lesson(brainyard, old):
    status, _, err = brainyard(f"train Game --initialize-from old {SHORT}")
    assert (status, "all weights are kept" in err) == (0, True), err
    assert_has_the_old_task("ppo")


@pytest.mark.parametrize("line", ["--resume", "game.yaml --env Game --resume"])
def test_resuming_a_run_of_ml_agents_offers_to_go_on_from_it(brainyard, old, line):
    for name in "run_checkpoints", "run_models":
        shutil.rmtree(old / name, ignore_errors=True)
    (old / "run.json").unlink()
    status, _, err = brainyard(f"{line} --run-id old {SHORT}")
    command = pasted(err, "To train on from its models:")
    assert (status, "--initialize-from=old" in command) == (1, True)
    status, _, err = brainyard(command)
    assert (status, "Tennis starts from results/old/Tennis.onnx" in err) == (0, True), err
    assert_has_the_old_task("old-2")


@pytest.mark.usefixtures("without_updates")
def test_a_saved_config_goes_on_from_the_run_that_is_named(brainyard, old):
    shutil.copytree(old, "results/parent")
    saved = old / "configuration.yaml"
    saved.write_text(saved.read_text().replace("init_path: null", "init_path: results/parent"))
    status, _, err = brainyard(f"{saved} --initialize-from old --run-id new {SHORT}")
    assert (status, "Tennis starts from results/old at" in err) == (0, True), err


def test_a_model_that_was_copied_into_a_run_is_the_one_that_is_loaded(brainyard, old):
    favourite = shutil.copy(old / "Tennis.onnx", old / "Tennis/favourite.onnx")
    first = load_run(old).checkpoint().brains["Tennis"].arrays
    assert brainyard("--resume --run-id old --set behaviors.*.max_steps=600").status == 0
    frozen = "--set behaviors.*.hyperparameters.learning_rate=0"
    status, _, err = brainyard(f"train Game --initialize-from {favourite} {SHORT} {frozen}")
    assert status == 0, err
    newest, started = (
        load_run(run).checkpoint().brains["Tennis"].arrays for run in (old, "results/ppo")
    )
    kernel = "actor/dense_0/from_sensor_0/kernel"
    assert not np.array_equal(first[kernel], newest[kernel])
    np.testing.assert_array_equal(started[kernel], first[kernel])


@pytest.mark.usefixtures("without_updates")
def test_the_closing_command_trains_on_and_shows_no_argument(brainyard, project):
    player = write_player(Path("Game"), "balance")
    player.write_text(player.read_text().replace("exec ", 'echo "$@" >> started.txt\nexec '))
    Path("game.yaml").write_text("default_settings: {time_horizon: 4}")
    status, out, err = brainyard(f"game.yaml --env Game {SHORT} --env-args -x made-up-value")
    assert (status, "made-up" in out + err) == (0, False), err
    status, out, err = brainyard(pasted(out, "Resume"))
    assert (status, "made-up" in out + err) == (0, False), err
    assert load_run("results/ppo").brains["Balance"].step >= 200
    assert pasted(out, "Resume").count("max_steps=") == out.count("max_steps=400") == 1
    assert Path("started.txt").read_text().count("-x made-up-value") == 2
    files = contents(Path("results/ppo"))
    holding = [name for name in files if b"made-up" in (files[name] or b"")]
    assert holding == ["run_secrets/env_args.json"]


@pytest.mark.usefixtures("without_updates")
def test_train_and_doctor_use_the_config_that_init_wrote(brainyard, monkeypatch):
    monkeypatch.setattr("trainers.api.playing.INSPECTION_SECONDS", 0)
    write_player(Path("Builds/Game"), "balance")
    assert brainyard("init Builds/Game").status == 0
    config = Path("config/Game.yaml")
    config.write_text(config.read_text().replace("max_steps: auto", "max_steps: 100"))
    assert "Settings: config/Game.yaml" in brainyard("doctor Builds/Game --seconds 0.1").err
    status, out, err = brainyard("train Builds/Game --seed 1")
    assert (status, "trains for 100 steps" in out) == (0, True), err


@pytest.mark.usefixtures("without_updates")
def test_no_two_players_of_several_seeds_share_one(brainyard, monkeypatch):
    seeds, initialization = [], replies.initialization

    def spy(seed, *others):
        seeds.append(seed)
        return initialization(seed, *others)

    monkeypatch.setattr(replies, "initialization", spy)
    write_player(Path("Game"), "balance")
    status, _, err = brainyard(f"train Game --seeds 2 --num-envs 2 {SHORT}")
    assert status == 0, err
    first, second = (each["seed"] for each in json.loads(brainyard("runs --json").out))
    assert abs(second - first) > 4096  # the most players that a run can have
    assert set(seeds) <= {first, first + 1, second, second + 1}
    assert len(set(seeds)) == len(seeds) >= 2


@pytest.mark.usefixtures("without_updates")
def test_setting_a_default_adds_no_reward_to_a_behavior_that_only_imitates(brainyard):
    record(quiz(), lambda seen: (None, seen.observations[0] > 0), Path("demos"), 3)
    write_player(Path("Game"), "tests.training.test_growth:Sign")
    Path("game.yaml").write_text("behaviors: {Quiz: {reward_signals: {gail: {demo_path: demos}}}}")
    status, _, err = brainyard("game.yaml --env Game --seed 1 --set default_settings.max_steps=64")
    assert status == 0, err
    signals = load_run("results/ppo").record.latest.brains["Quiz"].settings["reward_signals"]
    assert [name for name in signals if signals[name]] == ["gail"]
