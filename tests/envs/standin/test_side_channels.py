"""What the stand-in does with side channels, sent and read by the reference package."""

import logging
import struct

import numpy as np
import pytest

from tests.support.bare_trainer import entries, floats
from trainers.envs.unity import messages

# isort: split
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

SMALL, BIG = "SmallWallJump?team=0", "BigWallJump?team=0"


def records(channel):
    return bytes(SideChannelManager([channel]).generate_side_channel_messages())


def test_reset_applies_its_parameters_first_and_sends_no_endings(trainer):
    channel = EnvironmentParametersChannel()
    channel.set_float_parameter("small_wall_height", 1.25)
    output = trainer.start("wall-jump", side_channel=records(channel))
    assert {5 * floats(entry)[4] for entry in entries(output, SMALL)} == {1.25}

    channel.set_float_parameter("big_wall_height", 2.5)
    output = trainer.step(command=messages.RESET, side_channel=records(channel))
    both = entries(output, SMALL) + entries(output, BIG)
    assert {5 * floats(entry)[4] for entry in both} == {1.25, 2.5}
    assert sorted((entry.id, entry.done) for entry in both) == [(i, False) for i in range(24)]


@pytest.mark.parametrize(
    ("kind", "arguments", "mean", "deviation"),
    [
        ("uniform", (1, 4), 2.5, 0.866),
        ("gaussian", (3, 0.5), 3, 0.5),
        ("multirangeuniform", ([(1, 1.1), (3, 3.1)],), 2.05, 1),
    ],
)
def test_the_player_draws_from_a_sampler(trainer, kind, arguments, mean, deviation):
    channel = EnvironmentParametersChannel()
    getattr(channel, f"set_{kind}_sampler_parameters")("big_wall_height", *arguments, seed=1)
    output = trainer.start("wall-jump", "--agents", "2000", side_channel=records(channel))
    walls = 5 * np.array([floats(entry)[4] for entry in entries(output, BIG)])
    assert (walls.mean(), walls.std()) == pytest.approx((mean, deviation), abs=0.1)


def test_the_first_packages_ignore_samplers(trainer):
    channel = EnvironmentParametersChannel()
    channel.set_uniform_sampler_parameters("corridor_length", 1, 2, seed=1)
    trainer.start("hallway", "--package-version", "1.0.8", side_channel=records(channel))
    assert floats(entries(trainer.step(), "Hallway?team=0")[0])[2] == pytest.approx(1 / 6)


def test_engine_settings_and_unknown_channels_are_logged(trainer, caplog):
    caplog.set_level(logging.INFO)
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(width=640, height=480, time_scale=20)
    trainer.start("balance", side_channel=bytes(16) + struct.pack("<ib", 1, 7) + records(channel))
    assert caplog.messages[-3:] == [
        "Unknown side channel 00000000-0000-0000-0000-000000000000",
        "Engine: resolution 640 x 480",
        "Engine: time scale 20.0",
    ]


def test_a_cut_off_record_is_an_error(trainer):
    trainer.start("balance")
    trainer.order(side_channel=bytes(16) + struct.pack("<ib", 2, 7))
    assert "cut off" in str(trainer.ending())


def test_statistics_reach_the_reference_channel(trainer):
    parameters, statistics = EnvironmentParametersChannel(), StatsSideChannel()
    parameters.set_float_parameter("corridor_length", 1)
    output = trainer.start("hallway", side_channel=records(parameters))
    went_left = [floats(entry)[0] for entry in entries(output, "Hallway?team=0")]
    trainer.step()
    output = trainer.step({"Hallway?team=0": [{"discrete_actions": [1]}] * 16})
    SideChannelManager([statistics]).process_side_channel_message(output.rl_output.side_channel)
    reported = statistics.get_and_reset_stats()["Hallway/Correct Turn"]
    assert [(value, kind.name) for value, kind in reported] == [(v, "AVERAGE") for v in went_left]
