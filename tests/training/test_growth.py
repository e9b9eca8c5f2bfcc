"""Going on in a game that has gained observations or actions."""

import json
from typing import ClassVar

import numpy as np
import pytest

from tests.support.quizzes import (
    AGENTS,
    Quiz,
    auto_settings,
    quiz_settings,
    sac_settings,
    says,
    signs,
)
from tests.support.wire import free_port
from trainers import api
from trainers.envs.scenes.scene import Outcome, Scene
from trainers.envs.standin.executable import write_player
from trainers.errors import ChangedNetworkError, ModelError
from trainers.events import Played
from trainers.networks.transfer import has_grown
from trainers.specs import ActionSpec, BehaviorSpec
from trainers.specs import ObservationSpec as Sensor

LOST = "was added at the end"


def spec(*sensors, continuous=0, branches=(2,)):
    return BehaviorSpec(sensors, ActionSpec(continuous, branches))


class Sign(Scene):
    """Name the sign of one input. Any others are noise."""

    behaviors: ClassVar = {"Quiz": spec(Sensor((1,), "VectorSensor_size1"))}
    default_agents, time_limit, cue = AGENTS, 1, 0

    def begin(self, agents, parameters):
        self.seen = [signs(self.random, *s.shape) for s in self.behaviors["Quiz"].observations]

    def advance(self, actions):
        right = actions["Quiz"].discrete[:, 0] == (self.seen[-1][:, self.cue] > 0)
        return Outcome(1.0 * right, np.ones(AGENTS, bool))

    def observe(self, behavior):
        return self.seen

    script = None


class Grown(Sign):
    """Unity sorts sensors by name, so the new one comes first."""

    sensors = Sensor((2,), "Ear"), Sensor((3,), "VectorSensor_size3")
    behaviors: ClassVar = {"Quiz": spec(*sensors, continuous=1, branches=(3, 2))}


class Rays(Sign):
    behaviors: ClassVar = {"Quiz": spec(Sensor((9,), "RayPerceptionSensor"), branches=(3, 2))}


class MoreChoices(Sign):
    behaviors: ClassVar = {"Quiz": spec(Sensor((9,), "RayPerceptionSensor"), branches=(4, 2))}


class AnotherTag(Sign):
    behaviors: ClassVar = {"Quiz": spec(Sensor((12,), "RayPerceptionSensor"), branches=(3, 2))}


@pytest.mark.parametrize(
    ("new", "grown"),
    [
        (spec(Sensor((5,)), Sensor((20, 20, 1))), True),
        (spec(Sensor((8,), "StackingSensor_size2_A"), Sensor((20, 20, 3)), Sensor((3, 2))), True),
        (spec(Sensor((4,)), Sensor((20, 20, 1)), continuous=1, branches=(3, 2)), True),
        (spec(Sensor((4,)), Sensor((20, 20, 1))), False),  # the same
        (spec(Sensor((9,))), False),
        (spec(Sensor((6,), "StackingSensor_size2_A"), Sensor((20, 20, 1))), False),
        (spec(Sensor((4,)), Sensor((30, 30, 1))), False),
        (spec(Sensor((5,)), Sensor((20, 20, 1)), continuous=2, branches=()), False),
        (spec(Sensor((5,)), Sensor((20, 20, 1)), branches=(1, 3)), False),
    ],
)
def test_a_game_has_grown_only_if_it_lost_nothing(new, grown):
    assert has_grown(spec(Sensor((4,)), Sensor((20, 20, 1))), new) == grown


@pytest.mark.parametrize(
    ("name", "new", "grown"),
    [
        ("RayPerceptionSensor", Sensor((18,), "StackingSensor_size2_RayPerceptionSensor"), True),
        ("ArraySensor", Sensor((12,), "ArraySensor"), True),
    ],
)
def test_a_ray_sensor_may_be_stacked_and_an_array_is_no_ray(name, new, grown):
    assert has_grown(spec(Sensor((9,), name)), spec(new)) == grown


def train(settings, env=None, **options):
    """Return the run, and the mean reward of its first episodes."""
    rewards = []

    def watch(event, _):
        if isinstance(event, Played):
            rewards.extend(episode.reward for episode in event.episodes)

    return api.train(settings, env=env, callbacks=[watch], **options), np.mean(rewards[:200])


def quiz(inputs=1, cue=0, choices=2):
    def pose(rng):
        seen = signs(rng, inputs)
        return [[seen]], lambda actions: says(actions, seen[:, cue])

    return Quiz(spec(Sensor((inputs,)), branches=(choices,)), pose)


