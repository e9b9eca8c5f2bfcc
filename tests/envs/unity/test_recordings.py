"""Recordings sent through gRPC: Unity's own, and generated ones with the same sensors."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.driving import play
from tests.support.reference_decoder import assert_matches
from tests.support.replay_player import (
    messages_of,
    replay,
    with_final_ending,
    write_replay_player,
)
from tests.support.wire import brain, demo_file, entry, floats, free_port, png_file
from trainers.demos.reader import read_demo
from trainers.envs.unity import messages
from trainers.specs import ActionSpec

RECORDINGS = {
    "unity/Expert3DBall": ("vector 8", 2, []),
    "unity/Expert3DBallHard": ("vector 45", 2, []),
    "unity/ExpertBasic": ("vector 20", 0, [3]),
    "unity/ExpertGridWorld": ("image 64x84x3", 0, [5]),
    "unity/ExpertHallway": ("vector 105, vector 3", 0, [5]),
    "unity/ExpertPushBlock": ("vector 105, vector 105", 0, [7]),
    "unity/ExpertPyramid": ("vector 56, vector 56, vector 56, vector 4", 0, [5]),
    "unity/ExpertFood": ("vector 49, vector 4", 3, [2]),
    "unity/ExpertCrawlerSta": ("vector 138", 20, []),
    "unity/test": ("vector 8", 2, []),
    "unity/test_demo_dir/test4": ("vector 8", 2, []),
    "unity/test_demo_dir/test5": ("vector 8", 2, []),
    "unity/test_demo_dir/test6": ("vector 8", 2, []),
    "unity/testdcvis": ("image 84x84x3, vector 0", 0, [3, 3, 3, 2]),
    "unity/testhybridvis": ("image 84x84x3, vector 1", 3, [2]),
    "users/pacman_camera_hwc": ("goal image 128x115x3, vector 15, vector 15, vector 28", 0, [5]),
    "users/ants_grid_chw_masks": ("vector 21, vector 110, image 21x21x4", 0, [7, 4]),
    "users/dungeon_grid_chw": ("image 21x21x1, vector 10", 2, []),
    "users/bulletboss_buffer_hybrid": ("entities 24x2, vector 36", 1, [1, 2, 2]),
    "users/hacktrick_masks": ("vector 250", 0, [7, 2, 2]),
    "users/lightcycle_rays": ("vector 35, vector 3", 0, [3, 3]),
    "users/rts_masks_400": ("vector 12", 0, [400]),
    "users/rts_never_closed": ("vector 6", 0, [12, 400, 400]),
}
CHANNELS_FIRST = {"unity/testhybridvis", "users/ants_grid_chw_masks", "users/dungeon_grid_chw"}
UNREADABLE = {"unity/test_v0.8_old_format", "users/rts_empty"}


def test_every_sample_is_listed(samples):
    files = (samples / "demos").rglob("*.demo")
    found = {file.relative_to(samples / "demos").with_suffix("").as_posix() for file in files}
    assert found == {*RECORDINGS, *UNREADABLE}


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording_decodes_to_its_specs_and_values(samples, launch, name):
    check_replay(read_demo(samples / "demos" / f"{name}.demo"), name, launch)


@pytest.mark.parametrize("name", RECORDINGS)
def test_generated_recording_decodes_to_its_specs_and_values(tmp_path, launch, name):
    sensors, continuous, branches = RECORDINGS[name]
    random = np.random.default_rng(0)
    entries = [
        entry(
            1,
            *(observation(each, name in CHANNELS_FIRST, random) for each in sensors.split(", ")),
            reward=random.normal(),
            done=step == 3,
            action_mask=(random.random(sum(branches)) < 0.5).tolist() if step else [],
        )
        for step in range(7)
    ]
    path = tmp_path / "generated.demo"
    path.write_bytes(demo_file(brain("Generated?team=0", continuous, branches), entries))
    check_replay(read_demo(path), name, launch, steps=8)


def observation(sensor, channels_first, random):
    """Make a random `ObservationProto` for a sensor such as `goal image 128x115x3`."""
    *words, sizes = sensor.split()
    shape = [int(size) for size in sizes.split("x")]
    if "image" not in words:
        return floats(random.normal(size=shape).ravel().tolist(), shape)
    height, width, channels = shape
    files = random.integers(256, size=((channels + 2) // 3, height, width, 3), dtype=np.uint8)
    return messages.ObservationProto(
        shape=[channels, height, width] if channels_first else shape,
        dimension_properties=[1, 2, 2] if channels_first else [],
        compression_type=messages.PNG,
        compressed_data=b"".join(map(png_file, files)),
        observation_type=messages.GOAL_SIGNAL if "goal" in words else messages.DEFAULT,
    )


def check_replay(demo, name, launch, steps=30):
    observations, continuous, branches = RECORDINGS[name]
    entries = with_final_ending([record.agent_info for record in demo.records])
    port = free_port()
    players = launch(None, editor_port=port)
    with ThreadPoolExecutor() as pool:
        replaying = pool.submit(replay, demo, port, None, agents=4)
        try:
            for step, sent in zip(
                itertools.islice(play(players), steps), messages_of(entries, 4), strict=False
            ):
                [part] = step.behaviors
                assert ", ".join(map(str, part.spec.observations)) == observations
                assert part.spec.actions == ActionSpec(continuous, tuple(branches))
                assert_matches(part, sent, channels_first=name in CHANNELS_FIRST)
        finally:
            players.close()
    replaying.result()


def test_replay_player_runs_as_a_build_and_loops(tmp_path, launch):
    demo = tmp_path / "walk.demo"
    entries = [entry(5, floats([step])) for step in range(3)]
    demo.write_bytes(demo_file(brain("Walk?team=0", continuous=1), entries))
    players = launch(write_replay_player(tmp_path / "game", demo))

    parts = [step.behaviors[0] for step in itertools.islice(play(players), 5)]
    assert [part.decisions.observations[0].item() for part in parts] == [0, 1, 2, 0, 1]
    assert [part.endings is not None for part in parts] == [False, False, False, True, False]
