import math
from dataclasses import replace

import pytest

from tests.support.events import Clock, episode, gate, played, started
from trainers.runs.early_stop import EarlyStop
from trainers.runs.stop import StopRequest
from trainers.settings.run import RunSettings


class Watch:
    def __init__(self, *brains, **limits):
        self.clock, self.request = Clock(), StopRequest()
        settings = RunSettings(checkpoint_settings=limits)
        self.observe = EarlyStop(settings, self.request, clock=self.clock)
        for brain in brains:
            self.observe(brain)

    def play(self, *arguments, **keywords):
        self.observe(played(*arguments, **keywords))
        return self.request.reason


def test_without_conditions_nothing_stops_a_run():
    watch = Watch(started())
    watch.clock.now += 1e9
    assert watch.play(10_000, [1e9] * 200) is None


@pytest.mark.parametrize("target", [0.0, -2.0, 0.5])
def test_a_target_needs_a_full_window_at_or_above_it(target):
    watch = Watch(started(stop_reward=target))
    assert watch.play(100, [target - 1] + [target] * 99) is None
    assert watch.play(200, [math.inf, math.nan]) is None
    assert f"Ball reached a mean reward of {target:g}" in watch.play(300, [target])


def test_a_groups_reward_counts_toward_the_target():
    paid = [episode(-1.0, group_reward=3.0)] * 100
    assert "mean reward of 2" in Watch(started(stop_reward=2)).play(100, paid)


def test_in_self_play_a_plateau_is_one_of_the_rating():
    watch = Watch(started(stop_plateau=500, self_play={}))
    for step, rating in (100, 1200), (700, 1250), (1100, 1240):
        watch.observe(replace(played(step, [0.0] * 100), ratings={"Ball": rating}))
    assert watch.request.reason is None
    watch.observe(replace(played(1200, [1.0]), ratings={"Ball": 1249}))
    assert "has not beaten an ELO of 1250" in watch.request.reason


def test_a_few_lucky_episodes_do_not_reach_a_target():
    assert Watch(started(stop_reward=1)).play(100, [1000.0] * 99) is None


@pytest.mark.parametrize("judge", ["Ball", "*"])
def test_a_target_counts_only_episodes_begun_in_the_last_lesson(judge):
    watch, last = Watch(started(stop_reward=1)), [gate(3, judge)]
    assert watch.play(100, [1.0] * 200, gates=[gate(2, judge)]) is None
    assert watch.play(200, [1.0] * 200, gates=last) is None
    assert watch.play(300, [1.0] * 200, gates=last) is None
    assert watch.play(400, [episode(1.0, stage=1)] * 99, gates=last) is None
    assert watch.play(500, [episode(1.0, stage=1)], gates=last)


def test_a_target_works_after_a_resume_in_the_last_lesson():
    watch = Watch(started(step=5000, stop_reward=1))
    assert watch.play(5100, [episode(1.0, stage=7)] * 100, gates=[gate(3)])


def test_a_plateau_counts_from_the_best_window():
    watch = Watch(started(stop_plateau=1000))
    assert watch.play(2000, [1.0] * 99) is None
    assert watch.play(2100, [1.0]) is None
    assert watch.play(3000, [2.0]) is None
    assert watch.play(3999, [1.0]) is None
    assert "has not beaten a mean reward of 1.01 in 1,000 steps" in watch.play(4000, [0.0])


def test_a_harder_lesson_is_no_plateau_but_being_stuck_in_it_is():
    watch = Watch(started(stop_plateau=1000))
    watch.play(100, [5.0] * 100, gates=[gate(0)])
    watch.play(900, [5.0], gates=[gate(1)])
    assert watch.play(2000, [episode(1.0, stage=1)] * 100, gates=[gate(1)]) is None
    assert watch.play(3000, [episode(1.0, stage=1)], gates=[gate(1)])


def test_waiting_for_a_progress_gate_is_no_plateau():
    watch, gates = Watch(started(stop_plateau=1000)), [gate(measure="progress")]
    watch.play(100, [1.0] * 100, gates=gates)
    assert watch.play(9000, [1.0], gates=gates) is None


def test_the_run_waits_for_every_training_brain():
    watch = Watch(started(stop_reward=1), started("Slow"), started("Frozen", trains=False))
    assert watch.play({"Ball": 100, "Slow": 9999}, [1.0] * 100) is None
    assert watch.play({"Ball": 200, "Slow": 10_000}, [0.0]).startswith("Ball reached")


def test_max_steps_alone_is_left_to_the_trainer():
    assert Watch(started(stop_reward=1)).play(10_000, [0.0] * 100) is None


def test_the_time_limit_counts_from_the_first_brain():
    watch = Watch(max_seconds=60)
    watch.clock.now += 500  # waiting for Play in the Editor
    watch.observe(started())
    watch.clock.now += 59
    watch.observe(started("Late"))
    assert watch.play(100) is None
    watch.clock.now += 1
    assert watch.play(100) == "the time limit of 60 seconds has passed"
