from collections import Counter

import numpy as np
import pytest

from trainers.self_play.opponents import Opponent, OpponentPool, update_elo
from trainers.settings.behavior import SelfPlaySettings


@pytest.mark.parametrize(("result", "change"), [(1, 10 / 11), (0.5, 9 / 22), (0, -1 / 11)])
def test_400_points_are_odds_of_ten_to_one(result, change):
    learner, opponent = Opponent({}, 1000), Opponent({}, 1400)
    update_elo(learner, [[opponent]], result)
    assert (learner.rating, opponent.rating) == pytest.approx((1000 + change, 1400 - change))


def test_the_teams_of_one_behavior_share_its_change():
    learner, first, second, other = (Opponent({}, 1000) for _ in range(4))
    update_elo(learner, [[first, second], [other]], 1)
    changes = [each.rating - 1000 for each in (learner, first, second, other)]
    assert changes == [0.5, -0.25, -0.25, -0.5]


@pytest.mark.parametrize(("power", "share"), [(0, 1 / 2), (1, 3 / 4), (2, 9 / 10)])
def test_hard_opponents_are_met_more_often(power, share):
    settings = SelfPlaySettings(play_against_latest_model_ratio=0, hard_opponents=power)
    pool, rng = OpponentPool(settings, {}), np.random.default_rng(0)
    pool.save()
    easy, hard = pool.past
    for result in [1, 1, 0, 1] * 100:
        update_elo(pool.latest, [[easy]], result)
        update_elo(pool.latest, [[hard]], 1 - result)
    drawn = Counter(pool.sample(rng) is hard for _ in range(2000))
    assert drawn[True] / 2000 == pytest.approx(share, abs=0.03)


def test_a_window_that_has_shrunk_keeps_the_newest():
    pool = OpponentPool(SelfPlaySettings(window=5), {"w": np.zeros(1)})
    for weight in (1, 2, 3):
        pool.latest.arrays = {"w": np.full(1, weight)}
        pool.save()
    smaller = OpponentPool(SelfPlaySettings(window=2), {"w": np.zeros(1)})
    smaller.load_state_dict(*pool.state_dict())
    assert [each.arrays["w"].item() for each in smaller.past] == [2, 3]


def test_opponents_that_were_stored_with_a_raw_sensor_get_the_latest_scale_for_it():
    pool = OpponentPool(SelfPlaySettings(), {"w": np.ones(1)})
    pool.save()
    resumed = OpponentPool(SelfPlaySettings(), {"w": np.zeros(1), "deviation": np.ones(3)})
    resumed.load_state_dict(*pool.state_dict())
    np.testing.assert_equal(resumed.past[-1].arrays, {"w": np.ones(1), "deviation": np.ones(3)})
