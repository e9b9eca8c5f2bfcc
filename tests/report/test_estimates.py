import numpy as np
import pytest

from tests.support.experiments import make_run
from trainers.report.curves import load_curves, pooled_percentiles
from trainers.report.estimates import (
    Estimate,
    Line,
    across_seeds,
    estimate,
    smoothed,
    welch_difference,
)
from trainers.report.html import time_axis, value_axis


def test_the_interval_is_students_over_seeds():
    assert estimate([1.0, 2.0, 3.0]) == pytest.approx((2, 4.3027 / 3**0.5), abs=1e-3)
    assert estimate([5.0]) == (5, None)


def test_a_lead_has_welchs_interval():
    # Equal variances give 4 degrees of freedom; against a constant, 2.
    assert welch_difference([4, 5, 6], [1, 2, 3]) == pytest.approx(
        (3, 2.7764 * (2 / 3) ** 0.5), abs=1e-3
    )
    assert welch_difference([4, 5, 6], [1, 1, 1]) == pytest.approx((4, 4.3027 / 3**0.5), abs=1e-3)
    assert welch_difference([2, 2], [1, 1]) == (1, 0)
    assert welch_difference([4, 5, 6], [1]) == (4, None)


def test_an_estimate_shows_no_digits_finer_than_its_margin():
    assert Estimate(27.412, 2.723).formatted() == ["27.4", "2.7"]
    assert Estimate(1234.5, 310.2).formatted() == ["1,234", "310"]
    assert Estimate(0.5, None).formatted() == ["0.500"]


def test_smoothing_reduces_noise_and_does_not_shift_a_trend():
    x = np.arange(1.0, 601)
    line = smoothed(x, x + np.resize([50, -50], 600), np.ones(600))
    np.testing.assert_allclose(line.y, line.x, atol=6)


def test_seeds_are_averaged_only_where_all_have_data():
    short, long = Line(np.array([0, 10]), np.ones(2)), Line(np.array([2, 50]), np.full(2, 3.0))
    mean, band = across_seeds([short, long])
    assert (mean.x[0], mean.x[-1], set(mean.y)) == (2, 10, {2})
    np.testing.assert_allclose(band.high, 2 + 12.706, atol=1e-3)
    assert across_seeds([short]) is None


def test_percentiles_are_pooled_and_not_averaged():
    runs = [make_run(f"a{seed}", [reward], seed=seed) for seed, reward in enumerate((0, 0, 90))]
    spread = pooled_percentiles(load_curves(*runs))
    assert spread[50].y == pytest.approx([0.5], abs=0.03)  # three quarters up the two low runs
    assert spread[95].y == pytest.approx([90.7], abs=0.03)


def test_a_spike_does_not_flatten_the_axis_but_a_late_rise_is_kept():
    x, spiked, late = np.arange(1.0, 201), np.linspace(0, 1, 200), np.linspace(0, 1, 200)
    spiked[90], late[-6:] = -1e6, np.arange(1, 7) * 100
    axis = value_axis([smoothed(x, spiked, np.ones(200))])
    assert -3 < axis.low < 0 and 1 < axis.high < 2
    risen = smoothed(x, late, np.ones(200))
    assert value_axis([risen]).high > risen.y.max() > 100


@pytest.mark.parametrize("height", [0, -3, 1e-9, 1e30])
def test_a_flat_line_gets_an_axis(height):
    axis = value_axis([Line(np.arange(3), np.full(3, float(height)))])
    assert axis.place(height) == 50
    assert len({tick.label for tick in axis.ticks}) >= 2


def test_time_is_labeled_in_a_suitable_unit():
    assert [tick.label for tick in time_axis(4 * 3600).ticks] == ["0 h", "1 h", "2 h", "3 h", "4 h"]
