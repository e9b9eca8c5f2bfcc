import numpy as np
import pytest

from tests.support.events import episode, gate, played, started, updated
from trainers.diagnosis.monitor import TrainingMonitor
from trainers.diagnosis.progress import MAX_ROWS, RewardCurve, RewardStats, Trend
from trainers.diagnosis.sample import PlaySample
from trainers.diagnosis.verdict import History, reward_verdict
from trainers.events import Concluded, LessonChanged, Played
from trainers.rollout.results import CollectResult
from trainers.runs.metrics import MetricsWriter, RewardsRow
from trainers.settings.run import RunSettings

STEPS = 120_000


def watch(folder, reward, *, noise=1.0, seed=0, first=0, gates=None, entropy=None, rating=None):
    """Follow a run whose figures are functions of its progress. Return its checks and verdict."""
    monitor, rng, events = TrainingMonitor(RunSettings(), folder), np.random.default_rng(seed), []
    monitor(started(step=first, max_steps=STEPS + 1, self_play={} if rating else None))
    for step in range(first + 100, STEPS + 1, 100):
        done = step / STEPS
        event = played(
            step, [reward(done) + noise * rng.normal()], gates=gates(done) if gates else ()
        )
        monitor(Played(**vars(event) | {"ratings": {"Ball": rating(done)}}) if rating else event)
        if entropy and step % 10_000 == 100:
            monitor(updated(step, {"Policy/Entropy": entropy(done)}))
        events += monitor.after_step(CollectResult())
    *findings, verdict = [*events, *monitor.before_end()]
    assert isinstance(verdict, Concluded)
    return {each.check: each.message for each in findings}, verdict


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
def test_a_curve_gets_its_findings_once_and_its_verdict(tmp_path, curve, checks, verdict, seed):
    found, concluded = watch(tmp_path, curve, seed=seed)
    assert (list(found), concluded.verdict) == (checks, verdict)


def test_a_plateau_is_a_level_well_short_of_the_best_episodes(tmp_path):
    def guessing(done):
        return min(10 * done, 1) * (round(done * 1200) % 2)

    found, concluded = watch(tmp_path, guessing, noise=0)
    level = float(found["plateau"].split("stayed near ")[1].split()[0])
    assert level == pytest.approx(0.5, abs=0.005)  # an odd number of episodes is off by a half
    assert concluded.verdict == "levelled off"


def test_entropy_is_blamed_only_if_it_vanished_and_nothing_was_learned(tmp_path):
    def vanishing(done):
        return 2.5 - 30 * min(done, 0.2)

    found, concluded = watch(tmp_path, lambda _: 3, entropy=vanishing)
    assert "from 2.48 to -3.5" in found["vanished-entropy"]
    assert "Likely cause: vanished-entropy" in concluded.explanation
    assert "vanished-entropy" not in watch(tmp_path, lambda _: 3, entropy=lambda _: 2.5)[0]
    assert watch(tmp_path, lambda done: 10 * done, entropy=vanishing)[0] == {}


def test_a_gate_that_comes_no_closer_is_named_with_the_best_episode(tmp_path):
    def solved(done):
        return min(300 * done, 30)

    def gates(done):
        return [gate(value=solved(done), threshold=100)]

    found, concluded = watch(tmp_path, solved, noise=0, gates=gates)
    assert "height has come no closer to leaving lesson 2/4" in found["stalled-gate"]
    assert "best single episode earned 30.00" in found["stalled-gate"]
    assert "height is in lesson 2/4 (gate: 30.00 of 100.0)" in concluded.explanation
    assert not watch(tmp_path, solved, gates=lambda done: [gate(value=done, threshold=1.1)])[0]


def test_a_harder_lesson_is_no_collapse(tmp_path):
    monitor, events = TrainingMonitor(RunSettings(), tmp_path), []
    monitor(started(max_steps=STEPS))
    for step in range(100, STEPS, 100):
        stage = int(step > STEPS / 2)
        monitor(played(step, [episode(1 if stage else min(step / 1000, 30), stage=stage)]))
        events += monitor.after_step(CollectResult())
    assert events == []


@pytest.mark.parametrize(
    ("rating", "verdict"),
    [
        (lambda done: 1200 + 300 * done, "still improving"),
        (lambda done: 1200 + min(900 * done, 300), "levelled off"),
        (lambda done: 1200, "not learning"),
    ],
)
def test_self_play_is_judged_by_its_rating(tmp_path, rating, verdict):
    found, concluded = watch(tmp_path, lambda _: 0, rating=rating)
    assert (found, concluded.verdict) == ({}, verdict)


