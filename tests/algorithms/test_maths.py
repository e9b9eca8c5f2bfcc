import keras
import numpy as np
import pytest

from trainers.algorithms.optimize import Adam
from trainers.algorithms.ppo.losses import PPOTargets, ppo_losses, rollback_loss
from trainers.algorithms.ppo.trainer import scheduled_values
from trainers.algorithms.returns import discounted_sums, explained_variance, generalized_advantages
from trainers.networks.actions import ActionDistribution
from trainers.settings.behavior import PPOHyperparameters


def test_sums_stop_at_the_end_of_each_trajectory():
    last = np.array([0, 0, 1, 0, 1], bool)
    sums = discounted_sums(np.array([1, 2, 4, 8, 16]), 0.5, last)
    np.testing.assert_allclose(sums, [3, 4, 4, 16, 16])


def test_sums_match_a_plain_loop():
    rng = np.random.default_rng(0)
    values, last = rng.normal(size=1000), rng.random(1000) < 0.01
    last[-1] = True
    expected, future = np.empty(1000), 0.0
    for t in reversed(range(1000)):
        expected[t] = future = values[t] + 0.99 * future * (not last[t])
    np.testing.assert_allclose(discounted_sums(values, 0.99, last), expected)


@pytest.mark.parametrize(("lambd", "expected"), [(0, [1, 4]), (0.5, [2, 4]), (1, [3, 4])])
def test_advantages_run_from_one_step_errors_to_whole_returns(lambd, expected):
    rewards, values, next_values = np.array([[1, 2], [1, 2], [2, 8]], float)
    last = np.array([False, True])  # errors: 1 + 2/2 - 1 = 1 and 2 + 8/2 - 2 = 4
    found = generalized_advantages(rewards, values, next_values, last, 0.5, lambd)
    np.testing.assert_allclose(found, expected)


def test_explained_variance():
    returns = np.array([0.0, 2.0])
    found = [explained_variance(values, returns) for values in (returns, returns / 2, 0 * returns)]
    assert found == [1, 0.75, 0]


def losses(ratios, advantages, errors, real):
    ratios, advantages, errors, real = map(np.float32, (ratios, advantages, errors, real))
    targets = PPOTargets(0 * ratios, advantages[:, None], 0 * errors[:, None], real)
    return np.array(ppo_losses(np.log(ratios), 2 + 0 * errors, errors[:, None, None], targets, 0.2))


def test_each_component_is_clipped_by_itself():
    found = losses([[1.5, 1.0], [0.5, 1.5]], advantages=[1, -2], errors=[1, 3], real=[1, 1])
    policy = -np.mean([1.2, 1.0, -2 * 0.8, -2 * 1.5])
    kl = (2 * (0.5 - np.log(1.5)) + (-0.5 - np.log(0.5))) / 2
    np.testing.assert_allclose(found, [policy, 5, 2, kl, 0.75, 0], rtol=1e-6)


@pytest.mark.parametrize(("epsilon", "expected"), [(0.5, np.log(2) / 4), (1.0, 0), (2.0, 0)])
def test_only_a_fall_beyond_twice_the_clip_range_is_an_overshoot(epsilon, expected):
    ratios = np.float32([[0.125, 0.25], [0.5, 9], [1e-30, 1]])  # the last row is padding
    targets = PPOTargets(0 * ratios, None, None, np.float32([1, 1, 0]))
    assert rollback_loss(np.log(ratios), targets, epsilon).numpy() == pytest.approx(
        expected, abs=1e-6
    )


def test_padding_changes_no_loss():
    padded = losses([[1.1], [1e38]], advantages=[1, -50], errors=[1, 70], real=[1, 0])
    np.testing.assert_array_equal(padded, losses([[1.1]], [1], [1], [1]))


def test_entropy_is_the_gaussians_mean_plus_the_branches_sum():
    logits = np.float32([[0, 0, 0, 0, 0, -1e8]])
    distribution = ActionDistribution(np.float32([[0, 0]]), np.float32([0, 1]), logits, (2, 4))
    gaussian = 0.5 * np.log(2 * np.pi * np.e) + 0.5
    np.testing.assert_allclose(distribution.entropy(), [gaussian + np.log(6)], rtol=1e-6)
    found = distribution.log_probs(np.float32([[1, 0]]), np.int32([[1, 2]]))
    expected = [-0.5 - 0.9189385, -1 - 0.9189385, -np.log(2), -np.log(3)]
    np.testing.assert_allclose(found, [expected], rtol=1e-6)


def test_linear_schedules_end_at_their_floors():
    settings = PPOHyperparameters(learning_rate=1e-3, epsilon=0.3, beta_schedule="constant")
    assert scheduled_values(settings, 0.5) == pytest.approx((5e-4, 5e-3, 0.2))
    assert scheduled_values(settings, 1.5) == pytest.approx((1e-10, 5e-3, 0.1))


def test_adams_first_steps():
    variable = keras.Variable([1.0, 1.0])
    adam = Adam({"w": variable})
    adam.apply([np.float32([5, -0.1])], 0.1)
    np.testing.assert_allclose(variable.numpy(), [0.9, 1.1], rtol=1e-4)
    adam.apply([np.float32([0, -0.1])], 0.1)
    second = 0.1 * (0.9 / 1.9) / np.sqrt(0.999 / 1.999)
    np.testing.assert_allclose(variable.numpy(), [0.9 - second, 1.2], rtol=1e-4)
