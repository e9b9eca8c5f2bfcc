import contextlib

import numpy as np
import pytest

from tests.support.imagining import LINE, context_for, trajectory_of
from tests.support.quizzes import echo, quiz_settings
from trainers import api
from trainers.algorithms.ensemble.optimizers import PolicyUpdate
from trainers.algorithms.ensemble.trainer import EnsembleTrainer
from trainers.envs.base import PlayerStep
from trainers.envs.lockstep import LockstepEnvironment
from trainers.errors import SettingsError
from trainers.events import Updated
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.builder import TrainerBuilder, TrainerPlan
from trainers.training.learner import Learner
from trainers.training.origin import Origin

SMALL = {
    "batch_size": 64,
    "buffer_size": 256,
    "steps_per_round": 60,
    "num_models": 3,
    "model_hidden_units": 16,
    "model_max_steps": 200,
    "rollout_length": 2,
    "vote_length": 2,
    "max_updates": 10,
}


class Quizzes(LockstepEnvironment):
    """The same quiz for two behaviors."""

    def __init__(self, seed):
        super().__init__("quizzes")
        self.quizzes = [echo(name=name, seed=seed) for name in ("Ensemble", "PPO")]

    def _restart(self):
        return PlayerStep(0, [quiz._restart().behaviors[0] for quiz in self.quizzes])

    def _advance(self, actions):
        return PlayerStep(0, [quiz._advance(actions).behaviors[0] for quiz in self.quizzes])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    ensemble = {
        "trainer_type": "ensemble",
        "max_steps": 320,
        "hyperparameters": SMALL | {"learning_rate": 3e-3},
        "network_settings": {"hidden_units": 32, "num_layers": 1},
    }
    behaviors = {"behaviors": {"Ensemble": ensemble}}
    settings = quiz_settings(tmp_path_factory.mktemp("results"), max_steps=320, top=behaviors)
    events = []
    api.train(settings, env=Quizzes(0), callbacks=[lambda event, _: events.append(event)])
    return settings, [event for event in events if isinstance(event, Updated)]


def test_an_ensemble_learns_from_steps_too_few_for_ppo(run):
    scores = api.evaluate(run[0], episodes=640, env=Quizzes(1))
    assert scores["Ensemble"].mean > 0.95
    assert 0.4 < scores["PPO"].mean < 0.9


def test_the_api_hands_a_reward_function_to_its_behavior(tmp_path):
    settings = quiz_settings(tmp_path, trainer_type="ensemble")
    with pytest.raises(
        SettingsError, match=r"'Quiz' cannot train: its reward function .* \(7, 1\)"
    ):
        api.train(settings, env=echo(), reward_functions={"Quiz": lambda seen, *_: seen[0]})


def test_every_round_is_reported(run):
    rounds = [event.scalars for event in run[1] if event.behavior == "Ensemble"]
    assert [each["Ensemble/Stored Steps"] for each in rounds] == [64, 128, 192, 256, 320]
    assert rounds[0]["Ensemble/Imagined Steps"] == 10 * 258
    assert 0 < rounds[0]["Ensemble/Updates Accepted"] <= 10
    last = {tag.removeprefix("Ensemble/"): value for tag, value in rounds[-1].items()}
    assert max(last[f"Validation Loss {k}"] for k in (1, 2, 3)) < last["No-Change Loss"] / 10
    assert last["Predicted Return"] == pytest.approx(last["Real Return"], abs=0.1)
    assert last["Multi-Step Error"] == last["Disagreement"] == 0  # the quiz never moves


class Scripted:
    """Stands in for the optimizer and the models' scores. Each update adds 1 to every weight."""

    def __init__(self, trainer):
        self.network, self.script, self.moments = trainer.network, iter(()), None
        trainer._optimizer, trainer._simulator.scores = self, self.scores

    def scores(self, _):
        return np.full(3, next(self.script, 0))

    def update(self, *_):
        self.moments = self.network.normalizer.moments
        for variable in self.network.trainable.values():
            variable.assign_add(np.ones(variable.shape))
        return PolicyUpdate(1, 0, 0)


def learner_for(stopping=lambda: False, saved=None, **changes):
    options = SMALL | {"updates_per_vote": 2, "vote_patience": 2, "model_restart_rounds": 2}
    context = context_for(LINE, network={"normalize": True}, **options)
    origin = Origin("resumed", saved) if saved else Origin()
    settings = context.settings.model_copy(update=changes)
    plan = TrainerPlan("A", LINE, settings, np.random.SeedSequence(0), origin=origin)
    return Learner(plan, TrainerBuilder(stopping=stopping))


@pytest.fixture(scope="module")
def shared():
    stops = []
    learner = learner_for(lambda: bool(stops))
    yield learner, Scripted(learner.trainer_state.trainer), learner.trainer_state.saved(), stops
    learner.close()


@pytest.fixture
def fresh(shared):
    """A learner as new, its script, and a list which stops the run unless it is empty."""
    learner, scripted, blank, stops = shared
    learner.trainer_state.load(blank)
    learner.progress.step = 0
    stops.clear()
    return learner, scripted, stops


def play_round(learner, *stages, level=0):
    """Give the learner ten steps from each of these stages."""
    for stage in stages or [0] * 7:
        learner.add(trajectory_of(level + np.arange(11) / 2, stage=stage))
    [report] = learner.learn()
    return {tag.removeprefix("Ensemble/"): value for tag, value in report.scalars.items()}


