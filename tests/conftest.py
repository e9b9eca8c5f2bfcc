import os
from pathlib import Path

import pytest

import trainers  # noqa: F401 (before any test imports ONNX Runtime, whose telemetry it turns off)

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"
# Processes that the tests start share their compiled updates, and leave the user's cache alone.
os.environ["BRAINYARD_CACHE"] = str(Path(__file__).resolve().parents[1] / ".pytest_cache")


# These check what is around an update, and take too few to repay seconds of compiling.
WITHOUT_XLA = {
    *("cli", "diagnosis", "end_to_end", "evaluation", "experiments", "plugins", "training"),
    *("test_api.py", "test_docs.py", "test_lab.py"),
}


@pytest.fixture(scope="module", autouse=True)
def _compile_only_where_learning_is_tested(request):
    """Run updates as those of a network with convolutions run on a CPU."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.relative_to(Path(__file__).parent).parts[0] in WITHOUT_XLA:
            patch.setattr("trainers.settings.network.NetworkSettings.convolves", lambda *_: True)
        yield


@pytest.fixture(scope="session")
def samples():
    """Other people's configs, recordings and models, which are not in the repository."""
    if not SAMPLES.is_dir():
        pytest.skip("the third-party sample files are not beside this checkout")
    return SAMPLES
