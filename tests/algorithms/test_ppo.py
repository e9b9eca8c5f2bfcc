import numpy as np
import pytest

from tests.support.batches import piece, played
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.build import build_trainer
from trainers.algorithms.evaluator import RolloutEvaluator
from trainers.algorithms.ppo.losses import PPOTargets
from trainers.algorithms.ppo.optimizer import PPOOptimizer
from trainers.algorithms.ppo.scaling import RewardNormalizer
from trainers.errors import GameError
from trainers.policies.snapshot import SnapshotPolicy
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

HYBRID = ActionSpec(2, (3, 1))
PLAIN = BehaviorSpec((ObservationSpec((3,)),), HYBRID)
SHAPES = [((3,), "float32"), ((0,), "float32"), ((4, 2), "float32"), ((20, 22, 3), "uint8")]
EVERYTHING = BehaviorSpec(tuple(ObservationSpec(s, dtype=dtype) for s, dtype in SHAPES), HYBRID)
FINITE = np.array([False])
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 8}}


def make(spec=PLAIN, network=None, threaded=False, signals=None, **hyperparameters):
    settings = BehaviorSettings.model_validate(
        {
            "hyperparameters": {"batch_size": 16, "buffer_size": 32} | hyperparameters,
            "network_settings": {"hidden_units": 16} | (network or {}),
            "threaded": threaded,
            "reward_signals": signals,
        }
    )
    return build_trainer(TrainerContext("A", spec, settings, np.random.default_rng(0)))


def collect(trainer, *sizes, seed=0):
    rng, spec = np.random.default_rng(seed), trainer.network.spec
    policy = SnapshotPolicy(trainer.snapshot, spec, rng)
    return [played(policy, spec, size, rng, episode=seed * 100 + i) for i, size in enumerate(sizes)]


def test_sequences_point_at_steps_and_repeat_the_last_as_padding():
    batch = RolloutBatch(collect(make(), 5, 2), 3)
    assert batch.steps.tolist() == [[0, 1, 2], [3, 4, 4], [5, 6, 6]]
    assert batch.loss_mask.sum(1).tolist() == [3, 2, 2]
    assert batch.rows.tolist() == [0, 1, 2, 3, 4, 6, 7]


@pytest.mark.parametrize(("spec", "network"), [(PLAIN, {}), (EVERYTHING, MEMORY)])
def test_replayed_log_probabilities_equal_those_collected(spec, network):
    trainer = make(spec, network | {"normalize": True}, learning_rate=1e-2)
    length = 4 if network else 1
    evaluator, old = RolloutEvaluator(trainer.network, length), collect(trainer, 9, 30)
    trainer.update(old, 0)
    new, old = RolloutBatch(collect(trainer, 7, 10, seed=1), length), RolloutBatch(old, length)
    np.testing.assert_allclose(evaluator.log_probs(new), new.log_probs, atol=2e-5)
    assert not np.allclose(evaluator.log_probs(old), old.log_probs, atol=1e-3)


def test_attention_goals_and_reward_models_learn_the_same_compiled_or_not(monkeypatch):
    sensors = ObservationSpec((3,)), ObservationSpec((4, 2)), ObservationSpec((2,), is_goal=True)
    signals = {name: {} for name in ("extrinsic", "curiosity", "rnd")}

    def losses(use_xla):
        monkeypatch.setattr("trainers.networks.device.XLA", use_xla)
        trainer = make(BehaviorSpec(sensors, HYBRID), signals=signals)
        scalars = trainer.update(collect(trainer, 9, 30), 0).scalars
        return {tag: value for tag, value in scalars.items() if tag.startswith("Losses/")}

    assert losses(True) == pytest.approx(losses(False), rel=1e-3)


def test_the_ratio_is_one_until_the_weights_move():
    trainer = make(network=MEMORY | {"normalize": True}, learning_rate=1e-12)
    report = trainer.update(collect(trainer, 9, 30, 1), 0)
    assert report.scalars["Policy/Approximate KL"] == pytest.approx(0, abs=1e-6)
    assert report.scalars["Policy/Clip Fraction"] == 0


def test_the_critics_memory_carries_across_cuts_and_updates():
    trainer = make(network=MEMORY)
    (whole,) = collect(trainer, 17)
    whole = whole._replace(ending="interrupted")
    expected = RolloutEvaluator(trainer.network, 17).evaluate_rollout(
        RolloutBatch([whole], 17), FINITE
    )
    cuts = [(0, 5, "horizon"), (5, 11, "horizon"), (11, 17, "interrupted")]
    first, second, third = (piece(whole, *cut) for cut in cuts)

    evaluator = RolloutEvaluator(trainer.network, 4)
    found = [
        evaluator.evaluate_rollout(RolloutBatch(each, 4), FINITE)
        for each in ([first, second], [third])
    ]
    for field in ("estimates", "next_values"):
        joined = np.concatenate([getattr(each, field) for each in found])
        np.testing.assert_allclose(joined, getattr(expected, field), atol=1e-6)
    forgetful = evaluator.evaluate_rollout(RolloutBatch([third], 4), FINITE)
    assert not np.allclose(forgetful.estimates, expected.estimates[11:], atol=1e-3)


