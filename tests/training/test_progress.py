from dataclasses import replace

import pytest

from tests.support.events import advance, episode, resumed
from tests.support.saved_runs import brain_at, train
from trainers.runs.run import load_run
from trainers.settings.behavior import BehaviorSettings
from trainers.training.progress import Progress


def fresh(**settings):
    return Progress("Ball", BehaviorSettings(**settings))


def test_a_policy_is_scored_by_the_episodes_that_began_before_the_next_one():
    earlier, later = ([episode(version)._replace(version=version)] * 50 for version in (0, 1))
    assert advance(fresh(), 100, earlier + later).scores_before == {0: None, 1: 0}


@pytest.mark.parametrize(
    ("earlier", "own", "score"),
    [
        ([1] * 75, [0] * 25, 0.173),  # the window's mean is 0.75
        ([0] * 75, [1] * 25, 0.827),
        ([0, 1] * 40, [0, 1, 1, 1] * 5, 0.55),
        ([0] * 99, [1], 0.01),
    ],
    ids=["a fall", "a rise", "noise", "luck"],
)
def test_a_policy_gets_no_score_that_its_own_episodes_rule_out(earlier, own, score):
    played = enumerate([earlier, own, [0]])
    episodes = [episode(each)._replace(version=n) for n, rewards in played for each in rewards]
    assert advance(fresh(), 100, episodes).scores_before[2] == pytest.approx(score, abs=1e-3)


def test_the_current_reward_leaves_out_older_episodes_only_if_they_differ():
    steady = advance(fresh(), 100, [0, 1] * 50).recent.current.total
    risen = advance(fresh(), 100, [0] * 75 + [1] * 25).recent.current.total
    assert (steady[:2], risen[:2]) == ((100, 0.5), (25, 1))


@pytest.mark.parametrize(
    ("before", "after", "stage", "counts"),
    [
        ([4, 6] * 50, [4, 6] * 10, 0, (0, 0)),
        ([4, 6] * 50, [9] * 20, 0, (0, 0)),
        ([4, 6] * 50, [0, 2] * 10, 0, (1, 0)),
        ([4, 6] * 50, [0, 2] * 10, 1, (0, 1)),
        ([4, 6] * 5, [0, 2] * 10, 0, (0, 1)),
    ],
    ids=["same", "more", "less", "another lesson", "too few"],
)
def test_a_resume_checks_what_the_game_pays(before, after, stage, counts):
    progress = advance(resumed(advance(fresh(), 100, before)), 200, after, stage=stage)
    assert (progress.game_changes, progress.unchecked_resumes) == counts


def test_a_launch_too_short_to_check_leaves_that_to_the_next():
    short = advance(resumed(advance(fresh(), 100, [5] * 100)), 110, [0] * 19)
    assert (short.game_changes, short.reward, short.score) == (0, 5, None)
    assert advance(resumed(short), 200, [0] * 20).game_changes == 1


def resumed_at_5():
    return advance(resumed(advance(fresh(), 100, [4, 6] * 50)), 110, [4, 6] * 10)


@pytest.mark.parametrize(
    ("best", "must_play", "counts"),
    [
        (brain_at(50, 5.2), False, (0, 0)),
        (brain_at(50, 9.0), True, (0, 0)),
        (brain_at(150, 2.0, stage=1), False, (0, 1)),
        (replace(brain_at(150, 5.0), values={"game_changes": 1}), False, (1, 0)),
    ],
    ids=["as good", "far better", "a lost lesson", "a lost count"],
)
def test_the_resumed_policy_vouches_only_for_a_best_model_like_itself(best, must_play, counts):
    progress = resumed_at_5()
    assert progress.check_best(best) == must_play
    assert (progress.game_changes, progress.unchecked_resumes) == counts


@pytest.mark.parametrize(
    ("today", "game_changes", "score", "unchecked"),
    [([8, 10] * 10, 0, None, 0), ([8, 10] * 10, 1, 9, 0), ([7] * 20, 0, 7, 1), ([9], 0, None, 1)],
    ids=["as it was", "outranked meanwhile", "lower", "too few"],
)
def test_an_earlier_best_model_counts_for_what_it_earns_today(
    today, game_changes, score, unchecked
):
    progress = resumed_at_5()
    progress.game_changes = game_changes
    assert progress.rescore_best(brain_at(50, 9.0), list(map(episode, today))) == score
    assert progress.unchecked_resumes == unchecked


@pytest.mark.parametrize(
    ("values", "best"),
    [
        ({}, 10),
        ({"game_changes": 1}, 20),
        ({"unchecked_resumes": 1}, 20),
        ({"unchecked_resumes": 1, "episodes": 3}, 10),
    ],
)
def test_an_earlier_score_counts_only_once_a_resume_has_borne_it_out(tmp_path, values, best):
    train(tmp_path, replace(brain_at(10, 9.0), values={"evaluation": {}, "score": 9.0}))
    path = train(tmp_path, replace(brain_at(20, 1.0), values=values), resume=True)
    assert load_run(path).checkpoint("best").brains["Walker"].step == best
