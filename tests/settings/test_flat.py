import pytest

from trainers.errors import SettingsError
from trainers.settings.network import MemorySettings

OLD = """\
default:
    trainer: ppo
    batch_size: 128
    gamma: 0.9
    max_steps: 5.0e4
    summary_freq: 1000
    use_recurrent: false
    memory_size: 256
    sequence_length: 32
Hall:
    use_recurrent: true
    hidden_units: 16
Twin: Hall
Triplet: Twin
"""


def test_a_flat_file_equals_its_modern_spelling(load, caplog):
    modern = """
        default_settings:
          hyperparameters: {batch_size: 128}
          reward_signals: {extrinsic: {gamma: 0.9}}
          max_steps: 50000
          summary_freq: 1000
          checkpoint_interval: 50000
          step_unit: exchanges
        behaviors:
          Hall: &hall
            network_settings: {hidden_units: 16, memory: {memory_size: 256, sequence_length: 32}}
          Twin: *hall
          Triplet: *hall
    """
    assert load(OLD) == load(modern)
    assert not caplog.messages


def test_a_flat_file_needs_no_default(load):
    settings = load("A: {use_recurrent: 'true', gamma: 0.5}\nB: {use_recurrent: 'false'}")
    assert settings.for_behavior("A").network_settings.memory == MemorySettings()
    assert settings.for_behavior("B").network_settings.memory is None
    with pytest.raises(SettingsError, match="no settings"):
        settings.for_behavior("C")


def test_overrides_are_shallow(load):
    a = load(
        """
        default: {reward_signals: {extrinsic: {gamma: 0.5}, curiosity: {strength: 0.1}}}
        A: {reward_signals: {extrinsic: {strength: 2}}}
        """
    ).for_behavior("A")
    assert (a.reward_signals.extrinsic.gamma, a.reward_signals.curiosity) == (0.99, None)


def test_old_keys_take_their_new_names(load):
    a, b, c, d = load(
        """
        A: {use_curiosity: true, curiosity_enc_size: 16, learning_rate_schedule: constant}
        B: {trainer: sac, train_interval: 6, num_update: 2}
        C: {pretraining: {demo_path: c}, self_play: {play_against_current_self_ratio: 0.1}}
        D: {trainer: offline_bc, demo_path: d, batches_per_epoch: 5}
        """
    ).behaviors.values()
    curiosity = a.reward_signals.curiosity
    assert (curiosity.strength, curiosity.network_settings.hidden_units) == (0.01, 16)
    assert (a.ppo.learning_rate_schedule, a.ppo.beta_schedule) == ("constant", "linear")
    assert b.hyperparameters.steps_per_update == 3
    assert (c.behavioral_cloning.demo_path, d.behavioral_cloning.demo_path) == ("c", "d")
    assert c.self_play.play_against_latest_model_ratio == 0.1


SIGNALS = "reward_signals: {extrinsic: {}}"


@pytest.mark.parametrize(
    ("keys", "unit", "assumed"),
    [
        ("gamma: 0.9", "exchanges", False),
        (f"{SIGNALS}, threaded: false", "decisions", False),
        (f"{SIGNALS}, max_steps: 5.0e4, summary_freq: 1000", "exchanges", True),
        (f"{SIGNALS}, max_steps: 5.0e5, summary_freq: 10000", "decisions", True),
        (f"{SIGNALS}, step_unit: exchanges", "exchanges", False),
    ],
)
def test_the_step_unit_is_worked_out_or_the_assumption_told(load, caplog, keys, unit, assumed):
    assert load(f"default: {{{keys}}}").default_settings.step_unit == unit
    assert (f"assuming {unit}" in caplog.text) == assumed


def test_a_typed_step_unit_needs_no_assumption(load, caplog):
    settings = load(f"default: {{{SIGNALS}}}", "behaviors.*.step_unit=exchanges")
    assert settings.default_settings.step_unit == "exchanges"
    assert not caplog.messages


def test_exchanges_scale_to_decisions_once(load):
    hall = load(OLD, "behaviors.*.stop_plateau=10").for_behavior("Hall")
    scaled = hall.in_decisions(12)
    assert (scaled.max_steps, scaled.summary_freq) == (600_000, 12_000)
    assert (scaled.checkpoint_interval, scaled.stop_plateau) == (600_000, 120)
    assert (scaled.ppo, scaled.time_horizon) == (hall.ppo, hall.time_horizon)
    assert scaled.in_decisions(12) == scaled


def test_a_problem_is_told_once_and_in_the_words_of_the_file(refusal):
    message = refusal(OLD.replace("0.9", "high"))
    assert message == "c.yaml:4: default.gamma: should be a number, found 'high'"


def test_a_stray_key_warns(load, caplog):
    load(OLD.replace("hidden_units", "hiden_units"))
    assert caplog.messages == [
        "c.yaml:12: Hall.hiden_units: unknown key ignored, found 16; did you mean 'hidden_units'?"
    ]


@pytest.mark.parametrize(("line", "cause"), [("A: Hal", "mean 'Hall'"), ("A: B\nB: A", "circle")])
def test_an_alias_must_lead_to_a_section(refusal, line, cause):
    assert cause in refusal(OLD + line)


def test_live_cloning_blocks_only_the_behavior_that_uses_it(load, caplog):
    settings = load(OLD + "Student: {trainer: imitation, brain_to_imitate: Hall}")
    assert "Student.trainer" in caplog.text
    assert settings.for_behavior("Hall").trainer_type == "ppo"
    with pytest.raises(SettingsError, match="retired"):
        settings.for_behavior("Student")


def test_a_file_of_live_cloning_alone_is_refused(refusal):
    assert "retired" in refusal("default: {trainer: online_bc}\nA: {batch_size: 16}")
