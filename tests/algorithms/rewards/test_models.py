"""Curiosity and RND on their own, on transitions that the tests make."""

import math

import numpy as np
import pytest

from tests.support.batches import random_observations
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import Transitions
from trainers.algorithms.rewards import learned
from trainers.algorithms.rewards.curiosity import Curiosity, forward_errors, inverse_errors
from trainers.algorithms.rewards.rnd import RND
from trainers.errors import SettingsError
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

HYBRID = ActionSpec(2, (3, 2))
PLAIN = BehaviorSpec((ObservationSpec((3,)),), HYBRID)
SENSORS = (
    ObservationSpec((3,)),
    ObservationSpec((0,)),
    ObservationSpec((2,), is_goal=True),
    ObservationSpec((4, 2)),
    ObservationSpec((20, 22, 3), dtype="uint8"),
)
FORWARD, INVERSE = Curiosity.tags
both = pytest.mark.parametrize("kind", [Curiosity, RND])


def make(kind, spec=PLAIN, *, seed=0, squashed=False, network=None, **signal):
    shape = {"hidden_units": 16, "num_layers": 1} | (network or {})
    signal = {"strength": 1e-3, "learning_rate": 3e-3, "network_settings": shape} | signal
    settings = BehaviorSettings.model_validate({"reward_signals": {kind.name: signal}})
    rng = np.random.default_rng(seed)
    policy = PolicyNetwork(spec, NetworkSettings(hidden_units=1), rng, squashed=squashed)
    return kind(TrainerContext("A", spec, settings, rng, use_xla=False), policy)


def random_transitions(spec=PLAIN, count=64, *, seed=0):
    """Random observations and actions. Step i goes from row i to row count + i."""
    rng, steps = np.random.default_rng(seed), np.arange(count)
    return Transitions(
        random_observations(spec, 2 * count, rng),
        steps,
        count + steps,
        rng.normal(size=(count, spec.actions.continuous)).astype(np.float32),
        rng.integers(spec.actions.branches, size=(count, len(spec.actions.branches)), dtype="i4"),
        np.zeros(count, bool),
        np.zeros(count, np.float32),
    )


def random_batches(steps, count=64, size=32):
    return np.random.default_rng(0).integers(count, size=(steps, size))


def test_curiositys_errors_are_those_worked_out_by_hand():
    assert forward_errors([[1.0, 2.0]], np.float32([[4, 6]])).numpy() == [12.5]  # (9 + 16) / 2
    guessed = np.float32([[0.5, 0, 0, 0, 0, math.log(3)]])
    taken = np.float32([[2.5, 0, 1, 0, 0, 1]])
    expected = 2**2 - math.log(1 / 3) - math.log(3 / 4)
    assert inverse_errors(guessed, taken, ActionSpec(1, (3, 2))).numpy() == pytest.approx(expected)


def test_curiosity_pays_nothing_until_it_has_learned_and_then_at_most_its_cap():
    model, steps = make(Curiosity, strength=0.25, learning_rate=0), random_transitions()
    assert not model.rewards(steps).any()
    metrics = model.learn(steps, np.arange(64)[None])
    rewards = model.rewards(steps)
    assert 0 < rewards.min() < rewards.max() == 4
    assert metrics[FORWARD] > rewards.mean()  # the loss has no cap
    total, (forward, inverse) = model.loss(model.gather(steps, np.arange(64)))
    assert total.numpy() == pytest.approx(10 * (0.2 * forward.numpy() + 0.8 * inverse.numpy()))


@pytest.mark.parametrize("actions", [ActionSpec(2), ActionSpec(0, (3, 2)), HYBRID])
def test_curiosity_learns_what_actions_do_and_pays_more_when_they_do_not(actions):
    spec = BehaviorSpec((ObservationSpec((4,)),), actions)
    model, steps = make(Curiosity, spec), random_transitions(spec, 1024)
    (table,), effects = steps.observations, np.hstack([steps.continuous, steps.discrete])
    table[1024:] = 0.2 * table[:1024]
    table[1024:, : effects.shape[1]] += effects
    first = model.learn(steps, random_batches(1, 512))
    model.learn(steps, random_batches(300, 512))
    assert model.learn(steps, random_batches(10, 512))[INVERSE] < first[INVERSE] / 10
    mismatched = steps._replace(next_rows=np.roll(steps.next_rows, 1))
    assert model.rewards(mismatched)[512:].mean() > 5 * model.rewards(steps)[512:].mean()


def test_curiosity_sees_a_squashed_policys_actions_as_the_game_does():
    plain, squashed, steps = make(Curiosity), make(Curiosity, squashed=True), random_transitions()
    plain.load_state_dict(squashed.state_dict())
    played = steps._replace(continuous=np.tanh(steps.continuous))
    assert squashed.learn(steps, random_batches(1)) == pytest.approx(
        plain.learn(played, random_batches(1)), 1e-5
    )


