"""Processes that force a new run and save three times, each killed at its Nth disk operation.

    python -m tests.support.doomed_trainer RESULTS N [RESULTS N ...]

Each prints a line with the steps that it has saved. With `wait` for N, it stays alive after saving.
"""

import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import psutil

from tests.support.saved_runs import brain_at, checkpoint_of, launch, settings_for, started

CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir"}


def main(results, doom):
    operations = itertools.count()

    def kill_at_doom(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in CHANGES) and str(next(operations)) == doom:
            psutil.Process().kill()

    sys.addaudithook(kill_at_doom)
    with launch(settings_for(results, force=True)) as (folder, recorder):
        recorder(started())
        for step in (1, 2, 3):
            checkpoint = checkpoint_of(A=brain_at(step), B=brain_at(step))
            recorder(folder.save(checkpoint, {"A": 1, "B": 1}))
            print(step, end=" ", flush=True)  # noqa: T201
        if doom == "wait":
            print(flush=True)  # noqa: T201
            sys.stdin.read()
    print(f"survived {next(operations)}", end="", flush=True)  # noqa: T201


def main_in_turns(words):
    """Fork a process for each pair of words, which spares each the imports."""
    processes = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    for results, doom in zip(words[::2], words[1::2], strict=True):
        process = processes.Process(target=main, args=(Path(results), doom))
        process.start()
        process.join()
        print(flush=True)  # noqa: T201


if __name__ == "__main__":
    if sys.argv[2] == "wait":
        main(Path(sys.argv[1]), "wait")
    else:
        main_in_turns(sys.argv[1:])
