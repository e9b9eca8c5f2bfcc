"""`export`: write a kept checkpoint's models, with no game."""

import sys

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.named_runs import named_run, results_folder
from trainers.runs.names import file_name
from trainers.settings.run import CheckpointSettings

USAGE = f"""\
Write one .onnx file per behavior from a run's checkpoint. No game is started.

Usage:
  brainyard export [<run>] [options]

The run is a run id or a run's folder.

Options:
  --run-id=<id>               The run, if it is not the first word (ppo).
  --results-dir=<folder>      Where runs are kept (results).
  --checkpoint=<step>         A kept checkpoint's step, or best (the latest).
  --output=<folder>           Where to write the files (the run's folder).
  --package=<version>         The com.unity.ml-agents version that will load the files, which
                              matters for buffer sensors (the one that the game had).

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Export, and print the path of each file."""
    checkpoint = flags.chosen_checkpoint(arguments)
    word, run_id = arguments["<run>"], arguments["--run-id"]
    if word and run_id:
        raise UsageError(f"Two runs are named: {word!r} and {run_id!r}.")
    if word:
        folder = named_run(arguments, word)
    else:
        folder = results_folder(arguments) / file_name(run_id or CheckpointSettings().run_id)

    from trainers import api
    from trainers.runs.console.stream import SafeStream, printable
    from trainers.runs.run import load_run

    output, package = arguments.path("--output"), arguments["--package"]
    models = api.export(load_run(folder), checkpoint=checkpoint, output=output, package=package)
    SafeStream(sys.stdout).write("".join(f"{printable(path)}\n" for path in models.values()))
