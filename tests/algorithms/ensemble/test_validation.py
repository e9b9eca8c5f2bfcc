import numpy as np
import pytest
import tensorflow as tf

from tests.support.imagining import LINE, context_for, network_for, simulator_for, trajectory_of
from trainers.algorithms.ensemble.dataset import TransitionDataset
from trainers.algorithms.ensemble.exploration import ParameterNoise
from trainers.algorithms.ensemble.models import DynamicsEnsemble
from trainers.algorithms.ensemble.validation import ModelValidation, Vote, overestimates
from trainers.networks.transfer import LOG_SIGMA
from trainers.policies.snapshot import Snapshot


def vote_on(*scores, share=0.7, patience=2):
    return Vote(iter(np.array(scores, float)).__next__, share, patience)


@pytest.mark.parametrize(
    ("scores", "passes"),
    [
        ([1, 1, 1, 1, -99], True),
        ([99, 99, 99, -1, -1], False),  # a better mean is no agreement
        ([1, 1, 1, 0, 0], False),
        ([1, 1, 1, np.nan, np.nan], False),
    ],
)
def test_a_policy_passes_if_enough_models_find_it_better(scores, passes):
    assert vote_on([0] * 5, scores).passes() == passes


def test_exactly_the_share_is_enough():
    assert vote_on([0] * 10, [1] * 7 + [0] * 3).passes()


def test_a_vote_compares_with_the_best_policy_and_a_win_renews_patience():
    vote, results = vote_on([0], [-1], [5], [3], [4]), []
    while vote.has_patience:
        results.append(vote.passes())
    assert results == [False, True, False, False]


@pytest.mark.parametrize(
    ("best", "score", "passes"),
    [(6.33, 6.34, False), (6.33, 6.36, True), (-6.34, -6.33, False), (-6.36, -6.33, True)],
)
def test_a_gain_as_small_as_the_models_errors_wins_no_vote(best, score, passes):
    assert vote_on([best], [score]).passes() == passes


def test_with_no_share_needed_nothing_is_scored():
    assert vote_on(share=0).passes()


def test_noise_follows_each_weights_last_change_and_spares_the_original():
    def snapshot(moved, log_sigma):
        arrays = {"actor/a": np.full(4000, moved), "actor/b": [7], "normalizer/mean": [moved]}
        arrays[LOG_SIGMA] = [log_sigma, 0]
        return Snapshot(0, b"", {name: np.float32(array) for name, array in arrays.items()})

    settings = context_for(LINE, parameter_noise=0.5, action_noise=0.1).settings
    explore = ParameterNoise(settings, np.random.default_rng(0))
    assert (explore(snapshot(1, -9)).arrays["actor/a"] == 1).all()
    clean = snapshot(5, -9)
    noisy = explore(clean).arrays
    np.testing.assert_allclose([noisy["actor/a"].mean(), noisy["actor/a"].std()], [5, 2], atol=0.1)
    assert (noisy["actor/b"], noisy["normalizer/mean"]) == (7, 5)
    np.testing.assert_allclose(np.exp(noisy[LOG_SIGMA]), [0.3, 1], rtol=1e-6)
    np.testing.assert_equal(clean.arrays, snapshot(5, -9).arrays)


def test_only_a_large_and_steady_gap_is_an_overestimate():
    real = np.full(8, -10.0)
    assert overestimates(real + 5, real)
    assert not overestimates(real + 1, real)
    assert not overestimates(real - 5, real)
    assert not overestimates(real + np.array([40, 0, 0, 0, 0, 0, 0, 0]), real)


def test_returns_are_compared_over_the_newest_policys_steps_and_a_lasting_gap_warns(caplog):
    context = context_for(LINE, num_models=2, vote_length=20)
    simulator = simulator_for(context, lambda s, _: (s, s[..., 0], tf.zeros_like(s[..., 0])))
    validation, versions = ModelValidation(context, None, simulator), np.int32([0, 1, 1, 1])
    honest = trajectory_of([9, 2, 2, 2, 2], versions=versions, rewards=np.float32([9, 2, 2, 2]))
    assert validation.returns([honest, trajectory_of([5, 5])]) == {
        "Predicted Return": 6,
        "Real Return": 6,
    }
    fallen = honest._replace(ending="terminal")
    for trajectory in (fallen, fallen, honest, fallen, fallen):
        validation.returns([trajectory])
    assert not caplog.messages
    assert validation.returns([fallen])["Predicted Return"] == 2 * 19
    assert "exploiting the models" in caplog.text


def test_errors_add_up_over_a_trajectory_and_disagreement_is_between_models():
    context = context_for(LINE, num_models=2)
    dataset = TransitionDataset(network_for(context), 100, 0.5, context.rng)
    dataset.add([trajectory_of([0.5, 0.5, 0.5]), trajectory_of([-90.5, 90.5])])
    steps = dataset.steps._replace(held_out=np.array([True, False, False]))
    models = DynamicsEnsemble(1, 1, 0, context.settings.ensemble, context.rng)
    models.rescale(steps)
    *_, kernel, bias = models.branches[0]
    kernel.assign(np.zeros(kernel.shape))
    bias.assign(np.float32([[[1, 0, 0]], [[7, 0, 0]]]) / models.scales.change.numpy())
    # After two steps, they are 2 and 14 off.
    errors = ModelValidation(context, models, None).errors(steps)
    expected = np.array([10, 6]) / steps.states.std()
    np.testing.assert_allclose(list(errors.values()), expected, rtol=1e-4)
