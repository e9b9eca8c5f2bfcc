import contextlib

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.reference_decoder import assert_matches
from tests.support.wire import entry, floats
from trainers.envs.unity import messages
from trainers.envs.unity.decoder import Decoder, ImageLayout, Sensor, action_spec, behavior_id
from trainers.errors import GameError
from trainers.specs import ActionSpec

NAME = "Scout?team=0"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def new_decoder(package=(2, 0, 1), order="auto", branches=(2, 3)):
    decoder = Decoder(ImageLayout(package, order))
    decoder.declare([wire.brain(NAME, 1, branches)])
    return decoder


def decode(entries, decoder=None):
    request = messages.RequestView.FromString(wire.step({NAME: entries}))
    [step] = (decoder or new_decoder()).decode(request.output.step.behaviors)
    return step


def decode_one(observation, **layout):
    return decode([entry(0, observation)], new_decoder(**layout)).decisions.observations[0][0]


def pixels(channels, seed=0):
    return np.random.default_rng(seed).integers(1, 256, (4, 5, channels), np.uint8)


def camera(image, shape, mapping=(), **fields):
    files = [wire.png_file(image[..., c : c + 3]) for c in range(0, image.shape[2], 3)]
    return compressed(b"".join(files), shape, mapping, **fields)


def compressed(data, shape, mapping=(), **fields):
    return messages.ObservationProto(
        shape=shape,
        compression_type=messages.PNG,
        compressed_data=data,
        compressed_channel_mapping=mapping,
        **fields,
    )


