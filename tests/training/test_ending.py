"""`max_steps: auto`, on curves that are given as functions of the step."""

import math

import numpy as np
import pytest

from tests.support.events import SPEC, advance, episode, gate, resumed, stall_at
from tests.support.quizzes import auto_settings, echo
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.errors import SettingsError
from trainers.events import Updated
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.load import load_config
from trainers.settings.overrides import parse_override
from trainers.settings.run import RunSettings
from trainers.settings.span import Span
from trainers.specs import RunPosition
from trainers.training.progress import FINISHED, Progress
from trainers.training.stopping import Stopping

RNG = np.random.default_rng


def auto(name="Ball", **settings):
    return Progress(name, BehaviorSettings(max_steps="auto", **settings))


def play(curves, *, length=500, last=4_000_000, lessons=None, seed=0, until="done"):
    """Give each progress an episode every `length` steps, and return the reason for any end.

    `lessons` maps a step to the gate, which also begins a new stage when its lesson changes.
    """
    gates, rng, [first, *_] = [], RNG(seed), curves
    stopping, stage = Stopping(RunSettings(), lambda: gates, list), first.lesson_start
    for step in range(first.step + length, last, length):
        if lessons:
            stage += bool(gates) and gates[0].lesson != lessons(step).lesson
            gates[:] = [lessons(step)]
        for progress, curve in curves.items():
            if not progress.done and (value := curve(step, rng)) is not None:
                ended = [] if math.isnan(value) else [episode(value, decisions=length, stage=stage)]
                rating = value if progress.settings.self_play else None
                advance(progress, step, ended, stage=stage, rating=rating)
        if (reason := stopping.reason(list(curves))) or first.span.phase(first.step) == until:
            return reason
    return None


def balance(step, rng):
    return 30.0 if step > 15_000 and rng.random() < 0.99 else rng.uniform(1, 2)


def slow(step, rng):
    return min(step / 1500, 1000) + rng.normal(0, 100)


def test_a_game_at_its_top_score_ends_soon_after_annealing_for_some_episodes():
    ball = auto()
    assert "Ball stopped improving" in play({ball: balance}, length=300)
    assert 20_000 < ball.step <= 45_000
    assert ball.span.end - ball.span.anneal_from == 45 * 300


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("curve", "learned_by"),
    [
        (slow, 1_400_000),
        (lambda s, r: min(s / 80, 1000) + 1500 * (s > 500_000) + r.normal(0, 5), 500_000),
        (lambda s, r: float(s > 900_000 and r.random() < (s - 900_000) / 300_000), 1_200_000),
        (lambda s, r: r.uniform(-3, -1) if s < 20_000 else -1.0 if s < 450_000 else 1.0, 450_000),
        (lambda s, r: -1.0 if s < 30_000 else float(r.random() < 0.5 or s > 950_000), 950_000),
    ],
    ids=["slow", "a robot stands", "no reward", "avoids costs", "guesses"],
)
def test_a_long_plateau_is_waited_out(curve, learned_by, seed):
    ball = auto()
    assert "stopped improving" in play({ball: curve}, seed=seed)
    assert learned_by < ball.span.anneal_from < 2 * learned_by + 500_000


@pytest.mark.parametrize(
    ("curve", "settings", "reason"),
    [
        (lambda s, r: r.normal(), {}, "did not learn: no better reward than random play's in 1,0"),
        (lambda s, r: 0.0, {"trainer_type": "sac"}, "random play's in 250,000 steps"),
        (lambda s, r: math.nan, {}, "no episode ended in 1,000,000 steps"),
    ],
)
def test_a_game_that_never_learns_ends_with_the_reason(curve, settings, reason):
    assert reason in play({auto(**settings): curve}, last=1_300_000)


def test_a_rating_has_no_top_score():
    ball = auto(self_play={})
    assert "no better ELO" in play({ball: lambda step, _: 1200 + min(step / 100, 300)})
    assert ball.span.anneal_from > 500_000


@pytest.mark.parametrize("stop_plateau", [None, 400_000])
def test_a_weak_role_learns_on_while_its_rating_recovers(stop_plateau):
    def rating(step, rng):
        return np.interp(step, [10_000, 20_000, 2_000_000], [1200, 700, 1000]) + rng.normal(0, 10)

    goalie = auto("Goalie", self_play={}, stop_plateau=stop_plateau)
    goalie.one_sided = True
    reason = play({goalie: rating}, last=5_000_000)
    assert ("stop_plateau" if stop_plateau else "Goalie has not gained on its rivals") in reason
    assert goalie.step > 2_000_000


