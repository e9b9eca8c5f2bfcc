import dataclasses
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.networks.test_unity_model import HYBRID, build, camera
from tests.support.batches import random_observations
from tests.support.quizzes import AGENTS, Quiz, quiz_settings, says
from trainers import api
from trainers.cli.main import main
from trainers.errors import ChangedNetworkError, ModelError, SettingsError
from trainers.networks.vision import flatten
from trainers.plugins import EncoderPlugin
from trainers.policies.model import ModelPolicy
from trainers.runs.reader import Run
from trainers.specs import ActionSpec, BehaviorSpec

MODULE = "brainyard_example.encoder"
KEYPOINTS = f"{MODULE}:KEYPOINTS"
SPEC = BehaviorSpec((camera(6, 8, 1),), ActionSpec(0, (2,)))


@pytest.fixture(autouse=True, scope="module")
def example_package():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples/plugin")
        yield


def game(brightness=255):
    """Say whether a bright pixel is in the right half."""

    def pose(rng):
        images, columns = np.zeros((AGENTS, 6, 8, 1), np.uint8), rng.integers(8, size=AGENTS)
        images[np.arange(AGENTS), rng.integers(6, size=AGENTS), columns] = brightness
        return [[images]], lambda actions: says(actions, columns - 3.5)

    return Quiz(SPEC, pose)


def settings_for(folder, keypoints=4, max_steps=6000, **options):
    network = {"vis_encode_type": KEYPOINTS, "encoder_settings": {"keypoints": keypoints}}
    hyper = {"learning_rate": 1e-2}
    return quiz_settings(folder, network=network, hyper=hyper, max_steps=max_steps, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return api.train(settings_for(tmp_path_factory.mktemp("results")), env=game())


def drop_the_model(run, monkeypatch):
    saved = run.checkpoint()
    saved.brains["Quiz"] = dataclasses.replace(saved.brains["Quiz"], model=None)
    monkeypatch.setattr(Run, "policies", lambda *_: saved)


def test_the_example_learns_from_the_image_with_its_own_settings(run):
    assert api.evaluate(run.settings, episodes=640, env=game())["Quiz"].mean > 0.9
    assert api.evaluate(run.settings, episodes=640, env=game(brightness=0))["Quiz"].mean < 0.6
    arrays = run.checkpoint().brains["Quiz"].arrays
    assert arrays["actor/sensor_0/conv/kernel"].shape == (3, 3, 1, 4)


def test_the_examples_model_agrees_with_its_network():
    network, _, content = build([camera(5, 7)], ActionSpec(2), {"vis_encode_type": KEYPOINTS})
    seen = random_observations(network.spec, 4, np.random.default_rng(0))
    nothing = np.zeros((4, 0), np.float32)
    policy = ModelPolicy(Path(), content=content, deterministic=True)
    expected = network.to_game(network.policy(seen, nothing, nothing)[0].mean)
    np.testing.assert_allclose(policy.decide(seen, nothing, nothing).sampled, expected, atol=1e-5)


def test_a_stored_run_is_used_without_importing_its_encoder(run, tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, MODULE)
    stored = Run(run.path)
    main(["runs", f"--results-dir={run.path.parent}"])
    assert run.path.name in capsys.readouterr().out
    assert api.evaluate(stored.settings, episodes=32, env=game())["Quiz"].episodes == 32
    assert api.export(stored, output=tmp_path)["Quiz"].stat().st_size
    drop_the_model(stored, monkeypatch)
    with pytest.raises(ModelError, match=f"needs the encoder plug-in '{KEYPOINTS}'.*resume"):
        api.export(stored, output=tmp_path)
    assert MODULE not in sys.modules


def test_a_run_resumes_only_with_the_same_encoder_settings(run):
    folder, step = run.path.parent, run.brains["Quiz"].step
    with pytest.raises(ChangedNetworkError, match=r"encoder_settings was .*4.* is now .*5"):
        api.train(settings_for(folder, 5, step + 32, run={"resume": True}), env=game())
    resumed = api.train(settings_for(folder, 4, step + 32, run={"resume": True}), env=game())
    assert resumed.brains["Quiz"].step > step


@pytest.mark.parametrize(
    ("encoder", "own", "message"),
    [
        (KEYPOINTS, "{keypoints: 0}", r":4: .*encoder_settings.keypoints: should be greater"),
        (KEYPOINTS, "{keypoint: 2}", r":4: .*did you mean 'keypoints'"),
        ("simple", "{keypoints: 2}", r":4: .*simple has no settings"),
        ("absent:Encoder", "{}", r":3: .*'absent:Encoder' cannot be loaded"),
    ],
)
def test_a_config_is_checked_against_the_encoders_settings(tmp_path, encoder, own, message):
    lines = f"vis_encode_type: {encoder}\n    encoder_settings: {own}"
    (tmp_path / "c.yaml").write_text(f"default_settings:\n  network_settings:\n    {lines}\n")
    with pytest.raises(SettingsError, match=message):
        api.load_settings(tmp_path / "c.yaml")


def test_a_behavior_inherits_the_encoders_settings_or_chooses_a_built_in(tmp_path):
    (tmp_path / "c.yaml").write_text(f"""
default_settings:
  network_settings: {{vis_encode_type: "{KEYPOINTS}", encoder_settings: {{keypoints: 3}}}}
behaviors:
  A: {{network_settings: {{hidden_units: 8}}}}
  B: {{network_settings: {{vis_encode_type: simple}}}}
""")
    behaviors = api.load_settings(tmp_path / "c.yaml").behaviors
    assert behaviors["A"].network_settings.encoder_settings.keypoints == 3
    assert behaviors["B"].network_settings.encoder_settings is None


def dense_then(function):
    def factory(layers, shape, units, _settings):
        dense = layers.dense("dense", int(np.prod(shape)), units)
        return lambda images: function(dense(flatten(images)))

    return EncoderPlugin(factory=factory)


ERF = dense_then(tf.math.erf)  # Barracuda 2.0 lacks it
LGAMMA = dense_then(tf.math.lgamma)  # ONNX lacks it
NARROW = dense_then(lambda features: features[:, :3])
NUMPY = dense_then(lambda features: features.numpy())
STRAY = EncoderPlugin(factory=lambda *arguments: dense_then(stray_layer()).factory(*arguments))
RAISES = EncoderPlugin(factory=lambda *_: 1 / 0)


def stray_layer():
    layer = keras.layers.Dense(128)
    layer.build((None, 128))
    return layer


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ERF", "Unity could not import.*: Erf"),
        ("LGAMMA", "Unity could not import.*: Lgamma"),
        ("NARROW", r"should return \[None, 128\], found \[None, 3\]"),
        ("NUMPY", "failed: AttributeError"),
        ("STRAY", "neither trained nor saved"),
        ("RAISES", "cannot be built: ZeroDivisionError"),
    ],
)
def test_a_faulty_encoder_is_refused_by_name(name, message):
    with pytest.raises(SettingsError, match=f"encoder '{__name__}:{name}' .*{message}"):
        build([camera(4, 4)], HYBRID, {"vis_encode_type": f"{__name__}:{name}"})


def test_training_is_refused_before_the_first_action(tmp_path):
    quiz = game()
    quiz.act = lambda *_: pytest.fail("the game was played")
    with pytest.raises(SettingsError, match=r"'Quiz'.*: Erf"):
        api.train(quiz_settings(tmp_path, network={"vis_encode_type": f"{__name__}:ERF"}), env=quiz)
