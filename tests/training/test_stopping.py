import pytest

from tests.support.events import Clock, advance, episode, gate, resumed
from trainers.events import Evaluated
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import RunSettings
from trainers.training.progress import Progress
from trainers.training.stopping import COMPLETE, Stopping


class Stopper:
    """The behavior `Ball`, and any `others`."""

    def __init__(self, *others, max_seconds=None, **settings):
        self.clock, self.gates, self.awaited, self.others = Clock(), (), [], others
        self.ball = Progress("Ball", BehaviorSettings(max_steps=10_000, **settings))
        run = RunSettings(checkpoint_settings={"max_seconds": max_seconds})
        self.stopping = Stopping(run, lambda: self.gates, lambda: self.awaited, self.clock)

    def play(self, step, rewards=(), *, gates=(), **keywords):
        self.gates = gates
        return self.stopping.reason([advance(self.ball, step, rewards, **keywords), *self.others])


def test_without_conditions_only_max_steps_stops_a_run():
    stopper = Stopper()
    assert stopper.play(100) is None
    stopper.clock.now += 1e9
    assert stopper.play(9999, [1e9] * 200) is None
    assert stopper.play(10_000) == COMPLETE


@pytest.mark.parametrize("target", [0.0, -2.0, 0.5])
def test_a_target_needs_a_full_window_at_or_above_it(target):
    stopper = Stopper(stop_reward=target)
    assert stopper.play(100, [target - 1] + [target] * 99) is None
    assert f"Ball reached a mean reward of {target:g}" in stopper.play(300, [target])


def test_a_groups_reward_counts_toward_the_target():
    paid = [episode(-1.0, group_reward=3.0)] * 100
    assert "mean reward of 2" in Stopper(stop_reward=2).play(100, paid)


def test_in_self_play_a_plateau_is_one_of_the_rating():
    stopper = Stopper(stop_plateau=500, self_play={})
    for step, rating in (100, 1200), (700, 1250), (1100, 1240):
        assert stopper.play(step, [0.0] * 100, rating=rating) is None
    assert "has not beaten an ELO of 1250" in stopper.play(1200, [1.0], rating=1249)


def test_a_few_lucky_episodes_do_not_reach_a_target():
    assert Stopper(stop_reward=1).play(100, [1000.0] * 99) is None


@pytest.mark.parametrize("behavior", ["Ball", "*"])
def test_a_target_counts_only_episodes_begun_in_the_last_lesson(behavior):
    stopper, last = Stopper(stop_reward=1), {"gates": [gate(3, behavior)], "stage": 1}
    assert stopper.play(100, [1.0] * 200, gates=[gate(2, behavior)]) is None
    assert stopper.play(300, [episode(1.0, stage=0)] * 200, **last) is None
    assert stopper.play(400, [1.0] * 99, **last) is None
    assert stopper.play(500, [1.0], **last)


def test_a_resume_must_reach_the_target_afresh():
    stopper = Stopper(stop_reward=1)
    stopper.ball = resumed(advance(stopper.ball, 5000, [1.0] * 100, stage=7))
    assert stopper.play(5100, [1.0] * 99, gates=[gate(3)], stage=7) is None
    assert stopper.play(5200, [1.0], gates=[gate(3)], stage=7)


def test_while_a_behavior_is_evaluated_only_that_meets_its_target():
    stopper = Stopper(stop_reward=1)
    stopper.ball.evaluation = {}
    assert stopper.play(100, [1.0] * 100) is None
    stopper.ball.solved = Evaluated("Ball", 100, 50, 1.5, 0, solved=True)
    assert "confirmed it with a mean reward of 1.5 over 50" in stopper.play(200)


def test_a_plateau_counts_from_the_best_window():
    stopper = Stopper(stop_plateau=1000)
    assert stopper.play(2000, [1.0] * 99) is None
    assert stopper.play(2100, [1.0]) is None
    assert stopper.play(3000, [2.0]) is None
    assert stopper.play(3999, [1.0]) is None
    assert "has not beaten a mean reward of 1.01 in 1,000 steps" in stopper.play(4000, [0.0])


def test_a_harder_lesson_is_no_plateau_but_being_stuck_in_it_is():
    stopper, harder = Stopper(stop_plateau=1000), {"gates": [gate(1)], "stage": 1}
    stopper.play(100, [5.0] * 100, gates=[gate(0)])
    assert stopper.play(2000, [1.0] * 100, **harder) is None
    assert stopper.play(3000, [1.0], **harder)


def test_waiting_for_a_progress_gate_is_no_plateau():
    stopper, gates = Stopper(stop_plateau=1000), [gate(measure="progress")]
    stopper.play(100, [1.0] * 100, gates=gates)
    assert stopper.play(9000, [1.0], gates=gates) is None


def test_the_run_waits_for_every_training_behavior():
    slow = Progress("Slow", BehaviorSettings(max_steps=10_000))
    stopper = Stopper(slow, stop_reward=1)
    assert stopper.play(100, [1.0] * 100) is None
    slow.step = 10_000
    assert stopper.play(200, [0.0]).startswith("Ball reached")


def test_a_saved_behavior_gets_timeout_wait_to_reappear():
    stopper = Stopper()
    stopper.awaited = ["Absent"]
    assert stopper.play(10_000) is None
    stopper.clock.now += RunSettings().env_settings.timeout_wait + 1
    assert stopper.play(10_000) == "no behavior is left to train"


def test_the_time_limit_counts_from_the_first_behavior():
    stopper = Stopper(max_seconds=60)
    stopper.clock.now += 500  # waiting for Play in the Editor
    assert stopper.play(0) is None
    stopper.clock.now += 59
    assert stopper.play(100) is None
    stopper.clock.now += 1
    assert stopper.play(100) == "the time limit of 60 seconds has passed"
