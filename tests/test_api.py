import time
from functools import partial

import numpy as np
import onnx
import pytest

from tests.support.quizzes import echo, quiz_settings
from trainers import api
from trainers.envs.base import PlayerStep
from trainers.envs.lockstep import LockstepEnvironment
from trainers.errors import BrainyardError, ModelError
from trainers.events import BrainStarted, Played, Updated
from trainers.runs.metrics import read_metrics
from trainers.specs import ActionSpec, BehaviorSpec

NORMALIZED = {"normalize": True}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that has solved `echo`, with a checkpoint on the way."""
    results = tmp_path_factory.mktemp("results")
    settings = quiz_settings(results, network=NORMALIZED, max_steps=4096, checkpoint_interval=1024)
    return api.train(settings, env=echo())


def weights(run, behavior="Quiz"):
    return dict(run.checkpoint().brains[behavior].arrays)


def stop_at_once(_, control):
    control.stop()


class Pair(LockstepEnvironment):
    """Two quizzes in one game."""

    def __init__(self):
        super().__init__("pair")
        self.quizzes = [echo(), echo(name="Other", inputs=3, seed=1)]

    def _restart(self):
        return PlayerStep(0, [quiz._restart().behaviors[0] for quiz in self.quizzes])

    def _advance(self, actions):
        return PlayerStep(0, [quiz._advance(actions).behaviors[0] for quiz in self.quizzes])


def test_the_same_seed_gives_the_same_weights(trained, tmp_path):
    def repeated(seed):
        where = tmp_path / str(seed)
        settings = quiz_settings(where, seed=seed, network=NORMALIZED, max_steps=4096)
        return weights(api.train(settings, env=echo()))

    np.testing.assert_equal(repeated(1), weights(trained))
    assert (repeated(2)["actor/dense_1/kernel"] != weights(trained)["actor/dense_1/kernel"]).all()


def test_a_resume_goes_on_with_the_saved_state_and_seed(tmp_path):
    first = api.train(quiz_settings(tmp_path, seed=-1, max_steps=576), env=echo())
    seed, before = first.settings.env_settings.seed, weights(first)
    settings = quiz_settings(tmp_path, seed=-1, max_steps=864, run={"resume": True})
    after = weights(api.train(settings, env=echo()))
    # A full buffer takes 12 steps, and what is left at max_steps takes 3.
    assert (before["adam/steps"], after["adam/steps"]) == (27, 42)
    assert (first.brains["Quiz"].step, first.settings.env_settings.seed) == (864, seed)


@pytest.mark.parametrize(
    ("network", "choices", "difference"),
    [
        (NORMALIZED | {"hidden_units": 8}, 2, r"hidden_units was \[32, 32\] and is now \[8, 8\]"),
        (NORMALIZED | {"activation": "relu"}, 2, "activation was swish and is now relu"),
        (NORMALIZED, 1, r"(?s)saved with .*discrete \[2\].*now has .*discrete \[1\]"),
    ],
)
def test_a_resume_that_no_longer_fits_names_the_difference(trained, network, choices, difference):
    settings = quiz_settings(trained.path.parent, network=network, run={"resume": True})
    with pytest.raises(ModelError, match=difference) as refusal:
        api.train(settings, env=echo(choices=choices))
    assert "checkpoint_settings.initialize_from" in str(refusal.value)


def test_a_run_started_from_another_plays_well_at_step_0_with_more_inputs(
    trained, tmp_path, caplog
):
    caplog.set_level("INFO")
    settings = quiz_settings(
        tmp_path, network=NORMALIZED, run={"initialize_from": str(trained.path)}
    )
    run = api.train(settings, env=echo(inputs=4), callbacks=[stop_at_once])
    assert (run.brains["Quiz"].step, weights(run)["adam/steps"]) == (0, 0)
    assert api.evaluate(settings, env=echo(inputs=4))["Quiz"].mean > 0.95
    assert "kept in part, as the size changed: the weights for sensor 0" in caplog.text


def test_init_path_names_a_behavior_at_a_step(trained, tmp_path):
    path = trained.path / "Quiz" / "Quiz-2048.onnx"
    settings = quiz_settings(tmp_path, network=NORMALIZED, init_path=str(path))
    run = api.train(settings, env=echo(name="Renamed"), callbacks=[stop_at_once])
    expected = trained.checkpoint(2048).brains["Quiz"].arrays["actor/dense_1/kernel"]
    np.testing.assert_array_equal(weights(run, "Renamed")["actor/dense_1/kernel"], expected)


def test_a_pytorch_checkpoint_with_no_model_beside_it_is_refused(tmp_path):
    (tmp_path / "old/Quiz").mkdir(parents=True)
    (path := tmp_path / "old/Quiz/Quiz-9.pt").touch()
    for options in ({"init_path": str(path)}, {"run": {"initialize_from": "old"}}):
        with pytest.raises(ModelError, match="never read"):
            api.train(quiz_settings(tmp_path, **options), env=echo())


def test_a_given_model_plays_while_the_other_behavior_trains(trained, tmp_path):
    models = {"models": {"Quiz": str(trained.path / "Quiz.onnx")}}
    settings = quiz_settings(tmp_path, max_steps=1000, run=models)
    assert list(api.train(settings, env=Pair()).brains) == ["Other"]
    assert api.evaluate(settings, env=Pair())["Quiz"].mean > 0.95
    with pytest.raises(ModelError, match="does not fit the behavior 'Quiz'"):
        api.evaluate(settings, env=echo(choices=3))


def test_each_behavior_has_its_own_settings_and_a_finished_one_plays_on(tmp_path):
    short = {"max_steps": 10, "step_unit": "exchanges", "network_settings": {"hidden_units": 4}}
    events = []
    run = api.train(
        quiz_settings(tmp_path, max_steps=1024, top={"behaviors": {"Other": short}}),
        env=Pair(),
        callbacks=[lambda event, _: events.append(event)],
    )
    assert {name: saved.step for name, saved in run.brains.items()} == {"Quiz": 1024, "Other": 320}
    assert weights(run, "Other")["actor/dense_1/kernel"].shape == (4, 4)
    factors = {e.behavior: e.step_factor for e in events if isinstance(e, BrainStarted)}
    assert factors == {"Quiz": 1, "Other": 32}
    last = [event for event in events if isinstance(event, Played)][-1]
    assert {episode.behavior for episode in last.episodes} == {"Quiz", "Other"}
    assert events[-1].complete


def test_a_behavior_without_a_model_is_an_error_and_never_random_play(trained):
    with pytest.raises(
        ModelError, match="no saved model for the behavior 'Other', only for 'Quiz'"
    ):
        api.play(trained.settings, env=Pair())


def test_export_writes_any_kept_checkpoint(trained, tmp_path):
    (path,) = api.export(trained, checkpoint=1024, output=tmp_path).values()
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert (path.name, metadata["step"], metadata["run_id"]) == ("Quiz-1024.onnx", "1024", "ppo")


def test_a_callback_logs_and_stops(tmp_path):
    def callback(event, control):
        if isinstance(event, Updated):
            control.log(event.behavior).scalar("Mine/Answer", 42)
            control.stop("seen enough")

    run = api.train(quiz_settings(tmp_path), env=echo(), callbacks=[callback])
    assert (run.status, run.record.latest.reason) == ("stopped", "seen enough")
    assert run.brains["Quiz"].step == 256
    assert "Mine/Answer" in str(read_metrics(run.path)["Quiz"].scalars)


def test_a_failing_callback_loses_no_training(tmp_path):
    def callback(event, _):
        if isinstance(event, Updated):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.train(quiz_settings(tmp_path), env=echo(), callbacks=[callback])
    assert weights(api.load_run(tmp_path / "ppo"))["adam/steps"] == 12


def test_inspecting_a_game_lists_its_behaviors(monkeypatch):
    monkeypatch.setattr("trainers.api.playing.INSPECTION_SECONDS", 0.2)
    settings = quiz_settings("unused", top={"env_settings": {"env_path": "wall-jump", "seed": 1}})
    assert set(api.inspect_game(settings)) == {"SmallWallJump", "BigWallJump"}


def test_an_update_that_fails_on_its_thread_does_not_cost_the_save(tmp_path, monkeypatch):
    stop = api.StopRequest()

    def fail(*_):
        stop.request()
        time.sleep(0.2)
        raise MemoryError

    monkeypatch.setattr("trainers.algorithms.ppo.trainer.PPOTrainer.update", fail)
    with pytest.raises(MemoryError):
        api.train(quiz_settings(tmp_path, threaded=True), env=echo(), stop=stop)
    assert api.load_run(tmp_path / "ppo").brains["Quiz"].step >= 256


def test_a_given_game_is_closed_once_even_by_an_early_refusal(trained, tmp_path):
    """A `UnityEnvironment` raises if it is closed again."""
    opponents = (tmp_path / "missing.onnx", trained.models())
    matches = (partial(api.evaluate_against, rival=each) for each in opponents)
    for call in (api.train, api.play, api.evaluate, *matches):
        game, closed = echo(), []
        game.close = partial(closed.append, True)
        with pytest.raises(BrainyardError):
            call(quiz_settings(tmp_path, run={"resume": True}), env=game)
        assert closed == [True]


def test_a_network_that_cannot_be_built_names_its_behavior(tmp_path):
    game = echo()
    game.spec = BehaviorSpec(game.spec.observations, ActionSpec())
    with pytest.raises(BrainyardError, match="'Quiz' cannot train: it has no actions"):
        api.train(quiz_settings(tmp_path), env=game)


def test_a_mistyped_init_path_is_refused(trained, tmp_path):
    with pytest.raises(ModelError, match="does not exist"):
        api.train(quiz_settings(tmp_path, init_path=f"{trained.path}/Quiz/typo.onnx"), env=echo())


@pytest.mark.usefixtures("without_updates")
def test_playing_takes_the_saved_lesson_unless_given_one(tmp_path):
    gate = {"behavior": "Quiz", "measure": "progress", "threshold": 0.1}
    lessons = [{"name": str(n), "value": n, "completion_criteria": gate} for n in range(3)]
    top = {"environment_parameters": {"level": {"curriculum": lessons}}}
    settings, game = quiz_settings(tmp_path, max_steps=128, run={"lesson": 1}, top=top), echo()
    run = api.train(settings, env=game)
    assert game.parameters == [{"level": 1}, {"level": 2}]
    for lesson, level in [(None, 2), (1, 1), (0, 0)]:
        api.evaluate(run.settings, episodes=1, lesson=lesson, env=(game := echo()))
        assert game.parameters == [{"level": level}]
