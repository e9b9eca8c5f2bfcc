"""How `hyperparameters: auto` is written, and what it chooses."""

import pytest

from trainers import api
from trainers.errors import SettingsError
from trainers.settings.auto import Circumstances, describe_choices
from trainers.settings.dump import dump_settings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.plan import plan_behavior

SMALL = BehaviorSpec((ObservationSpec((8,)),), ActionSpec(2))


def load(folder, text, *changes):
    path = folder / "config.yaml"
    path.write_text(text)
    return api.load_settings(path, overrides=[api.parse_override(each) for each in changes])


def with_choices(given, game):
    return plan_behavior("A", given, game)[:2]


def chosen(settings, spec=SMALL, agents=8):
    return with_choices(settings.for_behavior("A"), Circumstances(spec, agents))


@pytest.mark.parametrize("written", ["auto", "Auto", "' auto '", "{auto: true}"])
def test_the_word_is_short_for_a_section(tmp_path, written):
    own, choices = chosen(load(tmp_path, f"behaviors: {{A: {{hyperparameters: {written}}}}}"))
    assert own.hyperparameters.buffer_size == choices["hyperparameters"]["buffer_size"] == 512
    assert own.network_settings.normalize


def test_a_config_without_it_keeps_the_defaults_of_ml_agents(tmp_path):
    own, choices = chosen(load(tmp_path, "behaviors: {A: {max_steps: 10}}"))
    assert (choices, own.hyperparameters.buffer_size, own.threaded) == ({}, 10240, False)


GIVEN = """
default_settings:
  hyperparameters: {auto: true, epsilon: 0.2}
  reward_signals: {extrinsic: {gamma: 0.99}}
behaviors:
  A:
    hyperparameters: {batch_size: 1024}
    network_settings: {hidden_units: 128, normalize: false}
    time_horizon: 64
    threaded: false
"""


def test_given_values_are_kept_even_where_they_equal_a_default(tmp_path):
    own, choices = chosen(load(tmp_path, GIVEN))
    ppo, network = own.hyperparameters, own.network_settings
    assert (ppo.epsilon, ppo.batch_size, own.signals["extrinsic"].gamma) == (0.2, 1024, 0.99)
    assert (network.hidden_units, network.normalize, own.threaded) == (128, False, False)
    assert ppo.buffer_size == 4096
    assert not {"epsilon", "batch_size"} & choices["hyperparameters"].keys()


@pytest.mark.parametrize("text", [GIVEN, "behaviors: {A: {hyperparameters: auto}}"])
def test_a_stored_config_leaves_the_same_things_to_choose(tmp_path, text):
    settings = load(tmp_path, text)
    assert chosen(load(tmp_path, dump_settings(settings))) == chosen(settings)


@pytest.mark.parametrize("agents", [1, 8, 256, 2000])
@pytest.mark.parametrize("memory", ["null", "{sequence_length: 48}"])
def test_a_buffer_holds_a_trajectory_of_every_agent_and_whole_sequences(tmp_path, agents, memory):
    text = f"behaviors: {{A: {{hyperparameters: auto, network_settings: {{memory: {memory}}}}}}}"
    own, _ = chosen(load(tmp_path, text), agents=agents)
    ppo, length = own.hyperparameters, own.network_settings.sequence_length
    assert ppo.buffer_size >= agents * min(own.time_horizon, 64)
    assert own.time_horizon % length == 0
    assert length <= ppo.batch_size <= ppo.buffer_size / 4


@pytest.mark.parametrize(("side", "encoder"), [(10, "fully_connected"), (84, "simple")])
def test_the_encoder_fits_the_smallest_image(tmp_path, side, encoder):
    spec = BehaviorSpec(
        (ObservationSpec((84, 84, 3)), ObservationSpec((side, 84, 1))), ActionSpec(1)
    )
    own, _ = chosen(load(tmp_path, "behaviors: {A: {hyperparameters: auto}}"), spec)
    assert own.network_settings.vis_encode_type == encoder


@pytest.mark.parametrize(
    ("network", "side", "shared"),
    [
        ("{}", 84, True),
        ("{}", 10, False),
        ("{memory: {}}", 10, True),
        ("{memory: {}, critic_only: [0]}", 84, False),
    ],
)
def test_the_critic_shares_only_memory_and_convolutions(tmp_path, network, side, shared):
    spec = BehaviorSpec((ObservationSpec((3,)), ObservationSpec((side, side, 1))), ActionSpec(1))
    text = f"behaviors: {{A: {{hyperparameters: auto, network_settings: {network}}}}}"
    assert chosen(load(tmp_path, text), spec)[0].ppo.shared_critic == shared


