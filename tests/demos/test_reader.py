import numpy as np
import pytest

from tests.support.wire import brain, demo_file, entry, floats
from trainers.demos.reader import DemoError, read_demo

PARAMETERS = brain("Walk?team=0", continuous=1)
ENTRIES = [entry(3, floats([step] * 40), reward=1) for step in range(3)]


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (tmp_path / "walk.demo").write_bytes(data)
        return read_demo(tmp_path / "walk.demo")

    return read_bytes


@pytest.mark.parametrize("seed", range(20))
def test_reads_back_what_was_recorded(read, seed):
    rng = np.random.default_rng(seed)
    size, steps = rng.choice([0, 5, 30, 5000]), rng.integers(1, 9)
    entries = [entry(1, floats(rng.normal(size=size).tolist())) for _ in range(steps)]
    demo = read(
        demo_file(PARAMETERS, entries, api_version=seed % 2, demonstration_name="x" * (seed % 17))
    )
    assert demo.brain == PARAMETERS
    assert [record.agent_info for record in demo.records] == entries


def test_any_cut_before_the_trailer_is_refused(read):
    whole = demo_file(PARAMETERS, ENTRIES)
    end = len(whole) - read(whole).meta.ByteSize()
    assert len(read(whole[:end]).records) == 3
    for length in range(end):
        with pytest.raises(DemoError):
            read(whole[:length])


def test_damage_raises_nothing_but_demo_errors(read):
    rng, whole, refused = np.random.default_rng(0), demo_file(PARAMETERS, ENTRIES), 0
    for _ in range(500):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole), size=3)] = rng.integers(256, size=3)
        try:
            demo = read(damaged.tobytes())
        except DemoError:
            refused += 1
        else:
            assert len(demo.records) == demo.meta.number_steps
    assert 0 < refused < 500


def test_an_unclosed_recording_gives_the_records_that_are_whole(read):
    data = demo_file(PARAMETERS, ENTRIES, number_steps=0, number_episodes=0)
    end = len(data) - read(data).meta.ByteSize()
    for length, whole in [(end, 3), (end - 1, 2)]:
        demo = read(data[:length])
        assert [record.agent_info for record in demo.records] == ENTRIES[:whole]
        assert not demo.closed


def test_unitys_own_unclosed_recording_is_recovered(samples):
    assert len(read_demo(samples / "demos/users/rts_never_closed.demo").records) == 3


def old_layout():
    headers = demo_file(PARAMETERS, [], number_steps=1)[: 34 + PARAMETERS.ByteSize()]
    bare = entry(3, reward=1).SerializeToString()
    return headers + bytes([len(bare)]) + bare


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (demo_file(PARAMETERS, []), "holds no steps"),
        (demo_file(PARAMETERS, [], number_episodes=0), "holds no steps"),
        (demo_file(PARAMETERS, ENTRIES, number_steps=2**30), "cut off at step 4 of"),
        (demo_file(PARAMETERS, ENTRIES, api_version=2), "format version 2"),
        (old_layout(), "layout of 2019"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"behaviors: {}\n", r"not a \.demo file"),
    ],
    ids=["no bytes", "no steps", "unclosed", "miscounted", "future", "2019", "lfs", "text"],
)
def test_names_the_cause(read, data, message):
    with pytest.raises(DemoError, match=message):
        read(data)


def test_missing_file(tmp_path):
    with pytest.raises(DemoError, match=r"Cannot read .*gone\.demo"):
        read_demo(tmp_path / "gone.demo")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("users/rts_empty", "holds no steps"),
        ("unity/test_v0.8_old_format", "layout of 2019"),
    ],
)
def test_names_the_cause_for_unitys_own_files(samples, name, message):
    with pytest.raises(DemoError, match=message):
        read_demo(samples / "demos" / f"{name}.demo")
