"""Starting workers, and watching their processes."""

import contextlib
import time

import psutil

from tests.support.quizzes import quiz_settings

TIMEOUT = 120  # seconds, after which a test that waits has failed


def running(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(alive, processes))


def descendants(word, ancestor=None):
    found = []
    for process in running(psutil.Process(ancestor).children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if word in " ".join(process.cmdline()) else []
    return found


def wait_until(condition, meanwhile=lambda: time.sleep(0.05)):
    deadline = time.monotonic() + TIMEOUT
    while not (found := condition()):
        assert time.monotonic() < deadline
        meanwhile()
    return found


def settings_for(folder, game, workers=1, **env):
    env = {"env_path": str(game), "workers": workers, "seed": 1, "base_port": 21_000} | env
    return quiz_settings(folder, top={"env_settings": env})
