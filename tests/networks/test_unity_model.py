from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.batches import random_masks, random_observations
from trainers.api import load_policy
from trainers.errors import SettingsError
from trainers.networks.export.convert import convert_policy
from trainers.networks.export.unity_model import unity_model
from trainers.networks.policy_network import PolicyNetwork
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Snapshot, SnapshotPolicy, model_inputs, open_session
from trainers.rollout.nan_guard import LARGEST
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec
from trainers.specs import ObservationSpec as Sensor

# Imported by every version of Barracuda, Sentis and Inference Engine. Only `Split` occurs neither
# in the models that Unity tests with nor in those that its trainer's encoders make.
OPERATORS = set(
    """Add ArgMax Cast Clip Concat Constant Conv Div Exp Gemm Identity LeakyRelu Less Log MatMul
    MaxPool Mul Multinomial RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax
    Split Sqrt Squeeze Sub Tanh Transpose""".split()  # noqa: SIM905
)
HYBRID, MEMORY = ActionSpec(2, (2, 3)), {"memory": {"memory_size": 128}}


def camera(height, width, channels=3, **options):
    return Sensor((height, width, channels), dtype="uint8", **options)


CASES = {
    "vector": ([Sensor((8,))], ActionSpec(2), {"normalize": True}),
    "memory": ([Sensor((8,))], HYBRID, MEMORY | {"normalize": True}),
    "odd sizes": ([Sensor((0,)), Sensor((2,))], ActionSpec(0, (1, 3)), {"hidden_units": [5, 7, 3]}),
    "unscaled": ([Sensor((1,))], ActionSpec(1), {"scale_actions": False, "activation": "relu"}),
    "attention": ([Sensor((5, 3)), Sensor((2,)), Sensor((2, 4))], HYBRID, MEMORY),
    "scaled entities": ([Sensor((5, 3))], HYBRID, {"normalize": True}),
    "goals": ([Sensor((2,), is_goal=True), camera(20, 24, is_goal=True)], HYBRID, {}),
    "simple": ([camera(30, 24, 1)], HYBRID, MEMORY | {"activation": "leaky_relu"}),
    "normalized images": ([camera(20, 24), camera(22, 20, 1)], HYBRID, {"normalize": True}),
    "nature_cnn": ([camera(48, 44, 6)], HYBRID, {"vis_encode_type": "nature_cnn"}),
    "match3": ([Sensor((7, 6, 4))], HYBRID, {"vis_encode_type": "match3", "activation": "tanh"}),
    "resnet": ([camera(24, 32)], HYBRID, {"vis_encode_type": "resnet"}),
    "fully_connected": ([Sensor((3, 4, 2))], HYBRID, {"vis_encode_type": "fully_connected"}),
    "squashed": ([Sensor((8,))], ActionSpec(2), {"normalize": True}, True),
    "squashed, with memory": ([Sensor((8,))], HYBRID, MEMORY, True),
}


def build(sensors, actions, settings, squashed=False):
    """A network whose weights and normalizer are nothing like their initial values."""
    rng, spec = np.random.default_rng(0), BehaviorSpec(tuple(sensors), actions)
    network = PolicyNetwork(spec, NetworkSettings.model_validate(settings), rng, squashed=squashed)
    for variable in network.trainable.values():
        variable.assign(variable.numpy() + rng.normal(0, 0.05, variable.shape))
    network.normalizer.update([3 * each + 1 for each in random_observations(spec, 50, rng)])
    arrays = {name: variable.numpy() for name, variable in network.policy_variables.items()}
    snapshot = Snapshot(0, convert_policy(network), arrays)
    return network, snapshot, unity_model(snapshot, actions, {"step": "5"})


@pytest.fixture(scope="module", params=CASES)
def built(request):
    return build(*CASES[request.param])


def interface(model):
    """Each input's and output's element type, and its shape after the first axis."""
    return {
        value.name: (kind.elem_type, [size.dim_value for size in kind.shape.dim][1:])
        for value in (*model.graph.input, *model.graph.output)
        if (kind := value.type.tensor_type)
    }


