import math

import numpy as np
import pytest
import tensorflow as tf

from trainers.algorithms.sac.losses import (
    CriticEstimates,
    PolicySample,
    action_weights,
    expected_q,
    sac_losses,
    sample_policy,
)
from trainers.networks.actions import MASK_PENALTY, ActionDistribution

LN2, LN3 = math.log(2), math.log(3)


def floats(*rows):
    return tf.constant(rows, tf.float32)


def test_squashing_takes_its_log_jacobian_from_the_entropy():
    gaussian = ActionDistribution(floats([0, LN2 - 2]), floats([0, LN2]))
    sample = sample_policy(gaussian, floats([0, 1]))  # samples 0 and ln 2, where tanh is 0 and 0.6
    np.testing.assert_allclose(sample.continuous, [[0, 0.6]], atol=1e-6)
    # 0.9189 + ln 1, and 0.9189 + 1/2 + ln 2 + ln(1 - 0.36)
    np.testing.assert_allclose(sample.entropies, [[0.9189 + 1.6658]], atol=1e-4)
    assert (sample.target_entropies, sample.weights, sample.entropy_weights) == (-2, 1, 1)


def test_a_saturated_action_has_a_finite_entropy():
    sample = sample_policy(ActionDistribution(floats([50]), floats([-20])), floats([0]))
    np.testing.assert_allclose(sample.entropies, [[0.9189 - 20 + 2 * LN2 - 100]], atol=1e-3)


def test_branches_share_the_value_and_aim_for_what_their_masks_allow():
    branches = floats([LN3, 0, -MASK_PENALTY, -MASK_PENALTY, 5]), (3, 2)
    sample = sample_policy(ActionDistribution(floats([0]), floats([0]), *branches), floats([0]))
    np.testing.assert_allclose(sample.weights, [[3 / 8, 1 / 8, 0, 0, 1 / 2]], atol=1e-6)
    np.testing.assert_allclose(sample.entropies, [[0.5623, 0, 0.9189]], atol=1e-4)
    np.testing.assert_allclose(sample.target_entropies, [[0.2 * LN2, 0, -1]], atol=1e-6)
    np.testing.assert_allclose(sample.entropy_weights, [0.5, 0.5, 1])


def test_an_unlikely_choice_is_not_taken_for_a_masked_one():
    logits = floats([1e12, -1e12, -MASK_PENALTY], [-MASK_PENALTY] * 3)
    sample = sample_policy(ActionDistribution(None, None, logits, (3,)), tf.zeros([2, 0]))
    np.testing.assert_allclose(sample.target_entropies, [[0.2 * LN2], [0.2 * LN3]], atol=1e-6)


def test_a_stored_actions_q_value_is_the_mean_over_its_branches():
    outputs = floats([[1, 2, 3, 10, 20], [0, 0, 4, 2, 0]])
    weights = action_weights(tf.constant([[2, 0]]), (3, 2))
    np.testing.assert_allclose(expected_q(outputs, weights), [[6.5, 3]])


def test_losses_match_those_worked_out_by_hand_and_ignore_padding():
    junk = [99, -99]
    estimates = CriticEstimates(
        q_values=[floats([1, 2], junk), floats([3, 0], junk)],
        policy_q_values=[floats([4, 1], junk), floats([2, 5], junk)],
        values=floats([1, 4], junk),
        q_targets=floats([2, 4], [0, 0]),
    )
    sample = PolicySample(None, None, floats([1, 2], junk), floats([0.5, -1], junk), floats(0.5, 1))
    logs = tf.Variable([LN2, -LN2])  # a bonus of 2 * 0.5 * 1 + 0.5 * 1 * 2 = 2
    with tf.GradientTape() as tape:
        losses = sac_losses(estimates, sample, logs, loss_mask=floats(1, 0))
        total = sum(losses)
    assert float(losses.policy) == pytest.approx(-(6 + 3) / 2)
    assert float(losses.q1) == pytest.approx(0.5 * (1 + 4) / 2)
    assert float(losses.q2) == pytest.approx(0.5 * (1 + 16) / 2)
    assert float(losses.value) == pytest.approx(0.5 * (9 + 1) / 2)  # against 2 + 2 and 1 + 2
    # More entropy than the target lowers a coefficient, and no other loss moves it.
    np.testing.assert_allclose(tape.gradient(total, logs), [0.5 / 2, 3 / 2])
