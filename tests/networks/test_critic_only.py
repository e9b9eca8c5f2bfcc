import dataclasses
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.networks.test_unity_model import HYBRID, MEMORY, build, camera
from tests.support.batches import random_masks, random_observations
from tests.support.quizzes import AGENTS, Quiz, quiz_settings, says, signs
from trainers import api
from trainers.algorithms.poca import GroupActorCritic
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.errors import ChangedNetworkError, SettingsError
from trainers.networks.actor_critic import ActorCritic
from trainers.networks.export.unity_model import unity_model
from trainers.policies.model import ModelPolicy
from trainers.runs.reader import Run
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec
from trainers.specs import ObservationSpec as Sensor

SPEC = BehaviorSpec((Sensor((16,), "Question"), Sensor((1,), "Bonus")), ActionSpec(0, (2,)))
CRITIC_ONLY = {"critic_only": ["Bonus"]}


def game(bonus=30, shown=True, seed=0):
    """A right answer to one of 16 questions earns 1, beside a bonus that no action changes."""

    def pose(rng):
        question, sign = rng.integers(16, size=AGENTS), signs(rng, 1)
        seen = [np.eye(16, dtype=np.float32)[question], sign * shown]
        return [seen], lambda actions: says(actions, question % 2) + bonus * sign[:, 0]

    return Quiz(SPEC, pose, seed=seed)


def score(folder, shown, seed=1):
    """Train, then score the exported model with no bonus and nothing in its sensor."""
    settings = quiz_settings(folder, seed=seed, network=CRITIC_ONLY, max_steps=10_000)
    api.train(settings, env=game(shown=shown, seed=seed))
    return api.evaluate(settings, episodes=640, env=game(0, shown=False))["Quiz"].mean


def test_a_critic_that_sees_the_bonus_removes_its_noise_from_the_advantages(tmp_path):
    assert score(tmp_path / "seen", shown=True) > 0.9
    assert score(tmp_path / "blind", shown=False) < 0.8


def ppo_values(settings):
    network = ActorCritic(SPEC, settings, False, np.random.default_rng(0))
    return network, lambda seen: network.estimates(seen, None)[0]


def poca_values(settings):
    network = GroupActorCritic(SPEC, settings, np.random.default_rng(0))

    def values(seen):
        actions = np.zeros((5, 1, 0), np.float32), np.zeros((5, 1, 1), np.int32)
        group = [*(each[:, None] for each in seen), *actions, np.ones((5, 2), np.float32)]
        return network.estimates([*seen, *group], None)[0]

    return network, values


def sac_values(settings):
    network = SoftActorCritic(SPEC, settings, np.random.default_rng(0), ["extrinsic"])
    return network, lambda seen: network.q_networks[0](network.trunk(seen, 1))


@pytest.mark.parametrize("make", [ppo_values, poca_values, sac_values])
def test_the_critic_sees_the_sensor_and_the_actor_does_not(make):
    network, values = make(NetworkSettings(**CRITIC_ONLY))
    seen = random_observations(SPEC, 5, np.random.default_rng(0))
    changed, masks = [seen[0], seen[1] + 1], np.ones((5, 2), np.float32)
    logits = (network.policy(each, masks, None)[0].branches[0] for each in (seen, changed))
    np.testing.assert_array_equal(*logits)
    assert np.all(values(seen) != values(changed))


@pytest.mark.parametrize("trainer", ["poca", "sac"])
def test_other_trainers_train_a_critic_on_it_and_no_actor(tmp_path, trainer):
    behavior = {"trainer_type": trainer, "hyperparameters": {"batch_size": 32, "buffer_size": 64}}
    settings = quiz_settings(tmp_path, network=CRITIC_ONLY, max_steps=128, **behavior)
    arrays = api.train(settings, env=game()).checkpoint().brains["Quiz"].arrays
    readers = {name.split("/")[0] for name in arrays if "from_sensor_1" in name}
    assert readers & {"critic", "q1"}
    assert not any("actor/" in name and "sensor_1" in name for name in arrays)


def test_the_model_keeps_every_input_and_reads_only_the_actors():
    sensors = [
        Sensor((3,)),
        Sensor((2,), is_goal=True),
        Sensor((4, 2)),
        camera(20, 20),
        Sensor((5,)),
    ]
    settings = MEMORY | {"normalize": True, "critic_only": [0, 1, 2, 3]}
    network, snapshot, _ = build(sensors, HYBRID, settings)
    content = unity_model(snapshot, HYBRID, {"package_version": "2.0.1"})
    graph = onnx.load_from_string(content).graph
    read = {name for node in graph.node for name in node.input}
    assert {name for name in read if name.startswith("obs_")} == {"obs_4"}
    policy = ModelPolicy(Path(), content=content, deterministic=True)
    policy.check_fits("A", network.spec)

    rng, memory = np.random.default_rng(0), np.zeros((5, 128), np.float32)
    first, second = (random_observations(network.spec, 5, rng) for _ in range(2))
    decide = partial(policy.decide, masks=random_masks(network.spec, 5, rng), memory=memory)
    np.testing.assert_equal(decide(first), decide([*second[:4], first[4]]))
    assert (decide(first).sampled != decide(second).sampled).all()


def test_it_survives_resume_and_a_rebuilt_export_and_cannot_change(tmp_path, monkeypatch):
    def train(steps, network, resume=True):
        settings = quiz_settings(tmp_path, network=network, max_steps=steps, run={"resume": resume})
        return api.train(settings, env=game())

    train(64, CRITIC_ONLY, resume=False)
    with pytest.raises(ChangedNetworkError, match=r"critic_only was \[1\] and is now \[\]"):
        train(128, {})
    run = train(128, {"critic_only": [1]})
    saved = run.checkpoint()
    assert saved.brains["Quiz"].step >= 128
    saved.brains["Quiz"] = dataclasses.replace(saved.brains["Quiz"], model=None)
    monkeypatch.setattr(Run, "policies", lambda *_: saved)
    rebuilt, trained = api.export(run, output=tmp_path)["Quiz"], run.path / "Quiz.onnx"
    seen = random_observations(SPEC, 200, np.random.default_rng(0))
    inputs = seen, np.ones((200, 2), bool), np.zeros((200, 0), np.float32)
    policies = (api.load_policy(path, deterministic=True) for path in (rebuilt, trained))
    np.testing.assert_equal(*(policy.decide(*inputs) for policy in policies))


@pytest.mark.parametrize(
    ("listed", "shared", "message"),
    [
        (["Bonsu"], False, r"'Bonsu', but the sensors are 0 \(Question\), 1 \(Bonus\)"),
        ([2], False, "names the sensor 2"),
        ([-1], False, "names the sensor -1"),
        ([0, "Bonus"], False, "leaves the actor no sensor"),
        ([1], True, "Set shared_critic to false"),
    ],
)
def test_a_list_that_cannot_work_is_refused(tmp_path, listed, shared, message):
    network, hyper = {"critic_only": listed}, {"shared_critic": shared}
    with pytest.raises(SettingsError, match=f"(?s)'Quiz'.*{message}"):
        api.train(quiz_settings(tmp_path, network=network, hyper=hyper), env=game())


@pytest.mark.parametrize("value", ["Bonus", "[true]", "[1.5]", "[[0]]"])
def test_anything_but_a_list_of_names_and_indices_does_not_load(tmp_path, value):
    config = tmp_path / "config.yaml"
    config.write_text(f"default_settings:\n  network_settings:\n    critic_only: {value}\n")
    with pytest.raises(SettingsError, match=r"config.yaml:3: .*critic_only: should"):
        api.load_settings(config)
