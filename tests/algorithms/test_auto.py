"""PPO under `hyperparameters: auto`: what it learns, and what its result does not depend on."""

import itertools
import time
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests.support.quizzes import (
    AGENTS,
    Quiz,
    auto_settings,
    echo,
    learned_score,
    says,
    signs,
)
from trainers import api
from trainers.algorithms.ppo import rules
from trainers.algorithms.ppo.auto import AutoPPOTrainer
from trainers.algorithms.ppo.scaling import PopArt
from trainers.events import BrainStarted, Updated
from trainers.networks.actor_critic import ValueHeads
from trainers.networks.layers import LayerBuilder
from trainers.networks.transfer import LOG_SIGMA
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SOLVED, CHANCE = 0.9, 0.6
HYBRID = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2,)))


def hybrid(seed=0, reward=1.0, unit=1.0, **options):
    def pose(rng):
        sign = signs(rng)
        seen = np.float32(unit * (3 + sign))[:, None]
        return [[seen]], lambda a: reward * says(a, sign) * (a.continuous[:, 0] * sign > 0)

    return Quiz(HYBRID, pose, seed=seed, **options)


def train(settings, game):
    events = []
    api.train(settings, env=game, callbacks=[lambda event, _: events.append(event)])
    (started,) = (event for event in events if isinstance(event, BrainStarted))
    return started, [event for event in events if isinstance(event, Updated)]


def weights(settings):
    start = settings.checkpoint_settings
    return api.load_run(f"{start.results_dir}/{start.run_id}").checkpoint().brains["Quiz"].arrays


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_a_choice_is_learned_from_what_is_seen(tmp_path, trainer):
    """The task's blind control is in `tests/test_learning.py`."""
    assert learned_score(auto_settings(tmp_path, trainer_type=trainer), echo) > SOLVED


def test_observations_that_never_vary_give_finite_updates(tmp_path):
    _, updates = train(auto_settings(tmp_path, max_steps=1100), echo(blind=True))
    assert len(updates) == 3 and all(
        np.isfinite([*each.scalars.values()]).all() for each in updates
    )


@pytest.mark.parametrize(("reward", "unit"), [(1e-5, 1e5), (1e5, 1e-5)])
def test_the_units_of_rewards_and_observations_do_not_matter(tmp_path, reward, unit):
    game = partial(hybrid, reward=reward, unit=unit)
    assert learned_score(auto_settings(tmp_path), game) / reward > SOLVED


def test_a_faint_mark_on_a_bright_camera_is_learned_only_if_it_is_normalized(tmp_path):
    def game(seed):
        def pose(rng):
            sign, seen = signs(rng), np.full((AGENTS, 20, 20, 1), 230, np.uint8)
            seen[sign > 0, 8:12, 8:12] += 6
            return [[seen]], lambda actions: says(actions, sign)

        camera = ObservationSpec((20, 20, 1), dtype="uint8")
        return Quiz(BehaviorSpec((camera,), ActionSpec(0, (2,))), pose, seed=seed)

    assert learned_score(auto_settings(tmp_path / "a"), game) > SOLVED
    raw = auto_settings(tmp_path / "b", network_settings={"normalize": False})
    assert learned_score(raw, game) < CHANCE


def test_a_cue_is_remembered_only_with_memory(tmp_path):
    def pose(rng):
        cue = signs(rng, 1)
        return [[cue], [0 * cue], [0 * cue], [0 * cue]], lambda actions: says(actions, cue[:, 0])

    game = partial(Quiz, BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (2,))), pose)
    settings = partial(auto_settings, max_steps=10_000)
    memory = {"memory": {"sequence_length": 4, "memory_size": 16}}
    assert learned_score(settings(tmp_path / "a", network_settings=memory), game) > SOLVED
    assert learned_score(settings(tmp_path / "b"), game) < CHANCE


@pytest.mark.usefixtures("with_xla")
def test_a_seed_repeats_however_long_updates_take(tmp_path, monkeypatch):
    first, second = auto_settings(tmp_path / "a"), auto_settings(tmp_path / "b")
    started, updates = train(first, hybrid())
    assert started.settings.threaded
    assert 1 <= updates[2].scalars["Policy/Lag"] < 2  # some steps were open a buffer earlier

    update = AutoPPOTrainer.update
    monkeypatch.setattr(AutoPPOTrainer, "update", lambda *a: time.sleep(0.2) or update(*a))
    train(second, hybrid())
    np.testing.assert_equal(weights(second), weights(first))


