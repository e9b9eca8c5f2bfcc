"""Kill a real trainer at random moments, and resume it after each.

A third of the kills land while the trainer starts, a third while it trains and a third inside a
save. After each one, every checkpoint and model must load, no saved step may be lost, no player
may be left, and the next launch must go on from the newest checkpoint.
"""

import argparse
import itertools
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.harness import count
from tests.end_to_end.killing import MOMENTS, KilledRun
from trainers.errors import BrainyardError


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("--kills", type=count, default=50)
    parser.add_argument("--seed", type=int, default=0)


def run(options: argparse.Namespace) -> bool:
    """Do the kills. The run's folder is kept only if a check fails."""
    folder = Path(tempfile.mkdtemp(prefix="brainyard-kills-"))
    killed = KilledRun(folder, options.seed)
    moments = list(itertools.islice(itertools.cycle(MOMENTS), options.kills))
    try:
        for number, moment in enumerate(moments, 1):
            left = ", ".join(map(str, killed.kill(moment))) or "nothing"
            line = f"{number:3}  {moment:8}  saved step {killed.step:7,}  half written: {left}"
            print(line, flush=True)
        killed.finish()
    except (AssertionError, BrainyardError) as error:
        raise BrainyardError(f"Failed: {error}\nThe run is in {folder}") from error
    shutil.rmtree(folder)
    counts = ", ".join(f"{times} while {moment}" for moment, times in Counter(moments).items())
    print(f"Kills: {counts}. No saved step was lost, and the run finished at {killed.step:,}.")
    return True
