"""SAC learns each kind of task, through the public API, and a control does not."""

from functools import partial

import numpy as np
import pytest

from tests.support.quizzes import Quiz, echo, learned_score, quiz_settings, says, signs
from trainers import api
from trainers.events import Updated
from trainers.settings.run import RunSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SOLVED, CHANCE = 0.9, 0.6
SENSORS = (ObservationSpec((1,)),)


def sac_settings(folder, *, run=None, hyper=None, network=None, **behavior):
    sac = {"batch_size": 64, "learning_rate": 0.01, "steps_per_update": 10, "init_entcoef": 0.02}
    small = {"hidden_units": 32, "num_layers": 1}
    return RunSettings.model_validate(
        {
            "default_settings": {
                "trainer_type": "sac",
                "max_steps": 3000,
                "hyperparameters": sac | {"tau": 0.1} | (hyper or {}),
                "network_settings": small | (network or {}),
            }
            | behavior,
            "env_settings": {"seed": 1},
            "checkpoint_settings": {"results_dir": str(folder)} | (run or {}),
        }
    )


def test_continuous_actions_are_learned_from_what_is_seen(tmp_path, request):
    def pose(rng, shown):
        sign = signs(rng, 1)
        return [[sign * shown]], lambda a: 1 - np.square(a.continuous - 0.7 * sign)[:, 0]

    spec = BehaviorSpec(SENSORS, ActionSpec(1))
    seeing, blind = (partial(Quiz, spec, partial(pose, shown=shown)) for shown in (1, 0))
    assert learned_score(sac_settings(tmp_path / "a"), seeing) > SOLVED
    request.getfixturevalue("without_xla")
    assert learned_score(sac_settings(tmp_path / "b"), blind) < CHANCE


class MaskedQuiz(Quiz):
    """The first branch's last choice is forbidden."""

    def _show(self, endings):
        step = super()._show(endings)
        step.behaviors[0].decisions.masks[:, 2] = False
        return step


@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("shown", [1, 0])
def test_hybrid_actions_are_learned_under_masks_while_the_game_plays_on(tmp_path, shown):
    def pose(rng):
        sign = signs(rng)

        def mark(actions):
            assert 2 not in actions.discrete[:, 0]
            others = actions.continuous[:, 0] * sign > 0, actions.discrete[:, 1] == (sign < 0)
            return np.mean([says(actions, sign), *others], 0)

        return [[shown * sign[:, None]]], mark

    game = partial(MaskedQuiz, BehaviorSpec(SENSORS, ActionSpec(1, (3, 2))), pose)
    score = learned_score(sac_settings(tmp_path, threaded=True), game)
    assert score > SOLVED if shown else score < CHANCE


@pytest.mark.usefixtures("without_xla")
def test_a_cue_is_remembered_only_with_memory(tmp_path):
    def pose(rng):
        cue = signs(rng, 1)
        return [[cue], [0 * cue], [0 * cue]], lambda actions: says(actions, cue[:, 0])

    game = partial(Quiz, BehaviorSpec(SENSORS, ActionSpec(0, (2,))), pose)
    memory = {"memory": {"sequence_length": 4, "memory_size": 16}}
    assert learned_score(sac_settings(tmp_path / "a", network=memory), game) > SOLVED
    assert learned_score(sac_settings(tmp_path / "b"), game) < CHANCE


@pytest.mark.usefixtures("without_xla")
def test_every_step_earns_its_gradient_steps_even_in_the_last_partial_batch(tmp_path):
    run = api.train(sac_settings(tmp_path, max_steps=500), env=echo())  # an update is 320 steps
    state = run.checkpoint().brains["Quiz"]
    assert (state.step, state.arrays["adam/steps"]) == (500, 50)


@pytest.mark.usefixtures("without_xla")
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
