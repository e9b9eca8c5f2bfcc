"""`explain`: write one HTML page on what a run's models have learned."""

import dataclasses
import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.evaluate import take_run
from trainers.cli.launch import resolve

if TYPE_CHECKING:
    from trainers.explain.analysis import Explanation

logger = logging.getLogger(__name__)

OUTPUT = Path("explain.html")
SHOWN = 5  # inputs of each behavior, on the console

USAGE = f"""\
Play a run's saved models, and write one self-contained HTML page: the inputs that they rely on,
the actions that they take, and their best, typical and worst episodes. The run is not changed.

Usage:
  brainyard explain [<target>] [options] {flags.REPEATED}

The target is a run id or a run's folder, as for evaluate.

Explaining:
  --episodes=<n>              Episodes, or matches, for each score (50).
  --seconds=<n>               The longest to play; scores that do not fit are left out (120).
  --checkpoint=<step>         A kept checkpoint's step, or best (the latest).
  --output=<file>             The page ({OUTPUT}). Only an earlier page is replaced.
  --json                      Print each behavior's inputs as JSON.

{flags.SETTINGS_OPTIONS}

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Explain, write the page, and print the inputs that matter most."""
    checkpoint, output = flags.chosen_checkpoint(arguments), arguments.path("--output") or OUTPUT
    episodes, seconds = arguments.number("--episodes", int), arguments.number("--seconds", float)
    if episodes is not None and episodes < 2:
        raise UsageError(f"--episodes needs at least 2, not {episodes}.")
    if seconds is not None and not seconds > 0:
        raise UsageError(f"--seconds needs more than 0, not {seconds:g}.")
    take_run(arguments)
    settings = resolve(arguments, play=True).settings

    from trainers.api.playing import EXPLAIN_EPISODES, EXPLAIN_SECONDS, explain
    from trainers.console.stream import SafeStream, printable
    from trainers.stop import StopRequest, stop_on_signals

    with stop_on_signals(stop := StopRequest()):
        found = explain(
            settings,
            episodes=episodes or EXPLAIN_EPISODES,
            seconds=seconds or EXPLAIN_SECONDS,
            output=output,
            checkpoint=checkpoint,
            lesson=settings.checkpoint_settings.lesson,
            stop=stop,
        )
    if arguments["--json"]:
        logger.info("Wrote %s", output)
        text = json.dumps({name: dataclasses.asdict(own) for name, own in found.items()}, indent=2)
    else:
        text = f"{_table(found)}\n{printable(output)}"
    SafeStream(sys.stdout).write(f"{text}\n")
    if stop.reason:
        raise KeyboardInterrupt  # a script must not take a partial result for a whole one


def _table(explanations: "dict[str, Explanation]") -> str:
    from trainers.console.wording import columns, figure
    from trainers.specs import unstacked

    rows = [("Behavior", "Sensor", "Input", "Effect", "Score without", "With")]
    for name, own in explanations.items():
        for each in own.inputs[:SHOWN]:
            without, usual = (figure(s.mean) if s else "-" for s in (each.score, own.score))
            rows.append(
                (name, unstacked(each.sensor), each.label, f"{each.effect:.0%}", without, usual)
            )
    return columns(rows, right=(3, 4, 5))
