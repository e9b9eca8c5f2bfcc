"""Curves across resumes, kills and a full disk, as each of their three readers sees them."""

import json
import subprocess
import time
from contextlib import contextmanager

import grpc
import pytest
import tensorboard_data_server
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.data.grpc_provider import GrpcDataProvider, make_stub

from tests.support.events import Clock, episode, played, started, updated
from trainers.events import Finished, LessonChanged
from trainers.runs.metrics import read_metrics
from trainers.settings.run import RunSettings
from trainers.summaries import Summaries

REWARD = "Environment/Cumulative Reward"


def launch(path, start, steps, reward, *, killed=False):
    clock = Clock()
    summaries = Summaries(path, RunSettings(), clock=clock)
    summaries(started(step=start, max_steps=2**40))
    for step in steps:
        clock.now += 1
        summaries(played(step, [reward]))
    if not killed:
        summaries(Finished("interrupted", complete=False))
    return summaries


def rewards(provider):
    runs = provider.read_scalars(
        RequestContext(), experiment_id="", plugin_name="scalars", downsample=1000
    )
    return [(point.step, point.value) for point in runs.get("Ball", {}).get(REWARD, ())]


def python_reader(path):
    multiplexer = EventMultiplexer(tensor_size_guidance={"scalars": 1000})
    return rewards(MultiplexerDataProvider(multiplexer.AddRunsFromDirectory(path).Reload(), path))


def fast_loader(path):
    binary = tensorboard_data_server.server_binary()
    if binary is None:
        pytest.skip("TensorBoard has no fast loader on this platform")
    command = [binary, f"--logdir={path}", "--host=127.0.0.1", "--port=0", "--reload=once"]
    with subprocess.Popen(
        [*command, "--die-after-stdin", "--verbose"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            address, loaded = None, False
            while not (address and loaded):
                line = next(server.stderr)
                address = line.split()[-1] if "listening on" in line else address
                loaded = loaded or "Finished load cycle" in line
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                return rewards(GrpcDataProvider(address, make_stub(channel)))
        finally:
            server.kill()


def metrics_file(path):
    rows = map(json.loads, (path / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["values"][REWARD]) for row in rows if row["kind"] == "scalars"]


@pytest.fixture(params=["python", "fast", "metrics"])
def read(request, tmp_path):
    return {
        "python": lambda: python_reader(str(tmp_path)),
        "fast": lambda: fast_loader(tmp_path),
        "metrics": lambda: metrics_file(tmp_path),
    }[request.param]


def test_a_resume_continues_the_curve_past_32_bits(tmp_path, read):
    launch(tmp_path, 0, [1000, 1500], 1.0)
    launch(tmp_path, 1500, [], 9.0)
    launch(tmp_path, 1500, [2000, 5_000_000_000], 2.0)
    assert read() == [(1000, 1), (1500, 1), (2000, 2), (5_000_000_000, 2)]


def test_steps_lost_to_a_kill_leave_the_curve(tmp_path, read):
    launch(tmp_path, 0, [1000, 2000, 3000], 1.0)
    launch(tmp_path, 3000, [4000, 5000], 2.0, killed=True)
    launch(tmp_path, 2000, [4000], 3.0)
    assert read() == [(1000, 1), (2000, 1), (4000, 3)]


@pytest.mark.parametrize("tail", [b"\x40\0\0", b"\x40" + b"\0" * 20, b"\0" * 64])
def test_a_record_torn_by_a_kill_hides_nothing_after_it(tmp_path, read, tail):
    launch(tmp_path, 0, [1000], 1.0, killed=True)
    for path in (*tmp_path.glob("Ball/*"), tmp_path / "metrics.jsonl"):
        path.write_bytes(path.read_bytes() + tail)
    launch(tmp_path, 1000, [2000], 2.0)
    assert read() == [(1000, 1), (2000, 2)]


def test_a_clock_set_back_does_not_reorder_launches(tmp_path, read, monkeypatch):
    launch(tmp_path, 0, [1000], 1.0)
    earlier = time.time() - 3600
    monkeypatch.setattr("time.time", lambda: earlier)
    launch(tmp_path, 1000, [2000], 2.0)
    assert read() == [(1000, 1), (2000, 2)]


def test_a_tensorboard_that_is_already_open_drops_the_lost_steps(tmp_path):
    launch(tmp_path, 0, [1000, 2000, 3000], 1.0, killed=True)
    multiplexer = EventMultiplexer(tensor_size_guidance={"scalars": 1000})
    multiplexer.AddRunsFromDirectory(str(tmp_path)).Reload()
    launch(tmp_path, 1000, [2000], 2.0)
    provider = MultiplexerDataProvider(multiplexer.Reload(), str(tmp_path))
    assert rewards(provider) == [(1000, 1), (2000, 2)]


def test_wall_time_goes_on_and_lost_lessons_go(tmp_path):
    first = launch(tmp_path, 0, [1000, 2000, 3000], 1.0, killed=True)
    first(LessonChanged("height", 1, "Ball", "Lost with the kill."))
    launch(tmp_path, 1000, [2000], 2.0)
    curves = read_metrics(tmp_path)["Ball"]
    assert [(row.step, row.seconds) for row in curves.rewards] == [(1000, 1), (2000, 4)]
    assert curves.lessons == []


def test_a_resume_leaves_a_behavior_that_has_not_reappeared_alone(tmp_path):
    with Summaries(tmp_path, RunSettings()) as summaries:
        summaries(started("Other"))
        summaries(played({"Other": 5000}, [episode(7.0, "Other")]))
    launch(tmp_path, 0, [1000], 1.0, killed=True)
    launch(tmp_path, 0, [], 1.0)
    assert {name: curves.rewards[0].mean for name, curves in read_metrics(tmp_path).items()} == {
        "Other": 7.0
    }


@contextmanager
def files_limited_to(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_a_gap_and_one_warning_a_file(tmp_path, read, caplog):
    with Summaries(tmp_path, RunSettings()) as summaries:
        with files_limited_to(100):  # each write gets part of the way
            summaries(started())
            for step in (1000, 2000):
                summaries(updated(step))
                summaries(played(step, [1.0]))
        summaries(played(3000, [2.0]))
    assert read() == [(3000, 2)]
    assert caplog.text.count("The run goes on") == 2
