"""Self-play, with policies that bid a fixed number and so can be told apart."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support.contests import BID, Auction
from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.envs.lockstep import LockstepEnvironment
from trainers.policies.snapshot import Snapshot, SnapshotPolicy
from trainers.policies.teacher import Teacher
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult, NewBehavior
from trainers.rollout.trajectory import TrajectorySpec
from trainers.runs.checkpoints import BehaviorState
from trainers.self_play.collector import AUTO_TURN_MATCHES, UNRATED_EPISODES, SelfPlayCollector
from trainers.self_play.opponents import SideAdvantage
from trainers.settings.run import RunSettings

SYMMETRIC, ASYMMETRIC = (("A", 0), ("A", 1)), (("A", 0), ("B", 1))
NEVER = 10**6
OUTPUTS = ("log_probs", "continuous_actions", "sampled")
GRAPH = helper.make_model(
    helper.make_graph(
        [helper.make_node("Add", ["obs_0", "bid"], [name]) for name in OUTPUTS],
        "bidder",
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 1])
            for name in ("obs_0", "normal_noise", "bid")
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 1]) for name in OUTPUTS],
    ),
    opset_imports=[helper.make_opsetid("", 9)],
    ir_version=4,
).SerializeToString()


def bidder(bid):
    return SnapshotPolicy(Snapshot(bid, GRAPH, {"bid": np.float32([[bid]])}), BID, None)


class Training:
    """Stands in for the controller. Every behavior starts by bidding `bid`."""

    def __init__(self, game, *, saved=None, bid=0, finished=(), plain=(), auto=False, **self_play):
        options = {"save_steps": NEVER, "swap_steps": NEVER, "play_against_latest_model_ratio": 0}
        behaviors = {name: {"self_play": options | self_play} for name in "AB"}
        for own in behaviors.values():
            own["hyperparameters"] = {"auto": auto}
        settings = RunSettings.model_validate(
            {"behaviors": behaviors | {name: {} for name in plain}, "env_settings": {"seed": 1}}
        )
        self.self_play = SelfPlayCollector(LocalCollector(game), settings, saved or {})
        self.learned, self.episodes, self.ratings = [], [], {}
        for name, spec, *_ in self.self_play.collect().new_behaviors:
            trajectory_spec = None if name in finished else TrajectorySpec(64)
            self.self_play.add_behavior(name, spec, bidder(bid), trajectory_spec)

    def play(self, matches):
        for _ in range(matches):
            collected = self.self_play.collect()
            self.learned += [each.origin.behavior for each in collected.trajectories]
            self.episodes += [(key.behavior, key.team) for key in collected.finished]
            self.ratings = collected.ratings
        return self

    def improve(self, bid, name="A"):
        self.self_play.set_policy(name, bidder(bid))
        return self

    def saved(self, names="A"):
        blank = {name: BehaviorState(1, BID, {}, {}, None) for name in names}
        states = self.self_play.add_to(blank)
        assert all(json.dumps(state.values) for state in states.values())
        return states


def test_only_the_learning_team_is_learned_from_reported_and_given_new_policies():
    game = Auction(*SYMMETRIC)
    training = Training(game).improve(1).play(5)
    assert training.learned == training.episodes == [("A", 0)] * 5
    assert game.bids == [[1, 0]] * 5


class LongAuction(Auction):
    """A match lasts three bids."""

    def _show(self, rewards):
        return super()._show(None if len(self.bids) % 3 else rewards)


class ImportedBidder(Teacher):
    def __init__(self):
        self.memory_size, self.decide = 0, bidder(0).decide


def test_a_match_that_an_opponent_takes_over_from_an_imported_model_is_not_learned_from():
    settings = RunSettings.model_validate({"behaviors": {"A": {"self_play": {}}}})
    self_play = SelfPlayCollector(LocalCollector(LongAuction(*SYMMETRIC)), settings, {})
    self_play.collect()
    self_play.add_behavior("A", BID, ImportedBidder(), TrajectorySpec(64))
    self_play.collect()
    self_play.set_policy("A", bidder(1))
    learned = [each for _ in range(2) for each in self_play.collect().trajectories]
    assert {each.origin.behavior for each in learned} == {("A", 0)}
    assert set(learned[0].versions) == {Teacher.version, 1}


def test_teams_take_turns_with_a_reset_between():
    game = Auction(*SYMMETRIC)
    training = Training(game, team_change=3).improve(1).play(9)
    assert [team for _, team in training.learned] == [0, 0, 0, 1, 1, 1, 0, 0, 0]
    assert game.bids == [[1, 0]] * 3 + [[0, 1]] * 3 + [[1, 0]] * 3
    assert game.restarts == 3


@pytest.mark.parametrize(
    ("options", "team"),
    [({"auto": True}, 1), ({"auto": True, "team_change": NEVER}, 0), ({}, 0)],
)
def test_auto_changes_teams_after_many_short_matches_unless_it_was_told_when(options, team):
    training = Training(Auction(*SYMMETRIC), **options).play(AUTO_TURN_MATCHES + 1)
    assert training.learned[-2:] == [("A", 0), ("A", team)]


@pytest.mark.parametrize(("ratio", "met"), [(0, {2, 3}), (0.5, {2, 3, 9}), (1, {9})])
def test_opponents_come_from_the_window_or_are_the_latest(ratio, met):
    game = Auction(*SYMMETRIC)
    options = {"save_steps": 100, "window": 2, "play_against_latest_model_ratio": ratio}
    training = Training(game, swap_steps=4, team_change=NEVER, **options)
    for bid in (1, 2, 3):
        training.improve(bid).play(100)
    training.improve(9).play(96)
    opponents = [theirs for _, theirs in game.bids]
    assert set(opponents[-88:]) == met
    assert {at % 4 for at in np.flatnonzero(np.diff(opponents))} == {0}  # every fourth match


def test_a_win_moves_the_rating_by_elos_rule_and_a_win_over_oneself_does_not():
    training = Training(Auction(*SYMMETRIC)).improve(1)
    assert training.play(1).ratings == {"A": 1200.5}
    assert training.play(1).ratings["A"] == pytest.approx(1200.5 + 1 - 1 / (1 + 10 ** (-1 / 400)))
    mirror = Training(Auction(*SYMMETRIC), play_against_latest_model_ratio=1).improve(1)
    assert mirror.play(5).ratings == {"A": 1200}


def test_a_team_of_two_behaviors_rates_each_against_its_own_past():
    game = Auction(("A", 0), ("B", 0), ("A", 1), ("B", 1))
    training = Training(game, play_against_latest_model_ratio=1).improve(1).improve(1, "B")
    assert training.play(5).ratings == {"A": 1200, "B": 1200}


def test_two_behaviors_take_turns_and_trade_rating():
    game = Auction(*ASYMMETRIC)
    training = Training(game, team_change=2, play_against_latest_model_ratio=1)
    training.improve(5).improve(1, "B").play(6)
    assert "".join(name for name, _ in training.learned) == "AABBAA"
    assert game.bids[2:] == [[5, 1]] * 4
    assert training.ratings["A"] - 1200 == pytest.approx(1200 - training.ratings["B"])
    assert training.ratings["A"] > 1202.9


@pytest.mark.parametrize(
    ("sides", "one_sided"),
    [(SYMMETRIC, set()), (ASYMMETRIC, {"A", "B"}), ((*SYMMETRIC, ("B", 0), ("B", 1)), set())],
)
def test_only_a_behavior_that_never_meets_itself_is_one_sided(sides, one_sided):
    assert Training(Auction(*sides)).self_play.collect().one_sided == one_sided


def test_a_behavior_that_has_finished_gives_up_its_turns():
    training = Training(Auction(*ASYMMETRIC), team_change=2).play(1)
    training.self_play.stop_storing("A")
    assert "".join(name for name, _ in training.play(6).learned) == "AABBBBB"


def test_a_behavior_that_had_finished_before_a_resume_is_still_a_rated_opponent():
    training = Training(Auction(*ASYMMETRIC), finished="A").improve(1, "B").play(4)
    assert training.learned[1:] == [("B", 1)] * 3
    assert training.ratings["B"] > 1201


def test_a_behavior_without_self_play_learns_all_the_time():
    training = Training(Auction(*SYMMETRIC, ("B", 1)), plain="B", team_change=2).play(4)
    assert training.learned.count(("B", 1)) == 4
    assert training.ratings.keys() == {"A"}


def test_the_turn_passes_on_when_the_learning_team_is_gone():
    saved = Training(Auction(*SYMMETRIC), team_change=2).play(2).saved()
    training = Training(Auction(("A", 0), ("A", 2)), saved=saved, team_change=2).play(4)
    assert training.learned == [("A", 2)] * 2


def test_a_team_that_is_outnumbered_keeps_its_whole_turn():
    game = Auction(("A", 0), ("B", 1), ("B", 2), ("B", 3))
    assert Training(game, team_change=2).play(3).learned == [("A", 0), ("A", 0), ("B", 1)]


class Siege(LockstepEnvironment):
    """A boss, whose episodes are 60 decisions, against minions whose episodes are one."""

    def __init__(self, minions, period):
        super().__init__("Siege")
        self.minions, self.period = minions, period  # the boss decides once in `period` messages

    def _restart(self):
        self.age = 0
        return self._show()

    def _advance(self, actions):
        self.age += 1
        return self._show()

    def _show(self):
        def side(name, team, agents, length):
            zero, ids = np.zeros(agents, np.float32), range(agents)
            endings = Endings(ids, [zero[:, None]], zero, zero, zero > 0)
            decisions = Decisions(ids, [zero[:, None]], zero, zero, np.ones((agents, 0), bool))
            over = self.age and self.age % length == 0
            return BehaviorStep(BehaviorId(name, team), BID, decisions, endings if over else None)

        boss = [] if self.age % self.period else [side("A", 0, 1, 60 * self.period)]
        return PlayerStep(0, [*boss, side("B", 1, self.minions, 1)])


@pytest.mark.parametrize(("minions", "period"), [(32, 1), (64, 3)])
def test_a_side_with_long_episodes_keeps_its_turn_against_a_crowd(minions, period):
    training = Training(Siege(minions, period), team_change=120)
    while ("B", 1) not in training.learned:
        training.play(1)
    assert training.episodes[:3] == [("A", 0), ("A", 0), ("B", 1)]


def test_the_turn_passes_on_from_a_side_that_falls_silent_in_an_episode():
    game = Siege(4, period=NEVER)
    training = Training(game, team_change=20).play(15)
    assert not training.learned
    assert ("B", 1) in training.play(10).learned


def test_each_other_team_draws_its_own_opponent_and_is_rated_as_it():
    game = Auction(("A", 0), ("A", 1), ("A", 2))
    options = {"swap_steps": 8, "team_change": NEVER, "play_against_latest_model_ratio": 0.5}
    training = Training(game, **options).improve(1).play(4)
    gains = {}
    for _ in range(20):  # one of the four matches between swaps. The snapshot bids 0, the latest 1.
        before = training.play(3).ratings["A"]
        gain = training.play(1).ratings["A"] - before
        gains.setdefault(tuple(game.bids[-1][1:]), gain)
    assert gains == pytest.approx({(0, 0): 0.5, (0, 1): 0.25, (1, 0): 0.25, (1, 1): 0}, abs=0.02)


@pytest.mark.parametrize("sides", [SYMMETRIC, ASYMMETRIC])
def test_the_steps_that_a_reset_cuts_off_do_not_shorten_the_next_turn(sides):
    class Crowded(Auction):
        """Each side also has four agents whose episodes never end."""

        def _show(self, rewards):
            step, zero = super()._show(rewards), np.zeros(5, np.float32)
            crowd = Decisions(range(5), [zero[:, None]], zero, zero, np.ones((5, 0), bool))
            parts = [part._replace(decisions=crowd) for part in step.behaviors]
            return step._replace(behaviors=parts)

        def _advance(self, actions):
            return self._show(np.zeros(2, np.float32))

    training = Training(Crowded(*sides), team_change=3).play(12 + 3)  # each reset takes one
    assert [team for _, team in training.episodes] == [0, 0, 0, 1, 1, 1] * 2


def test_the_rating_the_pool_and_the_turn_survive_a_resume():
    options = {"save_steps": 2, "team_change": 5, "window": 2}
    first = Training(Auction(*SYMMETRIC), **options)
    for bid in (1, 2, 3, 4):
        first.improve(bid).play(2)
    saved, game = first.saved(), Auction(*SYMMETRIC)
    second = Training(game, saved=saved, bid=9, **options)
    assert second.saved()["A"].values == saved["A"].values
    assert [array.item() for array in second.saved()["A"].arrays.values()] == [3, 4]
    assert [team for _, team in second.play(3).learned] == [1, 1, 0]
    assert game.bids[0] in ([3, 9], [4, 9])
    assert 1 < second.ratings["A"] - first.ratings["A"] < 1.5


def test_the_pool_of_a_behavior_that_sits_out_a_run_is_kept():
    saved = Training(Auction(*ASYMMETRIC)).improve(1).play(3).saved("AB")
    later = Training(Auction(("A", 0)), saved=saved).play(1).saved("AB")
    assert later["B"].values == saved["B"].values
    assert later["B"].arrays.keys() == saved["B"].arrays.keys() != set()


@pytest.mark.parametrize(
    ("sides", "interrupted", "cause"),
    [
        ((("A", 0), ("B", 0)), False, "own Team Id"),
        (SYMMETRIC, True, "time limit"),
        (SYMMETRIC, False, None),
    ],
)
def test_a_rating_that_cannot_move_is_explained_once(caplog, sides, interrupted, cause):
    game = Auction(*sides, interrupted=interrupted)
    training = Training(game, plain="B").improve(1).play(UNRATED_EPISODES + 5)
    assert (training.ratings["A"] == 1200) == bool(cause)
    assert [cause in message for message in caplog.messages] == [True] * bool(cause)


class Handicap(Auction):
    """Bids get logistic noise, so one is worth 174 ELO. The first side's also gets a `bonus`."""

    def __init__(self, bonus):
        super().__init__(*SYMMETRIC)
        self.bonus, self.random = bonus, np.random.default_rng(0)

    def _advance(self, actions):
        first, second = (actions[side].continuous.item() for side in self.sides)
        won = np.sign(first - second + self.bonus + self.random.logistic())
        return self._show(np.float32([won, -won]))


