import itertools
import math

import pytest

from tests.support.watchdogs import stopped_watchdog
from trainers.confidence import student_quantile
from trainers.envs.base import Statistic
from trainers.episodes import Episode
from trainers.evaluation.scoring import score_behaviors, summarize
from trainers.rollout.results import CollectResult, EpisodeKey


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (2, 4.303), (5, 2.571), (120, 1.980)])
def test_quantiles_match_the_tables(freedom, t):
    assert student_quantile(0.975, freedom) == pytest.approx(t, abs=5e-4)


def test_a_score_has_a_t_interval():
    margin = 4.303 / math.sqrt(3)
    assert summarize([1, 2, 3])[:5] == pytest.approx((3, 2, 1, 2 - margin, 2 + margin), abs=1e-3)
    assert math.isnan(summarize([1]).std)


def game(lengths, *, respawn=False, leave_at=math.inf, abandon_at=None):
    """Agent i plays episodes of `lengths[i]` steps that pay their length. The last may leave."""
    numbers, playing = itertools.count(), {}
    for clock in range(10_000):
        collected = CollectResult()
        for agent, length in enumerate(lengths):
            if clock % length:
                continue
            if (key := playing.pop(agent, None)) and clock == abandon_at:
                collected.abandoned.append(key)
            elif key:
                collected.finished[key] = Episode("A", key.agent, length, 0, length, 0)
            if agent < len(lengths) - 1 or clock < leave_at:
                number = next(numbers)
                playing[agent] = EpisodeKey("A", (0, number if respawn else agent), number)
                collected.begun[playing[agent]] = 0
        yield collected


@pytest.mark.parametrize("abandon_at", [None, 200])
def test_short_episodes_are_not_over_counted(abandon_at):
    steps = game([1, 100], abandon_at=abandon_at)
    score = score_behaviors(steps, ["A"], 10, 0, stopped_watchdog())["A"]
    assert (score.episodes, score.mean) == (10, 50.5)


def test_statistics_are_those_of_the_episodes_that_count():
    def reporting():
        for clock, collected in enumerate(game([3, 100])):
            for episode in collected.finished.values():
                collected.statistics += [
                    Statistic("Caught", episode.decisions == 3),
                    Statistic("Coins", 2, "sum"),
                    Statistic("Clock", clock, "most_recent"),
                    Statistic("Broken", math.nan),
                ]
            if clock == 250:
                collected.statistics.append(Statistic("Rare", 7))
            yield collected

    score = score_behaviors(reporting(), ["A"], 4, 0, stopped_watchdog())["A"]
    assert score.statistics == {"Caught": 0.5, "Clock": 200, "Coins": 2}  # 97% of all were caught
    assert (
        score_behaviors(reporting(), ["A"], 6, 0, stopped_watchdog())["A"].statistics["Rare"] == 7
    )


@pytest.mark.parametrize("scored", [["A"], ["A", "B"]])
def test_a_sum_is_for_each_episode_of_one_behavior_however_many_are_scored(scored):
    def two_behaviors():
        for collected in game([5]):
            collected.statistics += [Statistic("Crashes", 1, "sum")] * len(collected.finished)
            for events in collected.begun, collected.finished:
                events |= {key._replace(behavior="B"): each for key, each in events.items()}
            yield collected

    scores = score_behaviors(two_behaviors(), scored, 4, 0, stopped_watchdog())
    assert [each.statistics for each in scores.values()] == [{"Crashes": 1}] * len(scored)


@pytest.mark.parametrize(("lengths", "mean"), [([1, 100], 34), ([100, 1], 67)])
def test_an_odd_episode_goes_to_the_first_agent_and_not_the_fastest(lengths, mean):
    assert score_behaviors(game(lengths), ["A"], 3, 0, stopped_watchdog())["A"].mean == mean


@pytest.mark.parametrize("options", [{"respawn": True}, {"leave_at": 3}])
def test_agents_that_leave_do_not_stall_the_count(options):
    scores = score_behaviors(game([2, 3], **options), ["A"], 30, 60, stopped_watchdog())
    assert scores["A"].episodes == 30


def test_a_behavior_that_never_shows_is_named(caplog):
    assert list(score_behaviors(game([1]), ["A", "B"], 3, 0, stopped_watchdog())) == ["A"]
    assert "'B' played 0 of 3" in caplog.text


def test_a_wait_for_a_behavior_that_has_not_appeared_is_announced_once(caplog):
    steps = itertools.islice(game([1]), 50)
    score_behaviors(steps, ["A", "B"], 3, 60, stopped_watchdog())
    assert caplog.text.count("No agent of 'B' has appeared. Waiting up to 60 s") == 1