def test_when_patience_runs_out_the_best_policy_returns_and_the_critic_goes_on(fresh):
    learner, scripted, _ = fresh
    scripted.script = iter([0, 1, 2, 1, 1])
    metrics = play_round(learner)
    assert (metrics["Updates Accepted"], metrics["Updates Tried"]) == (4, 8)
    arrays = learner.trainer_state.arrays
    assert (arrays["actor/head/mean/bias"], arrays["critic/value/bias"]) == (4, 8)


def test_the_policy_is_validated_with_the_normalizer_that_it_will_play_with(fresh):
    learner, scripted, _ = fresh
    play_round(learner)
    play_round(learner, level=100)
    np.testing.assert_equal(scripted.moments, learner.trainer_state.network.normalizer.moments)


def test_only_the_acting_policy_is_noisy_and_only_while_it_trains(fresh):
    learner, scripted, _ = fresh
    learner.policy()
    scripted.script = iter([0, 1])
    play_round(learner)
    name, model = "actor/head/mean/bias", learner.model({})
    assert learner.policy().snapshot.arrays[name] != 2
    assert (learner.state({}).arrays[name], learner.model({})) == (2, model)
    assert not learner.has_new_policy
    learner.progress.step = learner.settings.max_steps
    assert learner.has_new_policy
    assert learner.policy().snapshot.arrays[name] == 2


def test_a_new_lesson_forgets_the_old_steps_and_what_the_models_made_of_them(fresh):
    learner, _, _ = fresh
    name = "ensemble/models/change/dense_0/bias"
    play_round(learner)
    assert learner.trainer_state.arrays[name].any()
    metrics = play_round(learner, 0, 0, 0, 1, 1, 0, 0)
    assert metrics["Stored Steps"] == 20
    assert "Updates Tried" not in metrics
    assert not learner.trainer_state.arrays[name].any()
    metrics = play_round(learner, 1, 1, 1, 0, 1, 1, 1)
    assert metrics["Stored Steps"] == 80
    assert metrics["Updates Tried"]


def test_a_rollback_does_not_bring_back_the_models_of_an_old_lesson(fresh, monkeypatch):
    learner, scripted, _ = fresh

    def diverge(*_):
        scripted.network.trainable["critic/value/bias"].assign([np.nan])
        return PolicyUpdate(1, 0, 0)

    play_round(learner)
    monkeypatch.setattr(scripted, "update", diverge)
    for _ in range(7):
        learner.add(trajectory_of(np.arange(11), stage=1))
    assert not learner.learn()
    monkeypatch.undo()
    metrics = play_round(learner, *[1] * 7)
    assert "Predicted Return" not in metrics
    assert learner.trainer_state.arrays["ensemble/models/fits"] == 1


def test_the_models_start_afresh_every_few_rounds_and_rounds_grow(fresh):
    learner, _, _ = fresh
    fits = []
    for _ in range(3):
        play_round(learner, *[0] * 30)
        fits.append(learner.trainer_state.arrays["ensemble/models/fits"])
    assert fits == [1, 2, 1]
    assert learner.trainer_state.trainer.update_interval == 90


def test_a_stop_skips_the_work_and_keeps_the_steps(fresh):
    learner, _, stops = fresh
    stops.append("interrupted")
    metrics = play_round(learner)
    assert metrics["Stored Steps"] == 70
    assert "Fit Steps" not in metrics


def test_a_stop_between_updates_goes_back_to_the_last_policy_that_passed(fresh):
    learner, scripted, stops = fresh

    def script():
        yield 0
        stops.append("interrupted")
        yield -1

    scripted.script = script()
    assert play_round(learner)["Updates Tried"] == 2
    assert learner.trainer_state.arrays["actor/head/mean/bias"] == 0


def test_the_dataset_and_the_models_survive_a_resume(fresh):
    learner, _, _ = fresh
    play_round(learner, *[3] * 7)
    state = learner.state({})
    resumed = learner_for(saved=state)
    np.testing.assert_equal(resumed.trainer_state.saved(), state.arrays)
    assert len(state.arrays["ensemble/store/rewards"]) == 70


def test_a_checkpoint_holds_the_dataset(run):
    folder = run[0].checkpoint_settings
    arrays = api.load_run(f"{folder.results_dir}/{folder.run_id}").checkpoint().brains["Ensemble"]
    assert arrays.arrays["ensemble/store/ended"].sum() == 320
    assert arrays.arrays["ensemble/models/fits"] == 5


@pytest.mark.parametrize(("shape", "reason"), [((8, 8, 3), "camera"), ((4, 2), "buffer sensor")])
def test_other_sensors_are_refused_with_the_reason(shape, reason):
    spec = BehaviorSpec((ObservationSpec((2,)), ObservationSpec(shape, "Eye")), ActionSpec(1))
    with pytest.raises(SettingsError, match=f"only vector observations.*'Eye'.*{reason}"):
        EnsembleTrainer(context_for(spec))


def test_a_run_shorter_than_a_round_still_learns():
    with contextlib.closing(learner_for(max_steps=40)) as learner:
        Scripted(learner.trainer_state.trainer)
        metrics = play_round(learner, *[0] * 4)
    assert metrics["Updates Tried"]
    assert metrics["Policy/Learning Rate"] == pytest.approx(learner.settings.ensemble.learning_rate)
