import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from trainers.envs.base import Actions
from trainers.envs.spaces import SpaceCodec
from trainers.errors import GameError
from trainers.specs import ActionSpec


def observing(space):
    return SpaceCodec(space, Discrete(2))


def acting(space):
    return SpaceCodec(Discrete(2), space)


def continuous(*rows):
    return Actions(np.array(rows, np.float32), np.zeros((len(rows), 0), np.int32))


def test_nested_observations_become_named_sensors():
    codec = observing(
        Dict(
            board=Box(-1, 1, (2, 2), np.float64),
            hand=Tuple([Discrete(3, start=-1), MultiDiscrete([2, 3], start=[0, 5])]),
            keys=MultiBinary(2),
            time=Box(0, 9, ()),
        )
    )
    arrays = codec.observations(
        [{"board": [[1, 0], [0, -1]], "hand": (-1, [1, 7]), "keys": [0, 1], "time": 4}]
    )
    sensors = codec.spec.observations
    assert {each.name: array.tolist() for each, array in zip(sensors, arrays, strict=True)} == {
        "board": [[1, 0, 0, -1]],
        "hand.0": [[1, 0, 0]],
        "hand.1": [[0, 1, 0, 0, 1]],
        "keys": [[0, 1]],
        "time": [[4]],
    }
    assert [(array.shape[1:], array.dtype) for array in arrays] == [
        (each.shape, np.float32) for each in sensors
    ]


@pytest.mark.parametrize(
    ("shape", "dtype", "lit", "image", "found"),
    [
        ((20, 30, 3), "uint8", (4, 5, 2), (20, 30, 3), (4, 5, 2)),
        ((3, 20, 30), "uint8", (2, 4, 5), (20, 30, 3), (4, 5, 2)),
        ((20, 30), "uint8", (4, 5), (20, 30, 1), (4, 5, 0)),
        ((2, 20, 30, 3), "uint8", (1, 4, 5, 1), (20, 30, 6), (4, 5, 4)),
        ((20, 30, 3), "float32", (4, 5, 2), (20, 30, 3), (4, 5, 2)),
    ],
)
def test_images_come_out_channels_last(shape, dtype, lit, image, found):
    codec = observing(Box(0, 255, shape, dtype))
    picture = np.zeros(shape, dtype)
    picture[lit] = 200
    [array] = codec.observations([picture])
    [sensor] = codec.spec.observations
    assert (sensor.shape, sensor.dtype) == (image, dtype) == (array.shape[1:], array.dtype)
    assert array[0][found] == array.sum() == 200


def test_grids_too_small_to_convolve_and_tables_of_floats_are_vectors():
    assert observing(Box(0, 255, (7, 7, 3), np.uint8)).spec.observations[0].shape == (147,)
    assert observing(Box(0, 1, (20, 20))).spec.observations[0].shape == (400,)


def test_bytes_that_are_not_pixels_keep_their_value():
    assert observing(Box(0, 1, (20, 20, 2), np.uint8)).spec.observations[0].dtype == "float32"


def test_an_observation_that_contradicts_its_space_is_named():
    with pytest.raises(GameError, match=r"'arm' has shape \(3,\), but .* declares \(2,\)"):
        observing(Dict(arm=Box(0, 1, (2,)))).observations([{"arm": [0, 0, 0]}])


def test_continuous_actions_span_bounds_and_pass_through_where_there_are_none():
    huge = np.finfo(np.float32).max
    low, high = np.float32([[0, -np.inf, 0, -huge], [10, np.inf, np.inf, huge]])
    moves = acting(Box(low, high)).actions(continuous([0] * 4, [0.5] * 4, [3] * 4, [-3] * 4))
    np.testing.assert_array_equal(
        moves, [[5, 0, 0, 0], [7.5, 0.5, 0.5, 0.5], [10, 3, 3, 3], [0, -3, 0, -3]]
    )


def test_a_box_of_integers_is_rounded():
    assert acting(Box(0, 10, (2,), int)).actions(continuous([0.15, -0.95]))[0].tolist() == [6, 0]


def test_nested_actions_each_read_their_own_columns():
    space = Dict(
        aim=Box(0, 4, (1, 2)),
        gear=Tuple([Discrete(3, start=-1), MultiDiscrete([2, 4], start=[0, 10])]),
        lamps=MultiBinary(2),
        speed=Box(-2, 2, (1,)),
    )
    codec = acting(space)
    assert codec.spec.actions == ActionSpec(3, (3, 2, 4, 2, 2))
    [move] = codec.actions(Actions(np.float32([[-1, 0.5, 0.25]]), np.int32([[0, 1, 3, 0, 1]])))
    assert space.contains(move)
    np.testing.assert_equal(
        move, {"aim": [[0, 3]], "gear": (-1, [1, 13]), "lamps": [0, 1], "speed": [0.5]}
    )


def test_a_mask_in_the_observation_is_not_a_sensor():
    codec = SpaceCodec(Dict(observation=Discrete(4), action_mask=MultiBinary(3)), Discrete(3))
    assert [sensor.name for sensor in codec.spec.observations] == ["observation"]
    batch = [{"observation": 0, "action_mask": np.int8([1, 0, 1])}]
    assert codec.masks(batch, [{}]).tolist() == [[True, False, True]]


def test_masks_may_be_flat_per_branch_or_absent():
    infos = [{"action_mask": np.int8([0, 1, 1, 1, 0])}, {"action_mask": ([1, 0], [0, 1, 1])}, {}]
    masks = acting(MultiDiscrete([2, 3])).masks([0, 0, 0], infos)
    np.testing.assert_array_equal(masks, [[0, 1, 1, 1, 0], [1, 0, 0, 1, 1], [1] * 5])


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(GameError, match=r"has 1 entries, but the branches \[3\] need 3"):
        acting(Discrete(3)).masks([0], [{"action_mask": [1]}])


@pytest.mark.parametrize("build", [observing, acting])
def test_spaces_of_no_fixed_size_are_refused(build):
    with pytest.raises(GameError, match=r"a Sequence space\. Supported: Box"):
        build(Tuple([Discrete(2), Sequence(Discrete(2))]))
