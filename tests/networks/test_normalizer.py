import numpy as np
import pytest

from trainers.networks.layers import LayerBuilder
from trainers.networks.normalizer import Normalizer
from trainers.networks.policy_network import PolicyNetwork
from trainers.networks.transfer import transfer, with_raw_moments
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


def column(values):
    return np.float32(values)[:, None]


def blank(*shape):
    return Normalizer(LayerBuilder(np.random.default_rng(0)), [ObservationSpec(shape)], True)


def having_seen(*batches):
    normalizer = blank(1)
    for batch in batches:
        normalizer.update({0: column(batch)})
    return normalizer


def normalized(normalizer, values):
    return normalizer([column(values)])[0].numpy()[:, 0]


@pytest.mark.parametrize("cue", [(0, 1), (0, 1e-4), (0, 1e-12), (1800, 1801), (-1e12, 1e12)])
def test_a_cue_is_the_same_in_any_unit(cue):
    normalizer = having_seen([cue[0]] * 100, [cue[1]] * 100)
    np.testing.assert_allclose(normalized(normalizer, cue), [-1, 1], rtol=1e-5)


@pytest.mark.parametrize("constant", [-1, 0.1, 1800])
def test_a_constant_that_changes_is_ignored_until_it_has_a_scale_and_is_then_clipped(constant):
    normalizer = having_seen(*[[constant] * 999] * 100)
    changed = [constant, constant + 1, -1e15]
    np.testing.assert_allclose(normalized(normalizer, changed), 0, atol=1e-12)
    normalizer.update({0: column([constant + 1])})
    np.testing.assert_allclose(normalized(normalizer, changed), [0, 5, -5], atol=0.05)


def test_a_frozen_normalizer_measures_only_inputs_that_it_has_never_seen():
    normalizer = blank(1)
    normalizer.is_frozen = True
    for batch in [2, 4], [6, 8]:
        normalizer.update({0: column(batch)})
    assert normalizer.moments[0][1] == 3
    normalizer.is_frozen = False
    normalizer.update({0: column([6, 8])})
    assert normalizer.moments[0][1] == 5


def test_a_rounding_error_is_not_magnified():
    off = np.nextafter(np.float32(0.5), 1)
    assert 0 < normalized(having_seen([0.5] * 999, [off]), [off]) <= 1


def test_stored_moments_are_applied_as_they_are():
    normalizer = having_seen()
    normalizer.set_moments({0: np.array([[1e8], [4096], [2.0**-26]])})
    np.testing.assert_allclose(normalized(normalizer, [4096 + 2**-11]), 4)


def uniform(batches):
    """Batches of 256 values within ±1, whose deviation is 1 / √3."""
    return np.random.default_rng(0).uniform(-1, 1, (batches, 256))


FALL = -np.square(np.arange(200.0))
OUTLIERS = {
    "once": (np.s_[20, 0], 1e6),
    "in the first batch": (np.s_[0, 0], 1e6),
    "in every batch": (np.s_[:, ::20], -1e6),
    "a fall that fills most of the first batch": (np.s_[0, :200], FALL),
    "a fall in every tenth batch": (np.s_[5::10, :200], FALL),
    "a first lesson on a vast scale": (np.s_[:20], 1e4 * uniform(20)),
}


@pytest.mark.parametrize(("where", "odd"), OUTLIERS.values(), ids=OUTLIERS)
def test_outliers_leave_ordinary_values_their_scale(where, odd):
    batches = uniform(100)
    batches[where] = odd
    low, high = normalized(having_seen(*batches), [-1, 1])
    assert 2 < high - low < 4  # 2√3 with no outliers


def test_an_outlier_is_reported_by_its_index_and_ordinary_values_are_not():
    normalizer, values = blank(3), np.float32(np.random.default_rng(0).normal(500, 100, (256, 3)))
    assert normalizer.update({0: values}) == []
    values[7, 2] = 1e6
    (odd,) = normalizer.update({0: values})
    assert "1e+06 at index 2" in odd.description


@pytest.mark.parametrize(("scale", "shift"), [(1000, 0), (1, 1000)])
def test_a_lasting_change_is_followed(scale, shift):
    normalizer = having_seen(*uniform(200), *(shift + scale * uniform(60)))
    low, high = normalized(normalizer, [shift - scale, shift + scale])
    assert -5 < low < high < 5


def test_an_input_that_a_good_policy_keeps_still_keeps_its_scale():
    wide, still = 1000 * uniform(200), uniform(100)
    still[:, :16] *= 1000  # each episode's first steps
    assert 1 < normalized(having_seen(*wide, *still), [1000]) < 3