def test_learning_does_not_depend_on_max_steps_until_it_anneals(tmp_path):
    _, short = train(auto_settings(tmp_path / "a", max_steps=2100), hybrid())
    _, long = train(auto_settings(tmp_path / "b", max_steps=4200), hybrid())
    assert [each.scalars for each in short[:3]] == [each.scalars for each in long[:3]]


def test_a_resume_keeps_all_that_was_chosen_or_adapted_though_the_agents_multiply(
    tmp_path, monkeypatch
):
    states, adapt = [], rules.adapt

    def noted(state, seen):
        states.extend([state, (result := adapt(state, seen))[0]])
        return result

    monkeypatch.setattr(rules, "adapt", noted)
    started, _ = train(auto_settings(tmp_path, max_steps=1500), hybrid())
    last, many = len(states) - 1, {"env_settings": {"num_envs": 50}}
    resumed = auto_settings(tmp_path, max_steps=2000, run={"resume": True}, top=many)
    again, updates = train(resumed, hybrid())
    assert states[last + 1] == states[last] != rules.State()
    assert updates[0].step > 1500

    afresh, _ = train(auto_settings(tmp_path / "b", max_steps=1, top=many), hybrid())
    assert again.settings.ppo == started.settings.ppo != afresh.settings.ppo


def test_a_habit_is_left_once_the_reward_is_mended(tmp_path):
    def game(seed):
        posed = itertools.count(0 if seed == 0 else 10**6)

        def pose(rng):
            seen, wanted = signs(rng, 1), -1 if next(posed) * AGENTS < 15_000 else 1
            return [[seen]], lambda actions: says(actions, wanted * seen[:, 0])

        return Quiz(echo().spec, pose, seed=seed)

    assert learned_score(auto_settings(tmp_path, max_steps=25_000), game) > SOLVED


def test_curiosity_has_the_same_effect_in_any_unit_of_reward(tmp_path):
    def policy(reward, strength):
        signals = {"extrinsic": {}, "curiosity": {"strength": strength}}
        settings = auto_settings(
            tmp_path / f"{reward} {strength}", max_steps=1500, reward_signals=signals
        )
        train(settings, hybrid(reward=reward))
        return weights(settings)["actor/head/branch_0/kernel"]

    usual = policy(1, 5)
    assert np.abs(policy(1e-4, 5) - usual).max() < np.abs(policy(1, 1e-4) - usual).max() / 10


@pytest.mark.parametrize("is_solved", [True, False])
def test_the_normalizer_does_not_follow_a_drift_once_nothing_fails(tmp_path, is_solved):
    steps = itertools.count(step=AGENTS)

    def pose(rng):
        step = next(steps)
        seen = signs(rng, 1) + 2 * (step > 2000)
        fails = (step < 200 or not is_solved) & (rng.random(AGENTS) < 0.1)
        return [[np.float32(seen)]], lambda _: ~fails

    settings = auto_settings(tmp_path)
    train(settings, Quiz(echo().spec, pose))
    _, mean, _ = weights(settings)["normalizer/sensor_0/moments"]
    assert mean == pytest.approx(0 if is_solved else 1, abs=0.2)


def test_a_given_rate_and_lambda_are_not_adapted(tmp_path, monkeypatch):
    monkeypatch.setattr(rules, "_judge_critic", lambda state, _: state._replace(unobserved=1))
    given = {"auto": True, "learning_rate": 0.05, "lambd": 0.9}
    _, updates = train(auto_settings(tmp_path, hyperparameters=given), hybrid())
    assert max(each.scalars["Policy/Approximate KL"] for each in updates) > 0.1
    assert {each.scalars["Policy/Learning Rate"] for each in updates[:-1]} == {0.05}
    assert {each.scalars["Policy/Lambda"] for each in updates} == {0.9}


def test_an_update_ends_before_it_has_moved_the_policy_too_far(tmp_path):
    def largest_move(folder, **given):
        given |= {"auto": True, "learning_rate": 0.03}
        _, updates = train(auto_settings(folder, hyperparameters=given), hybrid())
        return max(each.scalars["Policy/Approximate KL"] for each in updates)

    assert largest_move(tmp_path / "a") < largest_move(tmp_path / "b", target_kl=1e9) / 3


