import json
import math

import numpy as np
import pytest

from trainers.confidence import lower_bound
from trainers.envs.base import Statistic
from trainers.episodes import Episode
from trainers.errors import ModelError
from trainers.settings.parameters import (
    CompletionCriteria,
    Constant,
    Lesson,
    ParameterSettings,
    Uniform,
)
from trainers.training.curriculum import Curriculum
from trainers.training.gates import WARN_AFTER_EPISODES, measure_name


def lessons(values=(1, 2, 3), names=None, behavior="A", **criteria):
    gate = CompletionCriteria(behavior=behavior, **{"signal_smoothing": False, **criteria})
    return ParameterSettings(
        curriculum=[
            Lesson(
                name=names[index] if names else f"Lesson{index}",
                value=Constant(value=value),
                completion_criteria=gate if index < len(values) - 1 else None,
            )
            for index, value in enumerate(values)
        ]
    )


def play(curriculum, *rewards, behavior="A", stage=None, statistics=()):
    """Finish one episode per poll, and return all the advances."""
    advances = []
    for reward in rewards:
        began = curriculum.stage if stage is None else stage
        episode = Episode(behavior, (0, 0), reward, 100.0, 5, began)
        advances += curriculum.observe([episode], statistics, {})
    return advances


def values(curriculum):
    return {name: sampler.value for name, sampler in curriculum.parameters().items()}


def resumed(curriculum, parameters, lesson=None):
    again = Curriculum(parameters, seed=7, lesson=lesson)
    again.restore(json.loads(json.dumps(curriculum.state(), allow_nan=False)))
    return again


def test_reward_gate_waits_for_a_full_window_and_gives_its_figures():
    curriculum = Curriculum({"wall": lessons(threshold=0.5, min_lesson_length=3)}, seed=0)
    assert not play(curriculum, 1.0, 1.0)
    [advance] = play(curriculum, 0.25)
    assert advance.event.explanation == "The mean reward of A over 3 episodes is 0.75, above 0.5."
    assert (advance.event.lesson, advance.reset, advance.parameters["wall"].value) == (1, False, 2)
    assert curriculum.stage == curriculum.lesson_start("A") == 1


def test_threshold_must_be_exceeded_and_old_episodes_leave_the_window():
    curriculum = Curriculum({"wall": lessons(threshold=0.5, min_lesson_length=2)}, seed=0)
    assert not play(curriculum, -100.0, 0.5, 0.5, math.nan, math.inf)
    assert play(curriculum, 0.75)


def test_last_lesson_is_never_left():
    curriculum = Curriculum({"wall": lessons(require_reset=True)}, seed=0)
    assert [advance.reset for advance in play(curriculum, *[1.0] * 5)] == [True, True]
    assert curriculum.gates()[0][:6] == ("wall", 2, 3, "Lesson2", "A", None)


def test_smoothing_starts_from_the_first_reading():
    curriculum = Curriculum({"wall": lessons(threshold=-0.8, signal_smoothing=True)}, seed=0)
    assert not play(curriculum, *[-1.0] * 50)


def test_smoothing_moves_with_episodes_and_starts_again_in_each_lesson():
    curriculum = Curriculum({"wall": lessons(threshold=0.8, signal_smoothing=True)}, seed=0)
    assert not play(curriculum, 0.0, 1.0)
    assert not any(curriculum.observe([], [], {"A": 0.5}) for _ in range(100))
    assert curriculum.gates()[0].value == 0.75
    assert play(curriculum, 1.0)  # 0.75 / 4 + 3 / 4
    play(curriculum, 0.5)
    assert curriculum.gates()[0].value == 0.5


def test_episodes_begun_in_an_earlier_lesson_do_not_count():
    curriculum = Curriculum({"wall": lessons(min_lesson_length=2)}, seed=0)
    assert play(curriculum, 1.0, 1.0)
    assert not play(curriculum, 1.0, 1.0, 1.0, stage=0)
    assert curriculum.gates()[0].episodes == 0
    assert play(curriculum, 1.0, 1.0)


