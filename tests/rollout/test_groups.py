"""An agent observes a number and acts with minus that number, so either identifies a groupmate."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rollout.test_collector import ScriptedRollout, message, no_waiting  # noqa: F401
from trainers.algorithms.poca import as_group


def grouped(decide=None, end=None, *, groups=None, paid=0, **options):
    """A message whose agents are all in group 1, unless `groups` says otherwise."""
    step = message(decide, end, **options)
    (part,) = step.behaviors
    for entries in filter(None, (part.decisions, part.endings)):
        entries.group_rewards[:] = paid
    if decide:
        ids = np.int32([(groups or {}).get(agent, 1) for agent in decide])
        part = part._replace(decisions=part.decisions.in_groups(ids))
    return step._replace(behaviors=[part])


def play(*steps, horizon=100):
    """Return the rollout, and its trajectories by their first observation."""
    rollout = ScriptedRollout(horizon, groupmates=True).send(*steps)
    return rollout, {each.observations[0][0, 0]: each for each in rollout.trajectories}


def seen(trajectory):
    mates = trajectory.groupmates
    rows = zip(mates.observations[0][..., 0], mates.present, strict=True)
    return [sorted(values[present].tolist()) for values, present in rows]


def test_groupmates_are_seen_with_the_actions_and_rewards_of_the_same_step():
    _, by_start = play(
        grouped({0: 10, 1: 20, 2: 30}),
        grouped({0: (11, 1), 1: (21, 2), 2: (31, 4)}),
        grouped(end={0: (12, 8), 1: (22, 16), 2: (32, 32)}, paid=5),
    )
    middle = by_start[20]
    assert seen(middle) == [[10, 30], [11, 31], []]
    assert middle.groupmates.continuous[:2, :, 0].tolist() == [[-10, -30], [-11, -31]]
    assert middle.groupmates.rewards.tolist() == [5, 40]
    assert (middle.rewards.tolist(), middle.group_rewards.tolist()) == ([2, 16], [0, 5])
    whole = as_group(middle, middle.groupmates, 3)
    assert (whole.ending, whole.rewards.tolist()) == ("terminal", [7, 56])
    assert whole.observations[-1].tolist() == [[1, 1, 1, 0], [1, 1, 1, 0], [1, 0, 0, 0]]


def test_an_agent_that_leaves_has_the_future_of_those_who_stay():
    rollout, by_start = play(
        grouped({0: 10, 1: 20}),
        grouped({1: (21, 2)}, end={0: (11, -1)}),
        grouped(end={1: (22, 0)}, paid=1),
    )
    left, stayed = by_start[10], by_start[20]
    assert (seen(left), seen(stayed)) == ([[20], [21]], [[10], [], []])
    assert stayed.groupmates.rewards.tolist() == [-1, 0]
    whole = as_group(left, left.groupmates, 1)
    assert (whole.ending, whole.rewards.tolist()) == ("interrupted", [1])
    assert whole.observations[-1].tolist() == [[1, 1], [0, 1]]
    assert [(each.group_reward, each.result) for each in rollout.episodes] == [(0, None), (1, 1)]


@pytest.mark.parametrize(("interrupted", "last"), [(False, []), (True, [21])])
def test_a_groups_next_episode_is_no_future_of_its_last(interrupted, last):
    both = grouped({0: 50, 1: 60}, end={0: 11, 1: 21}, interrupted=interrupted)
    _, by_start = play(grouped({0: 10, 1: 20}), both, grouped(end={0: 51, 1: 61}))
    assert seen(by_start[10]) == [[20], last]
    assert seen(by_start[50]) == [[60], []]
    assert by_start[50].groupmates.rewards.tolist() == [61]


def test_a_groupmate_that_decides_at_other_times_is_seen_as_it_last_was():
    _, by_start = play(
        grouped({0: 10}),
        grouped({1: (20, 99)}),
        grouped({1: (21, 1)}),
        grouped({1: (22, 2)}),
        grouped({0: (11, 4)}),
        grouped({0: (12, 8)}),
        grouped(end={0: (13, 0), 1: (23, 16)}),
    )
    assert seen(by_start[10]) == [[], [22], [22], []]
    assert by_start[10].groupmates.rewards.tolist() == [3, 0, 16]
    assert by_start[20].groupmates.rewards.tolist() == [0, 0, 12]


def test_a_group_grows_across_a_horizon():
    groups = [{agent: 10 * agent + t for agent in range(t + 1)} for t in range(5)]
    _, by_start = play(*map(grouped, groups), horizon=2)
    assert seen(by_start[0]) == [[], [11], [12, 22]]
    assert seen(by_start[2]) == [[12, 22], [13, 23, 33], [14, 24, 34, 44]]


def test_other_groups_players_teams_and_agents_in_no_group_are_not_groupmates():
    groups, ids = {2: 2, 3: 0, 4: 0}, range(5)
    _, by_start = play(
        grouped({7: 70}, player=1),
        grouped({8: 80}, team=1),
        grouped({agent: 10 * agent for agent in ids}, groups=groups),
        grouped(end=dict.fromkeys(ids, 1)),
    )
    assert [seen(by_start[10 * agent])[0] for agent in ids] == [[10], [0], [], [], []]


def test_a_groupmates_bad_reward_leaves_the_others_intact():
    _, by_start = play(grouped({0: 10, 1: 20}), grouped(end={0: (11, 1), 1: (21, np.nan)}))
    assert list(by_start) == [10]
    assert by_start[10].groupmates.rewards.tolist() == [0]


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(st.dictionaries(st.integers(0, 7), st.booleans(), min_size=1), max_size=12))
def test_any_comings_and_goings_give_each_agent_the_groupmates_that_are_playing(rounds):
    """In each round, an agent decides, ends or is silent."""
    steps, latest, expected = [], {}, {}
    for time, moves in enumerate(rounds):
        decide = {agent: 100 * time + agent for agent, decides in moves.items() if decides}
        end = dict.fromkeys(moves.keys() - decide, -1)
        steps.append(grouped(decide, end, groups={agent: 1 + agent % 2 for agent in decide}))
        latest = {agent: value for agent, value in (latest | decide).items() if agent not in end}
        for agent, value in decide.items():
            expected[value] = sorted(
                v for a, v in latest.items() if a != agent and (a - agent) % 2 == 0
            )
    rollout, _ = play(*steps, grouped(end=dict.fromkeys(range(8), -1)), horizon=3)
    found = {
        own: mates
        for each in rollout.trajectories
        for own, mates in zip(each.observations[0][:-1, 0].tolist(), seen(each), strict=False)
    }
    assert found == expected
