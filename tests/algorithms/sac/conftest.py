import pytest

from trainers.algorithms.sac import trainer
from trainers.algorithms.sac.descent import SoftDescent


@pytest.fixture
def without_xla(monkeypatch):
    """A few hundred gradient steps take less time than compiling them."""
    monkeypatch.setattr(trainer, "SoftDescent", lambda *given: SoftDescent(*given[:2], False))
