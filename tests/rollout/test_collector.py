import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainers.envs.base import (
    Actions,
    BehaviorId,
    BehaviorStep,
    Decisions,
    Endings,
    PlayerLost,
    PlayerStep,
    idle_actions,
)
from trainers.errors import GameError
from trainers.policies.snapshot import Decision
from trainers.rollout import agent_table
from trainers.rollout.collector import LocalCollector
from trainers.rollout.trajectory import TrajectorySpec
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SPEC = BehaviorSpec((ObservationSpec((1,), "Eye"),), ActionSpec(1, (2,)))


class CountingPolicy:
    """Acts with minus its observation, and remembers how many decisions it has made."""

    version, memory_size = 7, 1

    def decide(self, observations, masks, memory, agents):
        (seen,) = observations
        actions = Actions(-seen, np.ones((len(seen), 1), np.int32))
        return Decision(actions, -seen, np.hstack([seen, seen]), memory + 1)


def message(decide=None, end=None, *, player=0, team=0, name="A", interrupted=False, spec=SPEC):
    """Agents map an id to (observation, reward), or to one number that is both."""

    def columns(agents):
        values = np.float32([np.broadcast_to(each, 2) for each in agents.values()])
        return list(agents), [values[:, :1]], values[:, 1], np.zeros(len(agents), np.float32)

    decisions = Decisions(*columns(decide), np.ones((len(decide), 2), bool)) if decide else None
    endings = Endings(*columns(end), np.full(len(end), interrupted)) if end else None
    return PlayerStep(player, [BehaviorStep(BehaviorId(name, team), spec, decisions, endings)])


class ScriptedRollout:
    """A collector whose environment sends the messages that the test gives it."""

    def __init__(self, horizon=100, groupmates=False, steps_left=None):
        self.trajectory_spec = horizon and TrajectorySpec(horizon, groupmates, steps_left)
        self.collector = LocalCollector(self)
        self.queue, self.replies, self.resets = [], [], 0
        self.trajectories, self.episodes, self.abandoned, self.statistics = [], [], [], []

    def poll(self, timeout):
        return [self.queue.pop(0)] if self.queue else []

    def act(self, player, actions):
        self.replies.append(actions)

    def set_parameters(self, parameters):
        pass

    def reset(self):
        self.resets += 1

    def send(self, *steps):
        self.queue += steps
        while True:
            collected = self.collector.collect()
            for behavior, spec, *_ in collected.new_behaviors:
                self.collector.add_behavior(behavior, spec, CountingPolicy(), self.trajectory_spec)
            self.trajectories += collected.trajectories
            self.episodes += collected.finished.values()
            self.abandoned += collected.abandoned
            self.statistics += collected.statistics
            if not (self.queue or collected.new_behaviors):
                return self

    @property
    def summaries(self):
        return [
            (t.observations[0][:, 0].tolist(), t.rewards.tolist(), t.ending)
            for t in self.trajectories
        ]


@pytest.fixture(autouse=True, scope="module")
def no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainers.rollout.collector.LONGEST_WAIT", 0)
        yield


def test_a_reward_belongs_to_the_previous_action_and_the_first_is_dropped():
    rollout = ScriptedRollout().send(
        message({5: (1, 99)}), message({5: (2, 10)}), message(end={5: (3, 20)})
    )
    assert rollout.summaries == [([1, 2, 3], [10, 20], "terminal")]
    (trajectory,), (episode,) = rollout.trajectories, rollout.episodes
    assert trajectory.continuous.tolist() == [[-1], [-2]]
    assert trajectory.versions.tolist() == [7, 7]
    assert (episode.reward, episode.decisions, episode.agent) == (30, 2, (0, 5))
    assert rollout.replies[-1] == {}


def test_memory_crosses_a_horizon_and_is_zeroed_by_an_ending_in_the_same_message():
    steps = [message({0: 1}), message({0: 2}), message({0: 3})]
    steps += [message({0: 5}, end={0: 4}, interrupted=True), message(end={0: 6})]
    rollout = ScriptedRollout(horizon=2).send(*steps)
    assert rollout.summaries == [
        ([1, 2, 3], [2, 3], "horizon"),
        ([3, 4], [4], "interrupted"),
        ([5, 6], [6], "terminal"),
    ]
    assert [t.memory[:, 0].tolist() for t in rollout.trajectories] == [[0, 1], [2], [0]]
    first, second, third = (t.origin.episode for t in rollout.trajectories)
    assert first == second != third


