"""`export`: write a kept checkpoint's models, with no game."""

import sys
from pathlib import Path

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.runs import names
from trainers.settings.load import load_settings
from trainers.settings.overrides import section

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
    checkpoint, folder = flags.chosen_checkpoint(arguments), _folder(arguments)

    from trainers import api
    from trainers.runs.console.stream import SafeStream, printable
    from trainers.runs.run import load_run

    output, package = arguments.path("--output"), arguments["--package"]
    models = api.export(load_run(folder), checkpoint=checkpoint, output=output, package=package)
    SafeStream(sys.stdout).write("".join(f"{printable(path)}\n" for path in models.values()))


def _folder(arguments: Arguments) -> Path:
    word, overrides = arguments["<run>"], flags.typed_overrides(arguments, None)
    if word and arguments["--run-id"]:
        raise UsageError(f"Two runs are named: {word!r} and {arguments['--run-id']!r}.")
    if word and Path(word, names.RECORD).is_file():
        return Path(word)
    if word:
        overrides += section("checkpoint_settings", run_id=word)
    return names.run_path(load_settings(overrides=overrides))
