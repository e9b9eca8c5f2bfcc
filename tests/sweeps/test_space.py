"""Reading a search space, and checking it against a config."""

from pathlib import Path

import pytest

from tests.support.sweeps import RATE, make_setup
from trainers.errors import SettingsError
from trainers.sweeps.space import Range, check_search_space, read_search_space

BATCH = "behaviors.*.hyperparameters.batch_size"
BUFFER = "behaviors.*.hyperparameters.buffer_size"
CLEAN = f"space:\n  {RATE}: [0.0001, 0.003]\n"


def read(text, encoding="utf-8"):
    Path("space.yaml").write_bytes(text.encode(encoding))
    return read_search_space(Path("space.yaml"))


def check(text, sets=None):
    return check_search_space(read(text), make_setup({}, sets=sets).base_config, "space.yaml")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"space:\n  {RATE}: [1e-4, 3E-3]", "utf-8"),
        (f"space:\n  {RATE}: ['1e-4', 3.0e-3]", "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        ("space: {behaviors: {'*': {hyperparameters.learning_rate: [1e-4, 3e-3]}}}", "utf-8"),
    ],
)
def test_a_file_as_people_write_it_reads_like_a_clean_one(text, encoding):
    assert read(text, encoding) == read(CLEAN)
    assert read(CLEAN).space == {RATE: [0.0001, 0.003]}


def test_the_search_follows_the_space_unless_it_is_named():
    ranged = read(f"space:\n  {RATE}: {{min: 1e-5, max: 1e-2, log: true}}")
    assert (ranged.search, ranged.space[RATE]) == ("optuna", Range(min=1e-5, max=0.01, log=True))
    assert read(CLEAN).search == "grid"
    assert read(f"trials: 2\n{CLEAN}").search == "optuna"
    assert read(f"search: random\n{CLEAN}").search == "random"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("seeds: 2", "needs space"),
        ("space: [1]", "should be a section"),
        (f"{RATE}: [0.1]", "settings to vary go under space"),
        (f"seed: 2\n{CLEAN}", "space.yaml:1: seed: unknown key, found 2; did you mean 'seeds'?"),
        (f"seeds: 0\n{CLEAN}", "seeds: should be greater than or equal to 1"),
        (f"seeds: 2.5\n{CLEAN}", "seeds: should be a whole number"),
        (f"search: bayes\n{CLEAN}", "expected one of grid, random, optuna"),
        (f"search: grid\ntrials: 3\n{CLEAN}", "a grid tries every combination"),
        (f"trials: 1e6\n{CLEAN}", "at most 500"),
        (f"search: grid\nspace:\n  {RATE}: {{min: 0, max: 1}}", "a grid needs a list"),
        (f"space:\n  {RATE}: 0.1", "should be a list such as"),
        (f"space:\n  {RATE}: 1e-4, 1e-3", "should be a list such as"),
        (f"space:\n  {RATE}: []", "should be a list such as"),
        (f"space:\n  {RATE}: {{low: 0, high: 1}}", "or a range such as {min:"),
        (f"space:\n  {RATE}: {{min: 0}}", "needs max"),
        (f"space:\n  {RATE}: {{min: -1e308, max: 1e308}}", "too wide"),
        (f"space:\n  {RATE}: {{min: 1e-2, max: 1e-4}}", "min (0.01) should be below max (0.0001)"),
        (f"space:\n  {RATE}: {{min: 0, max: 1, log: true}}", "should start above 0"),
        (f"space:\n  {RATE}: {{min: 0, max: .inf}}", "finite"),
        (f"space:\n  {RATE}: [1e-4, 0.0001]", "lists a value twice"),
        (f"{CLEAN}  {RATE}: [0.5]", "repeated key"),
        ("space:\n  a..b: [1]", "should be a dotted key"),
        ("space:\n  behaviors.*.max_steps=5: [3, 4]", "should be a dotted key"),
        ("space:\n  env_settings.seed: [1, 2]", "cannot vary"),
        ("space:\n  checkpoint_settings: [{}]", "cannot vary"),
        ("space:" + "".join(f"\n  k{n}: [1, 2, 3, 4]" for n in range(10)), "1,048,576 combin"),
        # Those below show only against the config.
        ("space:\n  learning_rate: [0.1]", "it belongs under behaviors.NAME.hyperparameters"),
        ("space:\n  behaviors.*.hyperparameters.lerning_rate: [0.1]", "mean 'learning_rate'?"),
        ("space:\n  behaviors.*.network_settings.hiden_units: [8]", "mean 'hidden_units'?"),
        ("space:\n  behaviors.balance.max_steps: [9]", "no behavior 'balance'; did you mean"),
        (f"judge: [Ball]\n{CLEAN}", "judge: the config has no behavior 'Ball'"),
        (f"space:\n  {RATE}: [0.1, fast]", f"space.yaml: {RATE}: should be a number, found 'fast'"),
        ("space:\n  behaviors.*.hyperparameters.lambd: {min: 0.9, max: 1.1}", "at most 1"),
        (f"space:\n  {BATCH}: [64, 512]\n  {BUFFER}: [256, 1024]", "buffer_size (256), found 512"),
        (f"space:\n  {BATCH}: {{min: 8.5, max: 64}}", "should be whole numbers"),
        ("space:\n  behaviors.*.network_settings.memory.memory_size: {min: 8, max: 64}", "found 9"),
        ("space:\n  behaviors.*.self_play.window: [5, 10]", "rival: old.onnx"),
        ("space:\n  checkpoint_settings.max_seconds: [60]", "add early_stopping: false"),
        ("space:\n  behaviors.*.framework: [a, b]", "framework: changes nothing"),
        (f"space:\n  {BATCH}: [64.1, 64.2]", "batch_size: changes nothing"),
        (
            "space:\n  behaviors.Balance.max_steps: {min: 5, max: 9}\n  behaviors.*.max_steps: [7]",
            "Balance.max_steps: changes nothing",
        ),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(SettingsError) as refusal:
        check(text)
    assert message in str(refusal.value)
    assert "space.yaml" in str(refusal.value)