def test_a_trajectory_carries_the_mask_that_followed_each_action():
    left, right, both = [True, False], [False, True], [True, True]
    steps = [message({0: step}) for step in range(4)]
    for step, mask in zip(steps, (both, left, right, left), strict=True):
        step.behaviors[0].decisions.masks[:] = mask
    first, second = ScriptedRollout(horizon=2).send(*steps, message(end={0: 4})).trajectories
    assert (first.masks.tolist(), first.next_masks.tolist()) == ([both, left], [left, right])
    assert second.next_masks.tolist() == [left, left]  # an ending has none of its own
    assert [each.next_masks.tolist() for each in first.split(1)] == [[left], [right]]


def test_an_ending_with_no_decision_before_it_is_ignored():
    rollout = ScriptedRollout().send(
        message(end={9: 1}), message({0: 1}), message(end={9: 1, 0: 2})
    )
    rollout.send(message(end={0: 3}))
    assert rollout.summaries == [([1, 2], [2], "terminal")]
    assert len(rollout.episodes) == 1


def test_a_lost_player_bootstraps_and_leaves_the_others_alone():
    steps = [message({0: n + 10 * player}, player=player) for n in (1, 2) for player in (0, 1)]
    rollout = ScriptedRollout().send(*steps, PlayerLost(1, "crashed"), message({0: 50}, player=1))
    rollout.send(message(end={0: 3}), message(end={0: 51}, player=1))
    assert rollout.summaries == [
        ([11, 12], [12], "interrupted"),
        ([1, 2, 3], [2, 3], "terminal"),
        ([50, 51], [51], "terminal"),
    ]
    assert [episode.reward for episode in rollout.episodes] == [5, 51]


def test_a_reset_closes_trajectories_without_finishing_episodes():
    rollout = ScriptedRollout().send(message({0: 1}), message({0: 2}))
    rollout.collector.reset()
    rollout.send(message({0: 7}), message(end={0: 8}))
    assert rollout.summaries == [([1, 2], [2], "interrupted"), ([7, 8], [8], "terminal")]
    assert (rollout.resets, len(rollout.episodes)) == (1, 1)


def test_an_episode_belongs_to_the_lesson_that_its_player_knew_when_it_began():
    rollout = ScriptedRollout().send(message({0: 0, 1: 0}))
    rollout.collector.set_parameters({}, stage=1)
    rollout.send(message(end={0: 0}))  # restarts before the reply that carries the new lesson
    rollout.send(message({0: 0}, end={1: 0}), message({1: 0}), message(end={0: 0, 1: 0}))
    assert [(e.agent[1], e.stage) for e in rollout.episodes] == [(0, 0), (1, 0), (0, 0), (1, 1)]


def test_a_finished_behavior_acts_and_reports_but_stores_nothing():
    rollout = ScriptedRollout().send(message({0: 1}))
    rollout.collector.stop_storing("A")
    rollout.send(message({0: 2}), message(end={0: 3}))
    assert rollout.replies[1][BehaviorId("A")].continuous.tolist() == [[-2]]
    assert (rollout.trajectories, len(rollout.episodes)) == ([], 1)


def test_teams_whose_sensors_differ_are_refused():
    other = BehaviorSpec((ObservationSpec((2,)),), SPEC.actions)
    with pytest.raises(GameError, match=r"(?s)'A'.*vector 1.*vector 2"):
        ScriptedRollout().send(message({0: 1}), message({1: 1}, team=1, spec=other))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
def test_a_bad_observation_drops_that_trajectory_alone_and_is_reported_once(bad, caplog):
    steps = [message({3: 1, 4: 1}), message({3: (bad, 0), 4: 2}), message({3: (bad, 0), 4: 3})]
    rollout = ScriptedRollout().send(*steps, message({3: 4, 4: 4}), message(end={3: 5, 4: 5}))
    assert [piece[0] for piece in rollout.summaries] == [[4, 5], [1, 2, 3, 4, 5]]
    assert rollout.replies[1][BehaviorId("A")].continuous.tolist() == [[0], [-2]]
    (warning,) = (r.getMessage() for r in caplog.records if r.levelno == logging.WARNING)
    assert "A: agent 3 of player 0" in warning
    assert "Eye" in warning
    assert sum(statistic.value for statistic in rollout.statistics) == 2


def test_an_episode_with_a_bad_reward_is_not_counted():
    rollout = ScriptedRollout().send(message({0: 1, 1: 1}), message(end={0: (2, np.inf), 1: 2}))
    assert [episode.agent for episode in rollout.episodes] == [(0, 1)]
    assert [key.agent for key in rollout.abandoned] == [(0, 0)]
    assert len(rollout.trajectories) == 1