def test_one_behaviors_advance_leaves_the_other_alone():
    parameters = {"a": lessons(), "b": lessons(behavior="B", min_lesson_length=2)}
    curriculum = Curriculum(parameters, seed=0)
    play(curriculum, 1.0, behavior="B")
    assert [set(advance.parameters) for advance in play(curriculum, 1.0)] == [{"a"}]
    assert curriculum.lesson_start("B") == 0
    assert play(curriculum, 1.0, behavior="B", stage=0)


def test_an_advance_empties_the_window_for_the_same_behaviors_other_parameters():
    parameters = {"a": lessons((1, 2), min_lesson_length=2), "b": lessons(min_lesson_length=3)}
    curriculum = Curriculum(parameters, seed=0)
    play(curriculum, 1.0, 1.0, 1.0, 1.0)
    assert values(curriculum) == {"a": 2, "b": 1}


def test_a_lesson_judged_by_another_behavior_ignores_its_earlier_episodes():
    first, later = lessons().curriculum, lessons(behavior="B", min_lesson_length=2).curriculum
    curriculum = Curriculum({"a": ParameterSettings(curriculum=first[:1] + later[1:])}, seed=0)
    play(curriculum, 1.0, 1.0, behavior="B")
    assert play(curriculum, 1.0)
    assert not play(curriculum, 1.0, behavior="B")


def test_parameters_with_the_same_gates_move_together():
    gate = {"threshold": 0.6, "min_lesson_length": 4, "signal_smoothing": True}
    curriculum = Curriculum({"low": lessons(**gate), "high": lessons(**gate)}, seed=0)
    for reward in np.random.default_rng(0).random(200):
        assert len(play(curriculum, reward)) in (0, 2)
    assert values(curriculum) == {"low": 3, "high": 3}


def test_progress_gate_needs_its_episodes_but_no_reward():
    gate = {"measure": "progress", "threshold": 0.3, "min_lesson_length": 1}
    curriculum = Curriculum({"wall": lessons(**gate)}, seed=0)
    assert not curriculum.observe([], [], {"A": 0.4})
    play(curriculum, -5.0)
    assert not curriculum.observe([], [], {"A": 0.3, "B": 0.9})
    [advance] = curriculum.observe([], [], {"A": 0.31})
    assert advance.event.explanation == "The progress of A is 0.31, above 0.3."


def test_a_gate_for_all_behaviors_sums_rewards_and_averages_progress():
    curriculum = Curriculum({"wall": lessons(behavior="*", threshold=1.5)}, seed=0)
    assert not play(curriculum, 1.0, 1.0)
    assert play(curriculum, 1.0, behavior="B")
    assert curriculum.lesson_start("A") == curriculum.lesson_start("B") == 1
    curriculum = Curriculum({"w": lessons(behavior="*", measure="progress", threshold=0.5)}, 0)
    assert not curriculum.observe([], [], {"A": 0.9, "B": 0.0})
    assert curriculum.observe([], [], {"A": 0.9, "B": 0.2})


WINS = {"measure": "statistic", "statistic": "Wins", "threshold": 0.5, "min_lesson_length": 2}


def test_statistic_gate_reads_its_statistic_and_not_the_reward():
    curriculum = Curriculum({"wall": lessons(**WINS)}, seed=0)
    assert not play(curriculum, 9.0, 9.0, statistics=[Statistic("Wins", 0), Statistic("X", 9)])
    [advance] = play(curriculum, -1.0, -1.0, statistics=[Statistic("Wins", 1.0)])
    assert advance.event.explanation == "The mean Wins of A over 2 values is 1, above 0.5."


def test_a_statistic_named_progress_is_not_taken_for_the_share_of_steps():
    gates = [{"measure": "statistic", "statistic": "progress"}, {"measure": "progress"}]
    names = [measure_name(CompletionCriteria(behavior="A", threshold=1, **each)) for each in gates]
    assert names == ["statistic progress", "progress"]


def test_statistics_of_an_earlier_lesson_do_not_open_the_next_gate():
    curriculum, win = Curriculum({"wall": lessons(**WINS)}, seed=0), [Statistic("Wins", 1.0)]
    assert play(curriculum, 0.0, 0.0, statistics=win)
    play(curriculum, 0.0, 0.0, stage=0, statistics=win)
    assert curriculum.gates()[0].value is None
    assert not any(curriculum.observe([], win, {}) for _ in range(10))