def test_rnd_pays_the_summed_squared_error_against_a_network_that_stays_fixed():
    model, steps = make(RND), random_transitions()
    before = model.state_dict()

    def features(name):
        layer = f"rnd/{name}/dense_0"
        summed = steps.observations[0][:64] @ before[f"{layer}/from_sensor_0/kernel"]
        return summed / (1 + np.exp(-summed))

    expected = np.square(features("predictor") - features("target")).sum(1)
    np.testing.assert_allclose(model.rewards(steps), expected, rtol=1e-4)
    metrics = model.learn(steps, np.arange(64)[None])
    assert metrics == {"Losses/RND Loss": pytest.approx(expected.mean(), 1e-4)}
    for name, array in model.state_dict().items():
        assert np.array_equal(array, before[name]) == name.startswith("rnd/target/")


def test_rnd_pays_less_only_for_the_rows_that_it_was_given():
    spec = BehaviorSpec((ObservationSpec((8,)),), HYBRID)
    model = make(RND, spec, learning_rate=1e-2)
    steps = random_transitions(spec, 8)._replace(
        observations=[np.eye(8, dtype="f4")], rows=np.arange(8)[::-1]
    )
    model.learn(steps, random_batches(200, 4))
    rewards = model.rewards(steps)
    assert rewards[:4].max() < rewards[4:].min() / 100


@both
def test_every_kind_of_sensor_counts_and_the_state_carries_to_another_model(kind, caplog):
    spec = BehaviorSpec(SENSORS, HYBRID)
    network = {"normalize": True, "memory": {"memory_size": 8}}
    model, other = (make(kind, spec, seed=seed, network=network) for seed in (0, 1))
    assert f"the {kind.name} reward signal ignores network_settings.memory" in caplog.text
    steps = random_transitions(spec)
    model.learn(steps, random_batches(2))
    rewards = model.rewards(steps)
    for index in (0, 2, 3, 4):
        tables = [t[::-1] if i == index else t for i, t in enumerate(steps.observations)]
        assert not np.allclose(model.rewards(steps._replace(observations=tables)), rewards)

    assert all(name.startswith(f"{kind.name}/") for name in model.state_dict())
    other.load_state_dict(model.state_dict())
    np.testing.assert_array_equal(other.rewards(steps), rewards)
    np.testing.assert_equal(other.state_dict(), model.state_dict())


@both
def test_normalize_makes_the_inputs_scale_matter_little(kind):
    steps = random_transitions()
    far = steps._replace(observations=[1000 + 50 * steps.observations[0]])
    models = [make(kind, network={"normalize": on}, strength=1e-9) for on in (True, True, False)]
    rewards = []
    for model, seen in zip(models, (steps, far, far), strict=True):
        model.learn(seen, np.arange(64)[None])
        rewards.append(model.rewards(seen).mean())
    assert rewards[1] == pytest.approx(rewards[0], rel=0.05)
    assert rewards[2] > 1000 * rewards[0]


def test_rnd_pays_at_once_for_the_first_change_of_an_input():
    model = make(RND, network={"normalize": True})
    table = np.full((128, 3), 0.1, np.float32)
    steps = random_transitions()._replace(observations=[table])
    model.learn(steps, random_batches(2))
    before = model.state_dict()
    model.rewards(steps)
    np.testing.assert_equal(model.state_dict(), before)
    table[0, 1] += 1e-4
    rewards = model.rewards(steps)
    assert rewards[0] > 100 * rewards[1:].max()


def test_curiosity_sees_an_input_that_changes_only_as_an_episode_ends():
    model, steps = make(Curiosity, network={"normalize": True}, strength=1e-9), random_transitions()
    (table,) = steps.observations
    table[:64, 0] = 0
    model.learn(steps, random_batches(2))
    hidden = steps._replace(observations=[table * np.float32([0, 1, 1])])
    assert not np.allclose(model.rewards(steps), model.rewards(hidden))


def test_rnds_first_rewards_are_already_normalized():
    far = random_transitions()._replace(observations=[1000 + random_transitions().observations[0]])
    assert make(RND, network={"normalize": True}).rewards(far).mean() < 100


@both
def test_blocks_and_stacks_change_no_result_and_are_traced_once(kind, monkeypatch):
    whole, split, steps = make(kind), make(kind), random_transitions()
    metrics, rewards = whole.learn(steps, random_batches(7)), whole.rewards(steps)
    monkeypatch.setattr(learned, "SUPERVISED_CAPACITY", 3)
    monkeypatch.setattr("trainers.algorithms.evaluator.BLOCK_STEPS", 10)
    assert split.learn(steps, random_batches(7)) == pytest.approx(metrics, 1e-5)
    np.testing.assert_allclose(split.rewards(steps), rewards, rtol=1e-4)
    assert split.state_dict()[f"{kind.name}/adam/steps"] == 7
    assert split._optimizer._loop.experimental_get_tracing_count() == 1


def test_an_image_too_small_for_the_signals_encoder_is_blamed_on_the_signal():
    spec = BehaviorSpec((ObservationSpec((9, 8, 2)),), HYBRID)
    policy = PolicyNetwork(spec, NetworkSettings(vis_encode_type="match3"), np.random.default_rng())
    settings = BehaviorSettings.model_validate({"reward_signals": {"rnd": {}}})
    with pytest.raises(SettingsError, match=r"reward_signals\.rnd.*simple"):
        RND(TrainerContext("A", spec, settings, np.random.default_rng(0)), policy)
