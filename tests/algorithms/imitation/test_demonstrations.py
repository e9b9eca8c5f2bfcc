import math
from pathlib import Path

import numpy as np
import pytest

from tests.support.wire import brain, entry, floats, png_file
from trainers.algorithms.imitation.demonstrations import NO_CHOICE, recorded_episodes
from trainers.demos.reader import Demo, DemoError, read_demo, recorded_spec
from trainers.envs.unity import messages
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

ONE = ObservationSpec((1,))


def pair(seen, *chosen, **fields):
    seen = floats([seen]) if isinstance(seen, int | float) else seen
    action = {"vector_actions_deprecated": chosen}
    return messages.AgentInfoActionPairProto(
        agent_info=entry(1, seen, **fields), action_info=action
    )


def episodes(records, sensors=(ONE,), branches=(9,), declared=(9,)):
    demo = Demo(Path("a.demo"), None, brain("A", branches=declared), records, True)
    return recorded_episodes(demo, BehaviorSpec(sensors, ActionSpec(0, branches)))


def test_an_observation_is_paired_with_the_next_records_action(caplog):
    found = episodes(
        [
            *(pair(1, 0), pair(2, 1), pair(3, 2, done=True)),
            *(pair(4, 0), pair(5, 4, done=True, max_step_reached=True)),
            *(pair(6, 0), pair(7, 6)),
            *(pair(1), pair(2, 1)),  # an old recorder shows a restart only by giving no action
            *(pair(math.nan, 2), pair(4, 3), pair(5, 4)),
        ]
    )
    assert [(e.observations[0].ravel().tolist(), e.discrete.ravel().tolist()) for e in found] == [
        ([1, 2, 3], [1, 2]),
        ([4, 5], [4]),
        ([6, 7], [6]),
        ([1, 2], [1]),
        ([4, 5], [4]),
    ]
    assert [each.ending for each in found] == ["terminal"] + ["interrupted"] * 4
    assert "left out 1 records with NaN" in caplog.text


def test_a_forbidden_choice_is_allowed_and_an_impossible_one_ignored(caplog):
    forbidden = [False, True, True, True, False]
    records = [pair(0, 0, 0, action_mask=forbidden), pair(0, 1, 2)]
    (episode,) = episodes(records, branches=(3, 2), declared=(3, 2))
    assert episode.masks.tolist() == [[True, True, False, False, True]]
    assert episode.discrete.tolist() == [[1, NO_CHOICE]]
    assert "ignoring 1 discrete actions" in caplog.text


def test_actuators_that_the_header_leaves_out_still_fit():
    (episode,) = episodes([pair(0, 0, 0), pair(0, 1, 2)], branches=(9, 3))
    assert episode.discrete.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("game", "shown"),
    [
        ({"sensors": (ObservationSpec((2,)),)}, r"vector 2; actions: discrete \[9\]"),
        ({"sensors": (ONE, ONE)}, "vector 1, vector 1;"),
        ({"branches": (8,)}, r"discrete \[8\]"),
        ({"branches": (9, 2)}, r"discrete \[9, 2\]"),
    ],
)
def test_a_misfit_shows_both_sets_of_shapes(game, shown):
    recorded = r"Recorded: observations: vector 1; actions: discrete \[9\]"
    with pytest.raises(DemoError, match=rf"a\.demo does not fit.*\n  {recorded}\n.*game.*{shown}"):
        episodes([pair(0, 0), pair(0, 0)], **game)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([pair(0, 0)], "too short"),
        ([pair(0, 0), pair(floats([1, 2]), 0)], "damaged in observation 0: its shape changed"),
        ([pair(0, 0), pair(0, 0, 0)], "not all of its steps have 1 actions"),
    ],
)
def test_names_the_cause(records, message):
    with pytest.raises(DemoError, match=message):
        episodes(records)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("kind", ["png", "2.x", "3.0", "4.1"])
def test_an_image_arrives_as_the_game_would_send_it(kind, dtype):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    first = {"shape": [3, 2, 4], "dimension_properties": [1, 2, 2]}
    seen = {
        "png": messages.ObservationProto(
            compression_type=messages.PNG, compressed_data=png_file(pixels), **first
        ),
        "2.x": floats(pixels.ravel() / 255, [2, 4, 3]),
        "3.0": floats(pixels.ravel() / 255, **first),
        "4.1": floats(pixels.transpose(2, 0, 1).ravel() / 255, **first),
    }[kind]
    sensor = ObservationSpec((2, 4, 3), dtype=dtype, interleaved=kind == "3.0")
    (episode,) = episodes([pair(seen, 0)] * 2, sensors=(ObservationSpec((0,)), sensor))
    assert episode.observations[1].dtype == dtype
    expected = pixels if dtype == "uint8" else pixels / 255
    np.testing.assert_allclose(episode.observations[1][0], expected, atol=1e-6)


def test_every_readable_sample_gives_most_of_its_records_as_steps(samples):
    unreadable = {"test_v0.8_old_format", "rts_empty"}
    paths = [path for path in (samples / "demos").rglob("*.demo") if path.stem not in unreadable]
    assert paths
    for demo in map(read_demo, paths):
        steps = sum(each.steps for each in recorded_episodes(demo, recorded_spec(demo)))
        assert 0.6 * len(demo.records) < steps < len(demo.records), demo.path


def test_a_real_expert_obeys_its_masks_once_the_actions_are_paired(samples):
    """With each record's own action, it would twice have walked into a wall."""
    demo = read_demo(samples / "demos/unity/ExpertGridWorld.demo")
    masks = [record.agent_info.action_mask for record in demo.records if not record.agent_info.done]
    found = recorded_episodes(demo, recorded_spec(demo))
    chosen = np.concatenate([each.discrete[:, 0] for each in found])
    assert any(map(any, masks))
    assert not any(mask and mask[choice] for mask, choice in zip(masks, chosen, strict=False))
