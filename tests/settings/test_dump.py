import re

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic.json_schema import models_json_schema

from trainers.errors import SettingsError
from trainers.settings.built_in import TRAINERS
from trainers.settings.dump import differences, dump_settings
from trainers.settings.paths import shipped_path
from trainers.settings.run import RunSettings

RICH = """\
default_settings:
  hyperparameters: {target_kl: 0.1, joint_ratio: true}
  network_settings: {hidden_units: [8, 4], activation: tanh, memory: {memory_size: 8}}
  reward_signals: {extrinsic: {gamma: 0.5}, gail: {demo_path: d, encoding_size: 4}}
  self_play: {window: 2}
  stop_reward: 3
behaviors:
  Größe 1:
    hyperparameters: {target_kl: null, joint_ratio: false}
    network_settings: {activation: swish, memory: null}
    reward_signals: {gail: null}
    stop_reward: null
  "1e3": {trainer_type: sac, even_checkpoints: true, behavioral_cloning: {demo_path: d}}
  Slow: {trainer_type: ensemble, hyperparameters: {num_models: 2, normalize_rewards: false}}
environment_parameters:
  mass: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2]]}}
  height:
    curriculum:
      - name: low
        value: {sampler_type: gaussian, sampler_parameters: {seed: 4}}
        completion_criteria: {behavior: "1e3", measure: statistic, statistic: Won, confidence: 0.9}
      - {name: high, value: 2}
env_settings: {env_args: [--level, 3]}
checkpoint_settings: {run_id: "007", models: {A: a.onnx}, max_seconds: 5, comment: "a\\nb"}
"""
OLD = """\
default: {trainer: ppo, gamma: 0.9, use_recurrent: true, use_curiosity: true, beta: 0.1}
A: {trainer: sac, num_update: 2, reward_signals: {gail: {demo_path: d}}, self_play: {window: 2}}
B: A
C: {trainer: offline_bc, demo_path: d, use_recurrent: false}
curriculum: {A: {measure: reward, thresholds: [1], parameters: {p: [1, 2]}}}
parameter_randomization: {q: {sampler-type: uniform, min_value: 0}}
"""


def test_a_dump_reads_back_to_equal_settings(load):
    for text in (RICH, OLD, "{}"):
        original = load(text)
        assert load(dump_settings(original)) == original
        assert RunSettings.model_validate(original.model_dump(mode="json")) == original


def test_our_own_keys_appear_only_when_in_use(load):
    plain = dump_settings(load("behaviors: {A: {}}"))
    for key in ("step_unit", "target_kl", "activation", "stop_reward", "models", "max_seconds"):
        assert key not in plain
    assert plain.count("model") == plain.count("normalize_rewards") == 0
    assert "time_horizon: 64" in plain
    assert "target_kl: 0.1" in dump_settings(load(RICH))


def test_a_dropped_signal_is_written_as_ml_agents_can_read_it(load):
    written = yaml.safe_load(dump_settings(load(RICH)))["behaviors"]["Größe 1"]["reward_signals"]
    assert written.keys() == {"extrinsic", "gail"}
    assert written["gail"] == {"strength": 0}


def test_differences_are_given_by_dotted_key(load):
    changed = load(
        RICH,
        "behaviors.1e3.max_steps=10",
        "environment_parameters.height.curriculum.1.value=3",
        "checkpoint_settings.models={}",
        "env_settings.env_args=[a]",
    )
    assert differences(changed, changed) == {}
    assert differences(load(RICH), changed) == {
        "behaviors.1e3.max_steps": (500_000, 10),
        "behaviors.1e3.checkpoint_interval": (100_000, 2),
        "environment_parameters.height.curriculum.1.value.sampler_parameters.value": (2, 3),
        "env_settings.env_args": (["--level", "3"], ["a"]),
        "checkpoint_settings.models.A": ("a.onnx", None),
    }


def slots(value):
    """Yield every container in the data, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


ODD = [None, True, 0, -1, 2.5, 1e30, float("inf"), "", "A", "1e3", [], [[]], [1], {}, {"a": 1}]


@settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(text=st.sampled_from([RICH, OLD]), slot=st.integers(0, 200), value=st.sampled_from(ODD))
def test_any_value_anywhere_is_read_back_or_refused_by_file_name(load, text, slot, value):
    data = yaml.load(text, yaml.CSafeLoader)
    places = list(slots(data))
    container, key = places[slot % len(places)]
    container[key] = value
    try:
        loaded = load(yaml.dump(data, Dumper=yaml.CSafeDumper))
    except SettingsError as error:
        assert "c.yaml" in str(error)
    else:
        assert load(dump_settings(loaded)) == loaded


def test_the_reference_describes_every_key(load):
    page = shipped_path("docs/reference/settings.md").read_text(encoding="utf-8")
    models = [RunSettings, *(trainer.settings for trainer in TRAINERS.values())]
    _, schema = models_json_schema([(model, "validation") for model in models])
    sections = schema["$defs"].values()
    keys = {key for section in sections for key in section.get("properties", ())}
    assert {key for key in keys if f"`{key}`" not in page} == set()


def test_the_examples_in_the_reference_load_cleanly(load, caplog):
    page = shipped_path("docs/reference/settings.md").read_text(encoding="utf-8")
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        assert load(example) != RunSettings()
    assert not caplog.messages
