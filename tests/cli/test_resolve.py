"""Command lines, followed as far as the settings that they hand to the API."""

import os
import re
import shlex
from pathlib import Path

import pytest
import yaml

from trainers import api
from trainers.cli.arguments import parse
from trainers.cli.launch import play_command, resume_command
from trainers.errors.advice import program
from trainers.settings.dump import dump_settings
from trainers.settings.load import load_config
from trainers.settings.paths import shipped_path
from trainers.settings.run import RunSettings


def write(path, **sections):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(yaml.safe_dump({"behaviors": {"A": {"max_steps": 7}}, **sections}))


def keep(call):
    """Leave the files by which a training call's run is known."""
    folder = Path(call.start.results_dir, call.start.run_id)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text("{}")
    (folder / "configuration.yaml").write_text(dump_settings(call.settings), encoding="utf-8")
    return call.settings


@pytest.mark.parametrize(
    ("line", "mode", "game", "resume"),
    [
        ("Build --train", "train", "Build", False),
        ("train Build", "train", "Build", False),
        ("train Build --load", "train", "Build", True),
        ("train", "train", None, False),
        ("train plays.yaml --env Build", "train", "Build", False),
        ("Build --train --load", "train", "Build", True),
        ("Build --resume", "train", "Build", True),
        ("Build", "play", "Build", False),
        ("Build --load", "play", "Build", False),
        ("Build --resume --inference", "play", "Build", False),
        ("./balance --train", "train", "./balance", False),
        ("Hallway --train", "train", "Hallway", False),
        ("", "train", None, False),
        ("--env Build", "train", "Build", False),
        ("a.YML", "train", None, False),
        ("a.YML --load", "train", None, True),
        ("a.YML --env=gym:CartPole-v1", "train", "gym:CartPole-v1", False),
        ("a.YML --train --inference --resume", "play", None, False),
        ("a.txt --env Build", "train", "Build", False),
        ("plays.yaml", "play", None, False),
        ("Build --train --config plays.yaml", "train", "Build", False),
    ],
)
def test_the_forms_of_training_and_playing(launch, line, mode, game, resume):
    write("a.YML")
    write("a.txt")
    Path("Hallway.x86_64").touch()
    write("plays.yaml", checkpoint_settings={"inference": True})
    call = launch(line)
    assert (call.mode, call.settings.env_settings.env_path) == (mode, game)
    assert (call.start.resume, call.start.inference) == (resume, mode == "play")


FLAGS = [  # option, section, key, in the file, typed
    ("--env", "env_settings", "env_path", "Old", "My Build"),
    ("--seed", "env_settings", "seed", 3, -1),
    ("--base-port", "env_settings", "base_port", 6000, 5005),
    ("--num-envs", "env_settings", "num_envs", 4, 1),
    ("--num-areas", "env_settings", "num_areas", 4, 2),
    ("--timeout-wait", "env_settings", "timeout_wait", 5, 90),
    ("--max-lifetime-restarts", "env_settings", "max_lifetime_restarts", 2, -1),
    ("--restarts-rate-limit-n", "env_settings", "restarts_rate_limit_n", 2, 0),
    ("--restarts-rate-limit-period-s", "env_settings", "restarts_rate_limit_period_s", 2, 9),
    ("--width", "engine_settings", "width", 100, 200),
    ("--height", "engine_settings", "height", 100, 300),
    ("--quality-level", "engine_settings", "quality_level", 1, 0),
    ("--time-scale", "engine_settings", "time_scale", 5, 0.5),
    ("--target-frame-rate", "engine_settings", "target_frame_rate", 30, -1),
    ("--capture-frame-rate", "engine_settings", "capture_frame_rate", 30, 0),
    ("--run-id", "checkpoint_settings", "run_id", "old", "1.10"),
    ("--results-dir", "checkpoint_settings", "results_dir", "old", "new"),
    ("--initialize-from", "checkpoint_settings", "initialize_from", "old", "007"),
    ("--lesson", "checkpoint_settings", "lesson", 2, 0),
    ("--comment", "checkpoint_settings", "comment", "old", "why: [not] a=b"),
    ("--torch-device", "torch_settings", "device", "cpu", "cuda:0"),
]