def test_a_large_input_that_is_mostly_at_rest_keeps_its_sizes_apart():
    forces = 1000 * np.abs(uniform(40)) * (np.arange(256) % 16 == 0)
    rest, soft, hard = normalized(having_seen(*forces), [0, 200, 600])
    assert rest + 1 < soft < hard - 1


@pytest.mark.parametrize(("usual", "rare", "gap"), [(0, 1, 2), (1, 0.5, -1), (0, 100, 5)])
def test_a_value_first_seen_late_stands_out_and_a_flag_is_not_magnified(usual, rare, gap):
    resting = [[usual] * 256] * 50
    normalizer = having_seen(*resting, [rare] + [usual] * 255, *resting)
    np.testing.assert_allclose(normalized(normalizer, [usual, rare]), [0, gap], atol=0.01)


def test_jitter_beside_ordinary_inputs_is_not_magnified_unless_a_stored_run_relies_on_it():
    values = np.float32(np.random.default_rng(0).normal(size=(256, 2)) * [1, 1e-6])
    new, stored = blank(2), blank(2)
    stored.set_moments({0: np.array([[1e6, 1e6], [0, 0], [1, 1e-12]])})
    (odd,) = new.update({0: values})
    assert "at index 1" in odd.description
    assert stored.update({0: values}) == []
    for normalizer, wanted in ((new, 0.004), (stored, 4)):
        (seen,) = normalizer([np.float32([[0, 4e-6]])])
        assert seen.numpy()[0, 1] == pytest.approx(wanted, rel=0.1)


def test_entities_are_scaled_down_and_only_padding_comes_out_as_zeros():
    entities, normalizer = np.zeros((256, 3, 2), np.float32), blank(3, 2)
    entities[:, 0] = 90, 0.5
    entities[0, 1] = 1e6, 0.5
    normalizer.update({0: entities})
    (seen,) = normalizer([np.float32([[[90, 0.5], [0.9, 0], [0.05, 0.05]]])])
    np.testing.assert_allclose(seen[0], [[1, 0.5], [0.01, 0], [0, 0]], rtol=1e-3)


def test_each_channel_of_an_image_is_standardized_but_tags_and_plain_ones_are_not_magnified():
    rng, normalizer = np.random.default_rng(0), blank(20, 20, 3)
    images = np.full((500, 20, 20, 3), 51, np.uint8)
    images[..., 0] = rng.choice([0, 102], images.shape[:3])
    images[..., 1] = 255 * (rng.random(images.shape[:3]) < 0.002)
    normalizer.update({0: images})
    (seen,) = normalizer([np.full((1, 20, 20, 3), 255, np.uint8)])
    np.testing.assert_allclose(seen[0, 7, 9], [0.8 / 0.2, 1 / 0.5, 0.8 / 0.1], rtol=0.02)


def test_a_black_batch_does_not_make_tags_of_a_cameras_channels():
    normalizer = blank(20, 20, 1)
    for grey in (128, 0):
        images = np.zeros((100, 20, 20, 1), np.uint8)
        images[:, 0, :4] = grey
        normalizer.update({0: images})
    assert normalizer.moments[0][2] == pytest.approx([0.01])


def test_only_a_reward_model_that_was_stored_keeps_its_images_raw():
    spec = BehaviorSpec((ObservationSpec((2,)), ObservationSpec((20, 20, 3))), ActionSpec(1))
    added = with_raw_moments({"gail/dense_0/bias": None}, spec).keys() - {"gail/dense_0/bias"}
    assert added == {"normalizer/sensor_1/moments", "gail/normalizer/sensor_1/moments"}


@pytest.mark.parametrize("transferred", [False, True])
@pytest.mark.parametrize("shape", [(3, 2), (20, 20, 3)], ids=["entities", "image"])
def test_a_sensor_that_was_stored_without_moments_stays_raw(shape, transferred):
    spec = BehaviorSpec((ObservationSpec(shape),), ActionSpec(0, (2,)))
    old, new = (
        PolicyNetwork(spec, NetworkSettings(normalize=normalize), np.random.default_rng(0))
        for normalize in (False, True)
    )
    arrays = old.state_dict()
    if transferred:
        arrays = transfer(arrays, spec, new.state_dict(), spec).arrays
    new.load_state_dict(arrays)
    values = np.float32(np.random.default_rng(0).uniform(1, 90, (256, *shape)))
    new.normalizer.update({0: values})
    np.testing.assert_array_equal(new.normalizer([values])[0], values)