def test_a_resume_remembers_that_the_task_was_learned(tmp_path):
    metrics = MetricsWriter(tmp_path)
    for step in range(2000, 40_001, 2000):
        figures = {"episodes": 20, "mean": min(step / 1000, 30), "std": 1, "percentiles": {}}
        metrics.write(RewardsRow(behavior="Ball", step=step, seconds=step, **figures))
    found, concluded = watch(tmp_path, lambda _: 30, noise=0, first=40_000)
    assert found == {}
    assert "rose from 2.000 to 30.00" in concluded.explanation


def test_a_long_curve_stays_small_and_keeps_its_figures():
    curve = RewardCurve(0, 20)
    for step in range(1, 20 * MAX_ROWS + 1):
        curve.add(step, float(step > 20))
    assert len(curve._rows) <= MAX_ROWS
    trend = curve.trend()
    assert (trend.start.mean, trend.recent.mean, trend.recent.std) == (0, 1, 0)


def test_a_window_that_is_filling_is_no_stalled_gate_unless_it_hardly_fills(tmp_path):
    def filling(needed):
        def gates(done):
            return [gate(episodes=int(170 * done), episodes_needed=needed)]

        return watch(tmp_path, lambda done: 10 * done, gates=gates)[0]

    assert (list(filling(200)), list(filling(100_000))) == ([], ["stalled-gate"])


def follow(folder, steps, reward, *, stage=lambda step: 0, moves=(), **settings):
    monitor, events = TrainingMonitor(RunSettings(), folder), []
    monitor(started(max_steps=STEPS, **settings))
    for step in range(100, steps, 100):
        monitor(played(step, [episode(reward(step), stage=stage(step))]))
        events += monitor.after_step(CollectResult())
    for lesson in moves:
        monitor(LessonChanged("height", lesson, "Ball", ""))
    [verdict] = [*events, *monitor.before_end()]
    return verdict.verdict


def test_a_flat_curve_says_nothing_in_a_short_run_or_without_the_games_rewards(tmp_path):
    assert follow(tmp_path, 5000, lambda _: 0) == "cannot tell"
    signals = {"extrinsic": None, "curiosity": {}}
    assert follow(tmp_path, STEPS, lambda _: 0, reward_signals=signals) == "cannot tell"


def test_a_few_long_episodes_are_not_called_random_play(tmp_path):
    monitor, events = TrainingMonitor(RunSettings(), tmp_path), []
    monitor(started(max_steps=150_000))
    for number in range(1, 56):  # it learns within its first 20 episodes
        monitor(played(1000 * number, [(30 if number <= 8 else 80) + 40 * (-1) ** number]))
        events += monitor.after_step(CollectResult())
    assert events == []


def test_lessons_that_pass_with_time_or_step_back_are_no_progress(tmp_path):
    def chance(step):
        return step // 100 % 2

    assert follow(tmp_path, STEPS, chance, stage=lambda step: step // 20_000) == "not learning"
    for moves, verdict in ((1, 2), "still improving"), ((1, 2, 1), "levelled off"):
        late = follow(tmp_path, 30_000, float, stage=lambda step: step // 29_500, moves=moves)
        assert late == verdict


def test_a_trained_policy_whose_rating_falls_has_not_levelled_off(tmp_path):
    def verdict(fall):
        return watch(tmp_path, lambda _: 0, first=100, rating=lambda done: 1600 - fall * done)[1]

    assert (verdict(400).verdict, verdict(20).verdict) == ("not learning", "levelled off")


def test_a_finding_does_not_condemn_a_behavior_that_ignores_the_games_reward(tmp_path, monkeypatch):
    def verdict(signal):
        monitor = TrainingMonitor(RunSettings(), tmp_path)
        monitor(started(reward_signals={signal: {}}))
        monitor(played(100, [1]))
        return [*monitor.before_end()][-1].verdict

    monkeypatch.setattr(PlaySample, "covers_episodes", True)
    finding = "constant-inputs", None, "A sensor never changes."
    monkeypatch.setattr("trainers.diagnosis.monitor.check_sample", lambda *_: [finding])
    assert (verdict("extrinsic"), verdict("curiosity")) == ("not learning", "cannot tell")


@pytest.mark.parametrize(
    ("episodes", "earlier", "best", "verdict"),
    [
        (17, 3.5, 12, "still improving"),
        (17, 5.0, 12, "levelled off"),
        (17, 3.5, 4.5, "levelled off"),
        (60, 3.5, 12, "levelled off"),
    ],
)
def test_a_few_episodes_far_below_the_best_show_no_plateau(episodes, earlier, best, verdict):
    before, recent = RewardStats(episodes, earlier, 2.2), RewardStats(episodes, 4.1, 2.8)
    trend = Trend(RewardStats(24, 1.4, 0.6), before, recent, recent, 6000, 3.5, best)
    assert reward_verdict(trend, History(random_start=True, has_learned=False))[0] == verdict
