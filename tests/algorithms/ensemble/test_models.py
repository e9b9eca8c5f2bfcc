import keras
import numpy as np
import pytest

from tests.support.imagining import HYBRID, LINE, context_for, network_for, trajectory_of
from trainers.algorithms.ensemble.dataset import TransitionDataset
from trainers.algorithms.ensemble.models import DynamicsEnsemble, DynamicsOptimizer, EarlyStopping


def dataset_for(spec, capacity=10_000):
    return TransitionDataset(
        network_for(context_for(spec)), capacity, 0.2, np.random.default_rng(0)
    )


def test_a_stored_step_has_the_games_actions_and_only_terminal_endings():
    dataset = dataset_for(HYBRID)
    played = {
        "continuous": np.float32([[1.5], [-9]]),
        "discrete": np.int32([[1], [0]]),
        "masks": np.array([[True, True], [True, False]]),
        "rewards": np.float32([1, 2]),
        "group_rewards": np.float32([0, 10]),
    }
    dataset.add(
        [
            trajectory_of([5, 6, 7], spec=HYBRID, **played),
            trajectory_of([7, 8], spec=HYBRID, ending="interrupted"),
            trajectory_of([0, 1], spec=HYBRID, ending="terminal", episode=1),
        ]
    )
    steps = dataset.steps
    np.testing.assert_equal(steps.states[:2], [[5, 1, 1], [6, 1, 0]])
    np.testing.assert_equal(steps.next_states[:, 0], [6, 7, 8, 1])
    np.testing.assert_allclose(steps.actions[:2], [[0.5, 0, 1], [-1, 1, 0]])
    np.testing.assert_equal(steps.rewards, [1, 12, 0, 0])
    np.testing.assert_equal(steps.ended, [False, False, False, True])
    np.testing.assert_equal(steps.first, [True, False, False, True])


def test_the_dataset_holds_out_whole_trajectories_and_keeps_the_newest():
    dataset = dataset_for(LINE, capacity=200)
    for first in range(0, 60, 10):
        dataset.add([trajectory_of([n] * 6, episode=n) for n in range(first, first + 10)])
    held, used = (
        set(dataset.starts(held_out=part, of_episodes=False)[:, 0]) for part in (True, False)
    )
    assert held | used == set(range(20, 60))
    assert not held & used
    assert 6 <= len(held) <= 10
    assert len(dataset.starts(held_out=False, of_episodes=True)) == len(used)


def test_each_network_stops_by_itself_and_goes_back_to_its_own_best():
    weights = keras.Variable(np.zeros(3), dtype="float32")
    stopping = EarlyStopping([weights], np.array([1.0, 1.0, 1.0]), patience=2)
    history = [[0.5, 0.9, 2], [0.6, 0.8, np.nan], [0.7, 0.7, 0.1], [0.1, 0.9, 0.1], [0.1, 0.9, 0.1]]
    for step, losses in enumerate(history, 1):
        assert stopping.running
        weights.assign(np.full(3, step))
        stopping.record(np.array(losses), steps=1)
    assert not stopping.running
    stopping.restore()
    np.testing.assert_equal(weights.numpy(), [1, 3, 0])
    np.testing.assert_equal(stopping.losses, [0.5, 0.7, 1])


def drift(rng, episode):
    """Move by a third of the action, paid the position. Past 1 ends; below 0 masks choice 1."""
    pushes = rng.uniform(-1, 1, (10, 1)).astype(np.float32)
    seen = rng.uniform(-1, 1) + np.append(0, pushes.cumsum() / 3)
    ended = bool((seen > 1).any())
    steps = int((seen > 1).argmax()) if ended else len(pushes)
    rewards = np.float32(seen[:steps])
    rewards[-1] = -5 if ended else rewards[-1]
    return trajectory_of(
        seen[: steps + 1],
        spec=HYBRID,
        ending="terminal" if ended else "interrupted",
        episode=episode,
        continuous=pushes[:steps],
        masks=np.stack([np.ones(steps, bool), seen[:steps] >= 0], 1),
        rewards=rewards,
    )


@pytest.fixture(scope="module")
def fitted():
    rng, dataset = np.random.default_rng(0), dataset_for(HYBRID)
    dataset.add([drift(rng, episode) for episode in range(200)])
    settings = context_for(HYBRID, num_models=3, model_hidden_units=32).settings.ensemble
    models = DynamicsEnsemble(3, 3, 2, settings, rng)
    optimizer = DynamicsOptimizer(models, settings, rng, use_xla=True)
    return models, optimizer, dataset.steps, optimizer.fit(dataset.steps, lambda: False)


def predict(models, position, push):
    inputs = [position, 1, position >= 0], [push, 1, 0]
    prediction = models.predict(*(np.tile(np.float32(each), (3, 1, 1)) for each in inputs))
    return [each.numpy()[:, 0] for each in prediction]


def test_the_models_learn_the_change_the_masks_the_reward_and_the_ending(fitted):
    models, _, _, fit = fitted
    assert (fit.losses < 0.4 * fit.no_change_loss).all()
    assert len(set(fit.losses)) == 3
    states, rewards, endings = predict(models, 0.1, -0.3)
    np.testing.assert_allclose(states[:, 0], -0.2, atol=0.03)
    np.testing.assert_equal(states[:, 1:], [[1, 0]] * 3)
    np.testing.assert_allclose(rewards, 0.1, atol=0.1)
    assert (endings < 0.01).all()  # although most episodes met their time limit
    _, rewards, endings = predict(models, 0.95, 0.3)
    assert (endings > 0.9).all()
    np.testing.assert_allclose(rewards, -5, atol=0.6)


def test_a_number_that_ended_episodes_by_leaving_its_bounds_is_learned_to_do_so(fitted):
    models, _, _, _ = fitted
    assert 0.98 < models.scales.ceiling.numpy()[0] <= 1
    position, *masks = models.weights["ensemble/models/edges/dense_0/kernel"].numpy()[..., 0].T
    assert position.min() > np.max(masks)


def test_predictions_stay_within_the_range_seen(fitted):
    models, _, steps, _ = fitted
    np.testing.assert_equal(predict(models, 50, 9)[0][:, 0], steps.next_states[:, 0].max())


def test_a_stop_ends_a_fit_after_the_stack_in_progress(fitted):
    models, optimizer, steps, _ = fitted
    before, answers = models.state_dict(), iter([False, True])
    optimizer.restart()
    assert optimizer.fit(steps, lambda: next(answers)).steps == 50
    models.load_state_dict(before)
