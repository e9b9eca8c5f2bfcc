"""Each feature learns a task that needs it, and a control without it does not."""

from functools import partial

import numpy as np
import pytest

from tests.support.quizzes import (
    AGENTS,
    Quiz,
    auto_sac_settings,
    cue,
    echo,
    learned_score,
    quiz_settings,
    sac_settings,
    says,
    signs,
)
from trainers import api
from trainers.events import Updated
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

CHOICE = ActionSpec(0, (2,))
SOLVED, CHANCE = 0.9, 0.6
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 16}}


def push(*, blind=False, seed=0):
    """Push by 0.7 in the direction that is shown."""

    def pose(rng):
        sign = signs(rng, 1)
        return [[sign * (not blind)]], lambda a: 1 - np.square(a.continuous - 0.7 * sign)[:, 0]

    return Quiz(BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1)), pose, seed=seed)


class MaskedQuiz(Quiz):
    """The first branch's last choice is forbidden."""

    def _show(self, endings):
        step = super()._show(endings)
        step.behaviors[0].decisions.masks[:, 2] = False
        return step


def masked(*, blind=False, unit=1.0, seed=0):
    """Name a sign by a number and two choices. `unit` scales rewards, and divides inputs."""

    def pose(rng):
        sign = signs(rng)

        def mark(actions):
            assert 2 not in actions.discrete[:, 0]
            others = actions.continuous[:, 0] * sign > 0, actions.discrete[:, 1] == (sign < 0)
            return unit * np.mean([says(actions, sign), *others], 0)

        return [[np.float32((not blind) / unit * sign[:, None])]], mark

    return MaskedQuiz(
        BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (3, 2))), pose, seed=seed
    )


def entities(*, blind=False, seed=0):
    """Name the sign of the marked entity, in whichever row it is. A blind agent sees no mark."""

    def pose(rng):
        rows = np.zeros((AGENTS, 6, 2), np.float32)
        rows[:, :4, 0] = [1, 1, -1, -1]  # so the mean says nothing
        target = rng.integers(4, size=AGENTS)
        rows[np.arange(AGENTS), target, 1] = not blind
        sign = rows[np.arange(AGENTS), target, 0]
        shuffled = np.stack([rng.permutation(each) for each in rows])
        return [[shuffled]], lambda actions: says(actions, sign)

    return Quiz(BehaviorSpec((ObservationSpec((6, 2)),), CHOICE), pose, seed=seed)


short_cue = partial(cue, delay=2)
remembering = partial(quiz_settings, max_steps=16_000, network=MEMORY)
attending = partial(quiz_settings, hyper={"learning_rate": 1e-3})

# The task, the trainer's settings, and the score to beat.
LEARNERS = {
    "choice-ppo": (echo, quiz_settings, SOLVED),
    "push-sac": (push, sac_settings, SOLVED),
    "masked-threaded-sac": (masked, partial(sac_settings, threaded=True), SOLVED),
    "masked-auto-sac-in-a-tiny-unit": (
        partial(masked, unit=1e-5),
        partial(auto_sac_settings, max_steps=6000),
        0.85e-5,
    ),
    "entities-ppo": (entities, attending, SOLVED),
    "cue-ppo": (cue, remembering, SOLVED),
    "cue-ppo-with-a-shared-critic": (
        cue,
        partial(remembering, hyper={"shared_critic": True}),
        SOLVED,
    ),
    "cue-sac": (short_cue, partial(sac_settings, network=MEMORY), SOLVED),
    "cue-auto-sac": (short_cue, partial(auto_sac_settings, network=MEMORY, max_steps=6000), 0.85),
}
COMPILED = {"push-sac", "masked-auto-sac-in-a-tiny-unit"}

