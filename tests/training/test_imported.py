"""Training on from `.onnx` files."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.support.contests import Recall
from tests.support.foreign import disguised, foreign_model
from tests.support.quizzes import AGENTS, Quiz, echo, quiz_settings, says, signs
from tests.support.wire import free_port
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.imitation import warm_start
from trainers.algorithms.imitation.warm_start import Distiller, WithWarmStart
from trainers.algorithms.state import TrainerState
from trainers.envs.standin.executable import write_player
from trainers.errors import ModelError
from trainers.events import Played, Updated
from trainers.networks.export.convert import convert_policy
from trainers.networks.export.read_model import read_network
from trainers.networks.export.unity_model import unity_model
from trainers.networks.policy_network import PolicyNetwork
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Snapshot
from trainers.policies.teacher import PHASE, TEACHER, ImportedModel, Phase, Teacher, is_distilling
from trainers.settings.auto import Circumstances
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import NetworkSettings
from trainers.settings.run import RunSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.origin import Origin
from trainers.training.plan import plan_behavior

# A file does not tell the sequence length, and the default would pad each episode to 64 steps.
SHORT = {"memory": {"memory_size": 16, "sequence_length": 2}}
RECALL = "tests.support.contests:Recall"
MAPPED = [
    *("3DBall", "Basic", "Hallway", "PushBlock", "SmallWallJump", "hybrid0vis8vec_2c_2_3d_v2_0"),
    *("user_ants_hybrid_grid_torch2.8", "user_asteroids_torch2.2"),
]


def disagreement(model, spec=None, *, squashed=False):
    """Build the network that a file shows, with its weights, and compare it with the file."""
    teacher = Teacher(model, ModelPolicy(Path(), content=model).actions)
    shape, arrays = read_network(model)
    shapes = [(*s[1:], s[0]) if len(s) == 3 else s for s in teacher.observation_shapes.values()]
    spec = spec or BehaviorSpec(tuple(map(ObservationSpec, shapes)), teacher.actions)
    plan = plan_behavior("A", BehaviorSettings(), Circumstances(spec), Origin("model", shape=shape))
    settings, rng = plan.settings, np.random.default_rng(1)
    network = PolicyNetwork(spec, settings.network_settings, rng, squashed=squashed)
    own = network.state_dict()
    network.load_state_dict(own | {name: arrays[name] for name in own.keys() & arrays.keys()})
    return Distiller(TrainerContext("A", spec, settings, rng), network, teacher).disagreement()


@pytest.mark.parametrize("name", MAPPED)
def test_a_model_of_ml_agents_is_mapped_exactly(samples, name):
    assert disagreement((samples / "onnx" / f"{name}.onnx").read_bytes()) < 1e-4


@pytest.mark.parametrize("name", ["Sorter", "GridWorldColab"])
def test_another_network_is_found_to_disagree(samples, name):
    assert disagreement((samples / "onnx" / f"{name}.onnx").read_bytes()) > 0.1


@pytest.mark.parametrize(
    ("squashed", "network"),
    [
        (False, {"memory": {"memory_size": 8}, "hidden_units": [8, 6], "normalize": True}),
        (True, {"activation": "relu", "hidden_units": 8, "vis_encode_type": "match3"}),
    ],
)
def test_a_model_of_ours_is_mapped_exactly(squashed, network):
    shapes = (3,), (20, 20, 3), (4, 2)
    sensors = *map(ObservationSpec, shapes), ObservationSpec((2,), is_goal=True)
    spec, rng = BehaviorSpec(sensors, ActionSpec(2, (3,))), np.random.default_rng(0)
    ours = PolicyNetwork(spec, NetworkSettings(**network), rng, squashed=squashed)
    moved = {name: a + rng.random(a.shape) / 20 for name, a in ours.state_dict().items()}
    ours.load_state_dict(moved)
    model = unity_model(Snapshot(0, convert_policy(ours), ours.policy_arrays()), spec.actions, {})
    assert disagreement(model, spec, squashed=squashed) < 1e-4


def recall(seed=0):
    """Name the sign that was shown a step ago, by a choice and by a number."""

    def pose(rng):
        cue = signs(rng, 1)

        def mark(actions):
            return says(actions, cue[:, 0]) / 2 + (actions.continuous[:, 0] * cue[:, 0] > 0) / 2

        return [[cue], [np.zeros((AGENTS, 1), np.float32)]], mark

    return Quiz(BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2,))), pose, seed=seed)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model with memory, away from its run."""
    folder = tmp_path_factory.mktemp("imported")
    network = SHORT | {"hidden_units": 16}
    run = api.train(quiz_settings(folder, max_steps=12_000, network=network), env=recall())
    return run.models()["Quiz"].rename(folder / "Trained.onnx")


def train(folder, steps, **options):
    rewards, updates = [], []

    def watch(event, _):
        if isinstance(event, Played):
            rewards.extend(episode.reward for episode in event.episodes)
        elif isinstance(event, Updated):
            updates.append(event)

    hyper = {"learning_rate": 3e-4}
    settings = quiz_settings(folder, max_steps=steps, hyper=hyper, network=SHORT, **options)
    run = api.train(settings, env=recall(1), callbacks=[watch])
    return run, min(map(np.mean, np.array_split(rewards, 5))), updates


