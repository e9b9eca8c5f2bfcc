from itertools import pairwise

import pytest

from trainers.algorithms.sac.trainer import UpdateRatio, steps_due
from trainers.settings.behavior import SACHyperparameters


def ratio(weights=20_000, **settings):
    return UpdateRatio(SACHyperparameters(**{"batch_size": 64} | settings), weights)


@pytest.mark.parametrize(("every", "total"), [(1, 100), (0.25, 400), (2.5, 40), (30, 3)])
def test_no_fraction_of_a_gradient_step_is_lost_between_updates(every, total):
    counts = [-50, -3, 4, 11, 12, 61, 100]
    assert steps_due(-50, -3, every) == 0
    assert sum(steps_due(*span, every) for span in pairwise(counts)) == total


def test_updates_grow_with_the_run_and_stay_short_for_a_large_network():
    small, large = ratio(steps_per_update=10), ratio(2_000_000, steps_per_update=10)
    assert [small.update_interval(stored) for stored in (0, 10_000, 10**6)] == [320, 1000, 2560]
    assert large.update_interval(10**6) == 320


def test_new_steps_do_not_push_each_other_out_of_a_small_buffer():
    assert ratio(steps_per_update=10, buffer_size=5000).update_interval(10**6) == 500
    assert ratio(steps_per_update=1e9, buffer_size=5000).update_interval(0) == 2500


def test_the_first_update_waits_for_a_whole_batch():
    assert [ratio(batch_size=500).update_interval(stored) for stored in (0, 500)] == [500, 50]


def test_a_buffer_that_was_lost_is_refilled_in_part():
    assert [ratio().learning_starts(lost) for lost in (0, 30_000, 10**7)] == [0, 3000, 10_000]
    assert ratio(buffer_size=500).learning_starts(10**7) == 500
    assert [ratio(buffer_init_steps=4000).learning_starts(lost) for lost in (0, 30_000)] == [
        4000,
        4000,
    ]
