import io
import math
import re
import subprocess
import sys
import threading
import wave
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import trainers
from tests.support.events import Clock, episode, gate, played, started, updated
from trainers.envs.base import Statistic
from trainers.events import Finished, LessonChanged
from trainers.runs.metrics import read_metrics, statistic_tag
from trainers.settings.behavior import RewardSignals
from trainers.settings.run import RunSettings
from trainers.summaries import Summaries, values
from trainers.summaries.behavior import RunningStats
from trainers.summaries.values import HeatMap, camera_grid

REWARD = "Environment/Cumulative Reward"
SETTINGS = RunSettings(env_settings={"seed": 7}, checkpoint_settings={"run_id": "trial"})


def write(path, *events):
    with Summaries(path, SETTINGS) as summaries:
        for event in events:
            summaries(event)


def read(path, behavior="Ball"):
    return EventAccumulator(str(path / behavior), {"histograms": 0, "images": 0}).Reload()


def curve(board, tag):
    return [(point.step, point.value) for point in board.Scalars(tag)]


def text(board, tag):
    return board.Tensors(tag)[-1].tensor_proto.string_val[0].decode()


def picture(board, tag):
    return np.asarray(Image.open(io.BytesIO(board.Images(tag)[-1].encoded_image_string)))


def test_a_groups_reward_is_its_last_agents_and_counts_in_the_reports_curve(tmp_path):
    left = episode(-1.0)._replace(group=1)
    stayed = episode(0.0, group_reward=4.0)._replace(group=1, result=1.0)
    write(tmp_path, started(), played(1000, [left, stayed]), Finished("", complete=False))
    assert curve(read(tmp_path), "Environment/Group Cumulative Reward") == [(1000, 4.0)]
    assert curve(read(tmp_path), REWARD) == [(1000, -0.5)]
    assert [row.mean for row in read_metrics(tmp_path)["Ball"].rewards] == [1.5]


def test_means_are_written_at_each_multiple_and_at_the_end(tmp_path):
    write(
        tmp_path,
        started(reward_signals={"extrinsic": {"strength": 2.0}}),
        played(400, [episode(1.0, decisions=11), episode(2.0, decisions=21, group_reward=1.0)]),
        updated(500, {"Losses/Value Loss": 3.0}),
        updated(1000, {"Losses/Value Loss": 5.0}),
        played(1012, gates=[gate(0)]),
        played(1500, [8.0], gates=[gate(2)]),
        Finished("interrupted", complete=False),
    )
    board = read(tmp_path)
    assert curve(board, REWARD) == [(1000, 1.5), (1500, 8.0)]
    assert curve(board, "Environment/Episode Length") == [(1000, 15.0), (1500, 9.0)]
    assert curve(board, "Policy/Extrinsic Reward") == [(1000, 4.0), (1500, 16.0)]
    assert curve(board, "Environment/Lesson Number/height") == [(1000, 0), (1500, 2)]
    assert curve(board, "Losses/Value Loss") == [(1000, 4.0)]
    assert board.Histograms(f"{REWARD}_hist")[0].histogram_value.sum == 3.0
    assert {
        tag: [(point.step, pytest.approx(point.value)) for point in points]
        for tag, points in read_metrics(tmp_path)["Ball"].scalars.items()
    } == {tag: curve(board, tag) for tag in board.Tags()["scalars"]}


def test_statistics_reach_every_behavior_with_their_aggregation(tmp_path):
    kinds = {"average": 3.0, "most_recent": 2.0, "sum": 9.0, "histogram": 3.0}
    statistics = [Statistic(kind, x, kind) for kind in kinds for x in (1, 6, 2, math.nan)]
    write(
        tmp_path,
        started("A"),
        started("B"),
        played({"A": 1000, "B": 1000}, [episode(1.0, "A")], statistics=statistics),
    )
    for behavior in "AB":
        board = read(tmp_path, behavior)
        assert {kind: board.Scalars(kind)[0].value for kind in kinds} == kinds
        assert board.Histograms("histogram_hist")[0].histogram_value.max == 6
        assert (REWARD in board.Tags()["scalars"]) == (behavior == "A")


