import math
from dataclasses import replace

import pytest

from tests.support.events import Clock, episode, gate, played, started
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest
from trainers.training.stopping import EarlyStop


class Stopper:
    def __init__(self, *starts, **limits):
        self.clock, self.request = Clock(), StopRequest()
        settings = RunSettings(checkpoint_settings=limits)
        self.observe = EarlyStop(settings, self.request, clock=self.clock)
        for start in starts:
            self.observe(start)

    def play(self, *arguments, **keywords):
        self.observe(played(*arguments, **keywords))
        return self.request.reason


def test_without_conditions_nothing_stops_a_run():
    stopper = Stopper(started())
    stopper.clock.now += 1e9
    assert stopper.play(10_000, [1e9] * 200) is None


@pytest.mark.parametrize("target", [0.0, -2.0, 0.5])
def test_a_target_needs_a_full_window_at_or_above_it(target):
    stopper = Stopper(started(stop_reward=target))
    assert stopper.play(100, [target - 1] + [target] * 99) is None
    assert stopper.play(200, [math.inf, math.nan]) is None
    assert f"Ball reached a mean reward of {target:g}" in stopper.play(300, [target])


def test_a_groups_reward_counts_toward_the_target():
    paid = [episode(-1.0, group_reward=3.0)] * 100
    assert "mean reward of 2" in Stopper(started(stop_reward=2)).play(100, paid)


def test_in_self_play_a_plateau_is_one_of_the_rating():
    stopper = Stopper(started(stop_plateau=500, self_play={}))
    for step, rating in (100, 1200), (700, 1250), (1100, 1240):
        stopper.observe(replace(played(step, [0.0] * 100), ratings={"Ball": rating}))
    assert stopper.request.reason is None
    stopper.observe(replace(played(1200, [1.0]), ratings={"Ball": 1249}))
    assert "has not beaten an ELO of 1250" in stopper.request.reason


def test_a_few_lucky_episodes_do_not_reach_a_target():
    assert Stopper(started(stop_reward=1)).play(100, [1000.0] * 99) is None


@pytest.mark.parametrize("behavior", ["Ball", "*"])
def test_a_target_counts_only_episodes_begun_in_the_last_lesson(behavior):
    stopper, last = Stopper(started(stop_reward=1)), [gate(3, behavior)]
    assert stopper.play(100, [1.0] * 200, gates=[gate(2, behavior)]) is None
    assert stopper.play(200, [1.0] * 200, gates=last) is None
    assert stopper.play(300, [1.0] * 200, gates=last) is None
    assert stopper.play(400, [episode(1.0, stage=1)] * 99, gates=last) is None
    assert stopper.play(500, [episode(1.0, stage=1)], gates=last)


def test_a_target_works_after_a_resume_in_the_last_lesson():
    stopper = Stopper(started(step=5000, stop_reward=1))
    assert stopper.play(5100, [episode(1.0, stage=7)] * 100, gates=[gate(3)])


def test_a_plateau_counts_from_the_best_window():
    stopper = Stopper(started(stop_plateau=1000))
    assert stopper.play(2000, [1.0] * 99) is None
    assert stopper.play(2100, [1.0]) is None
    assert stopper.play(3000, [2.0]) is None
    assert stopper.play(3999, [1.0]) is None
    assert "has not beaten a mean reward of 1.01 in 1,000 steps" in stopper.play(4000, [0.0])


def test_a_harder_lesson_is_no_plateau_but_being_stuck_in_it_is():
    stopper = Stopper(started(stop_plateau=1000))
    stopper.play(100, [5.0] * 100, gates=[gate(0)])
    stopper.play(900, [5.0], gates=[gate(1)])
    assert stopper.play(2000, [episode(1.0, stage=1)] * 100, gates=[gate(1)]) is None
    assert stopper.play(3000, [episode(1.0, stage=1)], gates=[gate(1)])


def test_waiting_for_a_progress_gate_is_no_plateau():
    stopper, gates = Stopper(started(stop_plateau=1000)), [gate(measure="progress")]
    stopper.play(100, [1.0] * 100, gates=gates)
    assert stopper.play(9000, [1.0], gates=gates) is None


def test_the_run_waits_for_every_training_behavior():
    stopper = Stopper(started(stop_reward=1), started("Slow"), started("Frozen", trains=False))
    assert stopper.play({"Ball": 100, "Slow": 9999}, [1.0] * 100) is None
    assert stopper.play({"Ball": 200, "Slow": 10_000}, [0.0]).startswith("Ball reached")


def test_max_steps_alone_is_left_to_the_trainer():
    assert Stopper(started(stop_reward=1)).play(10_000, [0.0] * 100) is None


def test_the_time_limit_counts_from_the_first_behavior():
    stopper = Stopper(max_seconds=60)
    stopper.clock.now += 500  # waiting for Play in the Editor
    stopper.observe(started())
    stopper.clock.now += 59
    stopper.observe(started("Late"))
    assert stopper.play(100) is None
    stopper.clock.now += 1
    assert stopper.play(100) == "the time limit of 60 seconds has passed"
