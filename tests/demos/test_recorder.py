from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.batches import random_observations
from tests.support.experts import acting, aim, marksman, record
from tests.support.quizzes import AGENTS, Quiz
from tests.support.wire import floats
from trainers.demos import recorder as demo_recorder
from trainers.demos.reader import read_demo, recorded_spec, tabulate
from trainers.demos.recorder import DemoRecorder
from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, PlayerLost, PlayerStep
from trainers.envs.unity.decoder import ImageLayout, Sensor
from trainers.errors import OutputError
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SENSORS = (
    ObservationSpec((3,), "goal", is_goal=True),
    ObservationSpec((0,)),
    ObservationSpec((4, 2), "buffer"),
    ObservationSpec((5, 6, 1), "gray", "uint8"),
    ObservationSpec((5, 6, 4), "grid", "uint8"),
    ObservationSpec((5, 6, 2), "planar"),
    ObservationSpec((5, 6, 2), "interleaved", interleaved=True),
)


def only_demo(folder):
    (path,) = folder.iterdir()
    return read_demo(path)


@pytest.mark.parametrize("held", [100, 2**20], ids=["on disk", "in memory"])
def test_whole_episodes_come_back_one_agent_after_another(tmp_path, monkeypatch, held):
    monkeypatch.setattr(demo_recorder, "HELD_BYTES", held)
    spec, rng = BehaviorSpec(SENSORS, ActionSpec(1, (3,))), np.random.default_rng(0)
    shown = [random_observations(spec, AGENTS, rng) for _ in range(3)]
    game = Quiz(spec, lambda _: (shown, lambda _: np.full(AGENTS, 2)), interrupted=True)

    def expert(decisions):
        return decisions.observations[0][:, :1], np.full((AGENTS, 1), 2)

    record(game, expert, tmp_path, steps=5)  # the second episodes stay open
    demo = only_demo(tmp_path)
    table = tabulate(demo, spec)
    assert recorded_spec(demo) == spec
    assert (demo.meta.number_episodes, demo.meta.mean_reward) == (AGENTS, 2)
    for sensor, found in enumerate(table.observations):
        expected = np.stack([shown[step][sensor] for step in (0, 1, 2, 2)], 1)
        np.testing.assert_array_equal(found.reshape(expected.shape), expected)
    actions = table.actions.reshape(AGENTS, 4, 2)
    np.testing.assert_array_equal(actions[:, 1:, 0].T, [seen[0][:, 0] for seen in shown])
    assert actions[:, :, 1].tolist() == [[0, 2, 2, 2]] * AGENTS
    assert table.done.tolist() == table.interrupted.tolist() == [0, 0, 0, 1] * AGENTS


def test_no_file_is_overwritten_and_any_name_stays_in_the_folder(tmp_path):
    for _ in range(2):
        record(aim(name="../a very: long/name"), marksman(), tmp_path / "new/demos", steps=2)
    paths = sorted((tmp_path / "new/demos").iterdir())
    assert [path.name for path in paths] == [f"_a_very_long_name_{n}.demo" for n in (0, 1)]
    assert read_demo(paths[1]).brain.brain_name == "../a very: long/name?team=0"


def test_the_file_is_whole_while_recording_and_after_an_interrupt(tmp_path):
    expert, counts = marksman(), []

    def interrupting(decisions):
        counts.extend(read_demo(path).meta.number_steps for path in tmp_path.glob("*.demo"))
        if len(counts) == 2:
            raise KeyboardInterrupt
        return expert(decisions)

    with pytest.raises(KeyboardInterrupt):
        record(aim(), interrupting, tmp_path, steps=9)
    assert counts == [2 * AGENTS, 4 * AGENTS]
    assert len(only_demo(tmp_path).records) == 4 * AGENTS


@pytest.mark.parametrize("cause", ["reset", "lost"])
def test_an_endless_episode_is_kept_from_its_last_restart(tmp_path, cause):
    spec, behavior = BehaviorSpec(SENSORS[:1], ActionSpec(0, (2,))), BehaviorId("A")
    waiting = []
    game = SimpleNamespace(poll=lambda _: [waiting.pop()], act=lambda *_: 0, reset=lambda: 0)
    with DemoRecorder(game, tmp_path) as recorder:
        for step in range(5):
            if step == 2 and cause == "reset":
                recorder.reset()
            elif step == 2:
                waiting.append(PlayerLost(0, "crashed"))
                recorder.poll(0)
            seen, masks = [np.full((1, 3), step, np.float32)], np.array([[step != 3, True]])
            decisions = Decisions([7], seen, np.zeros(1), np.zeros(1), masks)
            waiting.append(PlayerStep(0, [BehaviorStep(behavior, spec, decisions, None)]))
            recorder.poll(0)
            recorder.act(0, {behavior: acting(None, np.ones((1, 1)))})
    table = tabulate(only_demo(tmp_path), spec)
    assert table.observations[0][:, 0].tolist() == [2, 3, 4]
    assert table.masks[:, 0].tolist() == [True, False, True]
    assert table.interrupted.tolist() == [False, False, True]


def test_a_game_may_reuse_its_arrays_and_list_a_behavior_with_nobody_deciding(tmp_path):
    spec, behavior = BehaviorSpec(SENSORS[:1], ActionSpec(0, (2,))), BehaviorId("A")
    seen, zero, masks = np.zeros((1, 3), np.float32), np.zeros(1), np.ones((1, 2), bool)
    nobody = Decisions([], [seen[:0]], zero[:0], zero[:0], masks[:0])
    parts = [
        BehaviorStep(behavior, spec, Decisions([7], [seen], zero, zero, masks), None),
        BehaviorStep(BehaviorId("B"), spec, nobody, None),
    ]
    game = SimpleNamespace(
        poll=lambda _: [PlayerStep(0, parts)], act=lambda *_: np.add(seen, 1, out=seen)
    )
    with DemoRecorder(game, tmp_path) as recorder:
        for _ in range(3):
            recorder.poll(0)
            recorder.act(0, {behavior: acting(None, np.ones((1, 1)))})
    assert tabulate(only_demo(tmp_path), spec).observations[0][:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("package", [(3, 0, 0), (4, 1, 0)])
def test_float_images_are_written_in_the_order_that_the_game_sent(package):
    sent = floats(range(24), [3, 2, 4], dimension_properties=[1, 2, 2])
    sensor = Sensor(sent.SerializeToString(), ImageLayout(package))
    (image,) = sensor.decode([sent.SerializeToString()])
    assert demo_recorder.encode_observation(sensor.spec, image) == sent


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Cannot record in"):
        record(aim(), marksman(), tmp_path / "file", steps=1)
