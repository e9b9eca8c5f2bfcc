import numpy as np
import pytest

from tests.support.batches import random_observations
from trainers.algorithms.poca import GroupActorCritic
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SENSORS = (
    ObservationSpec((3,)),
    ObservationSpec((2,), is_goal=True),
    ObservationSpec((4, 2)),
    ObservationSpec((5, 5, 1), dtype="uint8"),
    ObservationSpec((0,)),
)
SPEC = BehaviorSpec(SENSORS, ActionSpec(2, (3,)))
STEPS, GROUPMATES, OWN = 6, 3, len(SENSORS)


@pytest.fixture(scope="module")
def network():
    settings = NetworkSettings(
        hidden_units=10, normalize=True, vis_encode_type="match3", memory={"memory_size": 8}
    )
    return GroupActorCritic(SPEC, settings, np.random.default_rng(0), ["extrinsic", "rnd"])


def group(seed):
    rng = np.random.default_rng(seed)
    groupmates = [random_observations(SPEC, STEPS, rng) for _ in range(GROUPMATES)]
    return [
        *random_observations(SPEC, STEPS, rng),
        *(np.stack(sensor, 1) for sensor in zip(*groupmates, strict=True)),
        rng.normal(size=(STEPS, GROUPMATES, 2)).astype(np.float32),
        rng.integers(3, size=(STEPS, GROUPMATES, 1), dtype=np.int32),
        np.ones((STEPS, 1 + GROUPMATES), np.float32),
    ]


def estimates(network, inputs):
    memory = np.zeros((STEPS, network.critic_memory_size), np.float32)
    return network.estimates(inputs, memory)[0].numpy()


def test_only_the_baseline_knows_what_the_groupmates_did(network):
    inputs = group(0)
    acted_otherwise = [*inputs[:-3], *group(1)[-3:]]
    before, after = estimates(network, inputs), estimates(network, acted_otherwise)
    assert before.shape == (STEPS, 2, 2)
    np.testing.assert_array_equal(before[:, 0], after[:, 0])
    assert (before[:, 1] != after[:, 1]).all()


def test_padding_changes_nothing_wherever_it_is(network):
    inputs = group(0)
    fewer = [*inputs[:OWN], *(each[:, [2, 0]] for each in inputs[OWN:-1]), inputs[-1][:, :3].copy()]
    full = estimates(network, inputs)
    inputs[-1][:, 2] = 0
    np.testing.assert_allclose(estimates(network, inputs), estimates(network, fewer), atol=1e-5)
    assert np.abs(estimates(network, inputs) - full).max() > 1e-3


def test_an_agent_that_has_left_values_the_group_as_a_survivor_does(network):
    inputs = group(0)
    groupmates = inputs[OWN:-1]
    survivor = [
        *(m[:, 0] for m in groupmates[:OWN]),
        *(m[:, 1:] for m in groupmates),
        inputs[-1][:, 1:].copy(),
    ]
    inputs[-1][:, 0] = 0
    np.testing.assert_allclose(
        estimates(network, inputs)[:, 0], estimates(network, survivor)[:, 0], atol=1e-5
    )


def test_a_sequence_equals_its_steps_one_by_one(network):
    inputs, rng = group(0), np.random.default_rng(0)
    memory = rng.normal(size=(2, network.critic_memory_size)).astype(np.float32)
    whole, memories = (each.numpy() for each in network.estimates(inputs, memory, length=3))
    for time in range(3):
        found, memory = network.estimates([each[time::3] for each in inputs], memory)
        np.testing.assert_allclose(found, whole[time::3], atol=1e-5)
        np.testing.assert_allclose(memory, memories[time::3], atol=1e-5)