def test_names_that_the_game_never_uses_are_pointed_out_once(caplog):
    parameters = {
        "right": lessons(**WINS),
        "all": lessons(behavior="*", threshold=9),
        "behavior": lessons(behavior="a"),
        "statistic": lessons(**WINS | {"statistic": "wins"}),
    }
    curriculum, loss = Curriculum(parameters, seed=0), [Statistic("Wins", 0.0)]
    play(curriculum, *[0.0] * (WARN_AFTER_EPISODES - 1), statistics=loss)
    assert not caplog.messages
    play(curriculum, 0.0, 0.0)
    assert caplog.messages == [
        "A lesson waits for the behavior 'a', which has not appeared.",
        "A lesson waits for the statistic 'wins', which has not appeared.",
    ]


@pytest.mark.parametrize(("count", "level", "t"), [(10, 0.95, 1.833), (10, 0.99, 2.821)])
def test_lower_bound_matches_the_t_table(count, level, t):
    sample = np.arange(count, dtype=float)
    error = sample.std(ddof=1) / math.sqrt(count)
    assert (sample.mean() - lower_bound(list(sample), level)) / error == pytest.approx(t, abs=2e-3)


def test_confidence_keeps_a_lucky_streak_from_passing():
    def passes(win_rate, **criteria):
        total = 0
        for seed in range(30):
            gate = lessons((1, 2), threshold=0.6, min_lesson_length=50, **criteria)
            wins = np.random.default_rng(seed).random(300) < win_rate
            total += len(play(Curriculum({"wall": gate}, seed=0), *wins.astype(float)))
        return total

    assert passes(0.5) >= 15
    assert passes(0.5, confidence=0.99) <= 3
    assert passes(0.85, confidence=0.99) == 30


def test_confidence_needs_ten_episodes():
    curriculum = Curriculum({"wall": lessons(confidence=0.95)}, seed=0)
    assert not play(curriculum, *[1.0] * 9)
    assert "95% lower bound" in play(curriculum, 1.0)[0].event.explanation


def test_samplers_get_the_run_seed_plus_an_index_unless_they_have_one():
    def sampler(**seed):
        return ParameterSettings(curriculum=[Lesson(name="only", value=Uniform(**seed))])

    parameters = {"a": lessons(), "b": sampler(seed=5), "c": sampler()}
    seeds = [each.seed for each in Curriculum(parameters, seed=100).parameters().values()]
    assert seeds == [100, 5, 103]
    assert Curriculum(parameters, seed=2**31 - 1).parameters()["c"].seed == 2


def test_lesson_picks_the_start(caplog):
    parameters = {"long": lessons((1, 2, 3, 4)), "short": lessons((1, 2))}
    assert values(Curriculum(parameters, seed=0, lesson=2)) == {"long": 3, "short": 2}
    assert not caplog.text
    assert values(Curriculum(parameters, seed=0, lesson=9)) == {"long": 4, "short": 2}
    assert "no lesson 9" in caplog.text


def test_a_resume_at_any_moment_changes_nothing():
    parameters = {
        "a": lessons(range(6), threshold=0.55, min_lesson_length=5, signal_smoothing=True),
        "b": lessons(range(6), behavior="B", **WINS),
    }
    steady, broken = Curriculum(parameters, seed=7), Curriculum(parameters, seed=7)
    for index, (reward, win) in enumerate(np.random.default_rng(0).random((200, 2))):
        broken = resumed(broken, parameters)
        poll = {"behavior": "AB"[index % 2], "statistics": [Statistic("Wins", win)]}
        assert play(broken, reward, **poll) == play(steady, reward, **poll)
        assert (broken.gates(), broken.stage) == (steady.gates(), steady.stage)
    assert values(broken) == {"a": 5, "b": 5}


GATE = {"names": ["easy", "mid", "hard"], "threshold": 0.5, "min_lesson_length": 2}


@pytest.fixture
def midway():
    """In lesson "mid", with a full window whose mean is 0.25."""
    curriculum = Curriculum({"wall": lessons(**GATE)}, seed=0)
    play(curriculum, 1.0, 1.0, 0.25, 0.25)
    return curriculum