@pytest.mark.parametrize("shared_critic", [False, True])
def test_one_pass_gives_the_values_and_log_probabilities_of_two(monkeypatch, shared_critic):
    monkeypatch.setattr("trainers.algorithms.evaluator.BLOCK_STEPS", 7)
    trainer = make(EVERYTHING, signals={"extrinsic": {}, "rnd": {}}, shared_critic=shared_critic)
    endings = zip(collect(trainer, 5, 1, 9), ("terminal", "interrupted", "horizon"), strict=True)
    batch = RolloutBatch([each._replace(ending=ending) for each, ending in endings], 1)
    evaluator, ignore_done = RolloutEvaluator(trainer.network, 1), np.array([False, True])
    critic, log_probs = evaluator.evaluate_with_policy(batch, ignore_done)
    for found, expected in zip(critic, evaluator.evaluate_rollout(batch, ignore_done), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
    np.testing.assert_allclose(log_probs, batch.log_probs, atol=2e-5)
    assert (critic.next_values[4] == 0).tolist() == [True, False]


def test_padding_counts_towards_a_full_buffer():
    trainer = make(network=MEMORY)
    *seven, eighth = collect(trainer, *[1] * 8)
    for trajectory in seven:
        trainer.add(trajectory)
    assert not trainer.ready
    trainer.add(eighth)
    assert trainer.ready
    assert len(trainer.take()) == 8
    assert not trainer.ready


@pytest.mark.usefixtures("with_xla")
def test_any_amount_of_data_uses_one_compiled_update(monkeypatch):
    traces = []
    differentiate = PPOOptimizer._differentiate
    monkeypatch.setattr(
        PPOOptimizer, "_differentiate", lambda *a: traces.append(1) or differentiate(*a)
    )
    trainer = make()
    before = trainer.network.state_dict()
    trainer.compile()
    np.testing.assert_equal(trainer.network.state_dict(), before)
    for size in (33, 50, 200):
        trainer.update(collect(trainer, size), 0)
    assert len(traces) == 1
    assert trainer.arrays["adam/steps"] == 3 * (2 + 3 + 12)


def test_the_normalizer_changes_only_with_a_snapshot():
    trainer, seen = make(network={"normalize": True}), {}
    for trajectory in collect(trainer, *[10] * 8):
        trainer.add(trajectory)
        if trainer.ready:
            trainer.update(trainer.take(), 0)
        mean = trainer.network.policy_variables["normalizer/sensor_0/mean"].numpy()
        np.testing.assert_array_equal(mean, trainer.snapshot.arrays["normalizer/sensor_0/mean"])
        np.testing.assert_array_equal(mean, seen.setdefault(trainer.snapshot.version, mean))
    assert len({mean.tobytes() for mean in seen.values()}) == len(seen) > 2


@pytest.mark.usefixtures("with_xla")
def test_an_update_that_gives_nan_is_rolled_back_and_five_stop_the_run(caplog):
    trainer = make(network={"normalize": True})
    (good,) = collect(trainer, 40)
    bad = good._replace(rewards=np.full(40, np.nan, np.float32))
    arrays, snapshot = trainer.arrays, trainer.snapshot
    assert trainer.update([bad], 0) is None
    assert "rolled back" in caplog.text
    assert trainer.snapshot is snapshot
    np.testing.assert_equal(
        trainer.network.state_dict(), {n: arrays[n] for n in trainer.network.state_dict()}
    )
    assert trainer.update([good], 0) is not None
    for _ in range(4):
        trainer.update([bad], 0)
    with pytest.raises(GameError, match="5th in a row"):
        trainer.update([bad], 0)


def test_loaded_arrays_learn_on_exactly_as_the_original_does():
    first, second = (make(batch_size=40, buffer_size=40, normalize_rewards=True) for _ in "ab")
    first.update(collect(first, 40), 0)
    second.load(first.arrays)
    data = collect(first, 40, seed=1)
    for trainer in (first, second):
        trainer.update(data, 0)
    for name, array in first.arrays.items():
        np.testing.assert_allclose(second.arrays[name], array, atol=1e-6, err_msg=name)


def updated(**hyperparameters):
    trainer = make(learning_rate=1e-2, **hyperparameters)
    (trajectory,) = collect(trainer, 160)
    return trainer, trainer.update([trajectory._replace(rewards=100 * trajectory.rewards)], 0)


def test_each_extra_option_does_what_it_says():
    def momentum(trainer):
        return np.sqrt(sum(np.square(a).sum() for n, a in trainer.arrays.items() if "adam/m/" in n))

    plain, report = updated()
    assert (plain.arrays["adam/steps"], momentum(plain) > 1, report.returns.std() > 50) == (
        30,
        1,
        1,
    )
    stopped, limited = updated(target_kl=1e-4, max_grad_norm=0.01, normalize_rewards=True)
    assert stopped.arrays["adam/steps"] < 5
    assert momentum(stopped) < 0.01 * 0.1 * 5 < limited.scalars["Policy/Gradient Norm"]
    assert limited.returns.std() < 2
    joint = updated(joint_ratio=True)[1]
    assert joint.scalars["Policy/Clip Fraction"] > report.scalars["Policy/Clip Fraction"]


@pytest.mark.parametrize("threaded", [False, True])
def test_a_threaded_update_weighs_stale_actions_and_centers_on_the_current_policy(
    monkeypatch, threaded
):
    trainer = make(threaded=threaded)
    (fresh,) = collect(trainer, 3)
    stale = fresh._replace(log_probs=fresh.log_probs - np.log(np.float32([[0.5], [1.5], [9]])))
    gathered = []
    monkeypatch.setattr(
        "trainers.algorithms.ppo.trainer.PPOTargets",
        lambda *fields: gathered.append(PPOTargets(*fields)) or gathered[-1],
    )
    report = trainer.update([stale], 0)
    anchor, weighted, *_ = gathered[0]
    weights = (
        weighted[:, 0] * report.advantages.std() / (report.advantages - report.advantages.mean())
    )
    np.testing.assert_allclose(anchor, (fresh if threaded else stale).log_probs, atol=1e-5)
    np.testing.assert_allclose(weights, [0.5, 1.5, 2] if threaded else 1, rtol=1e-4)


def test_only_a_threaded_update_keeps_momentum_from_carrying_an_action_far_past_the_clip():
    def deepest_fall(threaded):
        trainer = make(threaded=threaded, learning_rate=3e-2, num_epoch=10)
        batch = RolloutBatch(data := collect(trainer, 160), 1)
        trainer.update(data, 0)
        falls = batch.log_probs - RolloutEvaluator(trainer.network, 1).log_probs(batch)
        return np.quantile(falls, 0.99)

    assert deepest_fall(threaded=True) < deepest_fall(threaded=False) / 1.5


@pytest.mark.usefixtures("with_xla")
def test_target_kl_refuses_the_step_that_finds_it_passed():
    trainer = make(target_kl=0.01, learning_rate=1e-9)
    (fresh,) = collect(trainer, 32)
    before = trainer.arrays
    report = trainer.update([fresh._replace(log_probs=fresh.log_probs - 1)], 32)
    assert report.scalars["Policy/Approximate KL"] > 0.015
    learned = [name for name in before if not name.startswith(("returns", "reward_limiter/"))]
    for name in learned:
        np.testing.assert_array_equal(trainer.arrays[name], before[name], err_msg=name)
    trainer.update([fresh], 64)
    assert trainer.arrays["adam/steps"] == 3 * 2


def test_schedules_are_read_where_the_buffer_began_and_a_part_of_a_minibatch_counts_for_less():
    trainer = make(learning_rate=1e-3, beta=1e-2, epsilon=0.3)
    halfway = BehaviorSettings().max_steps // 2

    def rates(steps, start):
        scalars = trainer.update(collect(trainer, steps), start + steps).scalars
        return [scalars[f"Policy/{name}"] for name in ("Learning Rate", "Beta", "Epsilon")]

    assert rates(40, 0) == pytest.approx([1e-3, 1e-2, 0.3])
    assert rates(40, halfway) == pytest.approx([5e-4, 5.005e-3, 0.2])
    assert rates(4, 0) == pytest.approx([1e-3 / 4, 1e-2, 0.3])


def test_a_first_update_of_a_few_steps_has_normalized_inputs():
    trainer = make(network={"normalize": True})
    trainer.add(*collect(trainer, 5))
    assert trainer.network.normalizer.is_blank
    trainer.take()
    assert not trainer.network.normalizer.is_blank


@pytest.mark.parametrize("rewards", [[0, 1, 0, 3], [2, 2, 2, 2], [0, 0, 0, 0]])
def test_normalized_rewards_do_not_depend_on_their_unit(rewards):
    large, small = (
        RewardNormalizer()(np.float32(rewards) * unit, 0.9, np.ones(4, bool))
        for unit in (1e3, 1e-5)
    )
    np.testing.assert_allclose(small, large, rtol=1e-5)
    assert (large.max() > 1) == any(rewards)
    assert large.max() < 3
