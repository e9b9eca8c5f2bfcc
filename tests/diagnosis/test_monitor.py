import numpy as np
import pytest

from tests.support.events import SPEC, advance, gate, played, resumed, updated
from trainers.confidence import RewardStats
from trainers.diagnosis.monitor import TrainingMonitor
from trainers.diagnosis.sample import PlaySample
from trainers.diagnosis.verdict import History, reward_verdict
from trainers.events import BrainStarted, Concluded, LessonChanged
from trainers.rollout.results import CollectResult
from trainers.settings.behavior import BehaviorSettings
from trainers.training.curve import MAX_ROWS, RewardCurve, Trend
from trainers.training.progress import Progress

STEPS = 120_000


class Monitored:
    """Feeds a behavior's progress and its monitor, as the controller does."""

    def __init__(self, progress=None, *, first=0, max_steps=STEPS + 1, **settings):
        own = BehaviorSettings(max_steps=max_steps, **settings)
        self.progress, self.events = (
            progress
            or advance(
                Progress("Ball", own, taught=bool(own.init_path or own.behavioral_cloning)), first
            ),
            [],
        )
        self.monitor = TrainingMonitor(lambda _: self.progress)
        self.monitor(BrainStarted("Ball", SPEC, self.progress.step, self.progress.settings))

    def play(self, step, rewards, gates=(), **keywords):
        advance(self.progress, step, rewards, **keywords)
        self.monitor(played(step, gates=gates))
        self.events += self.monitor.after_step(CollectResult())

    def end(self):
        *findings, verdict = [*self.events, *self.monitor.before_end()]
        assert isinstance(verdict, Concluded)
        return {each.check: each.message for each in findings}, verdict


def watch(reward, *, noise=1.0, seed=0, gates=None, entropy=None, rating=None, last=STEPS, **more):
    """Follow a run whose figures are functions of its progress. Return its checks and verdict."""
    run, rng = Monitored(self_play={} if rating else None, **more), np.random.default_rng(seed)
    for step in range(run.progress.step + 100, last + 1, 100):
        done = step / STEPS
        if entropy and step % 10_000 == 100:
            run.monitor(updated(step, {"Policy/Entropy": entropy(done)}))
        rewards = [reward(done) + noise * rng.normal()]
        run.play(step, rewards, gates(done) if gates else (), rating=rating and rating(done))
    return run.end()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("curve", "checks", "verdict"),
    [
        (lambda done: 10 * done, [], "still improving"),
        (lambda done: min(100 * done, 30), [], "levelled off"),
        (lambda done: 3, ["no-better-than-random"], "not learning"),
        (lambda done: min(100 * done, 30) if done < 0.6 else 2, ["collapse"], "collapsed"),
        (lambda done: min(100 * done, 30) - 20 * (0.5 < done < 0.53), [], "levelled off"),
    ],
    ids=["rising", "solved", "flat", "collapsing", "dipping"],
)
def test_a_curve_gets_its_findings_once_and_its_verdict(curve, checks, verdict, seed):
    found, concluded = watch(curve, seed=seed)
    assert (list(found), concluded.verdict) == (checks, verdict)


def test_a_plateau_is_a_level_well_short_of_the_best_episodes():
    def guessing(done):
        return min(10 * done, 1) * (round(done * 1200) % 2)

    found, concluded = watch(guessing, noise=0)
    level = float(found["plateau"].split("stayed near ")[1].split()[0])
    assert level == pytest.approx(0.5, abs=0.005)  # an odd number of episodes is off by a half
    assert concluded.verdict == "levelled off"


def test_entropy_is_blamed_only_if_it_vanished_and_nothing_was_learned():
    def vanishing(done):
        return 2.5 - 30 * min(done, 0.2)

    found, concluded = watch(lambda _: 3, entropy=vanishing)
    assert "from 2.48 to -3.5" in found["vanished-entropy"]
    assert "Likely cause: vanished-entropy" in concluded.explanation
    assert "vanished-entropy" not in watch(lambda _: 3, entropy=lambda _: 2.5)[0]
    assert watch(lambda done: 10 * done, entropy=vanishing)[0] == {}


