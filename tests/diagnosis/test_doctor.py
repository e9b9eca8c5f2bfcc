import json
import subprocess
import sys

import pytest

import tests.support.faulty_games  # noqa: F401
from trainers import api
from trainers.api import doctor
from trainers.cli.main import main
from trainers.envs.scenes.catalog import SCENES
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.errors import GameError
from trainers.settings.overrides import section
from trainers.settings.run import RunSettings


@pytest.fixture(autouse=True)
def impatient(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "INSPECTION_SECONDS", 0)
    monkeypatch.setattr(doctor, "PATIENCE", 0)


def diagnose(game="Walk", behavior=None, copies=8, **arguments):
    words = [f"{key}={value}" for key, value in arguments.items()]
    env = {"env_path": f"gym:{game}-v0", "env_args": words, "num_envs": copies, "seed": 1}
    settings = RunSettings(default_settings=behavior or {}, env_settings=env)
    return api.diagnose(settings, seconds=600)


def faults(findings):
    return [each.check for each in findings if each.check != "note"]


def test_a_sound_game_has_only_a_note_on_its_constant_input():
    [note] = diagnose(camera="lit")
    assert note == (
        "note",
        "Walk-v0",
        "Sensor 0 (body, vector 3) did not change at index 2. That is often normal.",
    )


@pytest.mark.parametrize(
    ("mistake", "check", "words"),
    [
        ({"frozen": True}, "constant-observation", "Sensor 1 (rays, vector 2) never changed"),
        ({"camera": "dark"}, "constant-observation", "--no-graphics"),
        ({"scale": 1e4}, "observation-scale", "at index 1, too large"),
        ({"scale": 1e-5}, "observation-scale", "too small"),
        ({"prize": 5000, "fall": -5000}, "reward-scale", "from -5000 to 5000"),
        ({"prize": 1e-4, "fall": -1e-4, "step_reward": 0}, "reward-scale", "about 0.0001"),
        ({"prize": 0, "fall": 0, "step_reward": 0}, "no-reward", "No reward was given"),
        (
            {"prize": -1, "fall": -1, "step_reward": -1, "ends": False},
            "no-reward",
            "Every reward was the same, -1",
        ),
        ({"ends": False, "limit": 0, "copies": 1}, "endless-episodes", "Max Step"),
        ({"speed": 0, "drift": 0.2}, "ineffective-actions", "(1 continuous)"),
        ({"step_reward": -0.5, "fall": -1.5, "prize": 0.1}, "dying-pays", "at -0.5 a step"),
        ({"step_reward": 0.1}, "stalling-pays", "Finishing earns 1,"),
        ({"nan_share": 0.001}, "not-finite", "sensor 0 (body)"),
    ],
)
def test_each_mistake_draws_its_own_finding_and_no_other(mistake, check, words):
    found = diagnose(**mistake)
    assert faults(found) == [check]
    assert words in found[0].message


def test_a_game_that_is_mostly_nan_gets_a_finding_and_no_error():
    assert faults(diagnose(nan_share=0.9)) == ["not-finite"]


def test_sizes_are_judged_against_the_config_in_use():
    large = {"scale": 1e4, "prize": 5000, "fall": -5000}
    assert faults(diagnose(behavior={"hyperparameters": "auto"}, **large)) == []
    raw = {"hyperparameters": {"auto": True, "normalize_rewards": False}}
    assert "leave normalize_rewards to auto" in diagnose(behavior=raw, **large)[0].message
    normalized = {"network_settings": {"normalize": True}}
    assert faults(diagnose(behavior=normalized, **large)) == ["reward-scale"]
    assert faults(diagnose(behavior=normalized, scale=1e12)) == ["observation-scale"]


def test_an_action_that_is_right_only_for_an_earlier_cue_has_an_effect():
    assert faults(diagnose("Cue")) == []


def test_an_outlying_reward_is_named_and_no_outlier_is_blamed_on_the_actions():
    auto = {"hyperparameters": "auto"}
    [finding] = diagnose("Glitch", auto, reading=0, period=400)
    assert finding.check == "reward-scale"
    assert "A reward of -1e+06" in finding.message
    assert faults(diagnose("Glitch", auto, reward=0, period=400)) == []


def test_gamma_is_judged_against_the_rewards_delay():
    def with_gamma(gamma):
        return diagnose("Cue", {"reward_signals": {"extrinsic": {"gamma": gamma}}}, delay=12)

    [finding] = with_gamma(0.6)
    assert finding.check == "short-gamma"
    assert "gamma to 0.95833" in finding.message
    assert with_gamma(0.95833) == []


@pytest.mark.parametrize("game", [*SCENES, "gym:CartPole-v1", "gym:Pendulum-v1"])
def test_no_false_alarm_on_a_shipped_game(game):
    overrides = section("env_settings", env_path=game, seed=1)
    assert faults(api.diagnose(api.load_settings(overrides=overrides), seconds=600)) == []


def diagnose_gallery(**parameters):
    settings = api.load_settings(
        overrides={"environment_parameters": parameters, "env_settings.seed": 1}
    )
    return api.diagnose(
        settings, seconds=600, env=SceneEnvironment("tests.support.planted:Gallery", 1)
    )


@pytest.mark.parametrize(
    ("mistake", "checks", "words"),
    [
        ({}, [], ""),
        ({"aim": 0}, ["ineffective-actions"], "on continuous action 1. Check"),
        ({"gun": 0}, ["ineffective-actions"], "on discrete branch 1. Check"),
        ({"tag": -2}, ["unseen-tag"], "hit tag 2 of"),
        ({"tag": -1}, [], "hit tag 2 of"),  # which may only be far away
    ],
)
def test_each_action_and_ray_tag_is_checked_on_its_own(mistake, checks, words):
    found = diagnose_gallery(**mistake)
    assert faults(found) == checks
    assert words in " ".join(each.message for each in found)


def test_a_misspelled_parameter_is_named_and_two_that_need_each_other_are_not():
    span = {"easy": 0, "hard": 0.2, "target": 1}
    [finding] = diagnose_gallery(wind=span, sail=span | {"hard": 1}, wnid=span)
    assert finding.check == "ineffective-parameter"
    assert "with wnid at 0 and at 0.2" in finding.message


def test_the_command_prints_text_or_json_and_writes_nothing(tmp_path, capsys):
    words = ["doctor", "gym:Walk-v0", "--seed=1", "--num-envs=8", "--seconds=600"]
    main([*words, "--json"])
    assert json.loads(capsys.readouterr().out) == []
    main([*words, "--json", "--env-args", "frozen=true"])
    [finding] = json.loads(capsys.readouterr().out)
    assert list(finding) == ["check", "behavior", "message"]
    main([*words, "--env-args", "frozen=true"])
    text = capsys.readouterr().out
    assert f"Walk-v0 [constant-observation]: {finding['message']}" in text
    assert text.endswith("Found 1 problem.\n")
    assert list(tmp_path.iterdir()) == []


def test_the_command_needs_no_tensorflow():
    code = (
        "import sys; from trainers.cli.main import main;"
        "import trainers.api.doctor as doctor; doctor.INSPECTION_SECONDS = 0;"
        "main(['doctor', 'hallway', '--seconds=600']); sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_too_little_play_is_an_error_and_no_clean_bill():
    settings = RunSettings(env_settings={"env_path": "gym:Walk-v0"})
    with pytest.raises(GameError, match="the checks need 1,000"):
        api.diagnose(settings, seconds=0)