def test_names_types_and_constants_are_what_unity_expects(built):
    network, _, content = built
    model, actions, memory = (
        onnx.load_from_string(content),
        network.spec.actions,
        network.memory_size,
    )
    onnx.checker.check_model(model, full_check=True)
    assert [(o.domain, o.version) for o in model.opset_import] == [("", 9)]
    assert model.producer_name == "brainyard"
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    has_entities = any(sensor.kind == "entities" for sensor in network.spec.observations)
    assert metadata == {"step": "5"} | ({"entity_layout": "plain"} if has_entities else {})

    floats, integers = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    sensors = enumerate(network.spec.observations)
    expected = {
        f"obs_{i}": (floats, list(sensor.model_shape)) for i, sensor in sensors if all(sensor.shape)
    }
    constants = {"version_number": [3], "memory_size": [memory]}
    if actions.continuous:
        constants["continuous_action_output_shape"] = [actions.continuous]
        for name in ("continuous_actions", "deterministic_continuous_actions"):
            expected[name] = (floats, [actions.continuous])
    if actions.branches:
        constants["discrete_action_output_shape"] = [list(actions.branches)]
        expected["action_masks"] = (floats, [sum(actions.branches)])
        for name in ("discrete_actions", "deterministic_discrete_actions"):
            expected[name] = (integers, [len(actions.branches)])
    if memory:
        expected["recurrent_in"] = expected["recurrent_out"] = (floats, [1, memory])
    expected |= {name: (floats, list(np.shape(value)[1:])) for name, value in constants.items()}
    assert interface(model) == expected

    stored = {t.name: onnx.numpy_helper.to_array(t).tolist() for t in model.graph.initializer}
    copies = {
        node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Identity"
    }
    assert {name: stored[copies[name]] for name in constants} == constants


def test_operators_keep_to_what_every_unity_engine_imports(built):
    network, _, content = built
    graph = onnx.load_from_string(content).graph
    stored, used = {t.name for t in graph.initializer}, {node.op_type for node in graph.node}
    assert used <= OPERATORS
    if all(sensor.kind != "entities" for sensor in network.spec.observations):
        assert "Transpose" not in used
    for node in graph.node:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        assert not stored.issuperset(node.input) or node.op_type == "Identity"
        assert node.op_type != "Conv" or stored.issuperset(node.input[1:])
        assert node.op_type != "Softmax" or attributes["axis"] > 0
        assert node.op_type != "Split" or "split" in attributes
        assert "ceil_mode" not in attributes


def test_the_file_agrees_with_the_network_over_100_steps(built):
    network, snapshot, content = built
    spec, rng, session = network.spec, np.random.default_rng(1), open_session(content)
    names, acting = (
        [each.name for each in session.get_outputs()],
        SnapshotPolicy(snapshot, spec, None),
    )
    ours = theirs = np.zeros((3, network.memory_size), np.float32)
    for step in range(100 if network.memory_size else 3):
        seen, masks = random_observations(spec, 3, rng), random_masks(spec, 3, rng)
        seen = [each * (step > 0) for each in seen]  # Unity feeds zeros for a finished agent
        feed = {name: each for name, each in model_inputs(seen, masks, theirs).items() if each.size}
        found = dict(zip(names, session.run(names, feed), strict=True))
        acted = acting.decide(seen, masks, theirs).actions
        distribution, ours = network.policy(seen, masks.astype(np.float32), ours)
        if spec.actions.continuous:
            mean = distribution.mean.numpy()
            if network.squashed:
                mean = np.tanh(mean)
            elif network.settings.scale_actions:
                mean = np.clip(mean, -3, 3) / 3
            for each in (found["deterministic_continuous_actions"], acted.continuous):
                np.testing.assert_allclose(each, mean, rtol=1e-4, atol=1e-4)
        if spec.actions.branches:
            likeliest = np.stack([np.argmax(logits, 1) for logits in distribution.branches], 1)
            np.testing.assert_array_equal(found["deterministic_discrete_actions"], likeliest)
            np.testing.assert_array_equal(acted.discrete, likeliest)
        if network.memory_size:
            theirs = found["recurrent_out"][:, 0]
        np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)


def test_the_file_and_the_actor_sample_from_the_networks_distribution(tmp_path):
    settings = {"initial_log_sigma": -1, "hidden_units": 256}
    network, snapshot, content = build([Sensor((2,))], ActionSpec(1, (3, 2)), settings)
    (tmp_path / "a.onnx").write_bytes(content)
    seen, memory = [np.full((20_000, 2), 0.5, np.float32)], np.zeros((20_000, 0), np.float32)
    masks = np.tile([True, False, True, False, False], (20_000, 1))
    distribution, _ = network.policy(seen, masks.astype(np.float32), memory)
    odds = np.exp(distribution.branches[0][0])
    acting = SnapshotPolicy(snapshot, network.spec, np.random.default_rng(0))
    for policy in (acting, load_policy(tmp_path / "a.onnx")):
        continuous, discrete = policy.decide(seen, masks, memory).actions
        assert continuous.mean() == pytest.approx(float(distribution.mean[0, 0]) / 3, abs=0.005)
        assert continuous.std() == pytest.approx(np.exp(distribution.log_sigma[0]) / 3, rel=0.02)
        np.testing.assert_allclose(
            np.bincount(discrete[:, 0]) / 20_000, odds / odds.sum(), atol=0.015
        )
        assert 1 not in discrete[:, 0]
        assert discrete[:, 1].mean() == pytest.approx(0.5, abs=0.015)  # fully masked


