import os
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"
# Processes that the tests start share their compiled updates, and leave the user's cache alone.
os.environ["BRAINYARD_CACHE"] = str(Path(__file__).resolve().parents[1] / ".pytest_cache")


@pytest.fixture(scope="session")
def samples():
    """Other people's configs, recordings and models, which are not in the repository."""
    if not SAMPLES.is_dir():
        pytest.skip("the third-party sample files are not beside this checkout")
    return SAMPLES