# With no sight or no memory, no trainer can beat chance. So each task needs only one control.
CONTROLS = {
    "choice": (partial(echo, blind=True), quiz_settings, CHANCE),
    "push": (partial(push, blind=True), sac_settings, CHANCE),
    "masked-in-a-vast-unit": (
        partial(masked, blind=True, unit=1e5),
        partial(auto_sac_settings, max_steps=6000),
        CHANCE * 1e5,
    ),
    "entities": (partial(entities, blind=True), attending, CHANCE),
    "cue": (short_cue, partial(remembering, network={}), CHANCE),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_a_trainer_learns_a_task(tmp_path, request, name):
    if name in COMPILED:
        request.getfixturevalue("with_xla")
    game, settings, solved = LEARNERS[name]
    assert learned_score(settings(tmp_path), game) > solved


@pytest.mark.parametrize("name", CONTROLS)
def test_a_blind_or_memoryless_control_does_not(tmp_path, name):
    game, settings, chance = CONTROLS[name]
    assert learned_score(settings(tmp_path), game) < chance


def test_a_threaded_run_learns_from_stale_data(tmp_path):
    lags = []

    def note_lag(event, _):
        if isinstance(event, Updated):
            lags.append(event.scalars["Policy/Lag"])

    settings = quiz_settings(tmp_path, threaded=True)
    api.train(settings, env=echo(), callbacks=[note_lag])
    assert api.evaluate(settings, episodes=640, env=echo(seed=1))["Quiz"].mean > SOLVED
    assert 0 < max(lags) < 2  # one update, and another for steps that were open when it began


def test_hybrid_actions_are_learned_from_badly_scaled_inputs_once_normalized(tmp_path):
    def pose(rng):
        sign = signs(rng)
        seen = (1000 + 0.5 * sign)[:, None]
        return [[seen]], lambda a: says(a, sign) * (a.continuous[:, 0] * sign > 0)

    game = partial(Quiz, BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2,))), pose)
    normalized = quiz_settings(tmp_path / "a", network={"normalize": True})
    assert learned_score(normalized, game) > SOLVED
    assert learned_score(quiz_settings(tmp_path / "b"), game) < CHANCE


def test_a_tiny_cue_is_learned_once_normalized(tmp_path):
    def pose(rng):
        sign = signs(rng)
        return [[np.float32(1e-4) * (sign > 0)[:, None]]], lambda actions: says(actions, sign)

    game = partial(Quiz, BehaviorSpec((ObservationSpec((1,)),), CHOICE), pose)
    settings = partial(quiz_settings, max_steps=3000)
    assert learned_score(settings(tmp_path / "a", network={"normalize": True}), game) > SOLVED
    assert learned_score(settings(tmp_path / "b"), game) < CHANCE


@pytest.mark.parametrize("options", [{}, {"threaded": True}, {"trainer_type": "poca"}])
def test_a_run_shorter_than_its_buffer_learns_from_what_there_is(tmp_path, options):
    hyper = {"buffer_size": 10_240, "epsilon": 0.8, "num_epoch": 5}
    settings = quiz_settings(tmp_path, max_steps=1024, hyper=hyper, **options)
    assert learned_score(settings, echo) > 0.75


def test_endless_episodes_are_played_for_max_steps_and_learned_from_at_the_full_rate(tmp_path):
    game, events = echo(), []
    game.pose = lambda rng: ([[signs(rng, 1)]] * 2000, None)
    settings = quiz_settings(tmp_path, max_steps=50 * AGENTS, time_horizon=1000)
    api.train(settings, env=game, callbacks=[lambda event, _: events.append(event)])
    (update,) = (event for event in events if isinstance(event, Updated))
    assert (update.step, len(update.returns), len(game.shown)) == (1600, 1600, 2000 - 50)
    assert update.scalars["Policy/Learning Rate"] == pytest.approx(3e-3)


def test_a_goal_generates_weights_where_a_plain_input_can_only_add(tmp_path):
    """One hidden unit cannot multiply goal and input, unless the goal makes its weights."""

    def pose(rng):
        seen, goal = signs(rng, 1), signs(rng, 1)
        return [[seen, goal]], lambda actions: says(actions, (seen * goal)[:, 0])

    spec = BehaviorSpec((ObservationSpec((1,)), ObservationSpec((1,), is_goal=True)), CHOICE)

    def score(kind):
        network = {"hidden_units": [1], "activation": "tanh", "goal_conditioning_type": kind}
        hyper = {"learning_rate": 1e-2}
        settings = quiz_settings(tmp_path / kind, network=network, hyper=hyper, max_steps=16_000)
        return learned_score(settings, partial(Quiz, spec, pose))

    assert score("hyper") > SOLVED
    assert score("none") < 0.8  # three of the four cases is the most that a line can get


@pytest.mark.parametrize(("interrupted", "value"), [(True, 2.0), (False, 1.0)])
def test_only_a_time_limit_bootstraps(tmp_path, interrupted, value):
    """Every step pays 1. With gamma 0.5, a future that goes on is worth 1 / (1 - 0.5)."""

    def pose(_):
        return [[np.ones((AGENTS, 1), np.float32)]], lambda _: np.ones(AGENTS)

    updates = []
    api.train(
        quiz_settings(tmp_path, reward_signals={"extrinsic": {"gamma": 0.5}}),
        env=Quiz(BehaviorSpec((ObservationSpec((1,)),), CHOICE), pose, interrupted=interrupted),
        callbacks=[lambda event, _: isinstance(event, Updated) and updates.append(event)],
    )
    assert updates[-1].values.mean() == pytest.approx(value, abs=0.02)