def test_a_behavior_past_max_steps_reports_its_last_update_and_then_nothing(tmp_path):
    write(
        tmp_path,
        started(max_steps=2000),
        played(2004, [1.0]),
        updated(2004, {"Losses/Value Loss": 3.0}),
        played(2004),
        played(9000, [50.0]),
        Finished("every behavior reached max_steps", complete=True),
    )
    board = read(tmp_path)
    assert curve(board, REWARD) == [(2004, 1.0)]
    assert curve(board, "Losses/Value Loss") == [(2004, 3.0)]


def test_nothing_is_written_for_a_behavior_that_is_not_training(tmp_path, caplog):
    with Summaries(tmp_path, SETTINGS) as summaries:
        summaries.log("Ball").scalar("Early", 1.0)
        summaries(started(trains=False))
        summaries(played(5000, [1.0]))
        summaries.log("Ball").text("Late", "hello")
    assert not list(tmp_path.iterdir())
    assert caplog.text.count("Nothing is logged for 'Ball'") == 1


def test_a_name_cannot_leave_the_run_folder(tmp_path):
    write(tmp_path / "run", started("../x"), played({"../x": 1000}, [episode(1.0, "../x")]))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert read_metrics(tmp_path / "run")["../x"].scalars[REWARD][0].value == 1.0


def test_histograms_and_pictures_describe_the_latest_update(tmp_path):
    update = updated(1000)
    write(tmp_path, started(), update, played(1000))
    board = read(tmp_path)
    found = {tag: board.Histograms(tag)[0].histogram_value for tag in board.Tags()["histograms"]}
    assert {tag: sum(histogram.bucket) for tag, histogram in found.items()} == {
        "Weights/dense/kernel": 64,
        "Gradients/dense/kernel": 64,
        "Actions/Continuous 0": 500,
        "Actions/Continuous 1": 500,
        "Actions/Branch 0": 500,
        "Policy/Advantages": 500,
    }
    counts, edges = np.histogram(update.advantages.astype(float), 30)
    assert found["Policy/Advantages"].bucket == counts.tolist()
    np.testing.assert_allclose(found["Policy/Advantages"].bucket_limit, edges[1:])
    assert picture(board, "Cameras/eye").shape == (64, 4 * 96 + 3 * 2, 3)
    assert picture(board, "Cameras/eye")[0, 98].tolist() == update.images["eye"][1, 0, 0].tolist()
    assert picture(board, "Policy/Value Against Return").std() > 0


def test_a_large_layer_is_sampled_evenly(tmp_path):
    layer = np.tile(np.array([0.0, 1.0]), (500, 200))
    write(tmp_path, started(), replace(updated(1000), weights={"big": layer}))
    histogram = read(tmp_path).Histograms("Weights/big")[0].histogram_value
    assert (histogram.num, histogram.sum) == (20_000, pytest.approx(10_000, rel=0.03))


def test_details_are_spaced_out_in_time_however_often_summaries_come(tmp_path):
    clock = Clock()
    with Summaries(tmp_path, SETTINGS, clock=clock) as summaries:
        summaries(started(max_steps=100_000))
        for step in range(1000, 26_000, 1000):
            clock.now += 1
            summaries(updated(step))
            summaries(played(step))
    board = read(tmp_path)
    assert len(board.Scalars("Losses/Value Loss")) == 25
    steps = [event.step for event in board.Histograms("Policy/Advantages")]
    assert steps == [1000, 11_000, 21_000, 25_000]


@pytest.mark.parametrize(("channels", "rows"), [(1, 1), (3, 1), (4, 4), (6, 2), (40, 6)])
def test_camera_grid_has_a_row_per_triple_or_channel(channels, rows):
    grid = camera_grid(np.ones((2, 5, 5, channels), np.float32))
    assert grid.size == (2 * 98 - 2, rows * 98 - 2)
    assert grid.getpixel((0, 0)) == (255, 255, 255)