@pytest.mark.parametrize(("option", "section", "key", "in_file", "typed"), FLAGS)
def test_a_flag_beats_the_file_in_both_spellings(launch, option, section, key, in_file, typed):
    write("a.yaml", **{section: {key: in_file}})
    text = shlex.quote(str(typed))
    for words, expected in [
        ("", in_file),
        (f"{option} {text}", typed),
        (f"{option}={text}", typed),
    ]:
        assert getattr(getattr(launch(f"a.yaml {words}").settings, section), key) == expected


@pytest.mark.parametrize(
    ("section", "key"),
    [
        ("engine_settings", "no_graphics"),
        ("engine_settings", "no_graphics_monitor"),
        ("checkpoint_settings", "force"),
        ("checkpoint_settings", "resume"),
    ],
)
def test_a_switch_is_on_if_typed_or_in_the_file(launch, section, key):
    write("off.yaml")
    write("on.yaml", **{section: {key: True}})
    lines = ["off.yaml", "on.yaml", f"off.yaml --{key.replace('_', '-')}"]
    found = [getattr(getattr(launch(line).settings, section), key) for line in lines]
    assert found == [False, True, True]


def test_early_flags_and_those_for_every_behavior(launch):
    write("a.yaml", default_settings={"even_checkpoints": True}, env_settings={"base_port": 6000})
    call = launch("a.yaml --save-freq 30 --keep-checkpoints 2 --worker-id 3 --deterministic --slow")
    for name in ("A", "Unlisted"):
        behavior = call.settings.for_behavior(name)
        assert (behavior.checkpoint_interval, behavior.keep_checkpoints) == (30, 2)
        assert behavior.network_settings.deterministic
    assert call.settings.env_settings.base_port == 6003
    assert (call.mode, call.settings.engine_settings.time_scale) == ("train", 1)


def test_set_model_and_env_args(launch):
    write("a.yaml")
    call = launch(
        "a.yaml --set env_settings.seed=2 --seed 1 --set behaviors.A.max_steps=5e3"
        " --model B=x=1.onnx --model C.D=y.onnx --torch --env-args -x 'a b'"
    )
    assert (call.settings.env_settings.seed, call.settings.behaviors["A"].max_steps) == (2, 5000)
    assert call.start.models == {"B": "x=1.onnx", "C.D": "y.onnx"}
    assert call.settings.env_settings.env_args == ("-x", "a b")
    assert call.command[-3:] == ["--env-args", "-x", "a b"]
    assert "--torch was removed" in call.err


@pytest.mark.parametrize(
    ("in_file", "typed", "expected"),
    [
        ({"resume": True}, "--initialize-from b", (False, "b")),
        ({"initialize_from": "b"}, "--resume", (True, None)),
        ({}, "--resume --initialize-from b", (True, None)),
        ({"resume": True, "initialize_from": "b"}, "", (True, None)),
    ],
)
def test_resume_against_initialize_from(launch, in_file, typed, expected):
    write("a.yaml", checkpoint_settings=in_file)
    call = launch(f"a.yaml {typed}")
    assert (call.start.resume, call.start.initialize_from) == expected
    assert call.err.count("ignored") == 1


@pytest.mark.parametrize(
    ("game", "files", "run_id"),
    [
        ("balance", ["config/balance.yaml"], "balance"),
        ("--env wall-jump", ["config/wall-jump.yaml", "curricula/wall-jump"], "wall-jump"),
        ("balance --run-id ppo", ["config/balance.yaml"], "ppo"),
        ("./balance", ["config/trainer_config.yaml"], "ppo"),
        ("gym:CartPole-v1", ["config/gym/CartPole-v1.yaml"], "ppo"),
        ("gym:Other-v0", ["config/trainer_config.yaml"], "ppo"),
        (
            "pettingzoo:mpe2.simple_speaker_listener_v4",
            ["config/gym/simple_speaker_listener_v4.yaml"],
            "ppo",
        ),
    ],
)
def test_default_files_and_run_id(launch, game, files, run_id):
    call = launch(f"{game} --train")
    assert (call.sources, call.start.run_id) == ([shipped_path(file) for file in files], run_id)
    assert all(str(path) in call.err for path in call.sources)