@st.composite
def message_sequences(draw):
    """Draw a behavior's sensors and then a few messages of entries."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = st.sampled_from([0, 1, 3, 31, 32, 40])
    shapes = draw(st.lists(st.lists(sizes, min_size=1, max_size=2), max_size=3))
    shapes += draw(st.lists(st.sampled_from([[4, 5, 1], [4, 5, 3], [4, 5, 5]]), max_size=2))
    pngs = [len(shape) == 3 and draw(st.booleans()) for shape in shapes]
    numbers = st.one_of(st.just(0.0), st.floats(width=32))

    def observe(shape, png):
        name = draw(st.sampled_from(["Eye", "Eye", "Eye", "Ear", ""]))
        if png:
            return camera(pixels(6 if shape[2] > 3 else 3, rng.integers(99)), shape, name=name)
        values = rng.normal(size=shape).ravel()
        values[:1] = draw(numbers)
        return floats(values.tolist(), shape, name=name)

    def agent(number, done):
        return entry(
            number,
            *map(observe, shapes, pngs),
            done=done,
            max_step_reached=done and draw(st.booleans()),
            reward=draw(numbers),
            group_id=draw(st.integers(0, 300)),
            group_reward=draw(numbers),
            action_mask=draw(st.just([]) | st.lists(st.booleans(), min_size=5, max_size=5)),
        )

    keys = st.tuples(st.integers(0, 2) | st.integers(0, 2**31 - 1), st.booleans())
    agents = st.lists(keys, min_size=1, max_size=5, unique=True)
    return [
        [agent(*key) for key in keys] for keys in draw(st.lists(agents, min_size=1, max_size=2))
    ]


@seeded
@given(message_sequences())
def test_agrees_with_plain_protobuf(sequence):
    decoder = new_decoder()
    for entries in sequence:
        assert_matches(decode(entries, decoder), entries)


@pytest.mark.parametrize("learned", [False, True])
def test_damaged_bytes_decode_to_the_spec_or_are_refused(learned):
    sensors = [floats([1, 2, 3], name="Vector"), camera(pixels(6), [4, 5, 2], [0, 0, 0, 1, 1, 1])]
    entries = [entry(i, *sensors, done=i == 1, action_mask=[True] * 5) for i in range(3)]
    clean, rng, refused = wire.step({NAME: entries}), np.random.default_rng(0), 0
    for position in range(len(clean)):
        damaged = bytearray(clean)
        damaged[position] = rng.integers(256)
        decoder = new_decoder()
        if learned:
            decode(entries, decoder)
        refused += 1
        with contextlib.suppress(GameError, DecodeError):
            for step in decoder.decode(
                messages.RequestView.FromString(damaged).output.step.behaviors
            ):
                for part in filter(None, [step.decisions, step.endings]):
                    shapes = [(len(part.ids), *spec.shape) for spec in step.spec.observations]
                    assert [batch.shape for batch in part.observations] == shapes
            refused -= 1
    assert 0 < refused < len(clean)


def test_observations_that_share_a_layout_are_not_parsed_one_by_one(monkeypatch):
    sent = [floats([i, 0], name="Vector", dimension_properties=[1]) for i in range(256)]
    sensor = Sensor(sent[0].SerializeToString(), ImageLayout((3, 0, 0)))
    monkeypatch.setattr(messages, "ObservationView", None)
    batch = sensor.decode([each.SerializeToString() for each in sent])
    assert batch.tolist() == [[i, 0] for i in range(256)]
    assert batch.flags.aligned and batch.flags.writeable and batch.flags.c_contiguous


def test_bad_numbers_and_fully_masked_branches_pass_through():
    sent = entry(0, floats([np.nan, np.inf]), reward=-np.inf, action_mask=[1, 1, 0, 1, 0])
    decisions = decode([sent]).decisions
    np.testing.assert_array_equal(decisions.observations[0], [[np.nan, np.inf]])
    assert decisions.rewards.tolist() == [-np.inf]
    assert decisions.masks.tolist() == [[False, False, True, False, True]]


def test_observation_of_size_0_keeps_its_place():
    empty = messages.ObservationProto(shape=[0])
    step = decode([entry(i, empty, floats([7], name="Goal", observation_type=1)) for i in (0, 1)])
    assert [batch.shape for batch in step.decisions.observations] == [(2, 0), (2, 1)]
    assert [(s.name, s.is_goal) for s in step.spec.observations] == [("", False), ("Goal", True)]


@pytest.mark.parametrize(
    ("package", "order", "shape", "properties", "written"),
    [
        ((1, 0, 8), "auto", [4, 5, 3], [], "hwc"),
        ((2, 0, 1), "auto", [4, 5, 3], [2, 2, 1], "hwc"),
        ((3, 0, 0), "auto", [3, 4, 5], [1, 2, 2], "hwc"),
        ((3, 0, 0), "auto", [3, 4, 5], [0, 0, 0], "hwc"),
        ((4, 0, 0), "auto", [3, 4, 5], [1, 2, 2], "hwc"),
        ((4, 0, 1), "auto", [3, 4, 5], [1, 2, 2], "chw"),
        ((4, 1, 0), "auto", [3, 4, 5], [], "chw"),
        ((4, 1, 0), "auto", [4, 5, 3], [2, 2, 1], "hwc"),
        ((4, 0, 0), "chw", [3, 4, 5], [1, 2, 2], "chw"),
        ((4, 0, 1), "hwc", [3, 4, 5], [1, 2, 2], "hwc"),
    ],
)
def test_float_image_layouts(package, order, shape, properties, written):
    image = pixels(3)
    values = (image if written == "hwc" else image.transpose(2, 0, 1)).ravel().tolist()
    sent = floats(values, shape, dimension_properties=properties)
    np.testing.assert_array_equal(decode_one(sent, package=package, order=order), image)


@pytest.mark.parametrize(("package", "shape"), [((2, 0, 1), [4, 5, 3]), ((4, 0, 1), [3, 4, 5])])
def test_png_is_the_same_bytes_in_either_layout(package, shape):
    image = decode_one(camera(pixels(3), shape), package=package)
    assert image.dtype == np.uint8
    np.testing.assert_array_equal(image, pixels(3))


@pytest.mark.parametrize(
    ("decoded", "channels", "mapping", "dtype"),
    [
        (3, 1, [], "float32"),
        (3, 1, [0, 0, 0], "float32"),
        (3, 1, [-1, 0, -1], "uint8"),
        (3, 2, [], "uint8"),
        (3, 3, [2, 0, 1], "uint8"),
        (9, 7, [], "uint8"),
        (6, 2, [0, 0, 0, 1, 1, 1], "float32"),
        (6, 4, [0, 1, 2, 3, 3, 3], "float32"),
        (12, 8, [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1], "uint8"),
    ],
)
def test_stacked_and_many_channel_pngs(decoded, channels, mapping, dtype):
    entries = [entry(i, camera(pixels(decoded, i), [4, 5, channels], mapping)) for i in (0, 1)]
    step = decode(entries)
    assert step.spec.observations[0].dtype == dtype
    assert_matches(step, entries)


@pytest.mark.parametrize("unfilled", [1, 2])
def test_short_early_stack_has_zeros_for_its_oldest_frames(unfilled):
    mapping = [4 * frame + c if c < 4 else -1 for frame in range(3) for c in range(6)]
    frames = [pixels(6, seed) for seed in range(3 - unfilled)]
    sent = np.concatenate([np.zeros((4, 5, 3 * unfilled), np.uint8), *frames], axis=2)
    expected = [np.zeros((4, 5, 4 * unfilled)), *(frame[..., :4] for frame in frames)]
    image = decode_one(camera(sent, [4, 5, 12], mapping))
    np.testing.assert_array_equal(image, np.concatenate(expected, axis=2))


FILE = wire.png_file(pixels(3))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (compressed(FILE[:-20], [4, 5, 3]), "corrupt: it is cut off"),
        (compressed(FILE[:50] + b"??" + FILE[52:], [4, 5, 3]), "corrupt: a checksum"),
        (compressed(b"JFIF" + FILE, [4, 5, 3]), "corrupt: the signature"),
        (compressed(FILE[:33] + FILE[-12:], [4, 5, 3]), "corrupt: the pixels do not decode"),
        (compressed(b"", [4, 5, 3]), "0 channels where 3"),
        (compressed(FILE, [5, 4, 3]), "4x5 pixels where 5x4"),
        (compressed(FILE, [4, 5, 6], range(6)), "3 channels where 6"),
        (compressed(FILE * 2, [4, 5, 3]), "more than the 3 channels"),
        (compressed(FILE, [4, 5, 3], [0, 1, 7]), "mapping does not fill"),
        (compressed(FILE, [4, 5, 0]), "no pixels"),
        (compressed(FILE, [60]), "compression type 1"),
        (compressed(FILE, [2**15, 2**15, 3]), "over the limit"),
        (compressed(FILE, [2**12, 2**12, 3], [0, 1, 2] + [-1] * 99), "over the limit"),
        (floats([1, 2], [3]), r"holds 2 values, where its shape \[3\] needs 3"),
        (floats([], [-1]), "not a vector"),
        (floats([1], [1, 1, 1, 1]), "not a vector"),
    ],
)
def test_unreadable_observation_names_behavior_and_sensor(observation, message):
    observation.name = "Eye"
    with pytest.raises(GameError, match=rf"observation 1 \('Eye'\) of 'Scout\?team=0'.*{message}"):
        decode([entry(0, floats([0]), observation)])


def test_small_message_cannot_ask_for_a_huge_batch():
    with pytest.raises(GameError, match="99 of them are over the limit"):
        decode([entry(i, compressed(FILE, [4096, 4096, 3])) for i in range(99)])


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (entry(1, floats([0] * 7)), r"Scout.*shape changed from \[2, 3\] to \[7\]"),
        (entry(1, floats([0] * 6, [3, 2])), r"Scout.*shape changed from \[2, 3\] to \[3, 2\]"),
        (entry(1), "sensors of 'Scout.* changed from 1 to 0"),
        (entry(1, floats([0] * 6, [2, 3]), action_mask=[True]), "mask of 'Scout.* has 1 items"),
        (entry(0, floats([0] * 6, [2, 3])), "Scout.* two decisions at once"),
    ],
)
def test_change_in_mid_run_names_the_behavior(changed, message):
    decoder, usual = new_decoder(), entry(0, floats([0] * 6, [2, 3]))
    decode([usual], decoder)
    with pytest.raises(GameError, match=message):
        decode([usual, changed], decoder)


def test_actions_must_be_declared_and_stay_the_same():
    with pytest.raises(GameError, match="never described its actions"):
        decode([entry(0)], Decoder(ImageLayout(())))
    with pytest.raises(GameError, match=r"actions of 'Scout.* changed"):
        new_decoder().declare([wire.brain(NAME, 2)])
    with pytest.raises(GameError, match="differ only after"):
        new_decoder().declare([wire.brain("Scout?big?team=0", 2)])


@pytest.mark.parametrize(
    ("space", "sizes", "expected"),
    [(1, [3], ActionSpec(3)), (0, [3, 1], ActionSpec(0, (3, 1))), (0, [], ActionSpec())],
)
def test_deprecated_action_fields(space, sizes, expected):
    parameters = messages.BrainParametersProto(
        vector_action_space_type_deprecated=space, vector_action_size_deprecated=sizes
    )
    assert action_spec(parameters) == expected


@pytest.mark.parametrize(("continuous", "branches"), [(-1, []), (0, [2, 0]), (0, [2**30])])
def test_impossible_actions(continuous, branches):
    with pytest.raises(GameError, match=r"Scout.* impossible actions"):
        action_spec(wire.brain(NAME, continuous, branches))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("My Agent?team=12", ("My Agent", 12)), ("Old", ("Old", 0)), ("É/x?team=-1", ("É/x", -1))],
)
def test_behavior_names(name, expected):
    assert behavior_id(name) == expected
