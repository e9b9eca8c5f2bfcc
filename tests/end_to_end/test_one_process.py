"""Several runs in one Python process, as in a notebook or a sweep."""

import gc
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.saved_runs import contents
from tests.support.wire import free_port
from trainers.envs.standin.executable import write_player


def open_resources():
    process = psutil.Process()
    return {
        "threads": set(threading.enumerate()),
        "children": process.children(recursive=True),
        "files": {file.path for file in process.open_files()},
        "sockets": process.net_connections(),
        "handlers": [list(logging.getLogger(name).handlers) for name in (None, "trainers")],
    }


def descriptors():
    gc.collect()
    process = psutil.Process()
    return process.num_handles() if sys.platform == "win32" else process.num_fds()


def test_five_runs_leave_nothing_behind_and_leave_each_other_alone(brainyard, project):
    game = write_player(project / "game", "balance")
    results = {}

    def train(run_id):
        words = ["config.yaml", "--env", game, "--base-port", free_port(), "--run-id", run_id]
        status, _, err = brainyard(*words, "--set=behaviors.*.threaded=true")
        assert status == 0, err
        results[run_id] = contents(project / "results" / run_id)

    before = open_resources()
    train("first")
    after_first = descriptors()  # gRPC and TensorFlow open a few, once and for good
    with ThreadPoolExecutor() as pool:
        pool.submit(train, "threaded").result()
    for run_id in ("third", "fourth", "fifth"):
        train(run_id)

    assert open_resources() == before
    assert descriptors() <= after_first
    assert {run_id: contents(project / "results" / run_id) for run_id in results} == results