def test_heat_map_puts_overestimates_above_the_diagonal():
    heat_map = HeatMap.of(0, [0, 0, 5], [1, 1, np.nan], same_range=True)._draw(("", ""), True)
    top_left, bottom_right = heat_map.getpixel((66, 14)), heat_map.getpixel((349, 297))
    assert (top_left, bottom_right) == ((0x12, 0x26, 0x4F), (255, 255, 255))


def test_settings_are_text_and_a_row_of_the_hparams_table(tmp_path):
    write(tmp_path, started(network_settings={"hidden_units": (64, 32)}))
    board = read(tmp_path)
    assert yaml.safe_load(text(board, "Hyperparameters"))["max_steps"] == 10_000
    (content,) = board.PluginTagToContent("hparams").values()
    session = parse_session_start_info_plugin_data(content)
    assert session.group_name == "trial/Ball"
    assert session.hparams["seed"].number_value == 7
    assert session.hparams["hyperparameters.learning_rate"].number_value == 3e-4
    assert session.hparams["network_settings.hidden_units"].string_value == "[64, 32]"


def test_the_graph_keeps_the_models_connections(tmp_path):
    write(tmp_path, started(), updated(10))
    assert {node.name: (node.op, list(node.input)) for node in read(tmp_path).Graph().node} == {
        "dense/kernel_0": ("Const", []),
        "obs_0": ("Placeholder", []),
        "dense/MatMul": ("MatMul", ["obs_0", "dense/kernel_0"]),
        "Split": ("Split", ["dense/MatMul:0"]),
        "Split_4": ("Split", ["Split:1"]),
        "actions": ("Output", ["Split_4:0"]),
    }


def test_lesson_changes_go_to_the_behaviors_that_they_concern(tmp_path):
    write(
        tmp_path,
        started("A"),
        started("B"),
        played({"A": 300, "B": 200}),
        LessonChanged("height", 1, "A", "The *reward* is <b>0.9</b>."),
        LessonChanged("wind", 2, "*", "Halfway."),
    )
    assert text(read(tmp_path, "A"), "Lessons/height") == "    The *reward* is <b>0.9</b>."
    assert {
        name: [(row.step, row.parameter, row.lesson) for row in curves.lessons]
        for name, curves in read_metrics(tmp_path).items()
    } == {"A": [(300, "height", 1), (300, "wind", 2)], "B": [(200, "wind", 2)]}


def test_timed_sections_are_the_seconds_between_summaries(tmp_path):
    clock = Clock()
    with Summaries(tmp_path, SETTINGS, clock=clock) as summaries:
        summaries(started())
        for step, game in ((1000, 1.5), (2000, 2.0)):
            clock.now += 4
            summaries(played(step, seconds={"game": game}))
    assert curve(read(tmp_path), "Time/Game") == [(1000, 1.5), (2000, 0.5)]
    assert curve(read(tmp_path), "Time/Steps Per Second") == [(1000, 250), (2000, 250)]


def test_every_kind_of_users_summary_reads_back(tmp_path, monkeypatch):
    with Summaries(tmp_path, SETTINGS) as summaries:
        log = summaries.log("Ball")
        summaries(started())
        summaries(played(120))
        log.scalar("Mine/Score", np.float32(2.5))
        log.scalar("Mine/Broken", math.inf)
        for value in (100, 1, math.nan, 2):
            log.moving_average("Mine/Smooth", value, window=2)
        log.histogram("Mine/Spread", [[1, 2], [3, math.nan]])
        log.histogram("Mine/Empty", [])
        log.image("Mine/Map", [[0.0, 1.0], [0.2, 7.0]])
        log.audio("Mine/Beep", [0.0, 1.0, -2.0], 8000)
        log.text("Mine/Note", "**größer**")
        with monkeypatch.context() as patch:
            patch.setattr("time.perf_counter", iter([0, 2, 10, 13]).__next__)
            for _ in range(2):
                with log.timed("Planning"):
                    pass
        summaries(played(1000))
    board = read(tmp_path)
    assert curve(board, "Mine/Score") == [(120, 2.5)]
    assert "Mine/Broken" not in board.Tags()["scalars"]
    assert curve(board, "Mine/Smooth") == [(1000, 1.5)]
    assert curve(board, "Time/Planning") == [(1000, 5)]
    assert board.Histograms("Mine/Spread")[0].histogram_value.sum == 6
    assert board.Histograms("Mine/Empty")[0].histogram_value.num == 0
    assert picture(board, "Mine/Map").tolist() == [[0, 255], [51, 255]]
    assert text(board, "Mine/Note") == "**größer**"
    with wave.open(io.BytesIO(board.Audio("Mine/Beep")[0].encoded_audio_string)) as sound:
        assert sound.getframerate() == 8000
        assert np.frombuffer(sound.readframes(3), np.int16).tolist() == [0, 32767, -32767]
    assert read_metrics(tmp_path)["Ball"].scalars["Mine/Score"][0].value == 2.5


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("image", [np.zeros((3, 8, 8))], r"found \[3, 8, 8\]"),
        ("audio", [np.zeros((2, 100))], r"found \[2, 100\]"),
        ("moving_average", [1.0, 0], "at least 1"),
    ],
)
def test_a_wrong_argument_is_named(tmp_path, kind, arguments, message):
    with Summaries(tmp_path, SETTINGS) as summaries, pytest.raises(ValueError, match=message):
        summaries(started())
        getattr(summaries.log("Ball"), kind)("Mine", *arguments)


