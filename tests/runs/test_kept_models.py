import contextlib
from dataclasses import replace

import pytest

from tests.support.saved_runs import brain_at, launch, model_at, settings_for, started, train
from trainers import api
from trainers.api.levels import pick_levels
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.retention import MAX_KEPT_MODELS, UNPLAYED
from trainers.settings.parameters import ParameterRange
from trainers.training.curriculum import Curriculum


def model(step, reward, *, evaluation=None, score=None, lesson=0):
    values = {"evaluation": evaluation, "score": score}
    lessons = Curriculum(
        {"wall": ParameterRange(easy=1, hard=5, target=0, behavior="Other")}, 0, lesson
    ).state()
    return Checkpoint(
        {"Walker": replace(brain_at(step, reward), arrays={}, values=values)}, lessons
    )


@contextlib.contextmanager
def keeping(results, **options):
    with launch(settings_for(results, **options)) as (folder, recorder):
        recorder(started())
        yield folder


def best(results):
    run = api.load_run(results / "ppo")
    published = (run.path / "Walker" / "Walker-best.onnx").read_bytes()
    assert run.models("best")["Walker"].read_bytes() == published
    assert api.export(run, checkpoint="best")["Walker"].read_bytes() == published
    return published


def test_the_ladder_is_bounded_spread_by_skill_and_keeps_the_best(tmp_path):
    rewards = {step: min(step, 30) + 0.5 * (step == 60) for step in range(1, 101)}
    with keeping(tmp_path) as folder:
        for step, reward in rewards.items():
            folder.keep_model(model(step, reward))
    kept = [each.manifest.brains["Walker"] for each in api.load_run(folder.path).kept_models()]
    assert len(kept) == len(list((folder.path / "run_models").iterdir())) == MAX_KEPT_MODELS
    assert {int(each.reward) // 3 for each in kept} == set(range(11))
    assert best(tmp_path) == model_at(60)


def test_a_resume_does_not_replace_a_better_checkpoint_with_a_newer_model(tmp_path):
    train(tmp_path, brain_at(10, 9.0))
    with keeping(tmp_path, resume=True) as folder:
        folder.keep_model(replace(model(20, 5.0), curriculum={}))
        assert best(tmp_path) == model_at(10)
        folder.keep_model(replace(model(30, 9.5), curriculum={}))
    assert best(tmp_path) == model_at(30)
    assert api.load_run(folder.path).checkpoint("best").brains["Walker"].step == 10


def test_a_checkpoints_borrowed_score_counts_only_until_something_else_is_saved(tmp_path):
    with keeping(tmp_path) as folder:
        folder.keep_model(replace(model(10, 5.0), curriculum={}))
        unplayed = replace(brain_at(20, 9.0), values={UNPLAYED: True})
        folder.save(Checkpoint({"Walker": unplayed}, {}), {})
        assert best(tmp_path) == model_at(20)
        folder.keep_model(replace(model(30, 1.0), curriculum={}))
    assert best(tmp_path) == model_at(10)


def test_an_easier_part_of_a_range_never_wins(tmp_path):
    with keeping(tmp_path) as folder:
        for step, reward, lesson in (1, 9.0, 0), (2, 1.0, 6), (3, 8.0, 5):
            folder.keep_model(model(step, reward, lesson=lesson))
    assert best(tmp_path) == model_at(2)


def test_evaluation_decides_while_it_is_on_and_its_parameters_are_the_same(tmp_path):
    with keeping(tmp_path) as folder:
        folder.keep_model(model(1, 1.0, evaluation={}, score=7.0))
        folder.keep_model(model(2, 9.0, evaluation={}, score=3.0))
        folder.keep_model(model(3, 8.0, evaluation={}))
        assert best(tmp_path) == model_at(1)
        folder.keep_model(model(4, 2.0, evaluation={"wall": 9}, score=0.5))
        assert best(tmp_path) == model_at(4)
        folder.keep_model(model(5, 2.0))
        assert best(tmp_path) == model_at(2)


@pytest.mark.parametrize(
    ("skills", "count", "picked"),
    [
        ([0, 1, 2, 5, 9, 10, 10], 3, [0, 3, 6]),
        ([10, 0, 4], 3, [1, 2, 0]),
        ([0, 0, 0, 9], 4, [0, 1, 2, 3]),
        ([3, 7, 5], 1, [1]),
        ([-10, -9, -6, -3, -1, 0], [100, 40, 70], [2, 3, 5]),
        ([0, 4, 10], [50], [1]),
        ([0, 1, 10], [90, 95], [1, 2]),
    ],
)
def test_levels_are_distinct_and_as_even_as_the_models_allow(skills, count, picked):
    assert pick_levels(skills, count) == picked
