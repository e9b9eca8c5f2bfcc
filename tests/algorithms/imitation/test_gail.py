import math
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests.support.batches import random_observations
from tests.support.experts import Track, aim, marksman, record
from tests.support.quizzes import AGENTS, Quiz, learned_score, quiz_settings
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.imitation.demonstrations import demonstrations
from trainers.algorithms.rewards import gail
from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SOLVED, CHANCE = 0.9, 0.6


def only_gail(folder, demo_path, **options):
    signal = {"demo_path": demo_path, "gamma": 0.9, "encoding_size": 32, "learning_rate": 3e-3}
    return quiz_settings(folder, max_steps=16_000, reward_signals={"gail": signal | options})


def test_the_maths_is_worked_out_by_hand():
    half, three_quarters = 0.0, math.log(3)
    rewards = gail.imitation_reward(tf.constant([half, three_quarters, 1e9]))
    np.testing.assert_allclose(rewards, np.log([2, 4, 1e7]), rtol=1e-6)
    loss = gail.discriminator_loss(tf.constant([half]), tf.constant([three_quarters]))
    assert float(loss) == pytest.approx(math.log(2) + math.log(4 / 3))
    gradients = [tf.constant([[3.0], [0.0]]), tf.constant([[[4.0, 0.0]], [[0.0, 1.0]]])]
    assert float(gail.gradient_penalty(gradients)) == pytest.approx(((5 - 1) ** 2 + 0) / 2)
    divergence = gail.bottleneck_kl(tf.constant([[2.0, 0.0]]), tf.constant([0.0, math.log(2)]))
    assert float(divergence) == pytest.approx(2 + (4 - 1) / 2 - math.log(2))


def test_an_image_has_one_norm_for_all_its_pixels():
    gradients = [tf.fill((1, 2, 3, 6), 0.5)]  # a norm of 3
    assert float(gail.gradient_penalty(gradients)) == pytest.approx((3 - 1) ** 2)


def test_a_normalized_discriminators_penalty_does_not_depend_on_units(tmp_path):
    def penalty(unit, normalize):
        spec, rng = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1)), np.random.default_rng(0)
        seen = unit * rng.standard_normal((AGENTS, 2), np.float32)
        game = Quiz(spec, lambda _: ([[seen]], lambda _: np.ones(AGENTS)))
        folder = tmp_path / f"{unit}-{normalize}"
        demos = record(game, lambda _: (np.ones((AGENTS, 1)), None), folder, steps=2)
        signal = {"demo_path": demos, "network_settings": {"normalize": normalize}}
        context = TrainerContext(
            "Quiz", spec, BehaviorSettings(reward_signals={"gail": signal}), rng
        )
        model = gail.GAIL(context, PolicyNetwork(spec, context.settings.network_settings, rng))
        steps, batches = demonstrations(context, demos).transitions(), np.arange(AGENTS)[None]
        model.update_normalizer(steps, batches)
        minibatch = tf.nest.map_structure(
            lambda stack: tf.constant(stack[0]), model.minibatches(steps, batches)
        )
        return float(model.loss(minibatch)[1][gail.TAGS.index("Policy/GAIL Grad Mag Loss")])

    assert penalty(1000, True) == pytest.approx(penalty(1, True), rel=1e-4)
    assert penalty(1000, False) != pytest.approx(penalty(1, False), rel=1e-2)


def test_states_alone_teach_a_walk_that_a_random_walkers_do_not(tmp_path):
    rng = np.random.default_rng(0)
    players = {
        "expert": lambda decisions: (None, decisions.observations[0][:, 1:] > 0),
        "random": lambda _: (None, rng.integers(2, size=(AGENTS, 1))),
    }
    scores = {}
    for name, player in players.items():
        demos = record(Track(seed=5), player, tmp_path / f"{name}-demos", steps=51)
        scores[name] = learned_score(only_gail(tmp_path / name, demos), Track)
    assert scores["expert"] > SOLVED
    assert scores["random"] < CHANCE


def test_an_aim_that_no_state_shows_is_learned_only_with_actions(tmp_path):
    """Means are scored, as GAIL is slow to shrink the noise. Unscaled, one would be 0.4 off."""
    game = partial(aim, tolerance=0.3)

    def score_of_means(folder):
        settings = quiz_settings(folder, network={"deterministic": True})
        return api.evaluate(settings, episodes=640, env=game(seed=1))["Quiz"].mean

    demos = record(game(seed=5), marksman(), tmp_path / "demos", steps=21)
    api.train(only_gail(tmp_path / "a", demos), env=game())
    assert score_of_means(tmp_path / "a") < CHANCE

    updates = []
    settings = only_gail(tmp_path / "b", demos, use_actions=True, use_vail=True)
    note = [lambda event, _: isinstance(event, Updated) and updates.append(event.scalars)]
    api.train(settings, env=game(), callbacks=note)
    assert score_of_means(tmp_path / "b") > SOLVED
    assert updates[-1].keys() >= {*gail.TAGS, *gail.VAIL_TAGS, "Policy/Gail Reward"}
    assert max(each["Policy/GAIL Beta"] for each in updates) > 0


def test_every_kind_of_sensor_is_told_apart_and_the_state_restored(tmp_path):
    image = ObservationSpec((20, 20, 3), dtype="uint8")
    sensors = ObservationSpec((2,)), ObservationSpec((0,)), ObservationSpec((3, 2)), image
    spec, rng = BehaviorSpec(sensors, ActionSpec(0, (2,))), np.random.default_rng(0)
    game = Quiz(
        spec, lambda _: ([random_observations(spec, AGENTS, rng)], lambda _: np.ones(AGENTS))
    )
    demos = record(game, lambda _: (None, np.ones((AGENTS, 1))), tmp_path, steps=2)
    shape = {"hidden_units": 16, "normalize": True}
    signal = {"demo_path": demos, "learning_rate": 1e-3, "network_settings": shape}
    context = TrainerContext("Quiz", spec, BehaviorSettings(reward_signals={"gail": signal}), rng)
    model = gail.GAIL(context, PolicyNetwork(spec, context.settings.network_settings, rng))
    expert = demonstrations(context, demos).transitions()
    policy = expert._replace(observations=[table // 4 + 3 for table in expert.observations])
    model.learn(policy, rng.integers(AGENTS, size=(40, 16)))
    saved, earned = model.state_dict(), model.rewards(policy)
    assert model.rewards(expert).mean() > 2 * earned.mean()
    model.learn(policy, rng.integers(AGENTS, size=(1, 16)))
    model.load_state_dict(saved)
    np.testing.assert_array_equal(model.rewards(policy), earned)


@pytest.mark.parametrize(("scaled", "reach"), [(True, 1), (False, 5)])
def test_an_action_beyond_the_policys_reach_does_not_give_the_expert_away(tmp_path, scaled, reach):
    demos = record(aim(), lambda _: (np.full((AGENTS, 1), 5), np.ones((AGENTS, 1))), tmp_path, 2)
    settings = BehaviorSettings(
        network_settings={"scale_actions": scaled},
        reward_signals={"gail": {"demo_path": demos, "use_actions": True}},
    )
    spec, rng = aim().spec, np.random.default_rng(0)
    context = TrainerContext("Quiz", spec, settings, rng)
    model = gail.GAIL(context, PolicyNetwork(spec, settings.network_settings, rng))
    shown = model.minibatches(demonstrations(context, demos).transitions(), np.zeros((1, 4), int))
    assert shown.expert.continuous.ravel().tolist() == [reach] * 4
