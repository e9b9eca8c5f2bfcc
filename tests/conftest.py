import functools
import gc
import os
import sys
from pathlib import Path

import pytest

# Before any test imports ONNX Runtime, whose telemetry our package turns off.
from trainers.networks import device

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"
# Processes that the tests start share their compiled updates, and leave the user's cache alone.
os.environ["BRAINYARD_CACHE"] = str(Path(__file__).resolve().parents[1] / ".pytest_cache")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of them would compile the package anew

# A test takes few updates of a tiny network, so preparing an update costs more than running it.
# These make the preparation cheap. A test can undo them with `with_xla` or `as_users_launch`.
device.XLA = False
QUICK_START = {
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true",
    "TF2ONNX_CATCH_ERRORS": "false",  # or it copies the graph before each of its optimizers
    # Each of pytest's workers has one core.
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
os.environ.update(QUICK_START)
gc.set_threshold(50_000)
# No test cuts the power, so this process need not wait for the disk. Those that it starts do.
os.fsync = lambda descriptor: None

# Their files are all short, so the workers finish together if they come last.
LAST = "console", "demos", "envs", "report", "rollout", "runs", "self_play", "settings"
_graphs = {}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.nodeid.removeprefix("tests/").startswith(LAST))


@pytest.fixture
def with_xla(monkeypatch):
    """Compile the updates of trainers that are built from now on, as users' runs do."""
    monkeypatch.setattr(device, "XLA", True)


@pytest.fixture
def without_updates(monkeypatch):
    """Let runs play, count and save, but not learn, whose tracing is most of a short run."""
    monkeypatch.setattr("trainers.algorithms.state.TrainerState.compile", lambda _: None)
    monkeypatch.setattr("trainers.algorithms.state.TrainerState.update", lambda *_: None)


@pytest.fixture
def with_frequent_checks(monkeypatch):
    """Shorten the grace of a hung player, which is a number of checks."""
    monkeypatch.setattr("trainers.envs.unity.environment._CHECK_SECONDS", 0.01)


@pytest.fixture
def as_users_launch(monkeypatch):
    """Leave TensorFlow's defaults alone in the processes that a test starts."""
    for name in QUICK_START:
        monkeypatch.delenv(name)


@pytest.fixture
def uninstall(tmp_path_factory, monkeypatch):
    """Return a function that hides packages from the processes that a test starts."""
    folder = tmp_path_factory.mktemp("uninstalled")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    def hide(*packages):
        for name in packages:
            (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")

    return hide


@pytest.fixture
def without_extras(uninstall):
    """Launch as from a plain install. Keras would spend two seconds importing these."""
    uninstall("scipy", "matplotlib", "pandas")


@pytest.fixture(scope="module", autouse=True)
def _skip_older_objects_in_garbage_collection():
    """TensorFlow keeps millions of objects, and each full collection would visit them all."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup():
    """Once some test has imported TensorFlow, make its graphs cheap and share ONNX graphs.

    A policy's graph takes its weights as inputs, so trainers of the same shape can share it.
    """
    if "tensorflow" in sys.modules:
        _build_graphs_cheaply()
    state = sys.modules.get("trainers.algorithms.state")
    if hasattr(state, "convert_policy"):
        state.convert_policy = _convert_once


@functools.cache
def _build_graphs_cheaply():
    """Skip the graph optimizer, the rewriting of loops, and each operation's stack trace.

    Trainers that tests start as processes still have all three.
    """
    import tensorflow as tf
    from tensorflow.python.client import pywrap_tf_session
    from tensorflow.python.ops import control_flow_util_v2
    from tensorflow.python.util import tf_stack

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tf.debugging.disable_traceback_filtering()
    control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE = True
    pywrap_tf_session.TF_SetOpStackTrace = lambda *_: None
    stack = tf_stack.extract_stack()
    tf_stack.extract_stack = lambda stacklevel=1: stack


def _convert_once(network):
    from trainers.networks.export.convert import convert_policy
    from trainers.settings.network import ENCODERS

    shapes = [(name, each.shape) for name, each in network.policy_variables.items()]
    key = repr((type(network), network.spec, network.settings, network.squashed, shapes))
    if key not in _graphs or network.settings.vis_encode_type not in ENCODERS:
        _graphs[key] = convert_policy(network)
    return _graphs[key]


@pytest.fixture(scope="session")
def samples():
    """Other people's configs, recordings and models, which are not in the repository."""
    if not SAMPLES.is_dir():
        pytest.skip("the third-party sample files are not beside this checkout")
    return SAMPLES
