import pytest

from trainers.algorithms.sac import classic
from trainers.algorithms.sac.optimizer import SACOptimizer


@pytest.fixture
def without_xla(monkeypatch):
    """A few hundred gradient steps take less time than compiling them."""
    monkeypatch.setattr(classic, "SACOptimizer", lambda *given: SACOptimizer(*given[:2], False))