def ratings_by_turn(bonus):
    """Play 200 matches with the first weights, and then take turns with ones 87 ELO better."""
    options = {"team_change": 500, "swap_steps": 50, "play_against_latest_model_ratio": 0.5}
    training = Training(Handicap(bonus), **options).play(200).improve(0.5).play(300)
    return [training.play(500).ratings["A"] for _ in range(3)]


def test_a_sides_advantage_is_not_taken_for_skill(monkeypatch):
    equal, unequal = ratings_by_turn(0), ratings_by_turn(2)
    assert unequal == pytest.approx(equal, abs=20)
    assert min(unequal) > 1200
    monkeypatch.setattr(SideAdvantage, "of", lambda *_: 0)
    assert ratings_by_turn(0) == equal
    assert min(ratings_by_turn(2)) < 1200  # a better policy, rated below its start


def test_a_resume_keeps_the_sides_advantage_and_opens_a_checkpoint_without_it():
    saved = Training(Handicap(9), team_change=NEVER).play(100).saved()
    assert Training(Handicap(9), saved=saved).play(20).ratings["A"] < 1202
    del saved["A"].values["self_play"]["sides"]
    assert Training(Handicap(9), saved=saved).play(20).ratings["A"] > 1209


def no_limit(share):
    return lambda _: False


def test_another_policy_is_rated_on_both_sides_and_changes_no_rating():
    training = Training(Handicap(1), team_change=NEVER).play(1)
    assert training.self_play.rate("A", bidder(1), no_limit) == pytest.approx(1374, abs=50)
    assert training.self_play.rate("A", bidder(1), lambda _: bool) is None
    assert training.play(3).ratings == {"A": 1200}
    assert training.episodes == [("A", 0)] * 4


def test_a_behavior_that_a_worker_announces_while_a_policy_is_rated_is_still_started(monkeypatch):
    training, late = Training(Auction(*SYMMETRIC)).play(1), NewBehavior("B", BID, 1, (0,), False)
    rounds = [CollectResult(), CollectResult(new_behaviors=[late])]
    monkeypatch.setattr(LocalCollector, "collect", lambda _: rounds.pop())
    assert training.self_play.rate("A", bidder(1), no_limit) is None
    assert training.self_play.collect().new_behaviors == [late]
