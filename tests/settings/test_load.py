import subprocess
import sys

import pytest

from trainers.errors import SettingsError
from trainers.settings import paths
from trainers.settings.behavior import (
    BehaviorSettings,
    EnsembleHyperparameters,
    PPOHyperparameters,
    SACHyperparameters,
)
from trainers.settings.load import load_config
from trainers.settings.overrides import parse_override
from trainers.settings.paths import shipped_path
from trainers.settings.run import RunSettings


def test_all_problems_are_listed_with_file_key_value_and_nearest_key(refusal):
    message = refusal(
        """\
        behaviors:
          Ball:
            hyperparameters:
              batch_sise: 64
              learning_rate: fast
              tau: 0.1
            network_settings: {vis_encode_type: resnett}
            hidden_units: 32
        engine_setings: {width: 9}
        env_settings: {num_envs: 0}
        """
    )
    assert sorted(line.strip() for line in message.splitlines()[1:]) == [
        "c.yaml:10: env_settings.num_envs: should be greater than or equal to 1, found 0",
        "c.yaml:4: behaviors.Ball.hyperparameters.batch_sise: unknown key, found 64; "
        "did you mean 'batch_size'?",
        "c.yaml:5: behaviors.Ball.hyperparameters.learning_rate: should be a number, found 'fast'",
        "c.yaml:6: behaviors.Ball.hyperparameters.tau: unknown key, found 0.1; "
        "it is for trainer_type sac",
        "c.yaml:7: behaviors.Ball.network_settings.vis_encode_type: unknown choice, "
        "found 'resnett'; did you mean 'resnet'?",
        "c.yaml:8: behaviors.Ball.hidden_units: unknown key, found 32; "
        "it belongs under behaviors.NAME.network_settings",
        "c.yaml:9: engine_setings: unknown key, found {'width': 9}; "
        "did you mean 'engine_settings'?",
    ]


def test_a_fault_in_the_defaults_is_told_once_and_hides_no_other(refusal):
    message = refusal(
        """
        default_settings: {trainer_type: sac, max_steps: many}
        behaviors:
          A: {hyperparameters: {tau: 0.1}}
          B: {time_horizon: long}
        """
    )
    assert "2 problems" in message
    assert "default_settings.max_steps" in message
    assert "behaviors.B.time_horizon" in message


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        ("behaviours: {A: {max_steps: 1}}", "did you mean 'behaviors'?"),
        ("A: {max_steps: 1, hyperparameters: {}}", "belongs under behaviors"),
        ("behaviors: {A: {network_settings: {memory: {memory_size: 7}}}}", "multiple of 2"),
        ("behaviors: {A: {network_settings: {hidden_units: []}}}", "at least one width"),
        ("behaviors: {A: {reward_signals: {gail: {}}}}", "gail: needs demo_path"),
        ("behaviors: {A: {hyperparameters: {learning_rate: .nan}}}", "finite"),
        ("behaviors: {Used: {}, Unused: {max_steps: many}}", "Unused.max_steps: should be a whole"),
        ("engine_settings: {time_scale: 1e39}", "time_scale: is too large for the game's 32-bit"),
        ("environment_parameters: {a: {curriculum: [{name: b, value: -1e39}]}}", "32-bit"),
        ("env_settings: {editor_port: 0}", "editor_port: should be greater than or equal to 1"),
        ("behaviors: {A: 3}", "behaviors.A: should be a section"),
        ('"\\e[2J": 1', "\\x1b[2J"),
    ],
)
def test_a_mistake_is_explained(refusal, content, hint):
    assert hint in refusal(content)


def test_what_ml_agents_passes_over_only_warns(load, caplog):
    settings = load(
        """
        behaviors:
          A:
            framework: pytorch
            time_horizon: 64.5
            network_settings: {batch_size: 3, use_recurrent: true}
        checkpoint_settings: {load_model: false, train_model: true}
        """
    )
    assert settings.behaviors["A"] == BehaviorSettings()
    assert len(caplog.messages) == 5
    assert "it belongs under behaviors.NAME.hyperparameters" in caplog.text
    assert "today's is network_settings.memory" in caplog.text


