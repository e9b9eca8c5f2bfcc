"""Proposals, the queue and the ranking, with made-up results in place of training."""

import math
from statistics import median

import pytest

from tests.support.sweeps import RATE, make_setup, make_trial, results
from trainers.sweeps.launch import missing_here, share_resources
from trainers.sweeps.queue import LOST, TrialQueue, propose
from trainers.sweeps.ranking import format_best, objective, rank_trials, ranked, table_rows
from trainers.sweeps.record import SweepRecord, short_keys
from trainers.sweeps.space import Range

RATES = {RATE: Range(min=1e-6, max=1, log=True)}


def search(setup, reward=lambda values: 0.0):
    trials = []
    while (values := propose(setup, trials)) is not None:
        trials.append(make_trial(len(trials), reward(values) if values else 0, values=values))
    return [trial.values for trial in trials]


def test_a_grid_starts_with_the_config_and_has_each_point_once():
    setup = make_setup({"a": [1, 2], "b": [[8, 8], None]})
    points = [{"a": a, "b": b} for a in (1, 2) for b in ([8, 8], None)]
    assert search(setup) == [{}, *points]
    assert search(setup.model_copy(update={"unchanged": points[3]})) == [points[3], *points[:3]]


def test_random_draws_keep_to_their_ranges_and_repeat_with_the_seed():
    space = RATES | {"n": Range(min=1, max=4), "gamma": Range(min=0.999, max=0.9999)}
    setup = make_setup(space, "random", integers=["n"], trials=40)
    _, *draws = search(setup)
    assert len(draws) == 40
    assert {repr(each["n"]) for each in draws} == {"1", "2", "3", "4"}
    assert 1e-4 < median(each[RATE] for each in draws) < 1e-2
    assert all(each[RATE] == float(f"{each[RATE]:.3g}") for each in draws)
    assert len({each["gamma"] for each in draws if 0.999 <= each["gamma"] <= 0.9999}) > 30
    assert search(setup)[1:] == draws != search(setup.model_copy(update={"seed": 2}))[1:]


def test_a_small_space_is_used_up_without_repeats():
    _, *draws = search(make_setup({"a": [1, 2, 3]}, "optuna", trials=20))
    assert sorted(each["a"] for each in draws) == [1, 2, 3]


def test_optuna_closes_in_on_the_best_value_and_random_search_does_not():
    def miss(values):
        return abs(math.log10(values[RATE]) + 4)

    def late_miss(kind):
        setups = (make_setup(RATES, kind, trials=30, seed=seed) for seed in range(8))
        searches = (search(setup, lambda values: -miss(values)) for setup in setups)
        return median(miss(values) for draws in searches for values in draws[-15:])

    assert late_miss("optuna") < 1 < late_miss("random")  # 1.5 decades, for even draws


def test_optuna_takes_stopped_failed_and_running_trials():
    trials = [
        make_trial(1, 1.0, percent=25),
        make_trial(2, status="failed"),
        make_trial(3, status="unfinished"),
        *(make_trial(number, number) for number in range(4, 9)),
    ]
    assert 1e-6 <= propose(make_setup(RATES, "optuna"), trials)[RATE] <= 1


def test_a_later_lesson_beats_any_reward_and_seeds_count_together():
    assert objective(results(-1e6, -1e6, lessons=1)) > objective(results(1e6, 1e6))
    assert objective([*results(0, lessons=1), *results(0)]) > objective(results(99, 99))
    assert objective(results(6, 6)) > objective(results(10, 1))
    assert objective(results(5000.01)) > objective(results(5000))


def test_trials_rank_by_how_far_they_trained_and_failures_come_last():
    trials = [
        make_trial(0, 99, percent=50, status="failed"),
        make_trial(1, 9, percent=25),
        make_trial(2, 5, percent=50),
        make_trial(3, -2),
        make_trial(4, -1),
    ]
    assert [trial.number for trial in ranked(trials)] == [4, 3, 2, 1, 0]


@pytest.fixture
def queue():
    setup = make_setup({RATE: [0.1, 0.2]}, seeds=2, finalists=2, final_seeds=2)
    return TrialQueue(SweepRecord(setup=setup), lambda record: None)


def finish(queue, rewards):
    """Run the queue. `rewards` has each label's, or None if it fails."""
    while trial := queue.start():
        if (own := rewards[trial.label]) is None:
            queue.failed(trial.label, "broken")
        else:
            queue.scored(trial.label, 100, results(*own), stopped=True)
    return rank_trials(queue.record)


