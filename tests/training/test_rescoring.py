"""The limits of a saved model's play, in a game whose episodes never end."""

import itertools
from types import SimpleNamespace
from unittest import mock

import pytest

from trainers.rollout.results import CollectResult
from trainers.stop import StopRequest
from trainers.training import rescoring


@pytest.fixture
def parts(monkeypatch):
    """Mocks of what `Rescoring` works with, on a clock by which each look takes 10 seconds."""
    clock = itertools.count(step=10)
    monkeypatch.setattr(rescoring, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(rescoring, "Teacher", mock.Mock())
    parts = mock.MagicMock()
    parts.collector.collect.side_effect = [CollectResult()] * 100
    parts.curriculum.training_parameters = parts.curriculum.parameters
    parts.folder.best_model().behavior_state().step = 5
    learner = parts.learner
    learner.configure_mock(behavior="A", step=10_000, **{"settings.self_play": None})
    learner.progress.launch_step = 0
    learner.progress.recent.episodes = [SimpleNamespace(decisions=1)]
    parts.rescoring = rescoring.Rescoring(
        parts.collector, {"A": learner}, parts.curriculum, parts.keeper, parts.folder, StopRequest()
    )
    return parts


def test_the_best_model_is_written_before_the_play_that_a_second_ctrl_c_would_end(parts):
    parts.rescoring.score_exported()
    calls = [name for name, *_ in parts.mock_calls]
    assert calls.index("keeper.close") < calls.index("collector.collect")


def test_a_slow_game_holds_up_a_resume_for_five_minutes_at_most(parts):
    parts.rescoring.note_earlier_best("A")
    parts.rescoring.check_earlier_best("A", parts.collector.collect)
    assert parts.collector.collect.call_count == 31
