"""PPO with several signals, in a game where each one's value has a closed form.

Every episode is one decision on the same observation, and pays 1. The reward models have no
learning rate, so their rewards are constants: curiosity's is its cap, times its strength.
"""

from typing import NamedTuple

import numpy as np
import pytest

from tests.support.quizzes import AGENTS, Quiz, quiz_settings
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.envs.base import BehaviorId
from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import EpisodeInfo, Trajectory
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SPEC = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(0, (2,)))
FROZEN = {"learning_rate": 0, "network_settings": {"hidden_units": 8, "num_layers": 1}}
TWO = {
    "extrinsic": {"gamma": 0.9, "strength": 3},
    "curiosity": FROZEN | {"gamma": 0.5, "strength": 100},
}
THREE = TWO | {"rnd": FROZEN | {"gamma": 0.75, "strength": 0.5}}


class Trained(NamedTuple):
    updates: list
    arrays: dict


def train(folder, signals, steps, **run):
    def pose(rng):
        return [[np.ones((AGENTS, 2), np.float32)]], lambda actions: np.ones(AGENTS)

    def note(event, _):
        if isinstance(event, Updated):
            updates.append(event.scalars)

    updates = []
    settings = quiz_settings(folder, run=run, reward_signals=signals, max_steps=steps)
    saved = api.train(settings, env=Quiz(SPEC, pose), callbacks=[note]).checkpoint()
    return Trained(updates, dict(saved.brains["Quiz"].arrays))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run with two signals, and its resume with a third."""
    folder = tmp_path_factory.mktemp("signals")
    return train(folder, TWO, 6000), train(folder, THREE, 16_000, resume=True)


def test_each_head_learns_its_own_value_and_only_the_games_stops_at_an_ending(runs):
    last = runs[1].updates[-1]
    assert last["Policy/Curiosity Reward"] == pytest.approx(1)
    assert last["Policy/Rnd Reward"] == pytest.approx(0.5 * last["Losses/RND Loss"], 1e-4)
    assert last["Policy/Extrinsic Value Estimate"] == pytest.approx(3, 0.02)
    assert last["Policy/Curiosity Value Estimate"] == pytest.approx(1 / (1 - 0.5), 0.02)
    value = last["Policy/Rnd Reward"] / (1 - 0.75)
    assert last["Policy/Rnd Value Estimate"] == pytest.approx(value, 0.02)


def test_a_resume_that_adds_a_signal_keeps_the_others_models_and_values(runs):
    first, second = runs
    assert first.updates[0]["Policy/Curiosity Reward"] == 0
    assert second.updates[0]["Policy/Curiosity Reward"] == pytest.approx(1)
    assert second.updates[0]["Policy/Curiosity Value Estimate"] == pytest.approx(2, 0.05)
    kernel = "curiosity/forward/output/kernel"
    np.testing.assert_array_equal(second.arrays[kernel], first.arrays[kernel])
    steps = second.arrays["curiosity/adam/steps"], second.arrays["rnd/adam/steps"]
    assert steps[0] - steps[1] == first.arrays["curiosity/adam/steps"] > 0


def test_an_episodes_reward_adds_up_across_cuts_and_updates():
    settings = BehaviorSettings.model_validate({"reward_signals": {"extrinsic": {}, "rnd": {}}})
    rng = np.random.default_rng(0)
    network = PolicyNetwork(SPEC, settings.network_settings, rng)
    signals = RewardProviders(TrainerContext("A", SPEC, settings, rng), network)

    def report(*pieces):
        trajectories = [
            Trajectory(
                EpisodeInfo(BehaviorId("A"), episode, 0), ending, [], *np.zeros((8, len(paid)))
            )
            for episode, ending, paid in pieces
        ]
        rewards = np.concatenate([paid for *_, paid in pieces])[:, None] * [100, 1]
        return signals.episode_rewards(RolloutBatch(trajectories, 1), rewards)

    assert report((1, "horizon", [1, 2]), (2, "horizon", [10]), (1, "horizon", [4])) == {}
    ended = report((2, "interrupted", [20]), (3, "horizon", [99]), (1, "terminal", [1, 2]))
    assert ended == {"Policy/Rnd Reward": (30 + 10) / 2}