def test_values_weigh_less_in_an_image_encoder_that_the_policy_shares(tmp_path, monkeypatch):
    def critic_gradient(folder):
        spec = BehaviorSpec((ObservationSpec((20, 20, 1)),), ActionSpec(0, (2,)))
        game = Quiz(spec, lambda rng: ([[signs(rng, 20, 20, 1)]], lambda _: signs(rng)))
        still = {"auto": True, "learning_rate": 1e-12, "critic_learning_rate": 1e-12}
        settings = auto_settings(
            folder, max_steps=500, hyperparameters=still | {"max_grad_norm": 1e9}
        )
        train(settings, game)
        return weights(settings)["adam/m/critic/value/kernel"]

    lighter = critic_gradient(tmp_path / "a")
    monkeypatch.setattr("trainers.algorithms.ppo.auto.SHARED_ENCODER_CRITIC_WEIGHT", 1)
    np.testing.assert_allclose(10 * lighter, critic_gradient(tmp_path / "b"), rtol=1e-3, atol=1e-7)


def test_a_gaussian_is_not_learned_below_its_floor_and_is_then_annealed(tmp_path, monkeypatch):
    def last_deviation(folder):
        spec = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))
        game = Quiz(spec, lambda rng: ([[signs(rng, 1)]], lambda a: -abs(a.continuous[:, 0])))
        given = {"auto": True, "learning_rate": 0.01}
        train(settings := auto_settings(folder, hyperparameters=given), game)
        return np.exp(weights(settings)[LOG_SIGMA][0]) / 1.8

    assert last_deviation(tmp_path / "a") < 0.15  # one shot needs precision
    monkeypatch.setattr(rules, "SHORT_EPISODE", 0)
    assert last_deviation(tmp_path / "b") == pytest.approx(0.6 * 0.5, rel=0.2)


def test_the_policy_comes_to_rest_once_there_is_nothing_left_to_gain(tmp_path):
    def late_movement(folder, **given):
        game = Quiz(HYBRID, lambda rng: ([[signs(rng, 1)]], lambda _: np.ones(AGENTS)))
        settings = auto_settings(folder, max_steps=10_000, hyperparameters={"auto": True} | given)
        late, tags = train(settings, game)[1][-5:], ("Approximate KL", "Learning Rate")
        return np.array([np.mean([u.scalars[f"Policy/{tag}"] for u in late]) for tag in tags])

    given = late_movement(tmp_path / "a", learning_rate=5e-4, beta=0.01)
    np.testing.assert_array_less(late_movement(tmp_path / "b"), given / [10, 2])


def test_small_advantages_make_small_steps_once_large_costs_are_gone(tmp_path, monkeypatch):
    def late_movement(folder):
        posed = itertools.count()

        def pose(rng):
            cost = 100 if next(posed) * AGENTS < 1500 else 0
            return [[signs(rng, 1)]], lambda _: rng.normal(-cost, 0.1, AGENTS)

        updates = train(auto_settings(folder, max_steps=14_000), Quiz(HYBRID, pose))[1]
        return np.mean([update.scalars["Policy/Approximate KL"] for update in updates[-5:]])

    faded = late_movement(tmp_path / "a")
    monkeypatch.setattr("trainers.algorithms.ppo.rules.SHRINKAGE_SHARE", 0)
    assert faded < late_movement(tmp_path / "b") / 5


@pytest.mark.parametrize(("interrupted", "value"), [(True, 2.0), (False, 1.0)])
def test_values_are_in_the_rewards_unit_and_a_given_gamma_is_kept(tmp_path, interrupted, value):
    def pose(rng):
        return [[signs(rng, 1)]], lambda _: rng.normal(1000, 100, AGENTS)

    signals = {"extrinsic": {"gamma": 0.5}}
    settings = auto_settings(tmp_path, max_steps=8000, reward_signals=signals)
    _, updates = train(settings, Quiz(HYBRID, pose, interrupted=interrupted))
    assert updates[-2].values.mean() == pytest.approx(1000 * value, rel=0.03)


def test_popart_keeps_the_critics_values_when_its_moments_change():
    rng = np.random.default_rng(0)
    heads = ValueHeads(LayerBuilder(rng), 3, ["extrinsic", "curiosity"])
    popart, features = PopArt(heads, 2), tf.constant(rng.normal(size=(5, 3)), tf.float32)
    popart.update(rng.normal([1, 0], [2, 1e-3], (100, 2)))
    heads.rescale(np.ones(2), np.ones(2))
    before = popart.denormalize(heads(features).numpy())
    popart.update(rng.normal([50, 1], [9, 1], (100, 2)))
    np.testing.assert_allclose(popart.denormalize(heads(features).numpy()), before, atol=1e-4)
    np.testing.assert_allclose(popart.normalize(popart.denormalize(before)), before, atol=1e-9)