def test_a_local_trainer_config_comes_before_the_shipped_one(launch):
    write("config/trainer_config.yaml", checkpoint_settings={"run_id": "mine"})
    call = launch("Build --train")
    assert (call.sources, call.start.run_id) == ([Path("config/trainer_config.yaml")], "mine")


def test_a_scenes_curriculum_gives_way_to_the_configs_own_parameters(launch):
    write("bare.yaml")
    write("own.yaml", environment_parameters={"gravity": 3})
    assert len(launch("wall-jump --train --config bare.yaml").sources) == 2
    call = launch("wall-jump --train --config own.yaml")
    assert list(call.settings.environment_parameters) == ["gravity"]


@pytest.fixture
def trained(launch):
    """The settings of a run that was last launched with everything that could trip a later use."""
    write("a.yaml", environment_parameters={"gravity": 3})
    line = "Build --train --config a.yaml --run-id r --seed 5 --num-envs 4 --no-graphics --debug"
    return keep(launch(f"{line} --resume --force --lesson 1 --model B=b.onnx --env-args -hard"))


def test_playing_takes_the_runs_settings_in_real_time(launch, trained):
    call = launch("Build --run-id r --width 640 --checkpoint best --force")
    env, engine = call.settings.env_settings, call.settings.engine_settings
    assert call.settings.behaviors == trained.behaviors
    assert call.settings.environment_parameters == trained.environment_parameters
    assert (env.num_envs, env.env_args, call.start.models) == (1, ("-hard",), {"B": "b.onnx"})
    assert (engine.time_scale, engine.no_graphics) == (1, False)
    assert (engine.width, engine.height) == (640, 720)
    assert (call.start.resume, call.start.force, call.start.lesson) == (False, False, None)
    assert call.checkpoint == "best"
    assert "--force does nothing while playing" in call.err


def test_inference_and_evaluate_keep_the_training_pace(launch, trained):
    for line in (
        "--inference --run-id r",
        "--inference --initialize-from r",
        "evaluate --run-id r",
    ):
        call = launch(f"{line} --lesson 2")
        assert call.settings.engine_settings == trained.engine_settings
        assert call.settings.env_settings == trained.env_settings
        assert (call.start.run_id, call.start.lesson) == ("r", 2)


def make_build(name):
    path = Path(name)
    path.touch()
    path.chmod(0o755)


def test_a_build_named_train_still_trains_and_the_bare_word_is_ambiguous(launch, brainyard):
    make_build("train")
    assert launch("train --train").settings.env_settings.env_path == "./train"
    assert launch("train balance").settings.env_settings.env_path == "balance"
    status, _, err = brainyard("train")
    assert (status, "both a command and a build" in err) == (2, True)


@pytest.mark.parametrize("word", ["r", "results/r", "r*", "r --results-dir results"])
def test_evaluate_takes_a_run(launch, trained, word):
    call = launch(f"evaluate {word}")
    assert (call.start.run_id, call.settings.env_settings) == ("r", trained.env_settings)


def test_evaluate_takes_a_moved_run_and_another_game(launch, trained):
    Path("results").rename("archive")
    call = launch("evaluate archive/r --env Other")
    assert (call.start.results_dir, call.settings.behaviors) == ("archive", trained.behaviors)
    assert call.settings.env_settings.env_path == "Other"