def test_training_goes_on_in_the_files_shape_with_the_critic_first(model, tmp_path):
    before = model.read_bytes()
    run, worst, updates = train(tmp_path, 4000, run={"initialize_from": str(model)})
    assert worst > 0.9  # a new network earns 0.5
    assert run.checkpoint().brains["Quiz"].values["network"]["hidden_units"] == [16, 16]
    bias = "actor/head/branch_0/bias"
    theirs = read_network(before).arrays[bias]
    second, last = updates[2].weights[bias], updates[-1].weights[bias]
    assert np.allclose(second, theirs, atol=0.01)
    assert not np.array_equal(last, theirs)
    assert model.read_bytes() == before
    assert train(tmp_path, 4500, run={"resume": True})[1] > 0.9


def test_the_image_of_a_model_that_normalizes_only_vectors_stays_raw(tmp_path):
    spec = BehaviorSpec((ObservationSpec((1,)), ObservationSpec((3, 3, 1))), ActionSpec(0, (2,)))
    settings = NetworkSettings(normalize=True, vis_encode_type="fully_connected")
    theirs = PolicyNetwork(spec, settings, np.random.default_rng(0))
    del theirs.normalizer._variables[1]
    snapshot = Snapshot(0, convert_policy(theirs), theirs.policy_arrays())
    (model := tmp_path / "Theirs.onnx").write_bytes(unity_model(snapshot, spec.actions, {}))
    game = Quiz(
        spec, lambda rng: ([[signs(rng, 1), 5 + signs(rng, 3, 3, 1)]], lambda _: signs(rng))
    )
    run = api.train(quiz_settings(tmp_path, max_steps=300, init_path=str(model)), env=game)
    moments = run.checkpoint().brains["Quiz"].arrays["normalizer/sensor_1/moments"]
    np.testing.assert_allclose(moments[1:, 0], [0, 1], atol=1e-9)


def stop_early(event, control):
    if isinstance(event, Updated):
        control.stop()


def test_another_network_is_distilled_through_a_resume_without_the_file(model, tmp_path):
    foreign = disguised(model.read_bytes(), tmp_path)
    settings = quiz_settings(
        tmp_path, init_path=str(foreign), network=SHORT, max_steps=40_000, stop_reward=0.9
    )
    run = api.train(settings, env=recall(), callbacks=[stop_early])
    assert run.record.latest.reason == "a callback asked to stop"
    assert run.brains["Quiz"].reward is None  # the teacher's rewards are not the network's
    original = foreign.read_bytes()
    foreign.unlink()
    assert run.models()["Quiz"].read_bytes() == original
    assert api.export(run, output=tmp_path)["Quiz"].read_bytes() == original
    assert train(tmp_path / "next", 4000, run={"initialize_from": str(run.path)})[1] > 0.9
    run, worst, updates = train(tmp_path, 10_000, run={"resume": True})
    assert "Losses/Distillation Loss" in updates[0].scalars
    assert worst > 0.9
    assert TEACHER not in run.checkpoint().brains["Quiz"].arrays
    assert api.evaluate(run.settings, env=recall(2), episodes=320)["Quiz"].mean > 0.9


def test_a_copy_that_stays_far_from_the_model_never_takes_over(
    model, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(Distiller, "learn", lambda *_: None)
    monkeypatch.setattr(warm_start, "PATIENCE", 1)
    foreign = disguised(model.read_bytes(), tmp_path)
    run = api.train(quiz_settings(tmp_path, init_path=str(foreign), network=SHORT), env=recall())
    assert run.models()["Quiz"].read_bytes() == foreign.read_bytes()
    assert "so the model goes on playing" in caplog.text


@pytest.mark.usefixtures("with_xla")
def test_a_build_in_self_play_is_played_by_the_model_until_its_copy_is_close(tmp_path, monkeypatch):
    foreign = foreign_model(Recall.behaviors["Recall"], tmp_path)
    game = write_player(tmp_path / "Game", RECALL)
    chosen, add = [], TrainerState.add
    monkeypatch.setattr(TrainerState, "add", lambda *a: chosen.append(a[1].discrete) or add(*a))
    changes = {
        "default_settings": {"max_steps": 5000, "self_play": {}},
        "env_settings": {"env_path": str(game), "base_port": free_port(), "seed": 1},
        "checkpoint_settings": {"results_dir": str(tmp_path), "initialize_from": str(foreign)},
    }
    run = api.train(RunSettings.model_validate(changes))
    assert np.concatenate(chosen).mean() > 0.98  # an untrained copy chooses either
    saved = run.checkpoint().brains["Recall"]
    assert not is_distilling(saved.arrays)
    assert saved.values["self_play"]["past"]
    assert saved.model != foreign.read_bytes()


def test_a_replay_trainer_warms_its_critic_up_only_once_it_learns(model):
    settings, rng = BehaviorSettings(max_steps=1200), np.random.default_rng(0)
    trainer = mock.Mock(network=PolicyNetwork(recall().spec, NetworkSettings(), rng), parts=[])
    trainer.update.return_value = mock.Mock(scalars={}, values=[])
    imported = ImportedModel(model.read_bytes(), None)
    start = WithWarmStart(TrainerContext("A", recall().spec, settings, rng), trainer, imported)
    start.load_state_dict({PHASE: np.array([Phase.WARMING_UP, 0, 1, 0])})
    for step in range(0, 9000, 1000):
        start.update([mock.Mock(versions=[1])], step)
    assert start.state_dict()[PHASE][0] == Phase.WARMING_UP


def test_a_model_for_another_game_is_refused(model, tmp_path):
    with pytest.raises(ModelError, match="does not fit the behavior 'Quiz'"):
        api.train(quiz_settings(tmp_path, init_path=str(model)), env=echo())
