import itertools
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.support.saved_runs import SPEC, brain_at, checkpoint_of, launch, settings_for, started
from tests.support.saved_runs import train as save_all
from trainers.errors import OutputError
from trainers.rollout.results import CollectResult
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.run import load_run
from trainers.runs.store import ModelStore
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.load import load_config
from trainers.settings.overrides import Override
from trainers.stop import StopRequest
from trainers.training.controller import Controller
from trainers.training.curriculum import Curriculum
from trainers.training.progress import Progress


class StepCounter:
    """A learner that only counts steps."""

    has_new_policy, trainer_state = False, SimpleNamespace(release=lambda: None)

    def __init__(self, behavior, step=0, **settings):
        self.behavior, self.settings = behavior, BehaviorSettings(**settings)
        self.progress = Progress(behavior, self.settings)
        self.progress.step = step

    @property
    def step(self):
        return self.progress.step

    @property
    def done(self):
        return self.progress.done

    def add(self, trajectory):
        self.progress.step += 10

    def learn(self):
        return []

    finish_update = learn


def control(results, *learners, state=lambda step: brain_at(step), fails=(), **start):
    """Run the training loop, in which each learner takes 10 steps at a time."""
    settings = settings_for(results, **start)
    origins = [SimpleNamespace(behavior=SimpleNamespace(name=x.behavior)) for x in learners]
    rounds = itertools.count()

    def collect():
        collected = CollectResult()
        collected.trajectories = [SimpleNamespace(origin=origin) for origin in origins]
        collected.new_behaviors = [] if next(rounds) else [SPEC]
        return collected

    def checkpoint():
        if learners[0].step in fails:
            raise OutputError("The disk is full")
        return checkpoint_of(**{x.behavior: state(x.step) for x in learners})

    idle = "add_behavior", "set_parameters", "stop_storing", "report_bad_values"
    game = SimpleNamespace(collect=collect, seconds={}, **dict.fromkeys(idle, lambda *_: None))
    factory = SimpleNamespace(
        learners={x.behavior: x for x in learners},
        start=lambda _: [(started(x.behavior, x.step), None, None) for x in learners],
        awaited=tuple,
    )
    with launch(settings) as (folder, recorder):
        loop = Controller(
            settings,
            game,
            factory,
            Curriculum({}, 0),
            folder,
            recorder,
            checkpoint,
            mock.MagicMock(),
        )
        loop.run(StopRequest())
    return load_run(folder.path)


def models(run, behavior):
    steps = (model.stem.rpartition("-")[2] for model in (run.path / behavior).iterdir())
    return sorted(int(step) for step in steps if step != "best")


def test_timed_saves_and_stops_do_not_evict_requested_checkpoints(tmp_path):
    for step, end in ((0, 100), (100, 150)):
        walker = StepCounter("Walker", step, max_steps=end, checkpoint_interval=30)
        run = control(tmp_path, walker, checkpoint_seconds=1e-9, resume=bool(step))
    assert models(run, "Walker") == [30, 60, 90, 120, 150]
    assert run.steps == {"Walker": [30, 60, 90, 120, 140, 150]}  # 140 is there to fall back on


def test_one_behaviors_interval_does_not_evict_anothers(tmp_path):
    rare = StepCounter("Rare", max_steps=120, even_checkpoints=True, keep_checkpoints=3)
    often = StepCounter("Often", max_steps=160, checkpoint_interval=10, keep_checkpoints=2)
    run = control(tmp_path, rare, often)
    assert (models(run, "Rare"), models(run, "Often")) == ([40, 80, 120], [150, 160])


def test_a_requested_save_that_fails_passes_to_the_next(tmp_path):
    walker = StepCounter("Walker", max_steps=80, checkpoint_interval=30, keep_checkpoints=2)
    run = control(tmp_path, walker, checkpoint_seconds=1e-9, fails=[30])
    assert models(run, "Walker") == [40, 60, 80]


def test_timed_saves_fill_the_places_that_are_left(tmp_path):
    walker = StepCounter("Walker", max_steps=70, checkpoint_interval=40, keep_checkpoints=3)
    assert models(control(tmp_path, walker, checkpoint_seconds=1e-9), "Walker") == [40, 60, 70]


def test_the_best_follows_the_reward_once_self_play_is_off(tmp_path):
    def state(step):
        reward = {10: 9, 20: 0, 30: 1, 40: 3, 50: 2}[step]
        rating = 1200 if step == 10 else 1400
        return replace(brain_at(step, reward), values={"self_play": {"rating": rating}})

    self_play = StepCounter("Walker", max_steps=20, checkpoint_interval=10, self_play={})
    assert control(tmp_path, self_play, state=state).checkpoint("best").brains["Walker"].step == 20
    alone = StepCounter("Walker", 20, max_steps=50, checkpoint_interval=10)
    run = control(tmp_path, alone, state=state, resume=True)
    assert run.checkpoint("best").brains["Walker"].step == 40


def in_lesson(lesson, saved, *, heights=(1, 2, 3), others=0):
    """Make a checkpoint with Walker in one lesson, and another behavior in a lesson of its own."""

    def state(name, behavior, values, number):
        gate = {"measure": "reward", "behavior": behavior, "threshold": 1}
        lessons = [{"name": str(x), "value": x, "completion_criteria": gate} for x in values]
        del lessons[-1]["completion_criteria"]
        override = Override(("environment_parameters", name), {"curriculum": lessons})
        settings = load_config(overrides=[override], quiet=True)
        return Curriculum(settings.environment_parameters, 0, number).state()

    own, other = state("height", "Walker", heights, lesson), state("gap", "Other", range(9), others)
    both = {key: own[key] | other[key] for key in ("lessons", "parameters")}
    return Checkpoint({"Walker": saved}, both)


@pytest.mark.parametrize(
    ("later", "best"),
    [
        ({"lesson": 0}, 1),
        ({"lesson": 1, "others": 8}, 1),
        ({"lesson": 2, "reward": 0.1}, 1),
        ({"lesson": 2, "reward": 0.5}, 2),
        ({"lesson": 0, "heights": (5, 6), "reward": 0.1}, 2),
    ],
)
def test_going_back_to_an_easy_lesson_keeps_the_hard_lessons_best(tmp_path, later, best):
    save_all(tmp_path, in_lesson(2, brain_at(1, 0.2, stage=2)))
    options = {key: value for key, value in later.items() if key != "reward"}
    states = (brain_at(step, later.get("reward", 0.9) - step / 100, stage=3) for step in (2, 3, 4))
    path = save_all(tmp_path, *(in_lesson(saved=x, **options) for x in states), keep=1, resume=True)
    assert load_run(path).checkpoint("best").brains["Walker"].step == best
    assert (path / "Walker" / "Walker-best.onnx").read_bytes() == brain_at(best).model


def test_a_best_model_that_only_a_resume_outranked_is_not_deleted(tmp_path):
    store = ModelStore(tmp_path)
    for step, reward in enumerate([0, 8.999, 9, 8.999, *range(-300, 0, 10)], 1000):
        state = replace(brain_at(step, reward), values={"unchecked_resumes": int(reward < 0)})
        store.add_model(Checkpoint({"Walker": state}, {}))
    assert 9 in [each.manifest.brains["Walker"].reward for each in store.between]
