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

# These train with compiled updates, as users do. The rest take too few to repay the compiling.
WITH_XLA = (
    *("algorithms/test_auto.py", "algorithms/test_ppo.py", "training/test_imported.py"),
    *("algorithms/ensemble/", "algorithms/sac/", "distributed/"),
)
_graphs = {}


@pytest.fixture(scope="module", autouse=True)
def _compile_only_where_it_pays(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.path.relative_to(Path(__file__).parent).as_posix().startswith(WITH_XLA):
            patch.setattr(device, "XLA", False)
        yield


@pytest.fixture
def without_xla(monkeypatch):
    """For a test with few updates, in a module that compiles them."""
    monkeypatch.setattr(device, "XLA", False)


@pytest.fixture(scope="module", autouse=True)
def _skip_older_objects_in_garbage_collection():
    """TensorFlow keeps millions of objects, and each full collection would visit them all."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup():
    """Convert each shape of network to ONNX once, as soon as some test has imported TensorFlow.

    A policy's graph takes its weights as inputs, so trainers of the same shape can share it.
    """
    state = sys.modules.get("trainers.algorithms.state")
    if hasattr(state, "convert_policy"):
        state.convert_policy = _convert_once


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
