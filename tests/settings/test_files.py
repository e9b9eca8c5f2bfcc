from pathlib import Path

import pytest

from trainers.errors import SettingsError
from trainers.settings.load import load_config

CLEAN = """\
behaviors:
  My Ball:
    hyperparameters:
      learning_rate: 0.0001
    network_settings:
      normalize: false
    max_steps: 5000000
    init_path: results/old/Ball
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("# eğitim 学習 🎾\n" + CLEAN).encode(),
        CLEAN.replace("0.0001", "1e-4"),
        CLEAN.replace("5000000", "5_000_000"),
        CLEAN.replace("5000000", "5.0e6"),
        CLEAN.replace("5000000", "5e6\t# steps"),
        CLEAN.replace("false", "False"),
        CLEAN.replace("false", '"false"'),
        CLEAN.replace("/", "\\"),
        CLEAN + "    self_play:\n    reward_signals:\nenv_settings: null\ndefault_settings:\n",
        "---\n" + CLEAN + "environment_parameters:\n",
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(load, saved, caplog):
    assert load(saved) == load(CLEAN)
    ball = load(saved).behaviors["My Ball"]
    assert (ball.max_steps, ball.ppo.learning_rate) == (5_000_000, 1e-4)
    assert not caplog.messages


def test_anchors_and_merges_give_each_behavior_its_own_copy(load, caplog):
    settings = load(
        """
        behaviors:
          A: &a {max_steps: 1, time_horizon: 2}
          B: &b {max_steps: 3, summary_freq: 4}
          C: {time_horizon: 5, <<: [*a, *b]}
          D: *a
        """,
        "behaviors.D.max_steps=6",
    )
    a, _, c, d = settings.behaviors.values()
    assert (c.max_steps, c.time_horizon, c.summary_freq) == (1, 5, 4)
    assert (a.max_steps, d.max_steps) == (1, 6)
    assert not caplog.messages


def test_names_that_look_like_other_things_stay_text(load):
    settings = load("behaviors: {007: {}, On: {}}\ncheckpoint_settings: {run_id: 2024-01-31}")
    assert list(settings.behaviors) == ["007", "On"]
    assert settings.checkpoint_settings.run_id == "2024-01-31"


def test_a_repeated_key_warns_and_the_last_wins(load, caplog):
    assert load(CLEAN + "    max_steps: 7\n").behaviors["My Ball"].max_steps == 7
    assert caplog.messages == [
        "c.yaml:9: behaviors.My Ball.max_steps: repeated key; this one wins, found 7"
    ]


@pytest.mark.parametrize(
    ("content", "start", "cause"),
    [
        ("behaviors:\n\tA: {}\n", "c.yaml:2:", "spaces, not tabs"),
        ("debug: true\n  behaviors: {}\n", "c.yaml:2:", "not valid YAML"),
        ("debug: true\n<<<<<<< HEAD\na: 1\n=======\n", "c.yaml:2:", "conflict marker"),
        ('env_settings:\n  env_path: "C:\\Users"\n', "c.yaml:2:", "single quotes"),
        ('env_settings:\n  env_path: "builds\\new"\n', "c.yaml:2:", "single quotes"),
        ("debug: true\n# größe\n".encode("cp1252"), "c.yaml:2:", "save it as UTF-8"),
        ("behaviors:\xa0\n  A: {}\n", "c.yaml:1:", "no-break space"),
        ("```yaml\ndebug: true\n", "c.yaml:1:", "found '```yaml'"),
        ("behaviors:\n\tA: {}\n".encode("utf-16"), "c.yaml:2:", "found '\\tA: {}'; indent"),
        ("<<<<<<< HEAD\na: 1\n".encode("utf-8-sig"), "c.yaml:1:", "conflict marker"),
        ("debug: true\n# \x1b[0m\n", "c.yaml:2: not valid YAML", "control characters"),
        ("# nothing\n", "c.yaml:", "is empty"),
        ("debug: *nowhere\n", "c.yaml:1:", "undefined alias"),
        ("? [a]\n: 1\n", "c.yaml:1:", "a key should be a name"),
        ("- behaviors\n", "c.yaml:", "should be a section"),
        ("a: &a [*a]\n", "c.yaml:", "inside its own anchor"),
        pytest.param("#" * 1_000_001, "c.yaml:", "1 MB", id="large"),
        pytest.param("[" * 33 + "]" * 33, "c.yaml:", "32 levels", id="deep"),
        pytest.param("[" * 500_000, "c.yaml:", "nest", id="very deep"),
    ],
)
def test_a_broken_file_is_refused_with_its_line_and_cause(refusal, content, start, cause):
    message = refusal(content)
    assert message.startswith(start)
    assert cause in message


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"])
def test_aliases_that_multiply_are_refused(refusal, level):
    lines = [f"k{n}: &k{n} " + level.format(f"*k{n - 1}") for n in range(1, 30)]
    assert "100,000" in refusal("\n".join(["k0: &k0 {a: 1}", *lines]))


@pytest.mark.parametrize(
    "tag", ["!!python/object/apply:os.mkdir [ran]", "!!python/name:os.mkdir", "!include ran"]
)
def test_loading_never_runs_code(refusal, tag):
    assert "is not plain data" in refusal(f"debug: {tag}")
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", ["config", "curriculum", "sampler"])
@pytest.mark.parametrize("name", ["absent", "x" * 500], ids=["plain", "overlong"])
def test_a_missing_file_is_named(tmp_path, kind, name):
    with pytest.raises(SettingsError, match=rf"{name}\.yaml: cannot be read"):
        load_config(**{kind: tmp_path / f"{name}.yaml"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n"measure": "reward",\n}', r"A\.json:[23]: not valid JSON"),
        ('{"measure": "größe"}'.encode("cp1252"), r"A\.json:1: not UTF-8"),
        pytest.param("[" * 100_000, "32 levels", id="deep"),
    ],
)
def test_broken_json_is_refused(write, content, message):
    with pytest.raises(SettingsError, match=message):
        load_config(curriculum=write("A.json", content))


def test_an_argument_that_yaml_would_alter_is_pointed_out(load, caplog):
    settings = load("env_settings: {env_args: [1.10, '1.10', 5, off]}")
    assert settings.env_settings.env_args == ("1.1", "1.10", "5", "False")  # as in ML-Agents
    number, switch = caplog.messages
    assert "reads 1.10 as 1.1; put it in quotes" in number
    assert "reads off as False" in switch


def test_a_password_is_refused_without_being_shown(load, refusal):
    config = "stats_writers: {mlflow: {tracking_uri: '%s'}}"
    message = refusal(config % "postgresql://me:hunter2@127.0.0.1/runs")
    assert ("MLFLOW_TRACKING_URI" in message, "hunter2" in message) == (True, False)
    assert load(config % "file:///home/jo@corp/mlruns").stats_writers
