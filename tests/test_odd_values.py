"""Games with an absurd value, or inputs of awkward sizes, are learned like any other."""

from functools import partial

import numpy as np
import pytest

from tests.support.quizzes import AGENTS, Quiz, auto_settings, learned_score, says
from tests.support.wire import free_port
from trainers import api
from trainers.cli.main import main
from trainers.envs.standin.executable import write_player
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SOLVED = 0.9
TRAINERS = {
    "normalize": {
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3},
        "network_settings": {"hidden_units": 32, "normalize": True},
    },
    "sac": {
        "trainer_type": "sac",
        "hyperparameters": {"auto": True, "replay_ratio": 16},
        "network_settings": {"hidden_units": 32},
    },
}


def quiz(shape, pose, seed):
    spec = BehaviorSpec((ObservationSpec(shape),), ActionSpec(0, (2,)))
    return Quiz(spec, partial(pose, training=seed == 0), seed=seed)


def test_a_build_with_absurd_readings_and_rewards_is_learned_with_no_config(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    task = "tests.support.faulty_games:Glitch-v0"
    player = write_player(tmp_path / "Game", f"gym:{task}", "--agents=16")
    limits = "--seed=1", f"--base-port={free_port()}", "--set=default_settings.max_steps=5000"
    main(["train", str(player), "--run-id=odd", *limits])
    said = "".join(capsys.readouterr())
    assert "read 1e+06 at index 1" in " ".join(said.split())
    assert "A reward of -1e+06" in said
    assert "depended on the" not in said

    (model,) = api.load_run(tmp_path / "results" / "odd").models().values()
    seen = np.float32(np.random.default_rng(0).uniform(-1, 1, (500, 2)))
    decision = api.load_policy(model).decide([seen], np.ones((500, 2), bool), seen[:, :0])
    assert says(decision.actions, seen[:, 1]).mean() > SOLVED


@pytest.mark.parametrize("trainer", ["normalize", "sac"])
def test_one_absurd_reading_and_reward_leave_learning_unharmed(tmp_path, trainer):
    posed = []

    def pose(rng, training):
        cue = np.float32(rng.uniform(-1, 1, (AGENTS, 1)))
        posed.append(cue)
        odd = 1e6 * (np.arange(AGENTS) == 0) * (training and len(posed) == 2)
        return [[np.float32(cue + odd[:, None])]], lambda a: says(a, cue[:, 0]) - odd

    settings = auto_settings(tmp_path, **TRAINERS[trainer])
    assert learned_score(settings, partial(quiz, (1,), pose)) > SOLVED


def test_a_body_at_rest_may_jitter_more_in_play_than_in_training(tmp_path):
    def pose(rng, training):
        cue = rng.uniform(-1, 1, (AGENTS, 1))
        jitter = rng.normal(0, 1e-6 if training else 1e-5, (AGENTS, 12))
        return [[np.float32(np.hstack([cue, jitter]))]], lambda a: says(a, cue[:, 0])

    assert learned_score(auto_settings(tmp_path), partial(quiz, (13,), pose)) > SOLVED


def test_a_buffer_sensors_small_feature_is_learned_beside_large_ones(tmp_path):
    def pose(rng, training):
        entities = np.zeros((AGENTS, 3, 3), np.float32)
        entities[:, :2] = rng.uniform(-1, 1, (AGENTS, 2, 3)) * [90, 90, 1]
        return [[entities]], lambda a: says(a, entities[..., 2].sum(1))

    assert learned_score(auto_settings(tmp_path), partial(quiz, (3, 3), pose)) > 0.8  # chance: 0.5
