"""SAC under `hyperparameters: auto`: its targets, what it learns, and what it keeps."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from tests.algorithms.sac.test_replay_buffer import SPEC, contents, counting, filled
from tests.support.imagining import trajectory_of
from tests.support.quizzes import (
    AGENTS,
    Quiz,
    auto_sac_settings,
    auto_settings,
    echo,
    learned_score,
    says,
    signs,
)
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.sac import auto
from trainers.algorithms.sac.distributional import (
    ATOMS,
    choice_values,
    logits_for_actions,
    mean_return,
    project,
)
from trainers.algorithms.sac.replay_buffer import PREFIX, ReplayBuffer
from trainers.algorithms.sac.scaling import ReturnScale
from trainers.errors import BrainyardError
from trainers.events import BrainStarted, Updated
from trainers.settings.auto import Circumstances
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec, RunPosition
from trainers.training.plan import plan_behavior

SOLVED = 0.9
SENSORS = (ObservationSpec((1,)),)


def train(settings, game):
    events = []
    run = api.train(settings, env=game, callbacks=[lambda event, _: events.append(event)])
    (started,) = (event for event in events if isinstance(event, BrainStarted))
    updates = [event for event in events if isinstance(event, Updated)]
    return started, updates, run.checkpoint().brains["Quiz"].arrays


def test_n_step_returns_stop_at_a_terminal_step_and_where_the_data_ends():
    rewards = np.tile(np.float32([1, 2, 4, 8])[:, None], (3, 1, 1))
    discounts = np.full_like(rewards, 0.5)
    discounts[1, 1] = 0
    valid = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]], bool)
    sums, carried = auto.n_step_returns(rewards, discounts, valid, 3)
    assert (sums.ravel().tolist(), carried.ravel().tolist()) == ([3, 2, 2], [0.125, 0, 0.25])


def largest_return(*batches, gamma=0.99):
    """Each batch is a list of (episode, rewards, ending)."""
    signals = SimpleNamespace(
        names=["extrinsic"], gammas=np.array([gamma]), ignore_done=np.array([False])
    )
    scale = ReturnScale(signals)
    for pieces in batches:
        trajectories = [
            trajectory_of(
                [0, *rewards], episode=episode, ending=ending, rewards=np.float32(rewards)
            )
            for episode, rewards, ending in pieces
        ]
        batch = RolloutBatch(trajectories, 1)
        scale.update(batch, batch.rewards[:, None])
    return scale.largest.item()


def test_a_return_is_summed_over_its_episodes_pieces():
    first, second = [(0, [4, 4], "horizon"), (1, [3], "terminal")], [(0, [4], "terminal")]
    assert largest_return(first, second, gamma=0.5) == 4 + 2 + 1


def test_an_interrupted_episode_goes_on_like_the_average_step():
    assert largest_return([(0, [1] * 10, "interrupted")]) == pytest.approx(1 / (1 - 0.99))
    wins = [(episode, [0] * 9 + [1], "terminal") for episode in range(10)]
    # 11 is earned in 102 steps, which end 10 times in a terminal step and else by the discount.
    average = 11 / (10 + 92 * 0.01)
    assert largest_return([*wins, (10, [0, 1], "interrupted")]) == pytest.approx(
        1 + 0.99**2 * average
    )


@pytest.mark.parametrize(("first", "kept"), [(-1e6, 1), (500, 500)])
def test_only_a_vast_return_that_does_not_recur_is_forgotten(first, kept):
    later = [(episode, [1], "terminal") for episode in range(1, 300)]
    assert largest_return([(0, [first], "terminal")], later) == kept


@pytest.mark.parametrize(
    ("actions", "is_smooth", "values"),
    [
        (ActionSpec(2), False, [1, 2]),  # the lower critic's
        (ActionSpec(2), True, [2, 4]),  # their mean
        (ActionSpec(2, (3,)), False, [2, 4]),
    ],
)
def test_critics_are_pessimistic_only_about_continuous_actions_with_falls_or_sparse_rewards(
    actions, is_smooth, values
):
    first, second = np.float32([1, 6]), np.float32([3, 2])
    weight = auto.first_critics_weight(first, second, auto.choose_pessimism(actions, is_smooth))
    assert (weight * first + (1 - weight) * second).numpy().tolist() == values


@pytest.mark.parametrize(
    ("rewards", "remaining", "share"), [([0, 0, 0, 1], 1, 1), ([0] * 4, 0.5, 0.5), (range(4), 1, 0)]
)
def test_noise_persists_where_rewards_are_sparse_until_the_run_anneals(rewards, remaining, share):
    settings = BehaviorSettings.model_validate({"trainer_type": "sac", "hyperparameters": "auto"})
    spec = BehaviorSpec(SENSORS, ActionSpec(1))
    settings, rng = plan_behavior("A", settings, Circumstances(spec))[0], np.random.default_rng(0)
    context = TrainerContext("A", spec, settings, rng, position=lambda: RunPosition(remaining))
    trainer = auto.AutoSACTrainer(context)
    trainer.update([trajectory_of(range(5), spec=spec, rewards=np.float32(rewards))], 4)
    assert trainer.network.exploration.persistence == share * auto.NOISE_PERSISTENCE


def test_projection_keeps_the_mean_until_it_leaves_the_atoms():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(len(ATOMS)), (3, 1))
    rewards, discounts = np.float32([[0.33], [-1.07], [20]]), np.float32([[0.9], [0], [0.9]])
    moved = project(np.float32(probabilities), rewards, discounts).numpy()
    np.testing.assert_allclose(moved.sum(2), 1, atol=1e-5)
    wanted = np.minimum(rewards + discounts * (probabilities @ ATOMS), ATOMS[-1])
    np.testing.assert_allclose(moved @ ATOMS, wanted, atol=1e-4)


def test_a_choice_is_valued_with_the_other_branches_as_they_were_chosen():
    outputs = tf.constant(np.random.default_rng(0).normal(size=(1, 1, 6, len(ATOMS))), tf.float32)
    values = choice_values(outputs, tf.constant([[0.0, 1, 0, 1, 0]]), (3, 2))[0, 0]
    for column, chosen in {0: [1, 0, 0, 1, 0], 1: [0, 1, 0, 1, 0], 4: [0, 1, 0, 0, 1]}.items():
        wanted = mean_return(logits_for_actions(outputs, np.float32([chosen])))
        assert values[column].numpy() == pytest.approx(wanted.numpy().item(), abs=1e-5)


def test_only_the_newest_steps_are_sampled_within_a_window():
    buffer = filled(12, *(counting(episode, 3) for episode in range(1, 6)))
    buffer.window = 4
    assert (
        contents(buffer)
        == contents(filled(12, counting(5, 3)))
        != contents(filled(12, counting(4, 3)))
    )


def test_a_checkpoint_holds_the_newest_steps_that_fit():
    buffer, restored = ReplayBuffer("A", SPEC, 1, 12, saved_bytes=160), filled(12)
    for episode in range(1, 6):
        buffer.add(counting(episode, 3))
    saved = buffer.state_dict()
    assert sum(each.nbytes for name, each in saved.items() if name != f"{PREFIX}counts") <= 160
    restored.load_state_dict(saved)
    assert contents(restored) == contents(filled(12, counting(5, 3)))


@pytest.mark.parametrize("shape", [(6, 6, 1), (3, 2)], ids=["camera", "entities"])
def test_a_sensor_that_needs_an_encoder_is_learned_from(tmp_path, shape):
    def pose(rng):
        sign = signs(rng)
        seen = np.float32(0.5 + 0.4 * sign).reshape(-1, *[1] * len(shape)) * np.ones(shape, "f")
        return [[seen]], lambda actions: says(actions, sign)

    sensor = ObservationSpec(shape)
    game = partial(Quiz, BehaviorSpec((sensor,), ActionSpec(0, (2,))), pose)
    assert learned_score(auto_sac_settings(tmp_path), game) > 0.85


@pytest.mark.parametrize(("interrupted", "value"), [(True, 2.0), (False, 1.0)])
def test_values_are_in_the_rewards_unit_with_no_entropy_bonus(tmp_path, interrupted, value):
    def pose(rng):
        return [[signs(rng, 1)]], lambda _: rng.normal(1000, 100, AGENTS)

    signals = {"extrinsic": {"gamma": 0.5}}
    settings = auto_sac_settings(tmp_path, hyper={"tau": 0.1}, reward_signals=signals)
    game = Quiz(BehaviorSpec(SENSORS, ActionSpec(1)), pose, interrupted=interrupted)
    _, updates, _ = train(settings, game)
    assert updates[-1].scalars["Policy/Extrinsic Value"] == pytest.approx(1000 * value, rel=0.05)


def test_a_seed_repeats_and_a_resume_learns_at_once_from_the_saved_steps(tmp_path, caplog):
    *_, first = train(auto_sac_settings(tmp_path / "a", max_steps=1600), echo())
    *_, second = train(auto_sac_settings(tmp_path / "b", max_steps=1600), echo())
    np.testing.assert_equal(second, first)
    assert first["adam/steps"] == (1600 - 1000) * 16 // 128

    # The ratio holds with a new batch size, and a new signal costs no weights.
    changes = {"hyper": {"batch_size": 64}, "reward_signals": {"extrinsic": {}, "rnd": {}}}
    again = auto_sac_settings(tmp_path / "a", max_steps=1920, run={"resume": True}, **changes)
    *_, resumed = train(again, echo())
    assert resumed["adam/steps"] == first["adam/steps"] + (1920 - 1600) * 16 // 64
    assert "starts afresh" not in caplog.text

    classic = {"hyperparameters": {}, "run": {"resume": True}}
    with pytest.raises(BrainyardError, match="critic"):
        api.train(auto_sac_settings(tmp_path / "a", **classic), env=echo())


def test_trainer_type_auto_trains_with_its_choice_and_records_why(tmp_path):
    def pose(rng):
        sign = signs(rng, 1)
        return [[sign]], lambda actions: 1 - np.square(actions.continuous - 0.7 * sign)[:, 0]

    game = partial(Quiz, BehaviorSpec(SENSORS, ActionSpec(1)), pose)
    small = {"trainer_type": "auto", "network_settings": {"hidden_units": 32}}
    settings = auto_settings(tmp_path, max_steps=3000, **small)
    assert learned_score(settings, game) > SOLVED
    state = api.load_run(tmp_path / "ppo").checkpoint().brains["Quiz"]
    assert state.values["network"]["trainer_type"] == "sac"
    assert "continuous actions" in state.values["auto"]["reason"]

    started, *_ = train(auto_settings(tmp_path, run={"resume": True}, **small), game())
    assert (started.step, started.settings.trainer_type) == (3000, "sac")