def test_a_gate_that_comes_no_closer_is_named_with_the_best_episode():
    def solved(done):
        return min(300 * done, 30)

    def gates(done):
        return [gate(value=solved(done), threshold=100)]

    found, concluded = watch(solved, noise=0, gates=gates)
    assert "height has come no closer to leaving lesson 2/4" in found["stalled-gate"]
    assert "best single episode earned 30.00" in found["stalled-gate"]
    assert "height is in lesson 2/4 (gate: 30.00 of 100.0)" in concluded.explanation
    assert not watch(solved, gates=lambda done: [gate(value=done, threshold=1.1)])[0]


def test_a_harder_lesson_is_no_collapse():
    run = Monitored()
    for step in range(100, STEPS, 100):
        stage = int(step > STEPS / 2)
        run.play(step, [1 if stage else min(step / 1000, 30)], stage=stage)
    assert run.events == []


@pytest.mark.parametrize(
    ("rating", "verdict"),
    [
        (lambda done: 1200 + 300 * done, "still improving"),
        (lambda done: 1200 + min(900 * done, 300), "levelled off"),
        (lambda done: 1200 + 30 * done, "still improving"),
        (lambda done: 1200, "not learning"),
    ],
)
def test_self_play_is_judged_by_its_rating(rating, verdict):
    found, concluded = watch(lambda _: 0, rating=rating)
    assert (found, concluded.verdict) == ({}, verdict)


