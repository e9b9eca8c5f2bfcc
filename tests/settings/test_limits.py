"""Sizes that no machine could train with, and mistakes that must be named by their cause."""

import pytest


@pytest.mark.parametrize(
    ("trainer", "key", "limit"),
    [
        ("ppo", "network_settings.hidden_units", 8192),
        ("ppo", "network_settings.num_layers", 64),
        ("ppo", "network_settings.memory.memory_size", 8192),
        ("ppo", "network_settings.memory.sequence_length", 10_000),
        ("ppo", "reward_signals.curiosity.network_settings.hidden_units", 8192),
        ("ppo", "reward_signals.rnd.encoding_size", 8192),
        ("ppo", "hyperparameters.batch_size", 1_000_000),
        ("ppo", "hyperparameters.num_epoch", 10_000),
        ("ppo", "self_play.window", 10_000),
        ("sac", "hyperparameters.batch_size", 1_000_000),
        ("ensemble", "hyperparameters.buffer_size", 1_000_000),
        ("ensemble", "hyperparameters.num_models", 100),
        ("ensemble", "hyperparameters.model_num_layers", 64),
        ("ensemble", "hyperparameters.model_batch_size", 1_000_000),
        ("ensemble", "hyperparameters.rollout_length", 10_000),
    ],
)
def test_a_size_loads_up_to_its_limit(load, refusal, trainer, key, limit):
    config = f"behaviors: {{A: {{trainer_type: {trainer}}}}}"
    assert load(config, f"behaviors.A.{key}={limit}").behaviors["A"].trainer_type == trainer
    message = refusal(config, f"behaviors.A.{key}={limit + 2}")
    assert f"should be at most {limit:,}, found" in message


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("network_settings: {hidden_units: [64, 1000000]}", "at most 8,192"),
        (f"network_settings: {{hidden_units: {[8] * 65}}}", "at most 64 widths"),
        ("network_settings: {hidden_units: 8192, num_layers: 3}", "134,217,728 weights"),
        ("trainer_type: ensemble, hyperparameters: {model_hidden_units: 8192}", "335,544,320"),
    ],
)
def test_sizes_are_limited_together(refusal, section, message):
    assert message in refusal(f"behaviors: {{A: {{{section}}}}}")


def test_the_copies_of_a_game_are_limited(refusal):
    assert "at most 4,096" in refusal("env_settings: {num_envs: 1000000}")


@pytest.mark.parametrize(
    "config",
    [
        "behaviors: {A: {trainer_type: dqn, hyperparameters: {tau: 1, exploration_final_eps: 0}}}",
        "default_settings: {trainer_type: dqn}\nbehaviors: {A: {hyperparameters: {tau: 1}}}",
        "default: {trainer: dqn, tau: 1, step_unit: decisions}",
    ],
)
def test_an_unknown_trainer_is_the_only_complaint(refusal, caplog, config):
    message = refusal(config)
    assert "unknown choice, found 'dqn'" in message
    assert ("\n" in message, caplog.text) == (False, "")


CLEAN = "behaviors:\n  A:\n    trainer_type: sac\n    # Longer.\n    max_steps: 70\n"


@pytest.mark.parametrize(
    ("old", "new"), [("A:", "A\xa0:"), ("steps:", "steps\u202f:"), ("sac", "\xa0sac\xa0")]
)
def test_a_no_break_space_around_a_word_changes_nothing(load, old, new):
    assert load(CLEAN.replace(old, new)) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("behaviors:", "behaviors:\xa0", 1),
        ("type: ", "type:\xa0", 3),
        ("steps: ", "steps:\xa0", 5),
        ("    max", "\xa0\xa0\xa0\xa0max", 5),
        ("trainer_type: sac\n    # Longer.\n    max_steps: ", "max_steps:\xa0", 3),
    ],
)
def test_a_no_break_space_that_yaml_misreads_is_named(refusal, old, new, line):
    assert refusal(CLEAN.replace(old, new)).startswith(f"c.yaml:{line}: a no-break space")


def test_a_no_break_space_in_text_is_kept(load):
    settings = load("checkpoint_settings: {comment: 'a:\xa0b\xa0', run_id: a\xa0b}")
    start = settings.checkpoint_settings
    assert (start.comment, start.run_id) == ("a:\xa0b\xa0", "a\xa0b")
