import numpy as np
import pytest
import tensorflow as tf

from tests.support.batches import random_observations
from trainers.errors import SettingsError
from trainers.networks import device
from trainers.networks.actions import gaussian_kl
from trainers.networks.actor_critic import ActorCritic
from trainers.networks.lstm import lstm_sequence, lstm_step
from trainers.networks.normalizer import merge_moments, new_moments
from trainers.networks.transfer import match_sensors, transfer
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec
from trainers.specs import ObservationSpec as Sensor


def make(sensors, actions=ActionSpec(2, (3,)), seed=0, shared=False, **settings):  # noqa: B008
    spec, rng = BehaviorSpec(tuple(sensors), actions), np.random.default_rng(seed)
    return ActorCritic(spec, NetworkSettings.model_validate(settings), shared, rng)


def outputs(network, seen):
    masks = np.ones((len(seen[0]), sum(network.spec.actions.branches)), np.float32)
    distribution, _ = network.policy(seen, masks, None)
    return distribution.mean, distribution.branches[0], network.estimates(seen, None)[0]


def test_moments_merge_to_those_of_all_the_data():
    values = np.random.default_rng(0).normal(1e6, 3, (5000, 2))
    moments = merge_moments(merge_moments(new_moments(2), values[:7]), values[7:])
    np.testing.assert_allclose(moments, [[5000] * 2, values.mean(0), values.var(0)], rtol=1e-3)


def test_the_divergence_between_gaussians():
    log_2 = np.log(2, dtype=np.float32)
    assert gaussian_kl(1.0, log_2, 1.0, log_2) == 0
    assert float(gaussian_kl(0.0, 0.0, 1.0, log_2)) == pytest.approx(np.log(2) + 2 / 8 - 0.5)


def test_attention_ignores_order_and_absent_rows():
    few, many = make([Sensor((3, 2))]), make([Sensor((7, 2))])
    entities = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)
    padded = np.pad(entities[:, ::-1], [(0, 0), (1, 3), (0, 0)])
    for first, second in zip(outputs(few, [entities]), outputs(many, [padded]), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)
        assert np.ptp(first, axis=0).min() > 1e-3


def test_a_shared_critic_has_only_a_head_of_its_own():
    names = [name for name in make([Sensor((3,))], shared=True).state_dict() if "critic" in name]
    assert names == ["critic/value/kernel", "critic/value/bias"]


def test_added_sensors_inputs_and_actions_leave_the_old_outputs_unchanged():
    rng = np.random.default_rng(0)
    stacked = "StackingSensor_size{}_VectorSensor_size{}".format
    old = make([Sensor((4,), "Rays"), Sensor((6,), stacked(2, 3))], normalize=True)
    old.normalizer.update([2 + each for each in random_observations(old.spec, 50, rng)])
    sensors = [
        Sensor((4,), "Ear"),
        Sensor((3, 2)),
        Sensor((4,), "Rays"),
        Sensor((15,), stacked(3, 5)),
    ]
    new = make(sensors, ActionSpec(3, (4, 2)), seed=1, normalize=True)
    result = transfer(old.state_dict(), old.spec, new.state_dict(), new.spec)
    new.load_state_dict(result.arrays)

    seen = random_observations(new.spec, 5, rng)
    newest = seen[3].reshape(5, 3, 5)[:, 1:, :3].reshape(5, 6)
    mean, logits, value = outputs(new, seen)
    for found, expected in zip(
        (mean[:, :2], logits[:, :3], value), outputs(old, [seen[2], newest]), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "actor/dense_1/kernel" in result.kept
    assert "actor/dense_0/from_sensor_3/kernel" in result.widened
    assert "actor/head/branch_1/kernel" in result.fresh


def test_a_network_of_another_width_starts_afresh_and_not_at_zero():
    old, new = make([Sensor((4,))]), make([Sensor((4,)), Sensor((2,))], hidden_units=16)
    result = transfer(old.state_dict(), old.spec, new.state_dict(), new.spec)
    for name in ("actor/dense_0/from_sensor_0/kernel", "actor/dense_1/kernel"):
        assert name in result.fresh
        assert result.arrays[name].all()


def test_unnamed_sensors_match_by_shape_before_order():
    old, new = [Sensor((8,)), Sensor((3,))], [Sensor((5,)), Sensor((3,)), Sensor((8,))]
    assert match_sensors(old, new) == {1: 1, 2: 0}


@pytest.mark.parametrize(
    ("gpus", "requested", "width", "chosen"),
    [
        (0, None, 512, "/CPU:0"),
        (1, None, 128, "/CPU:0"),
        (1, None, 512, "/GPU:0"),
        (1, "cpu", 512, "/CPU:0"),
        (2, "cuda:1", 128, "/GPU:1"),
        (0, "cuda", 128, "/CPU:0"),
    ],
)
def test_the_device_follows_the_flag_or_else_the_network(caplog, gpus, requested, width, chosen):
    spec = BehaviorSpec((Sensor((3,)),), ActionSpec(1))
    assert (
        device.choose_device(requested, gpus, spec, NetworkSettings(hidden_units=width)) == chosen
    )
    assert ("no GPU" in caplog.text) == (requested == "cuda")
    with pytest.raises(SettingsError, match="'tpu' is unknown"):
        device.choose_device("tpu", gpus, spec, NetworkSettings())


def test_the_lstms_written_out_gradient_equals_that_of_its_steps():
    rng = np.random.default_rng(0)
    shapes = [(3, 8), (5, 3, 16), (4, 16), (5, 3, 8)]
    *inputs, weights = (tf.constant(rng.normal(size=shape)) for shape in shapes)
    memory, projected, kernel = inputs
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        whole = lstm_sequence(*inputs) * weights
        steps = weights * [memory := lstm_step(memory, each, kernel) for each in projected]
    np.testing.assert_allclose(whole, steps)
    for found, expected in zip(*(tape.gradient(y, inputs) for y in (whole, steps)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(("layers", "encoder"), [(1, "simple"), (2, "fully_connected")])
def test_an_added_goal_and_image_channel_leave_the_old_outputs_unchanged(layers, encoder):
    old = make([Sensor((20, 20, 2))], num_layers=layers, vis_encode_type=encoder)
    sensors = [Sensor((20, 20, 3)), Sensor((2,), is_goal=True)]
    new = make(sensors, seed=1, num_layers=layers, vis_encode_type=encoder)
    new.load_state_dict(transfer(old.state_dict(), old.spec, new.state_dict(), new.spec).arrays)
    seen = random_observations(new.spec, 5, np.random.default_rng(0))
    for found, expected in zip(outputs(new, seen), outputs(old, [seen[0][..., :2]]), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
