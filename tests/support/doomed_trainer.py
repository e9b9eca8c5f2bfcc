"""A process that forces a new run and saves three times, and is killed at its Nth disk operation.

    python -m tests.support.doomed_trainer RESULTS N

It prints each step that it has saved. With `wait` for N, it stays alive after saving.
"""

import itertools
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
            print(step, flush=True)  # noqa: T201
        if doom == "wait":
            sys.stdin.read()
    print(f"survived {next(operations)}")  # noqa: T201


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