def test_behaviors_merge_deeply_over_the_defaults(load):
    settings = load(
        """
        default_settings:
          hyperparameters: {batch_size: 128, beta: 0.1}
          network_settings: {hidden_units: 32, memory: {memory_size: 8}}
          reward_signals: {extrinsic: {gamma: 0.5}, curiosity: {}}
        behaviors:
          A:
            hyperparameters: {beta: 0.2}
            network_settings: {memory: null}
            reward_signals: {extrinsic: {strength: 2}, curiosity: null}
          B:
            hyperparameters:
          C: {trainer_type: sac}
        """
    )
    a, b, c = settings.behaviors.values()
    assert (a.ppo.batch_size, a.ppo.beta) == (128, 0.2)
    assert (a.network_settings.widths, a.network_settings.memory) == ((32, 32), None)
    assert (a.reward_signals.extrinsic.gamma, a.reward_signals.extrinsic.strength) == (0.5, 2)
    assert a.reward_signals.curiosity is None
    assert b == settings.default_settings
    assert c.hyperparameters == SACHyperparameters(batch_size=128)


def test_schedules_follow_the_learning_rate_unless_there_are_defaults(load):
    text = "behaviors: {A: {hyperparameters: {learning_rate_schedule: constant}}}\n"
    alone = load(text).behaviors["A"].ppo
    assert (alone.beta_schedule, alone.epsilon_schedule) == ("constant", "constant")
    assert load(text + "default_settings: {}").behaviors["A"].ppo.beta_schedule == "linear"


def test_derived_defaults(load):
    a = load(
        """
        behaviors:
          A:
            trainer_type: sac
            hyperparameters: {steps_per_update: 7}
            max_steps: 1000
            even_checkpoints: true
            self_play: {save_steps: 3}
            reward_signals:
              curiosity: {encoding_size: 16}
              rnd: {encoding_size: 16, network_settings: {}}
        """
    ).behaviors["A"]
    assert a.hyperparameters.reward_signal_steps_per_update == 7
    assert (a.checkpoint_interval, a.self_play.team_change) == (200, 15)
    assert a.reward_signals.curiosity.network_settings.hidden_units == 16
    assert a.reward_signals.rnd.network_settings.hidden_units == 128
    assert a.reward_signals.extrinsic is None
    with pytest.raises(SettingsError, match="sac"):
        _ = a.ppo


@pytest.mark.parametrize(
    ("section", "named"),
    [
        ("hyperparameters: {batch_size: 9, buffer_size: 8}", "buffer_size"),
        ("hyperparameters: {num_epoch: 0}", "num_epoch"),
        ("reward_signals: {extrinsic: {gamma: 1.01}}", "gamma"),
        ("reward_signals: {extrinsic: {gamma: -0.1}}", "gamma"),
        ("reward_signals: {}", "no signal"),
        ("network_settings: {memory: {sequence_length: 2000}}", "sequence_length"),
        ("even_checkpoints: true, keep_checkpoints: 0", "keep_checkpoints"),
        ("stop_plateau: 0", "stop_plateau"),
        ("trainer_type: online_bc", "retired"),
        ("behavioral_cloning: {demo_path: d, batch_size: -1}", "batch_size"),
        ("reward_signals: {}, behavioral_cloning: {demo_path: d, strength: 0}", "any strength"),
        ("self_play: {hard_opponents: 11}", "hard_opponents"),
        ("trainer_type: sac, hyperparameters: {steps_per_update: 0}", "more than 0"),
        ("trainer_type: ensemble, network_settings: {memory: {}}", "no history"),
        ("trainer_type: ensemble, self_play: {}", "change of opponent"),
        ("trainer_type: ensemble, behavioral_cloning: {demo_path: d}", "behavioral_cloning"),
        ("trainer_type: ensemble, reward_signals: {extrinsic: {}, rnd: {}}", "game's own reward"),
        ("trainer_type: ensemble, hyperparameters: {shared_critic: true}", "shared_critic"),
        ("trainer_type: ensemble, hyperparameters: {store_size: 249}", "store_size"),
        ("trainer_type: ensemble, hyperparameters: {num_models: 0}", "num_models"),
        ("trainer_type: ensemble, hyperparameters: {validation_share: 0}", "validation_share"),
    ],
)
def test_what_cannot_train_warns_at_load_and_fails_in_use(load, caplog, section, named):
    settings = load(f"behaviors: {{Good: {{}}, Bad: {{{section}}}}}")
    [warning] = caplog.messages
    assert warning.startswith("c.yaml:1: behaviors.Bad")
    assert named in warning
    assert settings.for_behavior("Good") == BehaviorSettings()
    with pytest.raises(SettingsError, match=f"(?s)'Bad' cannot train.*{named}"):
        settings.for_behavior("Bad")


