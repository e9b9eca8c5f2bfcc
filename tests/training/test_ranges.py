import json

import numpy as np
import pytest

from trainers import api
from trainers.envs.base import Statistic
from trainers.envs.scenes.scene import Parameters
from trainers.episodes import Episode
from trainers.errors import SettingsError
from trainers.settings.dump import dump_settings
from trainers.settings.parameters import ParameterRange, ParameterSettings
from trainers.training.curriculum import Curriculum

WALL = ParameterRange(easy=1, hard=5, target=0.5, behavior="A", min_lesson_length=10)


def play(curriculum, episodes, reward, statistic=None):
    """Finish episodes whose reward depends on the wall, and return the lessons moved to."""
    lessons = []
    for _ in range(episodes):
        earned = reward(curriculum.parameters()["wall"].value)
        statistics = [] if statistic is None else [Statistic("Won", statistic)]
        ended = [Episode("A", (0, 0), earned, 0, 5, curriculum.stage)]
        lessons += [each.event.lesson for each in curriculum.observe(ended, statistics, {})]
    return lessons


def test_a_range_speeds_up_while_it_is_easy_and_ends_at_the_hard_value():
    curriculum = Curriculum({"wall": WALL}, seed=0)
    assert play(curriculum, 200, lambda _: 1) == [2, 6, 10, 14, 18, 20]
    assert curriculum.parameters()["wall"].value == 5


def test_a_range_hovers_at_the_limit_of_the_agents_skill():
    lessons = play(Curriculum({"wall": WALL}, seed=0), 600, lambda wall: float(wall < 2.5))
    assert lessons[:6] == [2, 6, 10, 9, 8, 7]
    assert set(lessons[6:]) <= {7, 8, 9}


def test_a_collapse_at_the_hard_end_steps_back_and_survives_a_resume():
    curriculum = Curriculum({"wall": WALL}, seed=0)
    play(curriculum, 200, lambda _: 1)
    assert play(curriculum, 10, lambda _: 0) == [19]
    again = Curriculum({"wall": WALL}, seed=0)
    again.restore(json.loads(json.dumps(curriculum.state())))
    assert again.parameters()["wall"].value == pytest.approx(4.8)
    assert play(again, 10, lambda _: 1) == [20]


def test_a_range_can_follow_a_statistic():
    wall = WALL.model_copy(update={"statistic": "Won"})
    assert play(Curriculum({"wall": wall}, seed=0), 10, lambda _: 0, statistic=1) == [2]
    assert play(Curriculum({"wall": wall}, seed=0), 10, lambda _: 1, statistic=0) == []


@pytest.mark.parametrize(("easy", "hard"), [(1, 5), (5, 1)])
def test_training_draws_a_quarter_of_its_values_from_the_easier_ones(easy, hard):
    curriculum = Curriculum({"wall": ParameterRange(easy=easy, hard=hard, target=0)}, 0, lesson=20)
    player = Parameters({}, np.random.default_rng(0))
    player.update(curriculum.training_parameters())
    shares = (player.draw("wall", 20_000) - easy) / (hard - easy)
    assert shares.min() >= 0
    assert shares.max() <= 1
    assert np.mean(shares < 0.98) == pytest.approx(0.245, abs=0.015)
    assert np.mean(shares < 0.5) == pytest.approx(0.125, abs=0.015)


@pytest.mark.parametrize(("step_back", "lessons"), [(0.2, [0]), (None, [])])
def test_an_ordinary_lesson_steps_back_only_below_its_threshold(step_back, lessons):
    gate = {"behavior": "A", "threshold": 0.8, "min_lesson_length": 10}
    low = {"name": "low", "value": 1, "completion_criteria": gate}
    gate["step_back_threshold"] = step_back
    wall = ParameterSettings(curriculum=[low, {"name": "high", "value": 2}])
    curriculum = Curriculum({"wall": wall}, seed=0)
    assert play(curriculum, 10, lambda _: 1) == [1]
    assert play(curriculum, 50, lambda _: 0.3) == []
    assert play(curriculum, 50, lambda _: 0.1) == lessons


def test_ranges_and_evaluation_read_back_from_their_dump(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(
        "environment_parameters: {wall: {easy: 1, hard: 5e0, target: 0.5}}\n"
        "evaluation: {interval: 1e4, environment_parameters: {wall: 6}}"
    )
    settings = api.load_settings(path)
    assert settings.evaluation.environment_parameters["wall"].value == 6
    path.write_text(dump_settings(settings))
    assert api.load_settings(path) == settings


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{easy: 1, hard: 5}", "target"),
        ("{easy: 1, hard: 1, target: 0}", "should differ"),
        (
            "{curriculum: [{name: a, value: 1, completion_criteria: "
            "{behavior: A, threshold: 1, step_back_threshold: 1}}, {name: b, value: 2}]}",
            "should be below 1",
        ),
    ],
)
def test_a_range_or_threshold_that_cannot_work_is_refused(tmp_path, entry, words):
    (path := tmp_path / "config.yaml").write_text(f"environment_parameters:\n  wall: {entry}")
    with pytest.raises(SettingsError, match=words):
        api.load_settings(path)


@pytest.mark.parametrize(("own", "group", "moves"), [(0.3, 0, False), (0, 1, True)])
def test_a_range_follows_the_mean_of_all_behaviors_with_group_rewards(own, group, moves):
    curriculum = Curriculum({"wall": WALL.model_copy(update={"behavior": "*"})}, seed=0)
    ended = [Episode(name, (0, 0), own, group, 5, 0) for name in "AB"]
    assert bool(curriculum.observe(ended * 10, [], {})) == moves


def test_a_resume_with_a_longer_range_keeps_the_value_reached():
    longer = Curriculum({"wall": WALL.model_copy(update={"hard": 21})}, seed=0)
    longer.restore(Curriculum({"wall": WALL}, seed=0, lesson=20).state())
    assert longer.parameters()["wall"].value == pytest.approx(5)


def test_a_behavior_that_no_gate_names_starts_afresh_with_every_lesson():
    curriculum = Curriculum({"wall": WALL}, seed=0)
    play(curriculum, 10, lambda _: 1)
    assert curriculum.lesson_start("B") == curriculum.lesson_start("A") == 1
