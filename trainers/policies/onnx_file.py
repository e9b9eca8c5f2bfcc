"""Reading somebody's `.onnx` file, which may be damaged or made to exhaust the machine."""

import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import TensorProto
from onnx.external_data_helper import uses_external_data

from trainers.errors import ModelError

WEIGHTS_SUFFIX = ".onnx.data"
MOST_BYTES, MOST_SECONDS = 2**27, 5  # for one agent's decision, beside the weights


def read_onnx(path: Path) -> bytes:
    """Return a model with all its weights inside, once it has proved finite and cheap to run."""
    if path.suffix == ".pt":
        raise ModelError(f"{path} is a PyTorch checkpoint. Give the .onnx file saved beside it.")
    content = _read(path, "the model")
    try:
        model = onnx.load_from_string(content)
    except DecodeError as error:
        raise ModelError(f"{path} is not an ONNX model.") from error
    if unsupported := sorted(set(_unsupported(model))):
        raise ModelError(f"{path} uses {', '.join(unsupported)}, which Unity cannot run.")
    attributes = (each for node in model.graph.node for each in node.attribute)
    tensors = [*model.graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
    try:
        if external := list(filter(uses_external_data, tensors)):
            _load_weights(path, external)
            content = model.SerializeToString()
        if bad := next((each for each in tensors if not _is_finite(each)), None):
            raise ModelError(
                f"{path} has NaN or infinite weights in {bad.name or 'a constant'}. "
                "Its training diverged, or the file is damaged. Use an earlier checkpoint."
            )
        _run_within_limits(path, content)
    except ModelError:
        raise
    except Exception as error:  # the errors of ONNX and its runtime share no narrower base
        raise ModelError(f"{path} is not a Unity model that can be run: {error}") from error
    return content


def _read(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {what} {path}: {error.strerror}") from error


def _unsupported(model: onnx.ModelProto) -> Iterator[str]:
    """Name the parts whose cost has no bound, such as `Loop`. No engine of Unity's has them."""
    if model.functions:
        yield "functions"
    if model.graph.sparse_initializer:
        yield "sparse weights"
    for node in model.graph.node:
        if any(each.HasField("g") or each.HasField("sparse_tensor") for each in node.attribute):
            yield f"the operator {node.op_type}"


def _load_weights(path: Path, tensors: list[TensorProto]) -> None:
    """Move weights into the model from the `.onnx.data` file beside it, as PyTorch 2.9 writes it.

    That is the file of the model's own name, or else of the name that it had when exported. No
    other file is ever read, since its contents would end up in exported models.
    """
    records = [{entry.key: entry.value for entry in each.external_data} for each in tensors]
    named, *others = {record.get("location", "") for record in records}
    if others or PureWindowsPath(named).name != named or not named.endswith(WEIGHTS_SUFFIX):
        raise ModelError(
            f"{path} keeps weights in {', '.join(map(repr, (named, *others)))}. "
            f"They are read only from one {WEIGHTS_SUFFIX} file beside the model."
        )
    own = path.with_name(f"{path.name}.data")
    source = own if own.exists() else path.with_name(named)
    if source.is_symlink() or not source.is_file():
        raise ModelError(f"{path} needs its weights. Copy the file {named} beside it.")
    weights = _read(source, "the weights")
    spans = [(int(r.get("offset", 0)), int(r.get("length", len(weights)))) for r in records]
    outside = any(not 0 <= start <= start + size <= len(weights) for start, size in spans)
    if outside or sum(size for _, size in spans) > len(weights):
        raise ModelError(f"{source} is too short to hold the weights of {path.name}.")
    for tensor, (start, size) in zip(tensors, spans, strict=True):
        tensor.raw_data, tensor.data_location = weights[start : start + size], TensorProto.DEFAULT
        del tensor.external_data[:]


def _is_finite(tensor: TensorProto) -> bool:
    """Test a tensor. A single number may be infinite, as a bound or a masked logit."""
    values = onnx.numpy_helper.to_array(tensor)
    if values.dtype.kind != "f":
        return True
    return bool(np.isfinite(values).all() if values.ndim else not np.isnan(values))


def _run_within_limits(path: Path, content: bytes) -> None:
    """Decide once on zeros. Sizes may be computed as a graph runs, so only running it tells."""
    _register_limited_allocator()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    # Optimizing would compute every constant at once, outside the limits.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    run = onnxruntime.RunOptions()
    too_costly = ModelError(
        f"{path} is too costly to be a game's policy: one decision needs more than "
        f"{MOST_BYTES >> 20} MB or {MOST_SECONDS} seconds."
    )
    shapes = {value.name: (1, *value.shape[1:]) for value in session.get_inputs()}
    if 4 * sum(np.prod(shape, dtype=float) for shape in shapes.values()) > MOST_BYTES:
        raise too_costly
    timer = threading.Timer(MOST_SECONDS, setattr, (run, "terminate", True))
    timer.start()
    try:
        session.run(None, {n: np.zeros(shape, np.float32) for n, shape in shapes.items()}, run)
    except Exception as error:
        if run.terminate or "memory" in str(error).lower():
            raise too_costly from error
        raise
    finally:
        timer.cancel()
        timer.join()


@cache
def _register_limited_allocator() -> None:
    """Give the process an allocator of `MOST_BYTES`, which only sessions that ask for it use."""
    kind, memory = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", kind, 0, memory),
        onnxruntime.OrtArenaCfg({"max_mem": MOST_BYTES}),
    )