def test_evaluate_says_when_a_word_is_both_a_game_and_a_run(launch):
    make_build("Walker")
    keep(launch("train Walker --run-id Walker"))
    call = launch("evaluate Walker")
    assert (call.start.run_id, "both" in call.err) == ("Walker", False)
    keep(launch("train Walker"))
    call = launch("evaluate Walker")
    assert (call.start.run_id, "both a game and a run" in call.err) == ("ppo", True)
    assert call.err.count(" evaluate --run-id=Walker\n") == 1
    keep(launch("train balance"))
    assert "both" not in launch("evaluate balance").err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("rr", 1, "Runs beside it: r, s\nNor is 'rr' a scene or a Unity build."),
        ("'*'", 2, "names several runs: r, s"),
        ("r --run-id s", 2, "Two runs are named"),
    ],
)
def test_evaluate_refuses_what_is_not_one_run(launch, brainyard, trained, words, status, message):
    keep(launch("train Build --run-id s"))
    outcome = brainyard(f"evaluate {words}")
    assert (outcome.status, message in outcome.err) == (status, True), outcome.err


def test_a_plain_resume_uses_the_runs_settings_and_a_named_config_replaces_them(launch, trained):
    write("a.yaml", behaviors={"A": {"max_steps": 99}})
    call = launch("--resume --run-id r --set behaviors.A.time_horizon=3")
    assert call.settings.env_settings == trained.env_settings
    assert (call.start.resume, call.start.force, call.settings.debug) == (True, False, False)
    behavior = call.settings.behaviors["A"]
    assert (behavior.max_steps, behavior.time_horizon) == (7, 3)
    assert launch("a.yaml --resume --run-id r").settings.behaviors["A"].max_steps == 99


def test_a_runs_configuration_repeats_it_under_a_new_id(launch):
    first = keep(launch("wall-jump --train --resume --force --seed 5 --lesson 1"))
    call = launch("results/wall-jump/configuration.yaml --run-id again")
    changes = {"run_id": "again", "resume": False, "force": False}
    assert call.start == first.checkpoint_settings.model_copy(update=changes)
    assert (
        call.settings.model_copy(update={"checkpoint_settings": first.checkpoint_settings}) == first
    )


@pytest.mark.skipif(os.name == "nt", reason="reads the commands as a POSIX shell does")
@pytest.mark.parametrize(
    "game", ["", "--env 'My $Game'", "--env check", "--env=-x", "--env balance"]
)
def test_the_closing_commands_can_be_pasted(launch, game):
    line = f"{game} --run-id=\"-it's; here\" --results-dir 'my runs' --seed 4 --force"
    settings, typed = keep(launch(line)), parse(shlex.split(line)).command

    def paste(command):
        return launch(shlex.join(shlex.split(command)[len(program()) :]))

    played, resumed = paste(play_command(settings)), paste(resume_command(typed))
    assert (played.mode, played.settings.engine_settings.time_scale) == ("play", 1)
    assert (resumed.mode, resumed.start.resume) == ("train", True)
    for call in (played, resumed):
        assert call.settings.env_settings == settings.env_settings
        assert (call.start.run_id, call.start.results_dir) == ("-it's; here", "my runs")


def test_check_prints_only_yaml_that_reads_back(brainyard):
    flat = (
        "default:\n  trainer: ppo\n  max_steps: 5.0e4\n  gamma: 0.9\nCafé:\n  use_recurrent: true\n"
    )
    Path("old.yaml").write_text(flat, encoding="utf-8")
    status, out, _ = brainyard("check old.yaml")
    Path("new.yaml").write_text(out, encoding="utf-8")
    assert status == 0
    assert load_config(Path("new.yaml")) == load_config(Path("old.yaml"))
    assert brainyard("check new.yaml").out == out
    assert not Path("results").exists()


def test_check_warns_once_and_fails_on_standard_error(brainyard):
    write("stray.yaml", behaviors={"A": {"network_settings": {"use_curiosity": True}}})
    status, out, err = brainyard("check stray.yaml")
    assert (status, err.count("Warning"), "use_curiosity" in out) == (0, 1, False)
    write("bad.yaml", behaviors={"A": {"max_step": 1}})
    status, out, err = brainyard("check bad.yaml")
    assert (status, out, "max_steps" in err) == (1, "", True)


