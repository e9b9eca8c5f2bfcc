import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from tests.support.experts import aim, marksman, record
from tests.support.imagining import trajectory_of
from tests.support.quizzes import echo, learned_score, quiz_settings
from tests.support.wire import brain, entry, floats
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.imitation.cloning import (
    TAG,
    CloningOnlyTrainer,
    CloningOptimizer,
    WithCloning,
    cloning_loss,
)
from trainers.algorithms.imitation.demonstrations import recorded_episodes
from trainers.demos.reader import Demo, DemoError
from trainers.envs.unity import messages
from trainers.errors import SettingsError
from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import RunSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.factory import TrainerFactory

SOLVED, CHANCE = 0.9, 0.6


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    """640 steps of `aim`."""
    return record(aim(seed=5), marksman(), tmp_path_factory.mktemp("demos"), steps=21)


def test_the_loss_is_worked_out_by_hand():
    errors, loss_mask = (
        tf.constant([[1.0, 3.0], [0.0, 2.0], [9.0, 9.0]]),
        tf.constant([1.0, 1.0, 0.0]),
    )
    log_probs = tf.constant([[-1.0], [-2.0], [-9.0]])
    assert float(cloning_loss(errors, log_probs, loss_mask)) == (5 + 1 + 2 + 2) / 2
    assert float(cloning_loss(errors, log_probs[:, :0], loss_mask)) == (5 + 2) / 2
    assert float(cloning_loss(errors[:, :0], log_probs, loss_mask)) == (1 + 2) / 2


@pytest.mark.parametrize("allowed", [2, 5])
def test_only_the_choices_that_the_recorded_mask_allowed_compete(allowed):
    spec = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (5,)))
    context = TrainerContext(
        "Quiz", spec, BehaviorSettings(), np.random.default_rng(0), use_xla=False
    )
    network = PolicyNetwork(spec, context.settings.network_settings, context.rng)
    blank = floats([0])  # which makes every logit 0
    step = messages.AgentInfoActionPairProto(
        agent_info=entry(1, blank, action_mask=[choice >= allowed for choice in range(5)]),
        action_info={"vector_actions_deprecated": [0]},
    )
    demo = Demo(Path("a.demo"), None, brain("Quiz", branches=(5,)), [step, step], True)
    optimizer = CloningOptimizer(
        context, network, RolloutBatch(recorded_episodes(demo, spec), 1), 1
    )
    assert optimizer.learn(1, 0.0)[TAG] == pytest.approx(np.log(allowed))


@pytest.mark.parametrize(("critic_only", "learns"), [([0], True), ([1], False)])
def test_cloning_ignores_a_critic_only_sensor(critic_only, learns):
    """The expert's choice is the sign of the second sensor."""
    spec = BehaviorSpec((ObservationSpec((1,)),) * 2, ActionSpec(0, (2,)))
    settings = BehaviorSettings(network_settings={"critic_only": critic_only, "hidden_units": 8})
    context = TrainerContext("Quiz", spec, settings, np.random.default_rng(0), use_xla=False)
    signs = np.float32([[-1], [1], [1]])
    expert = trajectory_of(signs, spec=spec, discrete=np.int32([[0], [1]]))
    batch = RolloutBatch([expert._replace(observations=[np.ones_like(signs), signs])], 1)
    network = PolicyNetwork(spec, settings.network_settings, context.rng)
    optimizer = CloningOptimizer(context, network, batch, 2)
    optimizer.learn(60, 0.03)
    loss = optimizer.learn(1, 0.0)[TAG]
    assert loss < 0.05 if learns else loss > 0.99 * np.log(2)


def test_cloning_alone_learns_a_remembered_aim_and_its_control_does_not(tmp_path):
    """The score is of sampled actions in the game's units, and the episode is two sequences."""
    game = partial(aim, delay=3)
    cloning = {"demo_path": record(game(seed=5), marksman(3), tmp_path / "demos", steps=81)}
    settings = partial(quiz_settings, reward_signals={}, behavioral_cloning=cloning)
    memory = {"memory": {"sequence_length": 2, "memory_size": 16}}
    assert learned_score(settings(tmp_path / "a", network=memory), game) > SOLVED
    assert learned_score(settings(tmp_path / "b"), game) < CHANCE


def test_an_offline_bc_file_trains_and_says_what_a_resume_lacks(tmp_path, demos):
    shutil.copytree(demos, tmp_path / "demos")
    (tmp_path / "bc.yaml").write_text(
        "default: {trainer: offline_bc, batch_size: 64, batches_per_epoch: 5, max_steps: 300, "
        f"learning_rate: 3.0e-3, hidden_units: 32, demo_path: '{tmp_path / 'demos'}'}}\n"
        f"checkpoint_settings: {{results_dir: '{tmp_path}'}}\n"
        "env_settings: {seed: 1}\n"
    )
    settings = api.load_settings(tmp_path / "bc.yaml")
    assert settings.default_settings.behavioral_cloning.samples_per_update == 320
    assert learned_score(settings, aim) > SOLVED
    arrays = api.load_run(tmp_path / "ppo").checkpoint().brains["Quiz"].arrays
    assert arrays["cloning/adam/steps"] == 150 * 3 * 5  # an update per 2 exchanges, of 3 passes

    shutil.rmtree(tmp_path / "demos")
    resume = api.parse_override("checkpoint_settings.resume=true")
    with pytest.raises(DemoError, match=r"(?s)'Quiz' .* does not exist.*To resume, put them back"):
        api.train(api.load_settings(tmp_path / "bc.yaml", overrides=[resume]), env=aim())


