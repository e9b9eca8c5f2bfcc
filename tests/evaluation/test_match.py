import itertools
import math

import numpy as np
import pytest

from tests.support.contests import Auction
from tests.support.watchdogs import stopped_watchdog
from trainers.envs.base import Actions, BehaviorId
from trainers.episodes import Episode
from trainers.errors import GameError, ModelError
from trainers.evaluation.matches import _results, play_matches, win_rate
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Decision
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult, EpisodeKey

SYMMETRIC, ASYMMETRIC = (("A", 0), ("A", 1)), (("A", 0), ("B", 1))


class Bidder(ModelPolicy):
    def __init__(self, bid, fits="AB", memory_size=0):
        self.bid, self.fits, self.memory_size = np.float32([[bid]]), fits, memory_size

    def check_fits(self, behavior, spec):
        if behavior not in self.fits:
            raise ModelError(f"It does not fit {behavior}.")

    def decide(self, observations, masks, memory, agents):
        assert memory.shape == (1, self.memory_size)
        return Decision(Actions(self.bid, masks), self.bid, self.bid, memory)


def match(game, theirs, matches=10, **ours):
    collector, models = LocalCollector(game), {name: Bidder(bid) for name, bid in ours.items()}

    def steps():
        while True:
            collected = collector.collect()
            for name, spec, *_ in collected.new_behaviors:
                collector.add_behavior(name, spec, models[name])
            yield collected

    return play_matches(steps(), collector, models, theirs, matches, stopped_watchdog())[:3]


def test_the_interval_is_wilsons_and_a_draw_counts_half():
    assert win_rate([1] * 7 + [0.5] * 2 + [0]) == pytest.approx(
        (7, 2, 1, 0.8, 0.4902, 0.9433), abs=1e-4
    )
    assert math.isnan(win_rate([]).rate)


def test_each_side_is_played_in_turn_even_against_a_larger_memory():
    game = Auction(*SYMMETRIC)
    assert match(game, Bidder(1, memory_size=4), 5, A=2) == (5, 0, 0)
    assert game.bids[1:] == [[2, 1]] * 2 + [[1, 2]] * 3


def test_a_time_limit_is_a_draw():
    assert match(Auction(*SYMMETRIC, interrupted=True), Bidder(1), A=2) == (0, 10, 0)


def test_two_runs_of_an_asymmetric_game_swap_roles():
    theirs = {"A": Bidder(5), "B": Bidder(1)}
    assert match(Auction(*ASYMMETRIC), theirs, A=5, B=1) == (5, 0, 5)


def test_a_single_model_takes_the_side_that_it_fits():
    game = Auction(*ASYMMETRIC)
    assert match(game, Bidder(3, fits="A"), A=5, B=1) == (0, 0, 10)
    assert game.bids[1:] == [[3, 1]] * 10


@pytest.mark.parametrize(
    ("sides", "theirs", "error", "cause"),
    [
        ([("A", 0)], Bidder(1), GameError, "needs two teams"),
        (SYMMETRIC, Bidder(1, fits="B"), ModelError, "does not fit A"),
        (ASYMMETRIC, {"A": Bidder(1), "B": Bidder(1, fits="A")}, ModelError, "does not fit B"),
        (SYMMETRIC, {"C": Bidder(1)}, ModelError, "no model for the behavior 'A'"),
    ],
)
def test_a_match_that_cannot_be_played_says_why(sides, theirs, error, cause):
    with pytest.raises(error, match=cause):
        match(Auction(*sides), theirs, A=2, B=2)


@pytest.mark.parametrize("late", [("B", 1), ("A", 2)])
def test_a_behavior_or_team_that_comes_late_plays_for_its_side(late):
    class Joined(Auction):
        def _restart(self):
            self.sides = [BehaviorId(*side) for side in (*SYMMETRIC, late)[: 2 + self.restarts]]
            return super()._restart()

    game = Joined(*SYMMETRIC)
    match(game, Bidder(1), 4, A=2, B=2)
    assert game.bids[1:] == [[2, 1, 1]] * 2 + [[1, 2, 2 if late == ("B", 1) else 1]] * 2


def arenas(periods, results):
    """Arena i ends a match every `periods[i]` steps."""
    keys = [EpisodeKey("A", (0, i), 0) for i in range(len(periods))]
    yield CollectResult(begun=dict.fromkeys(keys, 0))
    for time in itertools.count(1):
        ended = zip(keys, periods, results, strict=True)
        yield CollectResult(
            finished={
                key: Episode("A", key.agent, 0, 0, period, 0, result=result)
                for key, period, result in ended
                if time % period == 0
            }
        )


def four_results(steps):
    return _results(steps, "A", 0, 4, stopped_watchdog())[0]


def test_short_matches_gain_nothing():
    assert sorted(four_results(arenas([5, 1, 1], [0, 1, 1]))) == [0, 0, 1, 1]


def test_an_arena_that_falls_silent_is_made_up_for():
    assert four_results(arenas([10**9, 1], [0, 1])) == [1] * 4


def test_a_lost_match_is_made_up_for_where_each_has_a_new_agent():
    def steps():
        keys = [EpisodeKey("A", (0, agent), agent) for agent in range(200)]
        yield CollectResult(begun={keys[0]: 0}, abandoned=[keys[0]])
        for key in keys[1:]:
            won = Episode("A", key.agent, 0, 0, 1, 0, result=1)
            yield CollectResult(begun={key: 0}, finished={key: won})

    assert four_results(steps()) == [1] * 4


def test_groups_that_never_end_together_are_refused():
    with pytest.raises(GameError, match="EndGroupEpisode"):
        four_results(arenas([1], [None]))


def test_ungrouped_teammates_do_not_narrow_the_interval():
    def teammates(lengths, results):
        return _results(arenas(lengths, results), "A", 0, 12, stopped_watchdog())[1]

    assert teammates([2, 2, 3, 3], [1, 1, 0, 0]) == 2
    assert teammates([2, 2, 3, 3], [1, 0, 1, 0]) == 1
    assert win_rate([1, 1, 0, 0] * 5, per_match=2)[3:] == win_rate([1, 0] * 5)[3:]
