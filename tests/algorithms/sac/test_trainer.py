import logging

import numpy as np
import pytest

from tests.support.batches import played
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.build import build_trainer
from trainers.algorithms.optimize import variables_in
from trainers.algorithms.rewards import rnd
from trainers.algorithms.sac.classic import ClassicOptimizer
from trainers.algorithms.sac.optimizer import EntropyCoefficients
from trainers.networks.transfer import transfer
from trainers.policies.snapshot import SnapshotPolicy
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

PLAIN = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))
SHAPES = [((3,), "float32"), ((0,), "float32"), ((5, 5, 1), "uint8")]
MIXED = BehaviorSpec(
    tuple(ObservationSpec(s, dtype=dtype) for s, dtype in SHAPES), ActionSpec(2, (3, 1))
)


def make(spec=PLAIN, network=None, stopping=lambda: False, seed=0, top=None, **hyperparameters):
    settings = BehaviorSettings.model_validate(
        {
            "trainer_type": "sac",
            "hyperparameters": {"batch_size": 16} | hyperparameters,
            "network_settings": {"hidden_units": 8, "num_layers": 1} | (network or {}),
        }
        | (top or {})
    )
    return build_trainer(
        TrainerContext("A", spec, settings, np.random.default_rng(seed), stopping=stopping)
    )


def collect(state, *sizes, ending="terminal"):
    rng, spec = np.random.default_rng(0), state.network.spec
    policy = SnapshotPolicy(state.snapshot, spec, rng)
    return [played(policy, spec, n, rng, episode=i, ending=ending) for i, n in enumerate(sizes)]


def gradient_steps(state):
    return state.arrays["adam/steps"]


def test_an_update_of_every_kind_of_network(monkeypatch):
    traces, differentiate = [], ClassicOptimizer._differentiate
    monkeypatch.setattr(
        ClassicOptimizer, "_differentiate", lambda *given: traces.append(1) or differentiate(*given)
    )
    network = {"memory": {"sequence_length": 4, "memory_size": 8}, "vis_encode_type": "match3"}
    schedule = {"learning_rate": 0.01, "learning_rate_schedule": "linear"}
    state = make(MIXED, network, top={"max_steps": 80}, steps_per_update=20, tau=0.25, **schedule)
    old = state.arrays
    state.compile()
    np.testing.assert_equal(
        state.network.state_dict(), {n: old[n] for n in state.network.trainable}
    )

    report, new = state.update(collect(state, 13, 7), 20), state.arrays
    assert (gradient_steps(state), len(traces)) == (1, 1)
    # With padding, 20 steps fill 24.
    assert state.trainer.update_interval == pytest.approx(32 * 20 * 24 / 20, abs=1)
    assert report.scalars["Policy/Learning Rate"] == pytest.approx(0.01)
    assert report.scalars.keys() >= {
        *(f"Losses/{name} Loss" for name in ("Policy", "Value", "Q1", "Q2")),
        *(f"Policy/{kind} Entropy Coeff" for kind in ("Continuous", "Discrete")),
        *("Policy/Entropy", "Policy/Extrinsic Value"),
    }
    assert np.isfinite(list(report.scalars.values())).all()
    for name in variables_in(state.network, "actor", "trunk", "q1", "q2", "value"):
        # Adam's first step is the learning rate. A branch of one choice has nothing to learn.
        moved = 0 if "branch_1" in name else 0.01
        assert np.abs(new[name] - old[name]).max() == pytest.approx(moved, abs=4e-4), name
    for name in variables_in(state.network, "trunk", "value"):
        target = new[f"target_{name}"]
        np.testing.assert_allclose(target, 0.75 * old[name] + 0.25 * new[name], atol=1e-6)
    second = state.update(collect(state, 13, 7), 40)
    assert second.scalars["Policy/Learning Rate"] == pytest.approx(0.0075)  # as of step 20 of 80


