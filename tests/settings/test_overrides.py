from pathlib import Path

import pytest

from trainers.errors import SettingsError
from trainers.settings.dump import dump_settings
from trainers.settings.load import load_config
from trainers.settings.overrides import Override, parse_override

CONFIG = """\
default_settings: {max_steps: 1}
behaviors:
  A: {max_steps: 2}
  B.v2:
"""


def steps(settings):
    return [settings.for_behavior(name).max_steps for name in ("A", "B.v2", "Other")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("behaviors.*.max_steps=9e2", [900, 900, 900]),
        ("behaviors.A.max_steps = 9", [9, 1, 1]),
        ('behaviors."B.v2".max_steps=9', [2, 9, 1]),
        ("default_settings.max_steps=9", [2, 9, 9]),
        ("behaviors.A.max_steps=null", [1, 1, 1]),
    ],
)
def test_an_override_reaches_what_it_names(load, text, expected):
    assert steps(load(CONFIG, text)) == expected


def test_every_behavior_means_the_defaults_when_there_is_no_config():
    settings = load_config(overrides=[Override(("behaviors", "*", "max_steps"), 9)])
    assert steps(settings) == [9, 9, 9]


def test_every_behavior_does_not_invent_defaults(load):
    assert load("behaviors: {A: {}}", "behaviors.*.max_steps=9").default_settings is None


def test_an_override_of_one_flat_behavior_leaves_the_others(load):
    flat = "default: {reward_signals: {extrinsic: {gamma: 0.5}}}\nA:\nB:\n"
    a, b = load(flat, "behaviors.A.reward_signals.extrinsic.gamma=0.25").behaviors.values()
    assert (a.reward_signals.extrinsic.gamma, b.reward_signals.extrinsic.gamma) == (0.25, 0.5)


def test_values_are_read_by_the_type_of_their_setting(load):
    settings = load(
        CONFIG,
        "behaviors.A.network_settings.hidden_units=[64, 32]",
        "behaviors.A.network_settings.memory={memory_size: 8}",
        "engine_settings.no_graphics=true",
        "checkpoint_settings.run_id=1.10",
        "checkpoint_settings.comment=try: lr=3 # again",
    )
    network = settings.behaviors["A"].network_settings
    assert (network.widths, network.memory.memory_size) == ((64, 32), 8)
    assert settings.engine_settings.no_graphics is True
    assert settings.checkpoint_settings.run_id == "1.10"
    assert settings.checkpoint_settings.comment == "try: lr=3 # again"


def test_python_values_serve_too():
    overrides = [
        Override(("env_settings", "env_args"), ("--level", 3)),
        Override(("checkpoint_settings", "models", "A"), Path("a.onnx")),
    ]
    settings = load_config(overrides=overrides)
    assert settings.env_settings.env_args == ("--level", "3")
    assert settings.checkpoint_settings.models == {"A": "a.onnx"}


def test_a_lesson_is_reached_by_its_position(load, refusal):
    config = "environment_parameters: {p: {curriculum: [{name: a, value: 1}]}}"
    settings = load(config, "environment_parameters.p.curriculum.0.value=5")
    assert settings.environment_parameters["p"].curriculum[0].value.value == 5
    assert "list of 1" in refusal(config, "environment_parameters.p.curriculum.1.value=5")


def test_a_bad_value_is_blamed_on_the_command_line_once(refusal):
    assert refusal(CONFIG, "behaviors.*.max_steps=many") == (
        "command line: behaviors.*.max_steps: should be a whole number or auto, found 'many'"
    )
    assert refusal(CONFIG, "behaviors.*=1") == (
        "command line: behaviors.*: should be a section of keys and values, found '1'"
    )


def test_defaults_that_are_no_section_are_refused_beside_a_list_of_signals(refusal):
    config = "behaviors: {A: {reward_signals: {rnd: {}}}}"
    assert "default_settings: should be a section" in refusal(config, "default_settings=[1]")


def test_a_mistyped_key_is_an_error_even_where_a_file_may_have_one(refusal):
    assert "mean 'normalize'" in refusal(CONFIG, "behaviors.A.network_settings.normalise=true")


def test_a_mistyped_behavior_warns(load, caplog):
    load(CONFIG, "behaviors.a.max_steps=9")
    assert "did you mean 'A'" in caplog.text


@pytest.mark.parametrize("text", ["debug", "=1", "a..b=1", "a=[1", "a=[!!python/name:os.getcwd x]"])
def test_a_malformed_override_is_refused(text):
    with pytest.raises(SettingsError, match="--set"):
        parse_override(text)


@pytest.mark.parametrize(
    ("in_file", "typed", "resumes"),
    [
        ("resume: true", ["initialize_from=old"], False),
        ("initialize_from: old", ["resume=true"], True),
        ("resume: true, initialize_from: old", [], True),
        ("", ["resume=true", "initialize_from=old"], True),
    ],
)
def test_a_flag_beats_the_file_and_a_tie_resumes(load, caplog, in_file, typed, resumes):
    sets = [f"checkpoint_settings.{text}" for text in typed]
    start = load(f"checkpoint_settings: {{{in_file}}}", *sets).checkpoint_settings
    assert (start.resume, start.initialize_from) == (resumes, None if resumes else "old")
    assert "ignored" in caplog.text


@pytest.mark.parametrize(
    ("config", "section", "kept"),
    [
        ("behaviors: {A: {}}", "behaviors.*", "extrinsic"),
        ("behaviors: {A: {}}", "behaviors.A", "extrinsic"),
        ("behaviors: {A: {}}", "default_settings", "extrinsic"),
        ("debug: false", "behaviors.*", "extrinsic"),
        ("default_settings: {max_steps: 5}", "default_settings", "extrinsic"),
        ("behaviors: {A: {reward_signals: {rnd: {}}}}", "behaviors.*", "rnd"),
        ("default_settings: {reward_signals: {rnd: {}}}", "default_settings", "rnd"),
    ],
)
def test_adding_a_reward_signal_keeps_those_that_were_in_use(load, config, section, kept):
    settings = load(config, f"{section}.reward_signals.curiosity.strength=0.1")
    assert settings.for_behavior("A").signals.keys() == {kept, "curiosity"}


@pytest.mark.parametrize(
    "change", ["max_steps=9", "hyperparameters.beta=0.1", "reward_signals.rnd.strength=0.1"]
)
def test_setting_a_default_changes_nothing_else_in_a_file_that_has_none(load, change):
    config = """
    behaviors:
      A:
        hyperparameters: {learning_rate_schedule: constant}
        reward_signals: {gail: {demo_path: a.demo}}
      B: {trainer_type: ensemble}
    """
    settings = load(config, f"default_settings.{change}")
    assert settings.behaviors == load(config, f"behaviors.*.{change}").behaviors
    assert "extrinsic" not in settings.behaviors["A"].signals
    assert load(dump_settings(settings)).behaviors == settings.behaviors