def test_cloning_beside_sac_teaches_a_squashed_policy_whom_no_reward_guides(tmp_path, demos):
    hyper = {"batch_size": 64, "learning_rate": 3e-4, "steps_per_update": 8, "init_entcoef": 1e-3}
    behavior = {
        "trainer_type": "sac",
        "max_steps": 4000,
        "hyperparameters": hyper,
        "network_settings": {"hidden_units": 32},
        "behavioral_cloning": {"demo_path": demos, "strength": 30},
    }
    settings = quiz_settings(tmp_path, top={"default_settings": behavior})
    api.train(settings, env=aim(tolerance=0))  # pays nothing
    assert api.evaluate(settings, episodes=640, env=aim(seed=1))["Quiz"].mean > SOLVED


@pytest.mark.parametrize(
    ("trainer", "cloning", "expected"),
    [
        ("ppo", {}, (30, 0.01)),
        ("ppo", {"num_epoch": 2, "batch_size": 320, "strength": 0.5}, (4, 0.005)),
        ("ppo", {"samples_per_update": 130, "steps": 400}, (6, 0.0075)),
        ("ppo", {"samples_per_update": 1, "batch_size": 10**6}, (3, 0.01)),
        ("ppo", {"steps": 100}, None),
        ("ppo", {"steps": 104}, (30, 0.01 * 4 / 104)),  # past them now, but not at the last update
        ("sac", {}, (7, 0.01)),  # one for each of its own
        ("sac", {"num_epoch": 1, "samples_per_update": 64}, (1, 0.01)),
    ],
)
def test_the_settings_give_the_count_and_the_rate(demos, monkeypatch, trainer, cloning, expected):
    calls = []
    monkeypatch.setattr(
        CloningOptimizer, "learn", lambda _, *given: calls.append(given) or {TAG: 1.0}
    )
    settings = BehaviorSettings(
        trainer_type=trainer,
        hyperparameters={"batch_size": 64, "learning_rate": 0.01},
        behavioral_cloning={"demo_path": demos} | cloning,
    )
    context = TrainerContext("Quiz", aim().spec, settings, np.random.default_rng(0))
    inner = CloningOnlyTrainer(context)
    inner.update = lambda _, step: Updated("Quiz", step, {}, *[None] * 8)
    report = WithCloning(context, inner).update([SimpleNamespace(steps=7)], step=107)
    assert calls == ([pytest.approx(expected)] if expected else [])
    assert (TAG in report.scalars) == bool(expected)


def test_the_first_update_clones_at_the_whole_rate_however_few_the_steps(demos, monkeypatch):
    rates = []
    monkeypatch.setattr(CloningOptimizer, "learn", lambda _, count, rate: rates.append(rate) or {})
    settings = BehaviorSettings(
        hyperparameters={"learning_rate": 0.01},
        behavioral_cloning={"demo_path": demos, "steps": 5000},
    )
    context = TrainerContext("Quiz", aim().spec, settings, np.random.default_rng(0))
    inner = CloningOnlyTrainer(context)
    inner.update = lambda _, step: Updated("Quiz", step, {}, *[None] * 8)
    trainer = WithCloning(context, inner)
    for step in (10_240, 20_480):
        trainer.update([SimpleNamespace(steps=10_240)], step)
    assert rates == [0.01]


def test_demonstrations_of_another_game_are_refused(tmp_path, demos):
    settings = quiz_settings(tmp_path, behavioral_cloning={"demo_path": demos})
    with pytest.raises(DemoError, match=r"'Quiz' cannot train: .* does not fit"):
        api.train(settings, env=echo())


def test_offline_bc_needs_demonstrations():
    settings = BehaviorSettings(trainer_type="offline_bc")
    with pytest.raises(SettingsError, match="needs a demo_path"):
        CloningOnlyTrainer(TrainerContext("Quiz", aim().spec, settings, np.random.default_rng(0)))


def test_a_missing_path_is_refused_at_once_unless_another_section_can_train(tmp_path, caplog):
    def factory(**behaviors):
        return TrainerFactory(RunSettings(behaviors=behaviors), {}, lambda: False, {}, {})

    gone = {"demo_path": str(tmp_path / "gone.demo")}
    factory(A={"reward_signals": {"extrinsic": {}, "gail": gone | {"strength": 0}}})
    assert not caplog.messages
    with pytest.raises(DemoError, match=r"'A' .*gail\.demo_path: .*gone\.demo does not exist"):
        factory(A={"reward_signals": {"gail": gone}})
    factory(A={"behavioral_cloning": gone}, B={})
    assert "behavioral_cloning.demo_path" in caplog.text
