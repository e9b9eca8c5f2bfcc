import numpy as np
import pytest

from tests.support.quizzes import Quizzes, auto_settings, echo, quiz_settings
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.build import build_trainer
from trainers.events import BrainStarted, Played
from trainers.networks.transfer import Transfer
from trainers.settings.run import RunSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.builder import TrainerBuilder, describe_transfer
from trainers.training.factory import TrainerFactory


def test_a_stop_ends_the_start_of_twenty_behaviors(tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO")
    stop, build = api.StopRequest(), TrainerBuilder.build

    def build_and_stop(builder, plan, rng):
        if plan.behavior == "B1":
            stop.request()
        return build(builder, plan, rng)

    monkeypatch.setattr(TrainerBuilder, "build", build_and_stop)
    monkeypatch.setattr("trainers.algorithms.state.TrainerState.compile", pytest.fail)
    run = api.train(quiz_settings(tmp_path), env=Quizzes(20), stop=stop)
    assert "Building the trainers of 20 behaviors." in caplog.messages
    assert (run.status, list(run.brains)) == ("stopped", ["B0", "B1"])


def test_a_stop_waits_only_for_the_compilation_that_has_begun(tmp_path, monkeypatch):
    stop, compiled, updates = api.StopRequest(), [], []

    def compile_and_stop(trainer_state):
        compiled.append(trainer_state)
        stop.request()

    monkeypatch.setattr("trainers.algorithms.state.TrainerState.compile", compile_and_stop)
    monkeypatch.setattr(
        "trainers.algorithms.state.TrainerState.update", lambda *call: updates.append(call[0])
    )
    api.train(quiz_settings(tmp_path), env=Quizzes(3), stop=stop)
    assert len(compiled) == 1
    assert set(updates) <= set(compiled)


@pytest.mark.usefixtures("without_updates")
def test_each_section_that_matches_no_behavior_is_named(tmp_path, caplog):
    sections = {"B0?team=0": {}, "Bo": {}, "B1": {}}
    at_start = []

    def callback(event, control):
        if isinstance(event, BrainStarted):
            at_start[:] = caplog.messages
            control.stop()

    settings = quiz_settings(tmp_path, top={"behaviors": sections})
    api.train(settings, env=Quizzes(2), callbacks=[callback])
    assert (
        "The config has no section for 'B0', so default_settings apply. "
        "These sections match no behavior so far: 'B0?team=0', 'Bo'."
    ) in at_start
    assert "matched no behavior: 'B0?team=0', 'Bo'. The game showed 'B0', 'B1'." in caplog.text


@pytest.mark.usefixtures("without_updates")
def test_a_resume_with_no_sections_waits_for_a_saved_behavior(tmp_path, monkeypatch):
    awaited = []

    def train(count, resume):
        def stop_in_play(event, control):
            if isinstance(event, Played):
                control.stop()

        run = {"results_dir": str(tmp_path), "resume": resume}
        api.train(
            RunSettings(checkpoint_settings=run), env=Quizzes(count), callbacks=[stop_in_play]
        )

    def states(factory, metadata, saving=TrainerFactory.states):
        awaited.append(factory.awaited())
        return saving(factory, metadata)

    monkeypatch.setattr(TrainerFactory, "states", states)
    train(2, resume=False)
    train(1, resume=True)
    assert awaited[-1] == ["B1"]


def test_a_transfer_is_described_by_sensors_and_actions():
    sensors = ObservationSpec((2,), name="Rays"), ObservationSpec((3,), name="Speed")
    spec = BehaviorSpec(sensors, ActionSpec(2, ()))
    widened = [f"{body}/dense_0/from_sensor_0/kernel" for body in ("actor", "critic")]
    fresh = ["actor/dense_0/from_sensor_1/kernel", "actor/head/mean/bias", "critic/value/bias"]
    assert describe_transfer(Transfer({}, ["actor/dense_0/bias"], widened, fresh), spec) == (
        "kept in part, as the size changed: the weights for the sensor 'Rays'; "
        "to be learned afresh: the weights for the sensor 'Speed', the actions, the critic; "
        "all other weights are kept"
    )
    assert describe_transfer(Transfer({}, widened, [], []), spec) == "all weights are kept"


@pytest.mark.parametrize(("device", "units"), [("cuda:0", 512), ("cuda:1", 128), ("cpu", 128)])
def test_auto_sizes_sac_for_a_gpu_only_if_the_named_one_exists(
    tmp_path, monkeypatch, device, units
):
    def built(plan, *_, **__):
        raise SystemExit(plan.settings.network_settings.widths[0])

    monkeypatch.setattr("trainers.algorithms.build.count_gpus", lambda: 1)
    monkeypatch.setattr("trainers.training.factory.Learner", built)
    top = {"torch_settings": {"device": device}}
    with pytest.raises(SystemExit, match=str(units)):
        api.train(auto_settings(tmp_path, trainer_type="sac", top=top), env=echo())


@pytest.mark.parametrize(("variable", "limits"), [("0", 1), ("2", 0)])
def test_a_limit_on_threads_that_was_set_from_outside_stands(
    tmp_path, monkeypatch, variable, limits
):
    calls = []
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", variable)
    monkeypatch.setattr(
        "tensorflow.config.threading.set_intra_op_parallelism_threads", calls.append
    )
    settings = quiz_settings(tmp_path, threaded=True).for_behavior("Quiz")
    build_trainer(TrainerContext("Quiz", echo().spec, settings, np.random.default_rng(0)))
    assert len(calls) == limits