def test_a_trainer_that_cannot_choose_refuses_it(tmp_path):
    with pytest.raises(SettingsError, match=r"auto is for trainer_type .*found ensemble"):
        text = "behaviors: {A: {trainer_type: ensemble, hyperparameters: auto}}"
        load(tmp_path, text).for_behavior("A")


def test_setting_such_a_trainer_turns_a_files_auto_off(tmp_path):
    text = "behaviors: {A: {hyperparameters: auto}}"
    own = load(tmp_path, text, "behaviors.*.trainer_type=ensemble").for_behavior("A")
    assert (own.auto, own.network_settings.normalize) == (False, True)


CAMERA = BehaviorSpec((ObservationSpec((84, 84, 3), dtype="uint8"),), ActionSpec(2))


@pytest.mark.parametrize(
    ("more", "game", "trainer"),
    [
        ("", Circumstances(SMALL), "sac"),
        ("", Circumstances(SMALL, grouped=True), "poca"),
        ("", Circumstances(SMALL, agents=2000), "ppo"),
        ("self_play: {}", Circumstances(SMALL), "ppo"),
        ("network_settings: {memory: {}}", Circumstances(SMALL), "ppo"),
        ("", Circumstances(CAMERA), "ppo"),
        ("", Circumstances(BehaviorSpec(SMALL.observations, ActionSpec(0, (3,)))), "ppo"),
    ],
)
def test_the_trainer_is_chosen_and_its_settings_with_it(tmp_path, more, game, trainer):
    settings = load(tmp_path, f"behaviors: {{A: {{trainer_type: auto, {more}}}}}")
    own, choices = with_choices(settings.for_behavior("A"), game)
    assert (own.trainer_type, own.auto) == (trainer, True)
    assert describe_choices(choices).startswith(f"trainer_type {trainer} ({choices['reason']}), ")
    stored = load(tmp_path, dump_settings(settings))
    assert with_choices(stored.for_behavior("A"), game) == (own, choices)


def test_a_hyperparameter_needs_a_named_trainer(tmp_path):
    text = "behaviors: {A: {trainer_type: auto, hyperparameters: {buffer_size: 4096}}}"
    with pytest.raises(SettingsError, match=r"buffer_size.*needs a trainer_type"):
        load(tmp_path, text).for_behavior("A")


@pytest.mark.parametrize(("given", "period"), [("", 4), ("replay_ratio: 256", 0.5)])
def test_the_replay_ratio_sets_the_pace_and_memory_caps_the_buffer(tmp_path, given, period):
    text = f"behaviors: {{A: {{trainer_type: sac, hyperparameters: {{auto: true, {given}}}}}}}"
    settings = load(tmp_path, text)
    assert chosen(settings)[0].hyperparameters.steps_per_update == period
    assert 2**29 < chosen(settings, CAMERA)[0].hyperparameters.buffer_size * 84 * 84 * 3 <= 2**30


@pytest.mark.parametrize(
    ("section", "changes"), [("trainer_type: sac", ()), ("", ["behaviors.*.trainer_type=sac"])]
)
def test_naming_a_trainer_over_trainer_type_auto_keeps_auto_on(tmp_path, section, changes):
    text = f"default_settings: {{trainer_type: auto}}\nbehaviors: {{A: {{{section}}}}}"
    own = load(tmp_path, text, *changes).for_behavior("A")
    assert (own.trainer_type, own.auto) == ("sac", True)


@pytest.mark.parametrize(("network", "ratio"), [("{}", 256), ("{hidden_units: 128}", 32)])
def test_a_gpu_raises_the_replay_ratio_only_if_it_would_run_the_updates(tmp_path, network, ratio):
    text = f"behaviors: {{A: {{trainer_type: auto, network_settings: {network}}}}}"
    own, _ = with_choices(load(tmp_path, text).for_behavior("A"), Circumstances(SMALL, gpu=True))
    assert own.hyperparameters.replay_ratio == ratio


@pytest.mark.parametrize("section", ["default_settings: {%s}", "behaviors: {A: {%s}}"])
@pytest.mark.parametrize("given", ["save_steps: 9", "team_change: 45"])
def test_a_saved_config_gives_team_change_only_if_the_user_did(tmp_path, section, given):
    settings = load(tmp_path, section % f"hyperparameters: auto, self_play: {{{given}}}")
    again = load(tmp_path, dump_settings(settings)).for_behavior("A").self_play
    assert (again.team_change, "team_change" in again.given()) == (45, "team_change" in given)