SEARCH = {"trial-00": [1, 1], "trial-01": [30, 28], "trial-02": [20, 22]}
FINALS = {"trial-01-s3": [10], "trial-01-s4": [12], "trial-02-s3": [21], "trial-02-s4": [23]}


def test_fresh_seeds_overturn_a_lucky_finalist(queue):
    table = finish(queue, SEARCH | FINALS)
    assert table_rows(table, queue.record.setup.search_space) == [
        ["Rank", "Trial", "Status", "Fresh reward", "Search reward", "learning_rate"],
        ["1", "trial-02", "finished", "22 ± 13", "21 ± 13", "0.2"],  # t(1) is 12.7
        ["2", "trial-01", "finished", "11 ± 13", "29 ± 13", "0.1"],
        ["3", "trial-00", "finished", "-", "1.000 ± 0.000", "unchanged"],
    ]
    assert format_best(table).endswith("leads trial-01 by 11.0 ± 6.1.")  # 4.3 * sqrt(2)


def test_a_lead_within_the_noise_is_called_so(queue):
    table = finish(queue, SEARCH | FINALS | {"trial-01-s4": [32]})
    assert format_best(table).endswith("which could be chance.")


def test_a_finalist_that_fails_on_a_fresh_seed_cannot_win(queue):
    table = finish(queue, SEARCH | FINALS | {"trial-02-s4": None})
    assert [(row.trial.number, row.confirmed) for row in table[:2]] == [(1, True), (2, False)]


def test_finals_wait_for_the_last_trial(queue):
    labels = [queue.start().label for _ in range(3)]
    queue.scored(labels[0], 100, results(1, 1), stopped=True)
    queue.scored(labels[1], 25, results(0, 0), stopped=True)
    queue.scored(labels[2], 25, results(2, 2), stopped=False)
    assert queue.start() is None
    queue.scored(labels[2], 100, results(3, 3), stopped=True)
    assert [queue.start().label for _ in range(3)] == ["trial-02-s3", "trial-02-s4", "trial-00-s3"]


def test_a_resume_keeps_finished_trials_and_takes_up_the_others(queue):
    labels = [queue.start().label for _ in range(3)]
    queue.scored(labels[0], 100, results(1, 1), stopped=True)
    queue.failed(labels[1], "the disk is full")
    queue.scored(labels[2], 25, results(2, 2), stopped=False)
    again = TrialQueue(
        SweepRecord.model_validate_json(queue.record.model_dump_json()), lambda _: None
    )
    started = [(trial.label, trial.percent) for trial in iter(again.start, None)]
    assert started == [("trial-01", 0), ("trial-02", 25)]


def test_a_trial_whose_process_is_lost_gets_one_more(queue):
    trial = queue.start()
    queue.lost(trial.label)
    assert queue.start() is trial
    queue.lost(trial.label)
    assert (trial.status, trial.error, queue.start().number) == ("failed", LOST, 1)


def test_keys_are_shortened_only_as_far_as_they_stay_distinct():
    keys = ["behaviors.A.max_steps", "behaviors.B.max_steps", RATE]
    assert list(short_keys(keys).values()) == ["A.max_steps", "B.max_steps", "learning_rate"]


@pytest.mark.parametrize(
    ("nodes", "cores", "parallel", "expected"),
    [
        ([{"CPU": 8}], 1, None, (8, 1, 0)),
        ([{"CPU": 8}, {"CPU": 4}], 3, None, (3, 3, 0)),
        ([{"CPU": 2}], 5, None, (1, 2, 0)),
        ([{"CPU": 8}], 5, 4, (4, 2, 0)),
        ([{"CPU": 2}], 1, 5, (5, 0.333, 0)),
        ([{"CPU": 8, "GPU": 1}, {"CPU": 64}], 2, None, (4, 0, 0.25)),
    ],
)
def test_trials_get_what_lets_them_all_fit(nodes, cores, parallel, expected):
    assert share_resources(nodes, cores, parallel, gpu="GPU" in nodes[0]) == expected


def test_a_node_says_what_it_lacks(tmp_path):
    marker = tmp_path / "marker"
    assert missing_here(marker, None) == f"does not share {tmp_path}"
    marker.touch()
    assert missing_here(marker, None) is None
    assert str(tmp_path / "Game") in missing_here(marker, tmp_path / "Game")
