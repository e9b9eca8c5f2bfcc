"""The limits of a saved model's play. No episode ends unless a test says so."""

import itertools
from collections import Counter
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


@pytest.mark.parametrize(
    ("trained", "episodes"), [(1_000_000, 100), (150_000, 50), (24_000, 20), (9000, 15)]
)
def test_a_short_launch_plays_past_a_tenth_of_its_steps_for_a_score_but_not_past_half(
    parts, monkeypatch, trained, episodes
):
    monkeypatch.setattr(rescoring.time, "monotonic", lambda: 0)
    learner = parts.learner
    learner.step, learner.progress.scores_of = trained, list
    episode = SimpleNamespace(behavior="A", version=learner.exported_policy().version)
    one_episode = CollectResult(counted={0: episode}, decisions=Counter(A=300))
    parts.collector.collect.side_effect = itertools.repeat(one_episode)
    parts.rescoring.score_exported()
    learner.progress.show_exported.assert_called_once_with([episode] * episodes)


def test_a_slow_game_holds_up_the_end_for_a_minute_at_most(parts):
    parts.rescoring.score_exported()
    assert parts.collector.collect.call_count == 7


def test_a_slow_game_holds_up_a_resume_for_five_minutes_at_most(parts):
    parts.rescoring.note_earlier_best("A")
    parts.rescoring.check_earlier_best("A", parts.collector.collect)
    assert parts.collector.collect.call_count == 31
