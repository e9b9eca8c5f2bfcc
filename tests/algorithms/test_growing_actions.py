"""Critics that `--initialize-from` carries over to more actions value the old ones as before."""

import numpy as np
import pytest

from trainers.algorithms.poca import GroupActorCritic
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.algorithms.sac.distributional import DistributionalActorCritic
from trainers.networks.transfer import transfer
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SEEN = np.float32([[0.3, -0.8]])
OLD = ActionSpec(1, (3, 2))


def carried_over(kind, actions):
    old, new = (
        kind(
            BehaviorSpec((ObservationSpec((2,)),), each),
            NetworkSettings(hidden_units=8),
            np.random.default_rng(seed),
            ["extrinsic"],
        )
        for seed, each in enumerate((OLD, actions))
    )
    new.load_state_dict(transfer(old.state_dict(), old.spec, new.state_dict(), new.spec).arrays)
    return old, new


def continuous(network):
    return np.float32([[0.5, -0.9]])[:, : network.spec.actions.continuous]


def classic_values(network):
    """Return [choices]."""
    return network.q_networks[1](network.trunk([SEEN], 1), continuous(network)).numpy()[0, 0]


def target_logits(network):
    """Return [choices, atoms]: the common term plus each choice's."""
    outputs, _ = network.targets(network.targets.trunk([SEEN], 1), continuous(network))
    return (outputs[0, 0, :1] + outputs[0, 0, 1:]).numpy()


@pytest.mark.parametrize(
    ("kind", "values"),
    [(SoftActorCritic, classic_values), (DistributionalActorCritic, target_logits)],
)
@pytest.mark.parametrize("actions", [ActionSpec(1, (4, 2)), ActionSpec(2, (4, 3, 2))])
def test_sac_keeps_each_choices_value_and_a_new_one_starts_at_its_branchs_mean(
    kind, values, actions
):
    before, after = map(values, carried_over(kind, actions))
    np.testing.assert_allclose(after[[0, 1, 2, 4, 5]], before, atol=1e-5)
    np.testing.assert_allclose(after[3], before[:3].mean(0), atol=1e-5)


def test_branches_of_the_same_total_are_still_told_apart():
    before, after = map(classic_values, carried_over(SoftActorCritic, ActionSpec(1, (2, 3))))
    np.testing.assert_allclose(after[:4], before[[0, 1, 3, 4]], atol=1e-5)


def test_poca_reads_a_groupmates_old_actions_as_before():
    def estimates(network):
        mate = SEEN[:, None], continuous(network)[:, None], np.int32([[[2, 1]]])
        return network.estimates([SEEN, *mate, np.ones((1, 2), np.float32)], None)[0]

    before, after = map(estimates, carried_over(GroupActorCritic, ActionSpec(2, (4, 2))))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_new_actions_start_out_rare_or_centered_but_are_tried():
    old, new = carried_over(SoftActorCritic, ActionSpec(2, (5, 2, 3)))
    (was, _), (now, _) = (
        each.policy([SEEN], np.ones((1, sum(each.spec.actions.branches)), "f"), SEEN[:, :0])
        for each in (old, new)
    )
    np.testing.assert_allclose(now.mean[0], [was.mean[0, 0], 0], atol=1e-6)
    wider, _, added = (np.exp(each[0]) / np.exp(each[0]).sum() for each in now.branches)
    assert 0.02 < wider[3:].sum() < 0.05
    assert 0.85 < added[0] < 0.9