def test_a_tally_keeps_exact_moments_and_a_bounded_fair_sample():
    tally = RunningStats("histogram")
    for value in range(50_000):
        tally.add(value)
    assert (tally.value, tally.std) == pytest.approx((24_999.5, np.arange(50_000).std()))
    assert len(tally.sample) == 4096
    assert np.median(tally.sample) == pytest.approx(25_000, rel=0.05)


def test_no_thread_or_file_is_left_open(tmp_path):
    threads = threading.enumerate()
    write(tmp_path, started(), updated(1000), played(1000, [1.0]))
    assert threading.enumerate() == threads
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


def test_tensorflow_is_not_imported(tmp_path, pytestconfig):
    script = f"""
import pathlib, sys
from tests.support.events import *
from trainers.summaries import Summaries
from trainers.settings.run import RunSettings
with Summaries(pathlib.Path({str(tmp_path)!r}), RunSettings()) as summaries:
    for event in started(), updated(1000), played(1000, [1.0]):
        summaries(event)
sys.exit("tensorflow" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True)
    assert curve(read(tmp_path), REWARD) == [(1000, 1.0)]


def test_a_statistic_with_the_name_of_one_of_our_tags_is_kept_apart(tmp_path):
    names = REWARD, "Self-play/ELO", "Environment/Coins"
    moment = replace(played(1000, [episode(1.0)]), statistics=[Statistic(n, 99.0) for n in names])
    write(tmp_path, started(), moment, Finished("", complete=False))
    board = read(tmp_path)
    assert curve(board, REWARD) == [(1000, 1.0)]
    assert curve(board, f"Game/{REWARD}") == curve(board, "Environment/Coins") == [(1000, 99.0)]
    assert "Self-play/ELO" not in board.Tags()["scalars"]


def test_no_statistic_can_take_a_tag_that_a_trainer_reports():
    sources = Path(trainers.__file__).with_name("algorithms").rglob("*.py")
    code = "".join(source.read_text(encoding="utf-8") for source in sources)
    patterns = re.findall(r'"((?:Policy|Losses|Environment)/[^"]+)"', code)
    signals = [name.title() for name in RewardSignals.model_fields]
    tags = {pattern.format(signal) for pattern in patterns for signal in signals}
    assert {"Losses/Q1 Loss", "Policy/Rnd Reward"} < tags
    assert [tag for tag in tags if statistic_tag(tag) == tag] == []


def test_a_histogram_spreads_its_numbers_out_despite_outliers():
    numbers = np.append(np.random.default_rng(0).normal(size=1000), [1e9, -1e6])
    histogram = values.histogram("tag", numbers).histo
    assert sum(histogram.bucket) == 1002 and max(histogram.bucket) < 200
    assert histogram.bucket[0] == histogram.bucket[-1] == 1
    assert values.histogram("tag", [0] * 999 + [1]).histo.max == 1
