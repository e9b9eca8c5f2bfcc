"""Each feature learns a task that needs it, and a control without it does not."""

from functools import partial

import numpy as np
import pytest

from tests.support.quizzes import AGENTS, Quiz, echo, learned_score, quiz_settings, says, signs
from trainers import api
from trainers.events import Updated
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

CHOICE = ActionSpec(0, (2,))
SOLVED, CHANCE = 0.9, 0.6


def test_a_choice_is_learned_from_what_is_seen(tmp_path):
    assert learned_score(quiz_settings(tmp_path / "a"), echo) > SOLVED
    assert learned_score(quiz_settings(tmp_path / "b"), partial(echo, blind=True)) < CHANCE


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


def test_endless_episodes_are_played_for_max_steps_and_learned_from_at_the_full_rate(
    tmp_path, without_xla
):
    game, events = echo(), []
    game.pose = lambda rng: ([[signs(rng, 1)]] * 2000, None)
    settings = quiz_settings(tmp_path, max_steps=50 * AGENTS, time_horizon=1000)
    api.train(settings, env=game, callbacks=[lambda event, _: events.append(event)])
    (update,) = (event for event in events if isinstance(event, Updated))
    assert (update.step, len(update.returns), len(game.shown)) == (1600, 1600, 2000 - 50)
    assert update.scalars["Policy/Learning Rate"] == pytest.approx(3e-3)


@pytest.mark.parametrize("shared_critic", [False, True])
def test_a_cue_is_remembered_only_with_memory(tmp_path, shared_critic):
    def pose(rng):
        cue = signs(rng, 1)
        return [[cue], [0 * cue], [0 * cue], [0 * cue]], lambda actions: says(actions, cue[:, 0])

    game = partial(Quiz, BehaviorSpec((ObservationSpec((1,)),), CHOICE), pose)
    settings = partial(quiz_settings, max_steps=16_000, hyper={"shared_critic": shared_critic})
    memory = {"memory": {"sequence_length": 4, "memory_size": 16}}
    assert learned_score(settings(tmp_path / "a", network=memory), game) > SOLVED
    assert learned_score(settings(tmp_path / "b"), game) < CHANCE


def test_attention_finds_a_marked_entity_in_any_row(tmp_path):
    def pose(rng, marked):
        entities = np.zeros((AGENTS, 6, 2), np.float32)
        entities[:, :4, 0] = [1, 1, -1, -1]  # so the mean says nothing
        target = rng.integers(4, size=AGENTS)
        entities[np.arange(AGENTS), target, 1] = marked
        sign = entities[np.arange(AGENTS), target, 0]
        shuffled = np.stack([rng.permutation(rows) for rows in entities])
        return [[shuffled]], lambda actions: says(actions, sign)

    spec = BehaviorSpec((ObservationSpec((6, 2)),), CHOICE)
    marked, unmarked = (partial(Quiz, spec, partial(pose, marked=mark)) for mark in (1, 0))
    settings = partial(quiz_settings, hyper={"learning_rate": 1e-3})
    assert learned_score(settings(tmp_path / "a"), marked) > SOLVED
    assert learned_score(settings(tmp_path / "b"), unmarked) < CHANCE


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