@pytest.mark.parametrize(("period", "stops"), [(1, True), (5, True), (1000, False)])
def test_a_run_stops_when_most_of_its_data_is_lost(period, stops):
    steps = [
        message(
            {agent: (np.nan if (n + 50 * agent) % period == 0 else 1, 0) for agent in range(20)}
        )
        for n in range(300)
    ]
    if stops:
        with pytest.raises(GameError, match=r"Most of the data of 'A'.*Eye"):
            ScriptedRollout(horizon=16).send(*steps)
    else:
        assert len(ScriptedRollout(horizon=16).send(*steps).trajectories) > 300


def test_agents_that_vanish_are_dropped_but_one_that_waits_is_not(monkeypatch):
    monkeypatch.setattr(agent_table, "LARGE_TABLE", 16)
    monkeypatch.setattr(agent_table, "MAX_SILENCE", 20)
    steps = [message({n: 1, n + 1: 1} | ({-1: 1} if n % 15 == 0 else {})) for n in range(600)]
    rollout = ScriptedRollout().send(*steps, message(end={-1: 1}))
    assert len(rollout.abandoned) > 500
    assert rollout.episodes[0].decisions == 40
    assert {t.ending for t in rollout.trajectories[:-1]} == {"interrupted"}


def test_idle_actions_respect_masks():
    spec = BehaviorSpec(SPEC.observations, ActionSpec(1, (2, 3)))
    (part,) = message({0: 1}, spec=spec).behaviors
    decisions = part.decisions._replace(masks=np.array([[0, 1, 0, 0, 1]], bool))
    (actions,) = idle_actions(PlayerStep(0, [part._replace(decisions=decisions)])).values()
    assert (actions.continuous.tolist(), actions.discrete.tolist()) == ([[0]], [[1, 2]])


IDS = st.lists(st.integers(0, 5), unique=True)
MESSAGES = st.tuples(st.integers(0, 1), st.sampled_from("AB"), st.integers(0, 1), IDS, IDS)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(MESSAGES | st.integers(0, 1), min_size=20, max_size=80), st.integers(1, 20))
def test_random_comings_and_goings_match_a_list_per_agent(script, horizon):
    numbers, steps, expected, open_ = iter(range(1, 10**6)), [], [], {}

    def close(key, ending):
        if len(seen := open_.pop(key)) > 1:
            expected.append((seen, seen[1:], ending))

    for item in script:
        if isinstance(item, int):
            steps.append(PlayerLost(item, "crashed"))
            for key in [key for key in open_ if key[0] == item]:
                close(key, "interrupted")
            continue
        player, name, team, *ids = item
        end, decide = ({agent: next(numbers) for agent in each} for each in ids)
        steps.append(message(decide, end, player=player, team=team, name=name))
        for agent, number in end.items():
            if (key := (player, name, team, agent)) in open_:
                open_[key].append(number)
                close(key, "terminal")
        for agent, number in decide.items():
            open_.setdefault(key := (player, name, team, agent), []).append(number)
            if len(open_[key]) > horizon:
                close(key, "horizon")
                open_[key] = [number]

    rollout = ScriptedRollout(horizon).send(*steps)
    assert sorted(rollout.summaries) == sorted(expected)
    for trajectory in rollout.trajectories:
        assert (trajectory.continuous == -trajectory.observations[0][:-1]).all()


def test_a_run_stops_when_every_episode_ends_in_a_bad_number():
    playing, ending = (dict.fromkeys(range(20), value) for value in (1, (np.nan, 0)))
    with pytest.raises(GameError, match="Most of the data"):
        ScriptedRollout(horizon=1000).send(*([message(playing)] * 100 + [message(end=ending)]) * 4)


def test_a_game_may_reuse_its_arrays_once_it_is_answered():
    rollout, step = ScriptedRollout(), message({0: 1})

    def advance(player, actions):
        decisions = step.behaviors[0].decisions
        decisions.observations[0][:] += 1
        decisions.rewards[:] += 10

    rollout.act = advance
    assert rollout.send(step, step, message(end={0: 9})).summaries == [
        ([1, 2, 9], [11, 9], "terminal")
    ]


def test_open_trajectories_are_cut_when_they_complete_the_steps_left_and_lose_nothing():
    rollout = ScriptedRollout(steps_left=4).send(message({0: 1, 1: 11}), message({0: 2, 1: 12}))
    assert not rollout.send(message({0: 3, 2: 21})).summaries
    rollout.send(message({0: 4}))
    assert rollout.summaries == [([1, 2, 3, 4], [2, 3, 4], "horizon"), ([11, 12], [12], "horizon")]
    rollout.send(message(end={1: 13, 2: 22}))
    assert rollout.summaries[2:] == [([12, 13], [13], "terminal"), ([21, 22], [22], "terminal")]
    assert [each.continuous.item() for each in rollout.trajectories[2:]] == [-12, -21]