def test_behaviors_anneal_together_and_do_not_wait_for_one_that_has_left():
    quick, late, gone = auto("Quick"), auto("Late"), auto("Gone")
    curves = {quick: balance, late: slow, gone: lambda step, _: 0.0 if step < 9000 else None}
    assert "Gone left the game" in play(curves)
    assert quick.span == late.span
    assert 1_400_000 < late.span.anneal_from == pytest.approx(0.8 * late.span.end)


def test_a_top_score_in_an_early_lesson_ends_nothing():
    ball = auto()
    play({ball: balance}, lessons=lambda step: gate(min(step // 800_000, 3)), until="annealing")
    assert 2_400_000 < ball.step < 4_000_000 - 500


def test_a_range_that_hovers_is_stuck_and_a_new_lesson_calls_the_annealing_off():
    ball, curves = auto(), {}
    curves[ball] = lambda _, rng: rng.random()
    play(curves, lessons=lambda step: gate(step // 50_000 % 2), until="annealing")
    assert "is stuck" in ball.why_annealed
    assert 1_050_000 <= ball.step < 1_300_000
    play(curves, lessons=lambda _: gate(2), last=ball.step + 2000)
    assert ball.position.remaining == 1


def test_a_lesson_that_comes_with_time_is_waited_for():
    ball = auto()
    assert play({ball: balance}, lessons=lambda _: gate(measure="progress"), last=1_500_000) is None
    assert (ball.span, round(ball.share)) == (Span(), 3)  # of 500,000 steps


def test_a_resume_keeps_the_patience_and_the_annealing_unless_the_game_has_changed():
    ball = auto()
    play({ball: lambda *_: 0.0}, last=700_000)
    play({(ball := resumed(ball)): lambda *_: 0.0}, until="annealing")
    assert ball.step < 1_030_000
    advance(ball, ball.step + 100_000, [0.0] * 100)
    assert 0.5 < resumed(ball).position.remaining == ball.position.remaining < 0.7
    assert advance(resumed(ball), ball.step + 500, [-9.0] * 20).position.remaining == 1
    assert resumed(ball, max_steps=9_000_000).position.remaining == 1


def test_a_finished_behavior_stays_so_until_the_whole_run_is_resumed(monkeypatch):
    ball = auto()
    play({ball: balance})
    assert resumed(ball).done
    monkeypatch.setattr(ball, "state", lambda state=ball.state: state() | {FINISHED: True})
    again = resumed(ball)
    assert "stopped improving" in play({again: balance})
    assert again.span.anneal_from > 1.4 * ball.step


def test_a_number_anneals_over_its_last_fifth():
    span = Span.of(BehaviorSettings(max_steps=1000))
    assert [span.remaining(step) for step in (0, 800, 950, 1000, 1010)] == [1, 1, 0.25, 0, 0]


@pytest.mark.parametrize(("max_steps", "share"), [(1000, 0.1), ("auto", 0.75)])
def test_a_linear_schedule_under_auto_follows_the_annealing(max_steps, share):
    settings = BehaviorSettings(max_steps=max_steps)
    context = TrainerContext("Ball", SPEC, settings, RNG(0), position=lambda: RunPosition(0.25))
    assert context.schedule(100) == share


@pytest.mark.parametrize(
    "settings",
    [
        {"hyperparameters": {"batch_size": 32, "buffer_size": 64, "num_epoch": 1}},
        {"trainer_type": "sac", "hyperparameters": {"auto": True, "buffer_init_steps": 9999}},
    ],
    ids=["linear schedule", "SAC's auto"],
)
def test_the_learning_rate_holds_and_then_falls_to_nothing(tmp_path, monkeypatch, settings):
    def watch(event, _):
        if isinstance(event, Updated):
            rates[event.step] = event.scalars["Policy/Learning Rate"]

    rates = {}
    stall_at(monkeypatch, 1200)
    api.train(auto_settings(tmp_path, max_steps="auto", **settings), env=echo(), callbacks=[watch])
    [held] = {rate for step, rate in rates.items() if step < 1200}
    assert 1500 <= max(rates) < 1650
    assert rates[max(rates)] < held / 1000
    assert any(held / 10 < rate < held for rate in rates.values())


def test_max_steps_is_a_number_or_auto():
    def read(text):
        return load_config(overrides=[parse_override(f"default_settings.max_steps={text}")])

    assert [read(text).default_settings.max_steps for text in ("Auto", "1e3")] == ["auto", 1000]
    with pytest.raises(SettingsError, match="should be a whole number or auto, found 'atuo'"):
        read("atuo")
