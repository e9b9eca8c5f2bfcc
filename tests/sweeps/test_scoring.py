"""Scores from run folders, and training by stages."""

import numpy as np
import pytest

from tests.support.events import stall_at
from tests.support.quizzes import AGENTS, Quiz, echo, quiz_settings, signs
from tests.support.sweeps import RATE, make_setup
from trainers import api
from trainers.envs.base import BehaviorId, BehaviorStep
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.evaluation.matches import win_rate
from trainers.report.curves import run_curves
from trainers.report.listing import overview
from trainers.rollout.agent_table import select
from trainers.runs.metrics import PERCENTILES, LessonRow, MetricsWriter, RewardsRow
from trainers.runs.reader import Run
from trainers.settings.paths import shipped_path
from trainers.stop import StopRequest
from trainers.sweeps.ranking import format_results
from trainers.sweeps.record import Result, Trial
from trainers.sweeps.stages import (
    MATCHES,
    PAUSED,
    Job,
    NoScoreError,
    mean_score,
    recent_reward,
    train_stages,
)

AT = {"behavior": "A", "seconds": 0}
RANKS = dict.fromkeys(PERCENTILES, 0)


def mean_reward(run, percent, judged):
    return mean_score(run, percent, judged)[0]


def rising_curve(folder, *more):
    """At step 10 * n, an episode with a reward of n, up to step 200."""
    writer = MetricsWriter(folder)
    for n in range(1, 21):
        writer.write(RewardsRow(**AT, step=10 * n, episodes=1, mean=n, std=0, percentiles=RANKS))
    for row in more:
        writer.write(row)
    return run_curves(Run(folder), "", "")[0]


def test_the_window_is_a_tenth_of_the_whole_training(tmp_path):
    curve = rising_curve(tmp_path)
    assert recent_reward(curve, 100) == curve.final == 19.5
    assert recent_reward(curve, 25) == 16.5  # 80 of 800 steps


@pytest.mark.parametrize(("step", "expected"), [(50, 16.5), (170, 19), (200, 20)])
def test_an_earlier_lesson_is_left_out(tmp_path, step, expected):
    lesson = LessonRow(**AT, step=step, parameter="wall", lesson=1, explanation="")
    assert recent_reward(rising_curve(tmp_path, lesson), 25) == expected


class Shared(Quiz):
    """Pays each agent 1, and its group 2."""

    def __init__(self):
        spec = echo().spec
        super().__init__(spec, lambda rng: ([[signs(rng, 1)]], lambda _: np.ones(AGENTS)))

    def _show(self, endings):
        return super()._show(endings and endings._replace(group_rewards=2 * endings.rewards))


@pytest.mark.usefixtures("without_updates")
def test_group_reward_counts_once(tmp_path):
    run = api.train(quiz_settings(tmp_path, trainer_type="poca", max_steps=200), env=Shared())
    assert mean_reward(run, 100, []) == overview(run.path).brains["Quiz"].reward == 3


def test_a_success_ranks_trials_and_one_that_never_arrives_gives_no_score(tmp_path):
    def trained(name):
        aim = {"statistic": name, "better": "lower"}
        settings = quiz_settings(tmp_path / name[-1], success=aim, max_steps=400)
        return api.train(settings, env=SceneEnvironment("tests.support.pitfalls:Chaser", 1))

    score, aim = mean_score(trained("Chaser/Caught"), 100, [])
    result = Result(lessons=0, reward=score, success=aim)
    assert -1 <= score < 0
    assert format_results([result], make_setup({}).search_space) == f"Chaser/Caught {-score:.3f}"
    with pytest.raises(NoScoreError, match="success of 'Chaser' never arrived"):
        mean_score(trained("Chaser/Cauhgx"), 100, [])


def test_a_trial_that_ends_by_itself_passes_every_stage_and_is_not_extended(tmp_path, monkeypatch):
    stall_at(monkeypatch, 400)
    setup = make_setup({}, sets={"behaviors.*.max_steps": "auto"})
    trial = Trial(number=0, values={}, seeds=[1])
    job = Job(folder=tmp_path, directory=tmp_path, setup=setup, trial=trial)
    assert [percent for percent, _ in train_stages(job, StopRequest())] == [25, 50, 100]
    assert [each.status for each in Run(tmp_path / "trial-00-s1").record.launches] == ["finished"]


def test_an_off_policy_trial_keeps_its_replay_buffer_over_pauses(tmp_path):
    sac = {"behaviors.*.trainer_type": "sac", "behaviors.*.hyperparameters": {}}
    for pauses in (True, False):
        setup = make_setup({}, sets=sac, early_stopping=pauses)
        trial = Trial(number=0, values={}, seeds=[1])
        settings = Job(folder=tmp_path, directory=tmp_path, setup=setup, trial=trial).settings(1)
        assert settings.behaviors["Balance"].hyperparameters.save_replay_buffer is pauses