def test_all_mistakes_are_listed_together():
    with pytest.raises(SettingsError, match="3 problems"):
        read(f"seeds: no\nspace:\n  {RATE}: 1\n  {BATCH}: {{min: 2, max: 1}}")


def test_a_value_may_need_another_from_the_space():
    assert check(f"space:\n  {BATCH}: [4096]\n  {BUFFER}: [8192, 16384]").unchanged == {}


def test_every_value_of_a_vast_space_is_checked():
    keys = ("time_horizon", "max_steps", "summary_freq")
    lines = "".join(f"\n  behaviors.*.{key}: {list(range(1, 30))}" for key in keys)
    with pytest.raises(SettingsError, match="found -1"):
        check(f"search: random\nspace:{lines}\n  {RATE}: {[*range(400), -1]}")


def test_the_setting_decides_whether_a_range_is_whole():
    lambd = "behaviors.*.hyperparameters.lambd"
    checked = check(f"space:\n  {lambd}: {{min: 0, max: 1}}\n  {BUFFER}: {{min: 1e3, max: 1e4}}")
    assert checked.integer_keys == [BUFFER]


def test_the_point_of_a_grid_that_is_the_config_is_found():
    space, config = f"space:\n  {RATE}: [1e-4, 3e-4]\n  {BATCH}: [64, 128]", {RATE: 3e-4, BATCH: 64}
    assert check(space, config).unchanged == config
    assert check(space).unchanged == {}  # a value that is given is not one that auto adapts


def test_values_act_as_set_does_on_settings_that_follow_others():
    values = {"behaviors.*.hyperparameters.learning_rate_schedule": "constant"}
    settings = make_setup({}).base_config.settings(Path(), values)
    assert settings.behaviors["Balance"].ppo.beta_schedule == "constant"


def test_varying_the_game_draws_a_warning(caplog):
    check("space:\n  environment_parameters.gravity: [1, 9]")
    assert "an easier game may win" in caplog.text


def test_a_key_may_matter_only_beside_some_values_of_another():
    lines = "behaviors.*.even_checkpoints: [true, false]", "behaviors.*.checkpoint_interval: [7, 8]"
    assert check("space:\n  " + "\n  ".join(lines)).integer_keys == []


@pytest.mark.parametrize(("key", "warns"), [("max_steps", True), ("checkpoint_interval", False)])
def test_a_default_that_every_behavior_overrides_draws_a_warning(caplog, key, warns):
    check(f"space:\n  default_settings.{key}: [700, 800]")
    assert ("changes no behavior that the config names" in caplog.text) == warns


def test_a_judged_brain_needs_a_rival_even_if_its_self_play_is_a_default():
    sets = {"default_settings.self_play.window": 3, "behaviors": {}}
    with pytest.raises(SettingsError, match="Striker trains by self-play"):
        check(f"judge: [Striker]\n{CLEAN}", sets)
