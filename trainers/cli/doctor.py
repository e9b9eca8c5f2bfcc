"""`doctor`: play a game at random, and say what will stop it from learning."""

import json
import logging
import sys

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import resolve

logger = logging.getLogger(__name__)

USAGE = f"""\
Play a game at random for some seconds, and report what will stop it from learning with the config
that training would use. Nothing is trained or saved.

Usage:
  brainyard doctor [<target>] [options] {flags.REPEATED}

The target is a game or a config file. Without a game, press Play in the Editor.

Checking:
  --seconds=<n>               The longest to play, and as long again for a curriculum (30).
  --json                      Print a list of findings, which is empty for a sound game.

{flags.SETTINGS_OPTIONS}

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Check the game, and print the findings."""
    seconds = arguments.number("--seconds", float)
    if seconds is not None and not seconds > 0:
        raise UsageError(f"--seconds needs more than 0, not {seconds:g}.")
    if arguments["--model"]:
        raise UsageError("doctor plays at random, so it takes no --model.")
    arguments["--train"] = True  # for the settings that training would use
    settings = resolve(arguments).settings

    from trainers.api.doctor import SECONDS, diagnose
    from trainers.console.stream import SafeStream, printable
    from trainers.diagnosis.checks import NOTE
    from trainers.stop import StopRequest, stop_on_signals

    with stop_on_signals(stop := StopRequest()):
        found = diagnose(settings, seconds=seconds or SECONDS, stop=stop)
    if stop.reason:
        raise KeyboardInterrupt  # a script must not take a partial check for a whole one
    faults = [each._asdict() for each in found if each.check != NOTE]
    if arguments["--json"]:
        for note in found[len(faults) :]:
            logger.info("%s: %s", note.behavior, note.message)
        lines = [json.dumps(faults, indent=2)]
    else:
        lines = [printable(f"{each.behavior} [{each.check}]: {each.message}") for each in found]
        lines.append(f"Found {len(faults) or 'no'} problem{'s' * (len(faults) != 1)}.")
    SafeStream(sys.stdout).write("\n\n".join(lines) + "\n")
