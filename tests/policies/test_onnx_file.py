"""Damaged, costly and split `.onnx` files."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.wire import free_port
from trainers.api import load_policy
from trainers.cli.main import main
from trainers.envs.standin.executable import write_player
from trainers.errors import ModelError
from trainers.policies import onnx_file

WEIGHTS = np.arange(16, dtype=np.float32).reshape(8, 2)
node = helper.make_node


def linear(*nodes, weights=WEIGHTS, **constants):
    """A model for the `balance` scene. `nodes` may compute an "extra" that is added to it."""
    constants |= {"weights": weights, "three": np.float32([3]), "two": np.float32([2])}
    nodes = [
        *(nodes or [node("Sub", ["two", "two"], ["extra"])]),
        node("ReduceSum", ["extra"], ["sum"], keepdims=0),
        node("MatMul", ["obs_0", "weights"], ["product"]),
        node("Add", ["product", "sum"], ["continuous_actions"]),
        node("Identity", ["three"], ["version_number"]),
        node("Identity", ["two"], ["continuous_action_output_shape"]),
    ]
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("obs_0", TensorProto.FLOAT, ["batch", 8])],
        [helper.make_empty_tensor_value_info(each.output[0]) for each in nodes[-3:]],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=6)


def saved(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def acts_by_its_weights(path):
    seen, nothing = np.eye(8, dtype=np.float32), np.zeros((8, 0), np.float32)
    return np.array_equal(load_policy(path).decide([seen], nothing, nothing).sampled, WEIGHTS)


def spoiled(value):
    return linear(weights=np.where(WEIGHTS == 5, np.float32(value), WEIGHTS))


def endless_loop():
    def value(name, kind):
        return helper.make_tensor_value_info(name, kind, [])

    carried = [value("go", TensorProto.BOOL), value("x", TensorProto.FLOAT)]
    body = helper.make_graph([], "body", [value("i", TensorProto.INT64), *carried], carried)
    loop = node("Loop", ["count", "", "start"], ["extra"], body=body)
    return linear(loop, count=np.int64(2**62), start=np.float32(0))


ZEROS = node("ConstantOfShape", ["shape"], ["extra"])
REFUSED = {
    "NaN": (spoiled(np.nan), "NaN or infinite weights in weights"),
    "infinity": (spoiled(np.inf), "NaN or infinite weights in weights"),
    "NaN in a node": (
        linear(
            node("Constant", [], ["extra"], value=numpy_helper.from_array(np.float32([np.nan])))
        ),
        "NaN or infinite weights in a constant",
    ),
    "Loop": (endless_loop(), "the operator Loop, which Unity cannot run"),
    "ConstantOfShape": (linear(ZEROS, shape=np.int64([2**15, 2**14])), "too costly"),
    "a size that depends on the batch": (
        linear(
            node("Shape", ["obs_0"], ["own"]),
            node("Mul", ["own", "factor"], ["shape"]),
            ZEROS,
            factor=np.int64([2**13]),
        ),
        "too costly",
    ),
}


@pytest.mark.parametrize(("model", "reason"), REFUSED.values(), ids=REFUSED)
def test_a_damaged_or_costly_model_is_refused(tmp_path, model, reason):
    with pytest.raises(ModelError, match=reason):
        load_policy(saved(model, tmp_path / "A.onnx"))
    assert acts_by_its_weights(saved(linear(), tmp_path / "B.onnx"))


def test_a_model_that_is_small_but_slow_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "MOST_SECONDS", 0.05)
    names = ["zeros", *(f"product_{i}" for i in range(5000)), "extra"]
    products = (node("MatMul", [a, "zeros"], [b]) for a, b in pairwise(names))
    zeros = node("ConstantOfShape", ["shape"], ["zeros"])
    slow = linear(zeros, *products, shape=np.int64([1024, 1024]))
    with pytest.raises(ModelError, match="too costly"):
        load_policy(saved(slow, tmp_path / "A.onnx"))


def test_training_from_a_model_with_a_nan_ends_with_the_reason(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, game = (
        saved(spoiled(np.nan), tmp_path / "A.onnx"),
        write_player(tmp_path / "G", "balance"),
    )
    limits = f"--base-port={free_port()}", "--set=default_settings.max_steps=100"
    with pytest.raises(SystemExit) as stop:
        main(["train", str(game), f"--initialize-from={model}", *limits])
    assert stop.value.code
    assert "NaN or infinite weights" in " ".join(capsys.readouterr().err.split())


@pytest.fixture
def split(tmp_path, monkeypatch):
    """A model with its weights beside it, as PyTorch 2.9 saves one."""
    path = tmp_path / "models" / "A.onnx"
    path.parent.mkdir()
    onnx.save(linear(), path, save_as_external_data=True, location="A.onnx.data", size_threshold=64)
    monkeypatch.chdir(tmp_path)
    return path


def test_weights_are_read_from_beside_the_model_whichever_was_renamed(split):
    assert acts_by_its_weights(split)
    renamed = split.rename(split.with_name("B.onnx"))
    assert acts_by_its_weights(renamed)
    split.with_name("A.onnx.data").rename(split.with_name("B.onnx.data"))
    assert acts_by_its_weights(renamed)


def test_weights_that_are_cut_short_or_only_in_the_working_folder_are_refused(split, tmp_path):
    weights = split.with_name("A.onnx.data")
    (tmp_path / weights.name).write_bytes(weights.read_bytes())
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(ModelError, match="too short"):
        load_policy(split)
    weights.unlink()
    with pytest.raises(ModelError, match=r"Copy the file A\.onnx\.data beside it"):
        load_policy(split)


@pytest.mark.parametrize("location", ["../A.onnx.data", r"..\A.onnx.data", "notes.txt"])
def test_no_other_file_is_read(split, location):
    model = onnx.load(split, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    with pytest.raises(ModelError, match="read only from one"):
        load_policy(saved(model, split))
