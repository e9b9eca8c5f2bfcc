import signal
from types import SimpleNamespace

import psutil
import pytest

from trainers.distributed.cluster import ray_session


@pytest.fixture(scope="module")
def session():
    """A Ray with no CPUs, which only workers of a cluster ask for. It must ignore RAY_ADDRESS."""
    before = set(psutil.Process().children(recursive=True))
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "not an address")
        with ray_session(None, cpus=0):
            patch.undo()
            yield SimpleNamespace(before=before, handler=handler)
