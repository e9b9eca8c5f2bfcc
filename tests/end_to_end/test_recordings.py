"""Bytes that real Unity players wrote, from a player process to a trained model."""

import numpy as np
import onnx
import pytest

from tests.envs.unity.test_recordings import RECORDINGS
from tests.support.quizzes import quiz_settings
from tests.support.replay_player import write_replay_player
from tests.support.wire import brain, demo_file, entry, floats, free_port
from trainers import api
from trainers.events import Updated

# Recordings with the same sensors and actions would build the same network.
ONE_OF_EACH_SHAPE = {str(shape): name for name, shape in reversed(RECORDINGS.items())}.values()


def assert_trains(project, demo):
    game = write_replay_player(project / "game", demo, agents=4)
    settings = quiz_settings(
        project / "results",
        max_steps=48,
        time_horizon=4,
        hyper={"batch_size": 8, "buffer_size": 16, "num_epoch": 1},
        network={"hidden_units": 8, "num_layers": 1, "normalize": True},
        top={"env_settings": {"seed": 1, "env_path": str(game), "base_port": free_port()}},
    )
    events = []
    run = api.train(settings, callbacks=[lambda event, _: events.append(event)])

    update = [event for event in events if isinstance(event, Updated)][-1]
    assert np.isfinite(list(update.scalars.values())).all()
    assert any(gradient.any() for gradient in update.gradients.values())
    [(behavior, path)] = run.models().items()
    onnx.checker.check_model(path, full_check=True)
    api.load_policy(path).check_fits(behavior, run.brains[behavior].spec)


@pytest.mark.parametrize("name", sorted(ONE_OF_EACH_SHAPE))
def test_a_recording_replays_to_an_update_and_a_valid_model(samples, project, name):
    assert_trains(project, samples / "demos" / f"{name}.demo")


def test_a_recording_of_our_own_does_too(project):
    entries = [entry(0, floats([step, -step]), reward=step % 2) for step in range(9)]
    demo = project / "walk.demo"
    demo.write_bytes(demo_file(brain("Walk?team=0", continuous=1, branches=[2]), entries))
    assert_trains(project, demo)
