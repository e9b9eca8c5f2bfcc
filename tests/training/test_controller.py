"""What a run keeps when it fails."""

import pytest

from tests.support.quizzes import echo, quiz_settings
from trainers import api
from trainers.errors import GameError, OutputError
from trainers.events import Updated
from trainers.runs.folder import RunFolder
from trainers.training import keeper


def test_an_update_is_reported_though_the_save_that_waited_for_it_fails(tmp_path, monkeypatch):
    def full(*_):
        raise OutputError("The disk is full.")

    monkeypatch.setattr(RunFolder, "save", full)
    events, settings = [], quiz_settings(tmp_path, max_steps=600, threaded=True)
    with pytest.raises(OutputError):
        api.train(settings, env=echo(), callbacks=[lambda event, _: events.append(event)])
    assert max(event.step for event in events if isinstance(event, Updated)) >= 600


def test_a_best_model_that_was_waiting_survives_a_crash(tmp_path, monkeypatch):
    def crash(event, _):
        if isinstance(event, Updated) and event.step > 1000:
            assert len(api.load_run(tmp_path / "ppo").kept_models()) == 1
            raise GameError("It crashed.")

    monkeypatch.setattr(keeper, "STEP_GROWTH", 1000)
    monkeypatch.setattr(keeper, "BEST_SECONDS", 1000)
    with pytest.raises(GameError):
        api.train(quiz_settings(tmp_path), env=echo(), callbacks=[crash])
    kept = api.load_run(tmp_path / "ppo").kept_models()
    states = (each.manifest.brains["Quiz"] for each in kept)
    first, waiting, _checkpoint = sorted(states, key=lambda state: state.step)
    assert waiting.reward > first.reward
