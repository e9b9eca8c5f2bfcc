import numpy as np
import pytest

from trainers.api import load_policy
from trainers.errors import ModelError
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


def decide(policy, agents=50):
    shapes = [(*s[1:], s[0]) if len(s) == 3 else s for s in policy.observation_shapes.values()]
    observations = [np.full((agents, *shape), 0.1, np.float32) for shape in shapes]
    masks = np.ones((agents, sum(policy.actions.branches)), bool)
    masks[:, :1] = False
    return policy.decide(observations, masks, np.zeros((agents, policy.memory_size), np.float32))


def test_every_version_3_model_of_unitys_plays(samples):
    files = [path for path in (samples / "onnx").iterdir() if "GridFood" not in path.name]
    assert len(files) >= 10
    for path in files:
        policy = load_policy(path, deterministic=True)
        actions, _, _, memory = decide(policy)
        assert actions.continuous.shape == (50, policy.actions.continuous)
        assert actions.discrete.shape == (50, len(policy.actions.branches))
        assert memory.shape == (50, policy.memory_size)
        assert actions.discrete[:, :1].all(), "a masked choice was taken"
        assert (actions.discrete == actions.discrete[0]).all()
        assert np.ptp(actions.continuous, axis=0).max(initial=0) < 1e-5


def test_a_seed_repeats_a_models_samples(samples):
    first, again, other = (
        decide(load_policy(samples / "onnx/3DBall.onnx", seed=seed)).actions.continuous
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


def test_a_misfit_shows_both_sets_of_shapes(samples):
    spec = BehaviorSpec((ObservationSpec((9,)),), ActionSpec(3))
    with pytest.raises(
        ModelError, match=r"(?s)obs_0 \[8\].*2 continuous.*obs_0 \[9\].*3 continuous"
    ):
        load_policy(samples / "onnx/3DBall.onnx").check_fits("Ball", spec)


def test_a_version_2_model_is_refused(samples):
    with pytest.raises(ModelError, match="version_number 2"):
        load_policy(samples / "onnx/GridFoodCollector.onnx")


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
