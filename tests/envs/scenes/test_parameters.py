import numpy as np
import pytest

from trainers.envs.scenes.scene import Parameters
from trainers.settings.parameters import Gaussian, MultiRangeUniform, Uniform


def holding(sampler, player_seed=0):
    parameters = Parameters({"x": 7}, np.random.default_rng(player_seed))
    parameters.update({"x": sampler} if sampler else {})
    return parameters


def test_the_default_holds_until_it_is_set():
    assert holding(None).draw("x", 2).tolist() == [7, 7]


@pytest.mark.parametrize(
    ("sampler", "mean", "deviation"),
    [
        (Uniform(min_value=2, max_value=8), 5, 6 / 12**0.5),
        (Uniform(min_value=3, max_value=3), 3, 0),
        (Gaussian(mean=-1, st_dev=2), -1, 2),
    ],
)
def test_every_read_is_a_new_draw(sampler, mean, deviation):
    values = holding(sampler).draw("x", 20_000)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.05)


def test_ranges_are_chosen_in_proportion_to_their_width():
    values = holding(MultiRangeUniform(intervals=((0, 1), (10, 13)))).draw("x", 20_000)
    counts, _ = np.histogram(values, [0, 1, 10, 11, 13])
    assert counts / 20_000 == pytest.approx([0.25, 0, 0.25, 0.5], abs=0.01)


def test_sending_a_seeded_sampler_again_restarts_it():
    parameters = holding(Uniform(seed=4))
    first, second = parameters.draw("x", 1), parameters.draw("x", 1)
    parameters.update({"x": Uniform(seed=4)})
    assert second != first == parameters.draw("x", 1)


def test_only_an_unseeded_sampler_follows_the_player_seed():
    assert holding(Uniform(seed=4), 0).draw("x", 1) == holding(Uniform(seed=4), 1).draw("x", 1)
    assert holding(Uniform(), 0).draw("x", 1) != holding(Uniform(), 1).draw("x", 1)