@pytest.mark.parametrize(
    "sensors", [[Sensor((1,))], [Sensor((1,), is_goal=True)], [Sensor((2, 1)), Sensor((1,))]]
)
def test_no_accepted_observation_defeats_a_mask(sensors):
    network, snapshot, content = build(sensors, ActionSpec(0, (2, 3)), {})
    spec, rng = network.spec, np.random.default_rng(0)
    values = rng.choice([-1, 1], 600) * rng.choice([1, 1e9, 1e12, 0.99 * LARGEST], 600)
    seen = [np.multiply.outer(values, np.ones(each.shape)).astype(np.float32) for each in sensors]
    only = np.stack([rng.integers(2, size=600), rng.integers(3, size=600)], 1)
    masks = np.concatenate(
        [np.eye(2, dtype=bool)[only[:, 0]], np.eye(3, dtype=bool)[only[:, 1]]], 1
    )
    memory = np.zeros((600, 0), np.float32)
    files = [ModelPolicy(Path(), content=content, deterministic=each) for each in (False, True)]
    for policy in (SnapshotPolicy(snapshot, spec, rng), *files):
        np.testing.assert_array_equal(policy.decide(seen, masks, memory).actions.discrete, only)
    distribution, _ = network.policy(seen, masks.astype(np.float32), memory)
    np.testing.assert_array_equal(distribution.log_probs(None, only), 0)
    np.testing.assert_array_equal(distribution.entropy(), 0)


def test_a_squashed_file_samples_with_a_deviation_that_depends_on_the_state(tmp_path):
    settings = {"initial_log_sigma": -1, "hidden_units": 256}
    network, snapshot, content = build([Sensor((2,))], ActionSpec(1), settings, squashed=True)
    (tmp_path / "a.onnx").write_bytes(content)
    acting = SnapshotPolicy(snapshot, network.spec, np.random.default_rng(0))
    nothing, sigmas = np.zeros((20_000, 0), np.float32), []
    for value in (-2, 2):
        seen = [np.full((20_000, 2), value, np.float32)]
        distribution, _ = network.policy([seen[0][:1]], nothing[:1], nothing[:1])
        sigmas.append(np.exp(distribution.log_sigma[0, 0]))
        for policy in (acting, load_policy(tmp_path / "a.onnx")):
            sampled = np.arctanh(policy.decide(seen, nothing > 0, nothing).actions.continuous)
            assert sampled.mean() == pytest.approx(float(distribution.mean[0, 0]), abs=0.03)
            assert sampled.std() == pytest.approx(sigmas[-1], rel=0.03)
    assert sigmas[0] != pytest.approx(sigmas[1], rel=0.1)


# Without Unity's files, `test_names_types_and_constants_are_what_unity_expects` covers this.
@pytest.mark.parametrize(
    ("name", "sensors", "actions", "settings"),
    [
        ("3DBall", [(8,)], ActionSpec(2), {}),
        ("hybrid0vis8vec_2c_2_3d_v2_0", [(8,)], HYBRID, MEMORY),
        ("Sorter", [(20, 23), (10,), (8,)], ActionSpec(0, (3, 3, 3)), {}),
        ("GridWorldColab", [(64, 84, 3)], ActionSpec(0, (5,)), {}),
    ],
)
def test_the_interface_is_that_of_unitys_own_model(samples, name, sensors, actions, settings):
    theirs = interface(onnx.load(samples / "onnx" / f"{name}.onnx"))
    ours = interface(onnx.load_from_string(build(map(Sensor, sensors), actions, settings)[2]))
    assert theirs.items() <= ours.items()
    assert all(name.startswith("deterministic_") for name in ours.keys() - theirs.keys())


def test_an_image_too_small_for_its_encoder_names_those_that_fit():
    with pytest.raises(SettingsError, match=r"at least 20 .* 8x9\. Use match3 or fully_connected"):
        build([camera(8, 9)], HYBRID, {})
