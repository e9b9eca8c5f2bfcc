"""Finding plug-ins, and checking their settings."""

import subprocess
import sys

import pytest

from trainers.errors import SettingsError
from trainers.plugins import PluginError, TrainerPlugin
from trainers.settings.dump import differences, dump_settings
from trainers.settings.load import check_plugins, load_config
from trainers.settings.overrides import parse_override

MIXED = """
default_settings:
  trainer_type: a2c
  hyperparameters: {learning_rate: 0.01}
  reward_signals: {extrinsic: {}, effort: {power: 1}}
behaviors:
  Inherits: {reward_signals: {effort: {gamma: 0.5}}}
  Drops: {trainer_type: sac, reward_signals: {effort: {strength: 0}}}
stats_writers: {csv: {prefix: Losses}}
"""


def distribution(project, monkeypatch, name, entry):
    project(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
    points = project(f"{name}-1.dist-info/entry_points.txt", f"[brainyard.trainers]\n{entry}\n")
    monkeypatch.syspath_prepend(points.parents[1])


def test_plugin_settings_are_inherited_and_switched_off_like_any_others(installed, project):
    behaviors = load_config(project("a.yaml", MIXED)).behaviors
    effort = behaviors["Inherits"].signals["effort"]
    assert (effort.power, effort.gamma, effort.strength) == (1, 0.5, 0.01)
    assert behaviors["Inherits"].hyperparameters.lambd == 0.9
    assert list(behaviors["Drops"].signals) == ["extrinsic"]
    assert behaviors["Drops"].hyperparameters.learning_rate == 0.01


def test_stored_settings_read_the_same_before_and_after_their_plugins_check_them(
    installed, project
):
    settings = load_config(project("a.yaml", MIXED))
    stored = load_config(project("configuration.yaml", dump_settings(settings)))
    assert stored.behaviors["Inherits"].is_unchecked
    assert differences(settings, stored) == {}
    assert check_plugins(stored) == settings


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("default_settings: {trainer_type: a2d}", r"a.yaml:1.*trainer_type.*did you mean 'a2c'"),
        (
            "default_settings: {trainer_type: a2c, hyperparameters: {lamda: 1}}",
            r"hyperparameters.lamda: unknown key.*did you mean 'lambd'",
        ),
        ("default_settings: {trainer_type: dqn}", "one of ppo, .*a2c, deep_q .*must be installed"),
        ("default_settings: {reward_signals: {efort: {}}}", "did you mean 'effort'"),
        (
            "default_settings: {reward_signals: {effort: {power: much}}}",
            r"a.yaml:1: default_settings.reward_signals.effort.power: should be a number",
        ),
        ("stats_writers: {csv: {prefx: a}}", r"stats_writers.csv.prefx: .*did you mean 'prefix'"),
        ("stats_writers: {'absent:X': {}}", r"statistics writer 'absent:X' cannot be loaded"),
        (
            "default_settings: {trainer_type: 'os:sep'}",
            r"should be a trainers.plugins.TrainerPlugin",
        ),
    ],
)
def test_a_mistake_is_reported_where_it_was_written(installed, project, config, message):
    with pytest.raises(SettingsError, match=message):
        load_config(project("a.yaml", config))


def test_a_mistake_in_a_stored_config_is_found_when_it_is_to_train(installed, project):
    config = project("configuration.yaml", MIXED.replace("power", "powr"))
    settings = load_config(config)
    with pytest.raises(SettingsError, match=r"reward_signals.effort.powr: .*'power'"):
        check_plugins(settings)


def test_what_a_trainer_cannot_use_and_values_out_of_range_are_refused(installed, project):
    config = """
    default_settings:
      trainer_type: a2c
      hyperparameters: {lambd: 2}
      network_settings: {memory: {}}
    """
    with pytest.raises(SettingsError, match=r"(?s)lambd: .*at most 1.*memory: not with .* a2c"):
        load_config(project("a.yaml", config)).for_behavior("Any")


def test_a_behavior_may_supply_a_required_hyperparameter_that_the_defaults_lack(project):
    project(
        "needy.py",
        """
        from trainers.plugins import TrainerPlugin
        from trainers.settings.behavior import Hyperparameters
        class Own(Hyperparameters):
            depth: int
        T = TrainerPlugin(factory="absent:Trainer", settings=Own)
        """,
    )
    config = """
    default_settings: {hyperparameters: {batch_size: 7}}
    behaviors: {A: {trainer_type: 'needy:T', hyperparameters: {depth: 3}}}
    """
    own = load_config(project("a.yaml", config)).behaviors["A"].hyperparameters
    assert (own.batch_size, own.depth) == (7, 3)
    with pytest.raises(SettingsError, match="needs depth"):
        load_config(project("a.yaml", config.replace("depth: 3", "")))


@pytest.mark.parametrize("code", ["1 / 0", "raise SystemExit(3)", "import absent"])
def test_a_broken_plugin_is_named_and_stops_no_other(installed, project, monkeypatch, code):
    project("broken.py", code)
    distribution(project, monkeypatch, "broken", "bad = broken:T")
    with pytest.raises(PluginError, match=r"trainer 'bad' cannot be loaded.*broken.py, line 1"):
        TrainerPlugin.find("bad")
    assert {"bad", "a2c", "ppo"} <= set(TrainerPlugin.names())
    assert load_config(project("a.yaml", MIXED)).behaviors["Inherits"].trainer.on_policy


def test_a_name_that_two_packages_claim_is_refused(installed, project, monkeypatch):
    distribution(project, monkeypatch, "other", "a2c = other:T\nppo = other:T")
    with pytest.raises(PluginError, match="brainyard_example:A2C or other:T"):
        TrainerPlugin.find("a2c")
    assert TrainerPlugin.find("ppo") is TrainerPlugin.built_ins()["ppo"]


def test_a_trainers_settings_must_extend_the_common_hyperparameters():
    with pytest.raises(TypeError, match="Hyperparameters"):
        TrainerPlugin(factory="a:B", settings=dict)


def test_checking_a_config_with_plugins_needs_no_tensorflow(example_site, project):
    project("a.yaml", MIXED)
    code = (
        f"import sys; sys.path.append({str(example_site)!r}); "
        "from trainers.api import load_settings; load_settings('a.yaml'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "brainyard_example.effort" in modules
    assert "tensorflow" not in modules


def test_auto_stays_on_for_a_plugin_that_can_choose(project):
    code = "from trainers.plugins import TrainerPlugin as P\n"
    project("choosy.py", f"{code}CAN = P(factory=dict, choose=dict)\nCANNOT = P(factory=dict)")
    config = project("a.yaml", "default_settings: {hyperparameters: auto}")
    for name in "CAN", "CANNOT":
        overrides = [parse_override(f"behaviors.*.trainer_type=choosy:{name}")]
        assert load_config(config, overrides=overrides).default_settings.auto == (name == "CAN")
