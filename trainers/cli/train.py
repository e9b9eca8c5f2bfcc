"""`train`: the same as `--train`, as a command."""

from trainers.cli import flags, learn
from trainers.cli.arguments import Arguments, UsageError

USAGE = f"""\
Train every behavior of a Unity ML-Agents game, and get .onnx files that Unity loads.

Usage:
  brainyard train [<target>] [options] {flags.REPEATED}

The target is a game or a config file. Without a game, press Play in the Editor.
{learn.GAME_HELP}

{flags.SETTINGS_OPTIONS}

{flags.TRAINING_OPTIONS}
{learn.ANNOTATE_OPTION}

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Train, whatever the config says about `inference`."""
    from trainers.runs.record.machine import find_build

    if arguments["--inference"]:
        raise UsageError("--inference plays and does not train. Leave out either it or train.")
    if not (arguments["<target>"] or arguments["--env"]) and find_build("train"):
        if not arguments["--train"]:
            raise UsageError(
                "'train' is both a command and a build in this folder. For the build, write "
                "./train. For the Editor, leave the word out."
            )
        arguments["<target>"] = "./train"
    arguments["--train"] = True
    learn.run(arguments)
