"""`check`: print the resolved settings, and start nothing."""

import sys

from trainers.cli import flags
from trainers.cli.arguments import Arguments
from trainers.cli.launch import resolve
from trainers.settings.dump import dump_settings

USAGE = f"""\
Print the settings that training would use, as YAML in today's ML-Agents format. Warnings go to
standard error, so this also upgrades a file: brainyard check old.yaml > new.yaml

Usage:
  brainyard check [<target>] [options] {flags.REPEATED}

The target is a config file or a game.

{flags.SETTINGS_OPTIONS}

{flags.TRAINING_OPTIONS}

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Write the settings to standard output, in UTF-8 whatever the console's encoding."""
    sys.stdout.buffer.write(dump_settings(resolve(arguments).settings).encode())
    sys.stdout.buffer.flush()