@pytest.mark.parametrize("game", ["balance", "wall-jump", "gym:CartPole-v1", "Build"])
def test_the_api_resolves_as_the_command_line_does(launch, game):
    def from_api(*texts):
        changes = [f"env_settings.env_path={game}", *texts]
        return api.load_settings(overrides=[api.parse_override(text) for text in changes])

    assert from_api() == launch(f"{game} --train").settings
    keep(launch(f"{game} --train --num-envs 3"))
    resumed = from_api("checkpoint_settings.resume=true")
    assert (resumed, resumed.env_settings.num_envs) == (launch(f"{game} --resume").settings, 3)


@pytest.mark.parametrize(
    "text",
    ["a: [", "model: {layers: 3}", "checkpoint_settings: {inference: true, results_dir: other}"],
)
def test_an_unrelated_trainer_config_does_not_touch_a_stored_run(launch, trained, text):
    Path("config").mkdir()
    Path("config/trainer_config.yaml").write_text(text)
    for line, mode in [("--resume", "train"), ("evaluate", "evaluate"), ("Build", "play")]:
        call = launch(f"{line} --run-id r")
        assert (call.mode, call.settings.behaviors) == (mode, trained.behaviors)


def test_a_run_is_found_where_the_local_trainer_config_put_it(launch):
    keep(launch("Build --train"))
    write("config/trainer_config.yaml", checkpoint_settings={"run_id": "mine"})
    keep(launch("Other --train"))
    assert launch("--resume").settings.env_settings.env_path == "Other"


@pytest.mark.parametrize(
    ("line", "file"),
    [("train Builds/My.exe", "My"), ("train", "editor"), ("train wall-jump", "wall-jump")],
)
def test_the_config_that_init_writes_comes_before_the_others(launch, line, file):
    write("config/trainer_config.yaml")
    write(f"config/{file}.yaml")
    assert launch(line).sources[0] == Path(f"config/{file}.yaml")
    Path(f"config/{file}.yaml").write_text("volume: 3")
    assert launch(line).sources[0] != Path(f"config/{file}.yaml")


def test_in_a_checkout_a_build_does_not_get_a_scenes_config(launch, monkeypatch):
    monkeypatch.chdir(shipped_path(""))
    assert launch("train Builds/hallway").sources == [Path("config/trainer_config.yaml")]


@pytest.mark.parametrize(
    ("config", "limits"),
    [
        ({"behaviors": {"A": {"max_steps": 7}, "B.2": {"max_steps": 9}}}, [14, 18]),
        ({"default_settings": {"max_steps": 9}}, [14, 18]),
        ({"behaviors": {}}, [1_000_000] * 2),
        (
            {"default_settings": {"max_steps": "auto"}, "behaviors": {"A": {"max_steps": 7}}},
            [14, "auto"],
        ),
    ],
)
def test_the_command_after_max_steps_doubles_each_limit(launch, config, limits):
    write("a.yaml", **config)
    command = resume_command(parse(["a.yaml"]).command, longer=keep(launch("a.yaml")))
    resumed = launch(shlex.join(shlex.split(command)[len(program()) :])).settings
    assert [resumed.for_behavior(name).max_steps for name in ("A", "B.2")] == limits
    assert "auto" not in command


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        (["behaviors.A.max_steps=7"], ["behaviors.A.max_steps=14"]),
        (
            ["behaviors.A.max_steps=auto", "default_settings.max_steps=7"],
            ["behaviors.A.max_steps=auto", "default_settings.max_steps=14"],
        ),
    ],
)
def test_that_command_says_auto_only_where_it_was_typed(launch, typed, printed):
    words = ["train", "Build", *(f"--set={each}" for each in typed)]
    command = resume_command(parse(words).command, longer=keep(launch(shlex.join(words))))
    assert [word[6:] for word in shlex.split(command) if word.startswith("--set=")] == printed


def test_the_longer_command_keeps_a_setting_whose_name_only_ends_in_max_steps():
    other = "--set=behaviors.*.hyperparameters.model_max_steps=50"
    typed = parse(["balance", other, "--set=behaviors.*.max_steps=7"]).command
    command = resume_command(typed, longer=RunSettings(default_settings={"max_steps": 7}))
    assert re.findall(r"\w*max_steps=\d+", command) == ["model_max_steps=50", "max_steps=14"]
