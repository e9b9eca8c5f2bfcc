"""`success`: from the game's statistic to the episodes, and on to all that it decides."""

from dataclasses import replace

import numpy as np
import pytest

from tests.diagnosis.test_monitor import Monitored
from tests.support.events import advance, episode, resumed
from tests.support.saved_runs import brain_at, train
from tests.training.test_stopping import Stopper
from trainers import api
from trainers.api.setup import open_curriculum
from trainers.envs.base import Statistic
from trainers.errors import SettingsError
from trainers.rollout.results import CollectResult, EpisodeKey
from trainers.runs.run import load_run
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.dump import dump_settings
from trainers.settings.run import RunSettings
from trainers.training.progress import Progress
from trainers.training.success import WARN_AFTER_EPISODES, SuccessReader

CRASHES = {"statistic": "Crashes", "better": "lower"}


def won(success, reward=0.0, **keywords):
    return episode(reward, **keywords)._replace(success=success)


def read(reader, statistics, finished, counted=None):
    """Pass on one result whose episodes are numbered, and return the counted ones' values."""
    keys = [
        {EpisodeKey("Ball", (0, 0), number): episode(0) for number in numbers}
        for numbers in (finished, finished if counted is None else counted)
    ]
    result = CollectResult(statistics=statistics, finished=keys[0], counted=keys[1])
    reader.fill_in(result)
    return [each.success for each in result.counted.values()]


def test_values_go_to_the_episodes_that_end_next_and_wait_until_those_count():
    reader, values = SuccessReader("Ball", "Won"), [1, float("nan"), 0, 1]
    assert read(reader, [Statistic("Won", 0.5), Statistic("Other", 9)], []) == []
    assert read(reader, [], [1], counted=[]) == []
    assert read(reader, [Statistic("Won", v) for v in values], [0, 2], [0, 1, 2]) == [1, 0.5, 0]
    assert read(reader, [], [3]) == [None]


def test_a_sum_is_per_episode_even_if_a_resumed_policy_never_sends_it():
    progress = Progress("Ball", BehaviorSettings(success=CRASHES))
    assert read(progress.reader, [Statistic("Crashes", 1, "sum")] * 3, [0, 1]) == [2, 1]
    assert read(resumed(advance(progress, 10, [won(2)])).reader, [], [0]) == [0]


def test_a_name_that_never_arrives_lists_those_that_did(caplog):
    reader = SuccessReader("Ball", "Wno")
    for number in range(2 * WARN_AFTER_EPISODES):
        read(reader, [Statistic("Won", 1), Statistic("Laps", 2)], [number])
    [message] = caplog.messages
    assert "success names 'Wno'" in message
    assert "so far: 'Laps', 'Won'." in message


def test_the_reward_stands_in_until_the_statistic_arrives_but_meets_no_target():
    stopper = Stopper(success="Won", stop_reward=0.9)
    assert stopper.play(100, [5.0] * 100) is None
    assert stopper.ball.score == 5
    assert stopper.play(200, [won(0.5, 5)] * 100) is None
    assert (stopper.ball.score, stopper.ball.best) == (0.5, 0.5)
    assert "reached a mean Won of 1 " in stopper.play(300, [won(1.0)] * 100)


def test_a_statistic_that_should_fall_meets_its_target_and_plateau_from_above():
    stopper = Stopper(success=CRASHES, stop_reward=1, stop_plateau=1000)
    assert stopper.play(100, [won(3.0)] * 100) is None
    assert stopper.play(2000, [won(2.0)] * 100) is None
    assert "not beaten a mean Crashes of 2 " in stopper.play(3000, [won(4.0, 99)] * 100)
    assert "reached a mean Crashes of 1 " in stopper.play(3100, [won(1.0)] * 100)


def test_the_best_model_has_the_best_success_of_the_kind_that_is_now_named(tmp_path):
    def saved(step, reward, success):
        progress = advance(Progress("Walker", BehaviorSettings(success=CRASHES)), step, success)
        return replace(brain_at(step, reward), values=progress.success_state(progress.score))

    crashes = {10: [], 20: [won(1)] * 20, 30: [won(2)] * 20, 40: [won(0)] * 3}
    path = train(tmp_path, *(saved(step, step, each) for step, each in crashes.items()))
    assert load_run(path).checkpoint("best").brains["Walker"].step == 20
    train(tmp_path, brain_at(50, 0.0), resume=True)  # with no success any more
    assert load_run(path).checkpoint("best").brains["Walker"].step == 10


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("reward", "chance", "checks", "verdict"),
    [
        (lambda done: 9 * done, lambda done: 0.3 + 0.7 * done, ["misleading-reward"], "not learn"),
        (lambda done: 9 * done, lambda done: 0.9 - 0.8 * done, [], "Crashes fell from 0."),
        (lambda done: 9 * done, lambda done: 0.5, ["no-better-than-random"], "not learning"),
        (lambda done: -done, lambda done: 0.3 + done, ["no-better-than-random"], "not learning"),
    ],
    ids=["farmed", "sound", "no effect", "both worse"],
)
def test_the_monitor_follows_the_success(reward, chance, checks, verdict, seed):
    run, rng = Monitored(success=CRASHES), np.random.default_rng(seed)
    for step in range(100, 120_001, 100):
        crashed = rng.random(4) < chance(step / 120_000)
        run.play(
            step, [won(float(each), reward(step / 120_000) + rng.normal()) for each in crashed]
        )
    found, concluded = run.end()
    assert list(found) == checks
    assert verdict in f"{concluded.verdict} {concluded.explanation}"


def ranged(behaviors, **keys):
    wall = {"easy": 1, "hard": 5, "target": 0.5, "min_lesson_length": 10, **keys}
    return open_curriculum(RunSettings(behaviors=behaviors, environment_parameters={"w": wall}), 0)


@pytest.mark.parametrize(
    ("success", "keys", "value", "reward", "advances"),
    [
        ("Won", {}, 1, 0, True),
        ("Won", {}, 0, 1, False),
        (CRASHES, {"behavior": "Ball"}, 0, 0, True),
        (CRASHES, {}, 1, 1, False),
        ("Won", {"statistic": "total reward"}, 0, 1, True),
    ],
)
def test_a_range_follows_the_success_by_default(success, keys, value, reward, advances):
    curriculum = ranged({"Ball": {"success": success}}, **keys)
    assert bool(curriculum.observe([won(value, reward)] * 10, [], {})) == advances


def test_a_range_steps_back_when_a_statistic_that_should_fall_stays_high():
    curriculum = ranged({"Ball": {"success": CRASHES}})
    curriculum.observe([won(0)] * 10, [], {})
    [(event, *_)] = curriculum.observe([won(1, stage=curriculum.stage)] * 60, [], {})
    assert (event.lesson, "is 1, above 0.5" in event.explanation) == (1, True)


def test_a_range_cannot_guess_between_two_successes():
    with pytest.raises(SettingsError, match="needs a behavior or a statistic"):
        ranged({"A": {"success": "Won"}, "B": {"success": CRASHES}})


def test_a_behaviors_success_replaces_the_default_one_and_reads_back(tmp_path):
    (file := tmp_path / "game.yaml").write_text(
        f"default_settings: {{success: {CRASHES}}}\n"
        "behaviors: {A: {success: Won}, B: {success: null}, C: {}}"
    )
    settings = api.load_settings(file)
    signs = [aim and aim.sign for aim in map(settings.success_for, "ABC")]
    assert signs == [1, None, -1]
    file.write_text(dump_settings(settings))
    assert api.load_settings(file).behaviors == settings.behaviors
