from struct import pack
from uuid import UUID

import pytest

from tests.support.wire import record, text
from trainers.envs.unity.channels import SideChannels, engine_records, parameter_records
from trainers.errors import GameError, SettingsError
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Uniform
from trainers.settings.run import EngineSettings

# isort: split
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
OTHER = UUID("12345678-0000-0000-0000-000000000001")


def test_engine_settings_go_one_to_a_record():
    engine = EngineSettings(width=640, height=480, quality_level=2, time_scale=3)
    payloads = [pack("<3i", 0, 640, 480), pack("<2i", 1, 2), pack("<if", 2, 3)]
    payloads += [pack("<2i", 3, -1), pack("<2i", 4, 60)]
    assert engine_records(engine) == b"".join(record(ENGINE, payload) for payload in payloads)


@pytest.mark.parametrize(
    ("sampler", "payload"),
    [
        (Constant(value=1.5), pack("<if", 0, 1.5)),
        (Uniform(min_value=1, max_value=2, seed=9), pack("<3i2f", 1, 9, 0, 1, 2)),
        (Gaussian(mean=3, st_dev=4, seed=9), pack("<3i2f", 1, 9, 1, 3, 4)),
        (
            MultiRangeUniform(intervals=((1, 2), (5, 6)), seed=9),
            pack("<4i4f", 1, 9, 2, 4, 1, 2, 5, 6),
        ),
    ],
)
def test_parameters(sampler, payload):
    assert parameter_records({"mass": sampler}) == record(PARAMETERS, text("mass") + payload)


def test_parameter_name_that_unity_cannot_hold():
    with pytest.raises(SettingsError, match="only ASCII"):
        parameter_records({"höhe": Constant(value=1)})


def test_statistics_are_read_and_unknown_channels_skipped():
    records = [record(STATISTICS, text("Goals") + pack("<fi", 0.5, kind)) for kind in range(4)]
    statistics = SideChannels([]).receive(record(OTHER, b"?").join(records))
    kinds = ["average", "most_recent", "sum", "histogram"]
    assert statistics == [("Goals", 0.5, kind) for kind in kinds]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (record(OTHER, b"hello")[:-1], f"{OTHER} is cut off: it declares 5 bytes and has 4"),
        (record(OTHER, b"")[:-1], f"{OTHER} is cut off"),
        (OTHER.bytes_le + pack("<i", -20), "declares -20 bytes"),
        (b"abc", "a side channel is cut off"),
        (record(STATISTICS, text("Goals") + b"1234"), "statistics side channel is cut off"),
        (record(STATISTICS, text("Goals") + pack("<fi", 0, -1)), "unknown aggregation"),
    ],
)
def test_bad_record_names_its_channel(records, message):
    with pytest.raises(GameError, match=message):
        SideChannels([]).receive(records)


def test_two_channels_cannot_share_an_id():
    with pytest.raises(SettingsError, match=str(OTHER)):
        SideChannels([RawBytesChannel(OTHER), RawBytesChannel(OTHER)])
