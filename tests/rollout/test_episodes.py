import pytest

from trainers.episodes import Episode
from trainers.rollout.results import EpisodeKey, EpisodeOrder, judge_matches


def key(number, team=0):
    return EpisodeKey("A", (0, number), number, team)


def ended(last_reward, step_reward=0.0, **fields):
    total = last_reward + 9 * step_reward
    return Episode("A", (0, 0), total, 0, 10, 0, result=0.5, last_reward=last_reward, **fields)


def end(order, *numbers):
    for number in numbers:
        order.end(key(number), ended(0))
    return [each.episode for each in order.take()]


def begun(count, is_overdue=lambda _: False):
    order = EpisodeOrder(is_overdue)
    for number in range(count):
        order.begin(key(number))
    return order


def test_an_episode_waits_for_those_that_began_before_it():
    order = begun(4)
    assert [end(order, 1, 3), end(order, 0), end(order, 2)] == [[], [0, 1], [2, 3]]


def test_one_that_was_abandoned_or_may_never_end_holds_up_none():
    order = begun(4, is_overdue=lambda each: each.episode == 2)
    order.abandon(key(0))
    assert [end(order, 1, 3), end(order, 2)] == [[1, 3], [2]]


@pytest.mark.parametrize(("stragglers", "counted"), [(5, [110]), (6, [])])
def test_a_few_stragglers_are_passed_over_and_count_when_they_end(stragglers, counted):
    order = begun(111)
    end(order, *range(100))
    assert end(order, *range(100 + stragglers, 111))[-1:] == counted
    assert end(order, 100)[0] == 100


@pytest.mark.parametrize(
    ("ours", "theirs", "results"),
    [
        ([0.999, -0.001, -1.001], [0.999, -1.001, -0.001], [1, 0.5, 0]),
        ([-0.002], [0], [0.5]),  # in a game of turns, one side has paid for more steps
        ([0, 1], [0, 0], [0.5, 1]),
        ([0], [1], [0]),
        ([-0.5], [-1], [1]),
        ([1, 1], [-1], [1, 1]),
        ([1, -0.001, -1], [], [1, 0.5, 0]),
    ],
)
def test_a_match_is_judged_from_both_sides(ours, theirs, results):
    episodes = {
        key(number, team): ended(reward, step_reward=-0.001)
        for team, rewards in enumerate([ours, theirs])
        for number, reward in enumerate(rewards)
    }
    judged = judge_matches(episodes)
    assert [judged[key(number)].result for number in range(len(ours))] == results


def test_a_time_limit_is_a_draw_and_large_step_rewards_hide_no_win():
    judged = judge_matches({key(0): ended(1, interrupted=True), key(1): ended(1, step_reward=1)})
    assert [each.result for each in judged.values()] == [0.5, 1]
