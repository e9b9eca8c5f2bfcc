import copy

import numpy as np
import onnx
import pytest

from tests.networks.test_unity_model import CASES, build
from trainers.api import load_policy
from trainers.errors import ModelError
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


@pytest.fixture(scope="module")
def own_models(tmp_path_factory):
    """Our models, under the names that the tests ask for and with the traits of older files."""
    folder = tmp_path_factory.mktemp("onnx")
    cases = ["vector", "memory", "attention", "simple"]
    models = {case: onnx.load_from_string(build(*CASES[case])[2]) for case in cases}
    for model in models.values():
        for output in [each for each in model.graph.output if "deterministic_" in each.name]:
            model.graph.output.remove(output)
    models["3DBall"] = copy.deepcopy(models["vector"])
    models["GridFoodCollector"] = old = copy.deepcopy(models["vector"])
    (version,) = (each for each in old.graph.initializer if each.name == "version_number_value")
    version.CopyFrom(onnx.numpy_helper.from_array(np.float32([2]), version.name))

    graph = models["vector"].graph  # it takes its noise as an input
    (noise,) = (node for node in graph.node if node.op_type == "RandomNormalLike")
    noise.CopyFrom(onnx.helper.make_node("Identity", ["epsilon"], noise.output))
    graph.input.append(
        onnx.helper.make_tensor_value_info("epsilon", onnx.TensorProto.FLOAT, ["batch", 2])
    )
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    return folder


@pytest.fixture(params=["own", "unity"])
def models(request):
    if request.param == "own":
        return request.getfixturevalue("own_models")
    return request.getfixturevalue("samples") / "onnx"


def decide(policy, agents=50):
    shapes = [(*s[1:], s[0]) if len(s) == 3 else s for s in policy.observation_shapes.values()]
    observations = [np.full((agents, *shape), 0.1, np.float32) for shape in shapes]
    masks = np.ones((agents, sum(policy.actions.branches)), bool)
    masks[:, :1] = False
    return policy.decide(observations, masks, np.zeros((agents, policy.memory_size), np.float32))


def test_every_version_3_model_plays(models, request):
    files = [path for path in models.iterdir() if "GridFood" not in path.name]
    assert len(files) >= {"own": 5, "unity": 10}[request.node.callspec.params["models"]]
    for path in files:
        policy = load_policy(path, deterministic=True)
        actions, _, _, memory = decide(policy)
        assert actions.continuous.shape == (50, policy.actions.continuous)
        assert actions.discrete.shape == (50, len(policy.actions.branches))
        assert memory.shape == (50, policy.memory_size)
        assert actions.discrete[:, :1].all(), "a masked choice was taken"
        assert (actions.discrete == actions.discrete[0]).all()
        assert np.ptp(actions.continuous, axis=0).max(initial=0) < 1e-5


def test_a_seed_repeats_a_models_samples(models):
    first, again, other = (
        decide(load_policy(models / "3DBall.onnx", seed=seed)).actions.continuous
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


def test_a_misfit_shows_both_sets_of_shapes(models):
    spec = BehaviorSpec((ObservationSpec((9,)),), ActionSpec(3))
    with pytest.raises(
        ModelError, match=r"(?s)obs_0 \[8\].*2 continuous.*obs_0 \[9\].*3 continuous"
    ):
        load_policy(models / "3DBall.onnx").check_fits("Ball", spec)


def test_a_version_2_model_is_refused(models):
    with pytest.raises(ModelError, match="version_number 2"):
        load_policy(models / "GridFoodCollector.onnx")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pt", b"PK", "PyTorch checkpoint"),
        ("a.onnx", b"version https://git-lfs\n", "not an ONNX model"),
        ("a.onnx", b"", "not a Unity model"),
        ("a.onnx", None, "Cannot read"),
    ],
)
def test_a_file_that_is_no_model_names_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        load_policy(tmp_path / name)
