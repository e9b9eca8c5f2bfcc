"""How a snapshot explores in training."""

import numpy as np
import pytest

from trainers.networks.export.convert import convert_policy
from trainers.networks.policy_network import PolicyNetwork
from trainers.policies.snapshot import Agents, Exploration, Snapshot, SnapshotPolicy
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SPEC = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2, 3)))
COUNT = 4000
MASKS = np.tile([True, True, True, True, False], (COUNT, 1))


@pytest.fixture(scope="module")
def snapshot():
    """Its first branch is uniform, and its second always takes the first choice."""
    network = PolicyNetwork(SPEC, NetworkSettings(hidden_units=4), np.random.default_rng(0))
    arrays = network.policy_arrays() | {"actor/head/branch_1/bias": np.float32([30, 0, 0])}
    return Snapshot(0, convert_policy(network), arrays)


def decide(policy, slots, decisions):
    seen = np.zeros((COUNT, 1), np.float32)
    return policy.decide([seen], MASKS, seen[:, :0], Agents(slots, np.full(COUNT, decisions)))


def exploring(snapshot, **exploration):
    changed = snapshot._replace(exploration=Exploration(**exploration))
    return SnapshotPolicy(changed, SPEC, np.random.default_rng(0))


@pytest.mark.parametrize("persistence", [0, 0.8])
def test_noise_stays_with_its_agent_and_the_actions_are_still_the_policys(snapshot, persistence):
    policy, slots = exploring(snapshot, persistence=persistence), np.arange(COUNT)
    first, second = decide(policy, slots, 0), decide(policy, slots[::-1], 1)
    kept = (first.sampled == second.sampled[::-1]).reshape(-1, 4).mean(0)
    np.testing.assert_allclose(kept, persistence * np.array([1, 2 / 3, 1 / 3, 0]), atol=0.05)
    assert second.sampled.std() == pytest.approx(1, abs=0.05)
    assert second.actions.discrete[:, 0].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("decisions", "chance"), [(0, 0.4), (1, 0.1), (1000, 0)])
def test_a_random_opening_obeys_masks_and_reports_its_true_probability(snapshot, decisions, chance):
    decision = decide(exploring(snapshot, random_opening=0.8), np.arange(COUNT), decisions)
    chosen = decision.actions.discrete[:, 1]
    assert chosen.max() < 2
    assert chosen.mean() == pytest.approx(chance, abs=0.03)
    expected = np.where(chosen, chance, 1 - chance)
    np.testing.assert_allclose(np.exp(decision.log_probs[:, 2]), expected, atol=1e-5)
