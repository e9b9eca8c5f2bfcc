from types import SimpleNamespace

import pytest

from tests.support.bare_trainer import RunningAloneError, Trainer
from trainers.envs.standin import player


@pytest.fixture
def naps(monkeypatch):
    def sleep(seconds):
        if seconds > 60:
            raise RunningAloneError
        taken.append(seconds)

    taken = []
    monkeypatch.setattr(player, "time", SimpleNamespace(sleep=sleep))
    return taken


@pytest.fixture
def trainer(naps):
    trainer = Trainer()
    yield trainer
    trainer.server.stop(None).wait()
    trainer.replies.put(b"")
    trainer.pool.shutdown()
