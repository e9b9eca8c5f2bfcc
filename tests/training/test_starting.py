import numpy as np
import pytest

from tests.support.quizzes import Quizzes, echo, quiz_settings
from trainers import api
from trainers.errors import SettingsError
from trainers.events import Played


def test_a_start_and_a_resume_repeat_for_a_seed(tmp_path):
    def weights(folder):
        for steps, resume in (800, False), (1200, True):
            options = {"network": {"normalize": True}, "run": {"resume": resume}}
            run = api.train(quiz_settings(folder, max_steps=steps, **options), env=echo())
        return run.checkpoint().brains["Quiz"].arrays

    np.testing.assert_equal(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_a_resume_plays_its_saved_policy_from_the_first_step(tmp_path):
    api.train(quiz_settings(tmp_path, max_steps=3000), env=echo())
    rewards = []

    def watch(event, _):
        if isinstance(event, Played):
            rewards.extend(episode.reward for episode in event.episodes)

    settings = quiz_settings(tmp_path, max_steps=3200, run={"resume": True})
    api.train(settings, env=echo(), callbacks=[watch])
    assert np.mean(rewards) > 0.9  # an untrained policy earns 0.5


@pytest.mark.usefixtures("without_updates")
def test_a_refused_trainer_leaves_the_run_id_free(tmp_path):
    refused = {"behaviors": {"B1": {"network_settings": {"critic_only": [0]}}}}
    with pytest.raises(SettingsError, match="'B1' cannot train: critic_only leaves"):
        api.train(quiz_settings(tmp_path, max_steps=300, top=refused), env=Quizzes(2))
    assert api.train(quiz_settings(tmp_path, max_steps=300), env=echo()).status == "finished"