@pytest.mark.parametrize(
    "section",
    [
        "trainer_type: sac",
        "trainer_type: poca, self_play: {hard_opponents: 2}",
        "trainer_type: ensemble, reward_signals: {extrinsic: {}, curiosity: {strength: 0}}",
        "trainer_type: offline_bc, behavioral_cloning: {demo_path: d}",
        "reward_signals: {curiosity: {}, rnd: {}, gail: {demo_path: d}}",
    ],
)
def test_every_trainer_and_signal_is_accepted(load, caplog, section):
    settings = load(f"behaviors: {{A: {{{section}}}}}")
    assert settings.for_behavior("A") == settings.behaviors["A"]
    assert not caplog.messages


@pytest.mark.parametrize("name", ["balance", "trainer_config", "gym/simple_speaker_listener_v4"])
def test_a_ppo_config_needs_only_its_trainer_type_changed_for_an_ensemble(name, caplog):
    path, change = shipped_path(f"config/{name}.yaml"), "behaviors.*.trainer_type=ensemble"
    ppo, ensemble = (
        next(iter(settings.behaviors.values()), settings.default_settings)
        for settings in (
            load_config(path),
            load_config(path, overrides=[parse_override(change)]),
        )
    )
    assert not caplog.messages
    assert ensemble.ensemble.buffer_size == (4096 if ppo.auto else ppo.ppo.buffer_size)
    assert (ppo.horizon, ensemble.horizon) == (ppo.time_horizon, 20)


def test_an_ensemble_and_ppo_take_from_each_others_defaults_only_what_was_written(load):
    text = "default_settings: {trainer_type: %s, hyperparameters: {beta: 0.5}}\n"
    text += "behaviors: {A: {trainer_type: %s}}"
    assert load(text % ("ensemble", "ppo")).behaviors["A"].ppo == PPOHyperparameters(beta=0.5)
    ensemble = load(text % ("ppo", "ensemble")).behaviors["A"].ensemble
    assert ensemble == EnsembleHyperparameters(beta=0.5)


def test_cloning_steps_count_exchanges_too(load):
    text = "behaviors: {A: {step_unit: exchanges, behavioral_cloning: {demo_path: d, steps: 5}}}"
    assert load(text).behaviors["A"].in_decisions(3).behavioral_cloning.steps == 15


def test_an_ensembles_key_names_its_trainer(refusal):
    message = refusal("behaviors: {A: {hyperparameters: {num_models: 3}}}")
    assert "it is for trainer_type ensemble" in message


def test_a_behavior_without_settings_lists_both_sides(load):
    with pytest.raises(SettingsError, match=r"game: +'Ball', 'Cube'\n.*config: 'ball'"):
        load("behaviors: {ball: {}}").for_behavior("Ball", seen=["Cube"])


def test_quiet_logs_nothing(write, caplog):
    load_config(write("c.yaml", "behaviors: {A: {max_steps: 0}}"), quiet=True)
    assert not caplog.messages


def test_without_a_config_any_behavior_gets_the_built_in_defaults():
    assert load_config().for_behavior("Any") == BehaviorSettings()


def test_the_shipped_config_suits_any_behavior(caplog):
    settings = load_config(shipped_path("config/trainer_config.yaml"))
    assert settings.for_behavior("Any") == settings.default_settings
    assert not caplog.messages


def test_a_wheel_has_its_files_inside_the_package(tmp_path, monkeypatch):
    (tmp_path / "shipped").mkdir()
    monkeypatch.setattr(paths, "PACKAGE", tmp_path)
    assert shipped_path("config/a.yaml") == tmp_path / "shipped" / "config" / "a.yaml"


def test_checking_settings_imports_no_numerical_library():
    code = "import sys, trainers.settings.load, trainers.settings.dump; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=shipped_path(""), text=True)
    assert "trainers.settings.load" in output.split()
    assert not {"numpy", "tensorflow"} & set(output.split())


def test_only_a_config_with_no_sections_or_with_defaults_suits_any_behavior():
    empty, named = RunSettings(), RunSettings.model_validate({"behaviors": {"A": {}}})
    assert empty.section_for("B") is None
    assert empty.section_or_fallback("B") == empty.for_behavior("B")
    assert named.section_or_fallback("A") is named.behaviors["A"]
    assert named.section_or_fallback("B") is None
