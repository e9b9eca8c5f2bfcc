"""However a package sends its images, the model must understand them as Unity feeds them to it.

A network learns a scrambled image as readily as a true one, so the training reward proves nothing.
The proof is the exported file's score on true channels-first images. Layouts that give the trainer
the same arrays would train the same model, so one of them trains for all.
"""

from functools import partial
from statistics import fmean

import numpy as np
import onnxruntime
import pytest

from tests.end_to_end.editor import AGENTS, pressing_play
from tests.support import wire
from tests.support.quizzes import quiz_settings
from trainers import api
from trainers.envs.unity.messages import PNG, ObservationProto
from trainers.events import Played

# The task is to name the row, the column and the channel of the one lit value.
SHAPE = (2, 4, 3)
IMAGES = np.eye(np.prod(SHAPE), dtype=np.float32).reshape(-1, *SHAPE)
ANSWERS = np.array(list(np.ndindex(SHAPE)))
CHANNELS_FIRST = IMAGES.transpose(0, 3, 1, 2)
# By package: the declared shape, its dimension properties, and the floats in the order sent.
LAYOUTS = {
    "2.3.0": ((2, 4, 3), (2, 2, 1), IMAGES),
    "3.0.0": ((3, 2, 4), (1, 2, 2), IMAGES),
    "4.0.1": ((3, 2, 4), (1, 2, 2), CHANNELS_FIRST),
}


def observations(package, encoding):
    shape, properties, values = LAYOUTS[package]
    if encoding == "floats":
        return [wire.floats(v.ravel(), shape, dimension_properties=properties) for v in values]
    png = partial(
        ObservationProto, shape=shape, dimension_properties=properties, compression_type=PNG
    )
    return [png(compressed_data=wire.png_file(np.uint8(255 * image))) for image in IMAGES]


def play(images, client, _):
    name, random = "Spot?team=0", np.random.default_rng(0)
    brains, endings = [wire.brain(name, branches=SHAPE)], []
    while True:
        shown = random.integers(len(images), size=AGENTS)
        decisions = [wire.entry(agent, images[image]) for agent, image in enumerate(shown)]
        if (reply := client.step({name: endings + decisions}, brains)) is None:
            return
        answers = [list(answer.discrete_actions) for answer in reply.agent_actions[name].value]
        brains = []
        if not answers:  # a reset
            endings = []
            continue
        rewards = np.mean(ANSWERS[shown] == answers, axis=1)
        endings = [
            wire.entry(agent, images[image], reward=rewards[agent], done=True)
            for agent, image in enumerate(shown)
        ]


def train(project, package, encoding, order="auto", steps=4000):
    """Return the model, and the reward at the end of training."""
    events = []
    with pressing_play(partial(play, observations(package, encoding)), package) as port:
        settings = quiz_settings(
            project / "results",
            max_steps=steps,
            hyper={"learning_rate": 1e-2},
            network={"vis_encode_type": "fully_connected", "num_layers": 1},
            top={"env_settings": {"seed": 1, "editor_port": port, "float_image_order": order}},
        )
        run = api.train(settings, callbacks=[lambda event, _: events.append(event)])
    rewards = [e.reward for event in events if isinstance(event, Played) for e in event.episodes]
    return run.models()["Spot"], fmean(rewards[-500:])


def score_in_unity(model, images=CHANNELS_FIRST):
    feed = {"obs_0": images, "action_masks": np.ones((len(images), sum(SHAPE)), np.float32)}
    [actions] = onnxruntime.InferenceSession(model).run(["deterministic_discrete_actions"], feed)
    return np.mean(actions == ANSWERS)


@pytest.mark.parametrize("encoding", ["png", "floats"])
def test_a_trained_model_reads_true_images(project, encoding):
    model, _ = train(project, "4.0.1", encoding)
    assert score_in_unity(model) > 0.9
    assert score_in_unity(model, IMAGES.reshape(CHANNELS_FIRST.shape)) < 0.6


@pytest.mark.parametrize("encoding", ["png", "floats"])
@pytest.mark.usefixtures("without_updates")
def test_every_layout_gives_the_trainer_the_same_images(project, encoding, monkeypatch):
    def given(package):
        taken = []
        monkeypatch.setattr(
            "trainers.algorithms.state.TrainerState.add",
            lambda state, trajectory: taken.append((state.network.spec, *trajectory.observations)),
        )
        train(project / package, package, encoding, steps=200)
        specs, images = zip(*taken, strict=True)
        return specs[0], np.concatenate(images)

    spec, images = given("4.0.1")
    assert len(np.unique(images, axis=0)) == len(IMAGES)
    for package in "2.3.0", "3.0.0":
        other_spec, others = given(package)
        assert other_spec == spec
        np.testing.assert_array_equal(others, images, strict=True)


@pytest.mark.parametrize(("package", "wrong_order"), [("3.0.0", "chw"), ("4.0.1", "hwc")])
def test_the_wrong_float_order_learns_and_then_fails_in_unity(project, package, wrong_order):
    model, reward = train(project, package, "floats", wrong_order)
    assert reward > 0.9
    assert score_in_unity(model) < 0.6