def test_an_edited_threshold_keeps_the_window(midway):
    again = resumed(midway, {"wall": lessons(**GATE | {"threshold": 0.2})})
    assert play(again, 0.25)[0].event.lesson == 2


def test_an_inserted_lesson_does_not_move_the_run(midway):
    edited = lessons((0, 1, 2, 3), **GATE | {"names": ["new", *GATE["names"]]})
    [gate] = resumed(midway, {"wall": edited}).gates()
    assert (gate.lesson, gate.lesson_name, gate.episodes) == (2, "mid", 2)


def test_an_edited_value_empties_the_window(midway):
    again = resumed(midway, {"wall": lessons((1, 2.5, 3), **GATE)})
    assert (again.gates()[0].episodes, again.gates()[0].value) == (0, None)
    assert again.lesson_start("A") > midway.lesson_start("A")


@pytest.mark.parametrize("edited", [{"wind": 2}, {"wind": 1, "rain": 1}, {}])
def test_an_edited_constant_is_a_new_stage_of_the_same_lesson(edited):
    def parameters(constants):
        return {"wall": lessons(**GATE)} | {k: lessons((v,)) for k, v in constants.items()}

    curriculum = Curriculum(parameters({"wind": 1}), seed=0)
    play(curriculum, 0.25)
    assert resumed(curriculum, parameters({"wind": 1})).stage == 0
    again = resumed(curriculum, parameters(edited))
    assert (again.stage, again.lesson_start("A"), again.gates()[0].episodes) == (1, 0, 1)


def test_parameters_may_be_added_shortened_and_removed(midway):
    added = {"wall": lessons(**GATE), "twin": lessons(**GATE), "other": lessons(behavior="B")}
    assert values(resumed(midway, added)) == {"wall": 2, "twin": 2, "other": 1}
    assert values(resumed(midway, {"wall": lessons((9,))})) == {"wall": 9}
    assert values(resumed(midway, {})) == {}


def test_a_new_first_lesson_wins_over_the_saved_one_but_a_repeated_one_does_not():
    parameters = {"wall": lessons()}
    curriculum = Curriculum(parameters, seed=0, lesson=1)
    play(curriculum, 1.0)
    assert values(resumed(resumed(curriculum, parameters), parameters, lesson=1)) == {"wall": 3}
    assert values(resumed(curriculum, parameters, lesson=0)) == {"wall": 1}


def test_a_newer_state_is_refused(midway):
    with pytest.raises(ModelError, match="newer"):
        midway.restore(midway.state() | {"version": 99})


@pytest.mark.parametrize("behavior", ["A", "*"])
def test_an_elo_gate_reads_the_rating(behavior, caplog):
    gate = lessons(behavior=behavior, measure="Elo", threshold=1300, min_lesson_length=2)
    curriculum = Curriculum({"wall": gate}, seed=0)
    ended = [Episode("A", (0, 0), 0, 0, 5, 0)]
    assert not curriculum.observe([], [], {"A": 0})
    assert not curriculum.observe(ended, [], {"A": 0}, {"A": 1301})
    assert not curriculum.observe(ended, [], {"A": 0}, {"A": 1300})
    [advance] = curriculum.observe([], [], {"A": 0}, {"A": 1301})
    assert advance.event.explanation.endswith("is 1301, above 1300.")
    assert not caplog.messages


@pytest.mark.parametrize("behavior", ["A", "*"])
def test_an_elo_gate_without_self_play_says_so_at_once(behavior, caplog):
    curriculum = Curriculum({"wall": lessons(behavior=behavior, measure="elo")}, seed=0)
    assert not play(curriculum, 1.0, 1.0)
    assert caplog.messages == [
        f"A lesson waits for the ELO of {behavior!r}, which needs self_play."
    ]


def test_a_gate_on_all_behaviors_forgets_its_smoothed_reading_when_one_changes_lesson():
    on_all = lessons(behavior="*", threshold=100, signal_smoothing=True, min_lesson_length=1)
    curriculum = Curriculum({"all": on_all, "own": lessons((1, 2), threshold=50)}, 0)
    assert len(play(curriculum, 80)) == 1
    play(curriculum, 4)
    assert curriculum.gates()[0].value == 4