@pytest.mark.usefixtures("without_updates")
def test_two_behaviors_pause_together_and_are_scored_with_their_lessons(tmp_path):
    sets = {"behaviors.*.max_steps": 6000, "behaviors.*.network_settings.hidden_units": 8}
    setup = make_setup({}, scene="wall-jump", sets=sets | {"checkpoint_settings.lesson": 2})
    base_config = setup.base_config.model_copy(
        update={"curriculum": str(shipped_path("curricula/wall-jump"))}
    )
    job = Job(
        folder=tmp_path,
        directory=tmp_path,
        setup=setup.model_copy(update={"base_config": base_config}),
        trial=Trial(number=4, values={RATE: 0.0}, seeds=[2]),
    )
    percent, [result] = next(train_stages(job, StopRequest()))

    run = Run(tmp_path / "trial-04-s2")
    launch = run.record.latest
    assert (percent, launch.reason, launch.seed) == (25, PAUSED, 10_001)
    assert 1500 <= min(behavior.step for behavior in run.brains.values()) < 3000  # the next stage
    assert result == Result(lessons=2 + 2, reward=mean_reward(run, 25, []))
    with pytest.raises(NoScoreError, match="'Absent' finished no episode"):
        mean_reward(run, 25, ["Absent"])

    # Had the sweep been killed before it noted the stage, the run would not train again.
    assert next(train_stages(job, StopRequest())) == (25, [result])
    assert len(run.record.launches) == 1

    # Untrained, both behaviors score alike, so they are given later episodes that differ.
    late = {"step": 99_000, "seconds": 0, "episodes": 1, "std": 0, "percentiles": RANKS}
    for behavior, mean in (("SmallWallJump", 1), ("BigWallJump", 4)):
        MetricsWriter(run.path).write(RewardsRow(behavior=behavior, mean=mean, **late))
    assert (mean_reward(run, 25, []), mean_reward(run, 25, ["BigWallJump"])) == (2.5, 4)


class LateBehavior(Quiz):
    """Has a second behavior, with a quarter of the agents, which misses the first step."""

    def __init__(self):
        super().__init__(echo().spec, echo().pose)

    def _show(self, endings):
        step = super()._show(endings)
        if endings is None:
            return step
        [own], rows = step.behaviors, list(range(AGENTS // 4))
        few = (select(own.decisions, rows), select(endings, rows))
        return step._replace(behaviors=[own, BehaviorStep(BehaviorId("Late"), self.spec, *few)])


@pytest.mark.usefixtures("without_updates")
def test_a_later_stage_waits_for_a_behavior_that_is_slow_to_return(tmp_path, monkeypatch):
    train = api.train
    monkeypatch.setattr(
        api, "train", lambda *a, **options: train(*a, env=LateBehavior(), **options)
    )
    sets = {"behaviors.Quiz.max_steps": 1600, "behaviors.Late.max_steps": 800}
    setup = make_setup({}, sets=sets)
    trial = Trial(number=0, values={}, seeds=[1])
    job = Job(folder=tmp_path, directory=tmp_path, setup=setup, trial=trial)
    series, run = train_stages(job, StopRequest()), Run(tmp_path / "trial-00-s1")
    steps = [(next(series)[0], run.brains["Late"].step) for _ in range(2)]
    assert steps == [(25, 200), (50, 400)]


@pytest.mark.usefixtures("without_updates")
def test_a_game_that_closes_before_any_match_gives_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "evaluate_against", lambda *_, **__: win_rate([]))
    setup = make_setup({}, sets={"behaviors.*.max_steps": 9}, rival="a.onnx", early_stopping=False)
    trial = Trial(number=0, values={}, seeds=[1])
    job = Job(folder=tmp_path, directory=tmp_path, setup=setup, trial=trial)
    with pytest.raises(NoScoreError, match="closed before trial-00-s1 finished a match"):
        next(train_stages(job, StopRequest()))


@pytest.mark.usefixtures("without_updates")
def test_self_play_is_scored_by_its_win_rate_against_the_rival(tmp_path):
    sets = {"behaviors.*.max_steps": 300, "behaviors.*.network_settings.hidden_units": 8}
    rival = "trial-00-s1/Tennis.onnx"  # its own model, which spares training another
    setup = make_setup({}, scene="tennis", sets=sets, rival=rival, early_stopping=False)
    trial = Trial(number=0, values={}, seeds=[1])
    job = Job(folder=tmp_path, directory=tmp_path, setup=setup, trial=trial)
    [(percent, [result])] = train_stages(job, StopRequest())
    settings = Run(tmp_path / "trial-00-s1").settings
    matches = api.evaluate_against(settings, tmp_path / rival, episodes=MATCHES)
    assert (percent, result.reward) == (100, matches.rate)
    assert 0.35 < result.reward < 0.65