def test_a_build_that_has_grown_resumes_with_its_step_lesson_and_skill(tmp_path, capsys):
    gate = {"measure": "reward", "behavior": "Quiz", "threshold": 0.7, "min_lesson_length": 50}
    lessons = [{"name": "a", "value": 0, "completion_criteria": gate}, {"name": "b", "value": 1}]

    def launch(game, steps, resume):
        build = write_player(tmp_path / game, f"tests.training.test_growth:{game}")
        top = {"env_settings": {"env_path": str(build), "base_port": free_port()}}
        top["environment_parameters"] = {"level": {"curriculum": lessons}}
        settings = auto_settings(tmp_path, max_steps=steps, top=top, run={"resume": resume})
        return train(settings, progress=True)

    assert launch("Sign", 4000, resume=False)[1] < 0.7
    run, first = launch("Grown", 5000, resume=True)
    assert first > 0.9
    assert run.record.latest.brains["Quiz"].first_step >= 4000
    assert run.checkpoint().curriculum["lessons"] == {"level": 1}
    out, err = capsys.readouterr()
    assert ("  updates on    CPU\n" in out, "has gained" in err, LOST in err) == (True, True, False)
    api.load_policy(run.models("best")["Quiz"]).check_fits("Quiz", Grown.behaviors["Quiz"])


@pytest.mark.usefixtures("without_updates")
def test_sac_keeps_each_choices_value_as_a_branch_grows_and_refuses_a_new_ray_tag(tmp_path):
    def values(game, steps, **run):
        build = write_player(tmp_path / game, f"tests.training.test_growth:{game}")
        top = {"env_settings": {"env_path": str(build), "base_port": free_port(), "seed": steps}}
        saved = api.train(sac_settings(tmp_path, max_steps=steps, top=top, run=run)).checkpoint()
        return saved.brains["Quiz"].arrays["q1/head/extrinsic/kernel"]

    before = values("Rays", 64)
    with pytest.raises(ChangedNetworkError, match=r"the game now has .*12"):
        values("AnotherTag", 128, resume=True)
    after = values("MoreChoices", 128, initialize_from="ppo", run_id="wider")
    np.testing.assert_array_equal(after[:, [0, 1, 2, 4, 5]], before)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    settings = quiz_settings(tmp_path_factory.mktemp("quiz"), max_steps=3000)
    return api.train(settings, env=quiz()).models()["Quiz"].read_bytes()


def test_an_input_inserted_at_the_front_is_named_within_the_first_episodes(tmp_path, caplog):
    api.train(quiz_settings(tmp_path, max_steps=3000), env=quiz())
    api.train(quiz_settings(tmp_path, max_steps=3100, run={"resume": True}), env=quiz(2, cue=1))
    assert LOST in caplog.text


@pytest.mark.parametrize("cue", [0, 1])
def test_a_model_in_a_run_of_ml_agents_grows_too(model, tmp_path, caplog, cue):
    (tmp_path / "old/run_logs").mkdir(parents=True)
    (file := tmp_path / "old/Quiz.onnx").write_bytes(model)
    status = {"Quiz": {"final_checkpoint": {"steps": 3000, "reward": 0.98}}}
    (tmp_path / "old/run_logs/training_status.json").write_text(json.dumps(status))
    settings = quiz_settings(tmp_path, max_steps=300, run={"initialize_from": str(file)})
    _, first = train(settings, quiz(2, cue, choices=3))
    assert (first > 0.85, LOST in caplog.text) == (cue == 0, cue == 1)
    # Its critic is still warming up, so the checkpoint holds the model of the old shape.
    train(quiz_settings(tmp_path, max_steps=600, run={"resume": True}), quiz(3, cue, choices=3))


def test_a_model_whose_weights_cannot_be_read_cannot_grow(model, tmp_path):
    (file := tmp_path / "Foreign.onnx").write_bytes(model.replace(b"actor/", b"other/"))
    with pytest.raises(ModelError, match="game that it was made for first"):
        api.train(quiz_settings(tmp_path, init_path=str(file)), env=quiz(2))


@pytest.mark.parametrize(
    "own",
    [
        {"trainer_type": "sac", "reward_signals": {"extrinsic": {}, "curiosity": {}}},
        {"trainer_type": "poca", "self_play": {"save_steps": 300}},
    ],
    ids=["replay and reward model", "opponents"],
)
def test_what_was_stored_in_the_old_shape_does_not_stop_a_resume(tmp_path, own):
    own = own | {"network_settings": {"hidden_units": 16}}
    first = api.train(auto_settings(tmp_path, max_steps=1280, **own), env=quiz()).checkpoint()
    longer = auto_settings(tmp_path, max_steps=1600, run={"resume": True}, **own)
    before, after = first.brains["Quiz"].arrays, api.train(longer, env=quiz(2, 0, 3)).checkpoint()
    arrays = after.brains["Quiz"].arrays
    assert after.brains["Quiz"].step == 1600
    if "self_play" in own:
        name = "self_play/2/actor/dense_0/from_sensor_0/kernel"
        np.testing.assert_array_equal(arrays[name], np.vstack([before[name], 0 * before[name]]))
    else:
        assert arrays["replay_1/counts"][0] == 320