def test_gradient_steps_follow_the_settings_across_resumes_and_stops(caplog):
    stop = []
    settings = {"steps_per_update": 2.5, "buffer_init_steps": 20, "save_replay_buffer": True}
    first = make(stopping=lambda: bool(stop), **settings)
    steps = collect(first, 16)
    assert "Losses/Q1 Loss" not in first.update(steps, 16).scalars
    first.update(steps, 32)
    first.update(steps, 48)
    assert gradient_steps(first) == 11  # (48 - 20) / 2.5
    saved = {name: array.copy() for name, array in first.saved().items()}
    stop.append(True)
    first.update(steps, 64)
    assert gradient_steps(first) == 11

    kept = make(seed=1, buffer_size=32, **settings)
    kept.load(saved)
    np.testing.assert_equal(kept.arrays, {name: saved[name] for name in kept.arrays})
    kept.update(steps, 64)
    assert gradient_steps(kept) == 17  # (64 - 20) / 2.5

    lost = make(steps_per_update=2.5)
    lost.load(saved)
    assert lost.saved().keys() == lost.arrays.keys()
    with caplog.at_level(logging.INFO):
        lost.update(steps, 400 + 16)
    lost.update(steps, 400 + 32)
    assert gradient_steps(lost) == 11
    assert caplog.text.count("plays 40 steps before it learns again") == 1
    lost.update(steps, 400 + 48)
    assert gradient_steps(lost) == 11 + 3  # (48 - 40) / 2.5


def test_a_policy_plays_with_the_statistics_that_it_was_trained_with(monkeypatch):
    state, trained_with = make(network={"normalize": True}), []
    minimize, normalizer = ClassicOptimizer.__call__, state.network.normalizer
    monkeypatch.setattr(
        ClassicOptimizer,
        "__call__",
        lambda *given: trained_with.append(normalizer.moments[0].copy()) or minimize(*given),
    )
    (steps,) = collect(state, 16)
    for step, seen in ((16, 10), (32, 30)):
        state.update([steps._replace(observations=[np.full((17, 1), seen, np.float32)])], step)
        np.testing.assert_array_equal(trained_with[-1], normalizer.moments[0])
    assert [mean.item() for _, mean, _ in trained_with] == pytest.approx([10, 20])


class ConstantReward:
    """A reward model that pays 1 for every step, and counts its minibatches."""

    def __init__(self, context, network):
        self.batches = 0

    def rewards(self, transitions):
        return np.ones(len(transitions.rows), np.float32)

    def learn(self, transitions, batches):
        assert batches.shape[1] == 16
        self.batches += len(batches)
        return {"Losses/RND Loss": 7.0}

    def state_dict(self):
        return {"batches": np.array(self.batches)}


def test_each_signal_has_its_own_value_and_only_terminal_steps_end_the_extrinsic(monkeypatch):
    monkeypatch.setattr(rnd, "RND", ConstantReward)
    rewards = {"extrinsic": {"gamma": 0.5}, "rnd": {"gamma": 0.25, "strength": 3}}
    state = make(
        top={"reward_signals": rewards, "max_steps": 160},
        learning_rate=0.1,
        learning_rate_schedule="linear",
        tau=0.2,
        init_entcoef=0,
        steps_per_update=0.2,
        reward_signal_steps_per_update=4,
    )

    def paying(ending, sign):
        seen, paid = [np.full((2, 1), sign, np.float32)], np.ones(1, np.float32)
        steps = collect(state, *[1] * 8, ending=ending)
        return [step._replace(observations=seen, rewards=paid) for step in steps]

    steps = paying("terminal", -1) + paying("interrupted", 1)
    for step in range(16, 160, 16):
        report = state.update(steps, step)
    values = state.network.value({"sensor_0": np.float32([[-1], [1]])})[..., 0]
    np.testing.assert_allclose(values, [[1, 3 / 0.75], [1 / 0.5, 3 / 0.75]], atol=0.1)
    assert state.arrays["batches"] == 144 / 4
    assert report.scalars["Policy/Rnd Value"] == pytest.approx(4, abs=0.1)
    assert (report.scalars["Policy/Rnd Reward"], report.scalars["Losses/RND Loss"]) == (3, 7)
    assert report.scalars["Policy/Continuous Entropy Coeff"] == 0


def test_a_run_that_ends_before_it_learns_draws_a_warning(caplog):
    make(top={"max_steps": 1000}, buffer_init_steps=1000)
    assert "A: buffer_init_steps is not below max_steps" in caplog.text


def test_another_run_starts_from_every_critic_but_with_its_own_entropy_coefficient():
    old, new = (make(seed=seed).network.state_dict() for seed in (0, 1))
    result = transfer(old, PLAIN, new, PLAIN)
    np.testing.assert_equal(result.arrays, old)
    assert {name.split("/")[0] for name in old} == {"actor", "q1", "q2", "value", "target_value"}
    assert EntropyCoefficients.NAME not in old
