import numpy as np
import pytest

from trainers.networks.layers import LayerBuilder
from trainers.networks.normalizer import Normalizer
from trainers.specs import ObservationSpec


def column(values):
    return np.float32(values)[:, None]


def having_seen(*batches):
    normalizer = Normalizer(LayerBuilder(np.random.default_rng(0)), [ObservationSpec((1,))], True)
    for batch in batches:
        normalizer.update({0: column(batch)})
    return normalizer


def normalized(normalizer, values):
    return normalizer([column(values)])[0].numpy()[:, 0]


@pytest.mark.parametrize("cue", [(0, 1), (0, 1e-4), (0, 1e-12), (1800, 1801), (-1e12, 1e12)])
def test_a_cue_is_the_same_in_any_unit(cue):
    normalizer = having_seen([cue[0]] * 100, [cue[1]] * 100)
    np.testing.assert_allclose(normalized(normalizer, cue), [-1, 1], rtol=1e-5)


@pytest.mark.parametrize("constant", [0, 0.1, 1800])
def test_a_constant_that_changes_is_ignored_until_it_has_a_scale_and_is_then_clipped(constant):
    normalizer = having_seen(*[[constant] * 999] * 100)
    changed = [constant, constant + 1, -1e15]
    np.testing.assert_allclose(normalized(normalizer, changed), 0, atol=1e-12)
    normalizer.update({0: column([constant + 1])})
    np.testing.assert_allclose(normalized(normalizer, changed), [0, 5, -5], atol=0.05)


def test_a_rounding_error_is_not_magnified():
    off = np.nextafter(np.float32(0.5), 1)
    assert 0 < normalized(having_seen([0.5] * 999, [off]), [off]) <= 1


def test_stored_moments_are_applied_as_they_are():
    normalizer = having_seen()
    normalizer.set_moments({0: np.array([[1e8], [4096], [2.0**-26]])})
    np.testing.assert_allclose(normalized(normalizer, [4096 + 2**-11]), 4)
