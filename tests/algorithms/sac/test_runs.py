"""What SAC counts and keeps over whole runs. Its tasks are in `tests/test_learning.py`."""

from tests.support.quizzes import echo, quiz_settings, sac_settings
from trainers import api
from trainers.events import Updated

SOLVED = 0.9


def test_every_step_earns_its_gradient_steps_even_in_the_last_partial_batch(tmp_path):
    run = api.train(sac_settings(tmp_path, max_steps=500), env=echo())  # an update is 320 steps
    state = run.checkpoint().brains["Quiz"]
    assert (state.step, state.arrays["adam/steps"]) == (500, 50)


def test_a_policy_passes_from_sac_through_a_resume_to_ppo_and_back(tmp_path):
    def score(settings):
        return api.evaluate(settings, episodes=640, env=echo(seed=1))["Quiz"].mean

    def saving(steps, **run):
        hyper = {"save_replay_buffer": True, "buffer_size": steps}
        return sac_settings(tmp_path, run={"run_id": "a"} | run, hyper=hyper, max_steps=steps)

    before = api.train(saving(1280), env=echo()).checkpoint().brains["Quiz"].arrays
    updates = []
    run = api.train(
        saving(1600, resume=True),
        env=echo(),
        callbacks=[lambda event, _: isinstance(event, Updated) and updates.append(event)],
    )
    after = run.checkpoint().brains["Quiz"].arrays
    assert (before["adam/steps"], after["adam/steps"], len(updates)) == (128, 160, 1)
    assert len(after["replay_1/ahead"]) == 1601  # the new 640 rows, and those before them

    # One step is too few for an update, so each score is that of the weights it was given.
    start = {"run_id": "b", "initialize_from": "a"}
    ppo = quiz_settings(tmp_path, run=start, network={"num_layers": 1}, max_steps=1)
    sac = sac_settings(tmp_path, run={"run_id": "c", "initialize_from": "b"}, max_steps=1)
    for settings in (ppo, sac):
        api.train(settings, env=echo())
        assert score(settings) > SOLVED