def trained_to_30():
    progress = Monitored().progress
    for step in range(100, 40_001, 100):
        advance(progress, step, [min(-(-step // 2000) * 2, 30)])
    return resumed(progress)


def test_a_resume_remembers_that_the_task_was_learned():
    found, concluded = watch(lambda _: 30, noise=0, progress=trained_to_30())
    assert found == {}
    assert "rose from 2.000 to 30.00" in concluded.explanation


def test_a_game_that_pays_less_after_a_resume_is_no_collapse_but_a_later_fall_is():
    found, concluded = watch(lambda done: done, noise=0.1, progress=trained_to_30())
    assert (found, concluded.verdict) == ({}, "still improving")
    found, concluded = watch(lambda done: 30 * (done < 0.5), noise=0, progress=trained_to_30())
    assert (list(found), concluded.verdict) == (["collapse"], "collapsed")


@pytest.mark.parametrize(("hyperparameters", "suggested"), [({}, True), ("auto", False)])
def test_auto_is_suggested_only_to_a_run_without_it(hyperparameters, suggested):
    found, _ = watch(lambda done: 100 * done * (done < 0.5), hyperparameters=hyperparameters)
    assert ("auto" in found["collapse"]) == suggested


@pytest.mark.parametrize(("trainer", "key"), [("ppo", "beta"), ("sac", "init_entcoef")])
def test_advice_to_explore_names_the_trainers_own_setting(trainer, key):
    found, _ = watch(lambda _: 3, entropy=lambda done: 2.5 - 30 * done, trainer_type=trainer)
    assert found["vanished-entropy"].endswith(f"Set a higher {key} or a lower learning_rate.")


def test_a_pause_far_below_the_best_episode_is_not_levelled_off_early_in_a_run():
    def guessing(done):
        return min(50 * done, 1) * (round(done * 1200) % 2)

    assert watch(guessing, noise=0, last=50_000)[1].verdict == "cannot tell"


def test_a_reward_that_has_just_taken_off_is_improving_and_quoted_as_it_is_now():
    _, concluded = watch(lambda done: min(20 * done, 1) + 9 * (done > 0.9), noise=0)
    assert (concluded.verdict, "to 10.00" in concluded.explanation) == ("still improving", True)


def test_a_lesson_that_comes_with_time_is_worth_more_steps():
    gates = [gate(measure="progress")]
    assert (
        watch(lambda done: min(100 * done, 30), gates=lambda _: gates)[1].verdict == "cannot tell"
    )


def test_a_long_curve_stays_small_and_keeps_its_figures():
    curve = RewardCurve(0, 20)
    for step in range(1, 20 * MAX_ROWS + 1):
        curve.add(step, float(step > 20))
    assert len(curve.state()["rows"]) <= MAX_ROWS
    trend = curve.trend()
    assert (trend.start.mean, trend.recent.mean, trend.recent.std) == (0, 1, 0)


def test_a_window_that_is_filling_is_no_stalled_gate_unless_it_hardly_fills():
    def filling(needed):
        def gates(done):
            return [gate(episodes=int(170 * done), episodes_needed=needed)]

        return watch(lambda done: 10 * done, gates=gates)[0]

    assert (list(filling(200)), list(filling(100_000))) == ([], ["stalled-gate"])


def follow(steps, reward, *, stage=lambda step: 0, moves=(), **settings):
    run = Monitored(**settings)
    for step in range(100, steps, 100):
        run.play(step, [reward(step)], stage=stage(step))
    for lesson in moves:
        run.monitor(LessonChanged("height", lesson, "Ball", ""))
    found, concluded = run.end()
    assert not found
    return concluded.verdict


def test_a_flat_curve_says_nothing_in_a_short_run_or_without_the_games_rewards():
    assert follow(5000, lambda _: 0) == "cannot tell"
    signals = {"extrinsic": None, "curiosity": {}}
    assert follow(STEPS, lambda _: 0, reward_signals=signals) == "cannot tell"


def test_a_few_long_episodes_are_not_called_random_play():
    run = Monitored(max_steps=150_000)
    for number in range(1, 56):  # it learns within its first 20 episodes
        run.play(1000 * number, [(30 if number <= 8 else 80) + 40 * (-1) ** number])
    assert run.events == []


def test_lessons_that_pass_with_time_or_step_back_are_no_progress():
    def chance(step):
        return step // 100 % 2

    assert follow(STEPS, chance, stage=lambda step: step // 20_000) == "not learning"
    for moves, verdict in ((1, 2), "still improving"), ((1, 2, 1), "cannot tell"):
        late = follow(30_000, float, stage=lambda step: step // 29_500, moves=moves)
        assert late == verdict


def test_a_trained_policy_whose_rating_falls_has_not_levelled_off():
    def verdict(fall):
        return watch(lambda _: 0, first=100, rating=lambda done: 1600 - fall * done)[1]

    assert (verdict(400).verdict, verdict(20).verdict) == ("not learning", "levelled off")


def test_a_finding_does_not_condemn_a_behavior_that_ignores_the_games_reward(monkeypatch):
    def verdict(signal):
        run = Monitored(reward_signals={signal: {}})
        run.play(100, [1])
        return run.end()[1].verdict

    monkeypatch.setattr(PlaySample, "covers_episodes", True)
    finding = "constant-inputs", None, "A sensor never changes."
    monkeypatch.setattr("trainers.diagnosis.monitor.check_sample", lambda *_: [finding])
    assert (verdict("extrinsic"), verdict("curiosity")) == ("not learning", "cannot tell")


@pytest.mark.parametrize(
    ("episodes", "earlier", "best", "is_long", "verdict"),
    [
        (17, 3.5, 12, True, "cannot tell"),
        (17, 3.5, 4.5, True, "cannot tell"),
        (200, 3.0, 12, True, "still improving"),
        (5000, 4.1, 4.5, False, "levelled off"),
        (5000, 4.1, 12, False, "cannot tell"),
        (5000, 4.1, 12, True, "levelled off"),
    ],
)
def test_levelling_off_takes_evidence(episodes, earlier, best, is_long, verdict):
    before, recent = RewardStats(episodes, earlier, 2.2), RewardStats(episodes, 4.1, 2.8)
    trend = Trend(RewardStats(24, 1.4, 0.6), before, recent, recent, 6000, 3.5, best)
    assert reward_verdict(trend, recent, History(True, False, is_long)).state == verdict
