"""`export`: write a kept checkpoint's models, or levels of skill."""

import sys

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.named_runs import named_run, results_folder
from trainers.runs.names import file_name
from trainers.settings.overrides import section
from trainers.settings.run import CheckpointSettings

USAGE = f"""\
Write one .onnx file per behavior from a run's checkpoint. Only --levels starts the game.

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

Levels:
  --levels=<n>                Write <Behavior>-level1.onnx (the weakest) to -level<n>.onnx (the
                              best), evenly spread in skill. Every kept model plays the game.
                              Or give strengths from 0 to 100, such as 40,70,100 or 50%.
  --episodes=<n>              For each model, or matches against each of three others (50).
  --env=<game>                The game, if it has moved or was the Editor.
  --seed=<n>                  The game's seed (the run's).

{flags.GENERAL_OPTIONS}
"""

_FOR_LEVELS = "--episodes", "--env", "--seed"


def run(arguments: Arguments) -> None:
    """Export, and print the path of each file."""
    checkpoint = flags.chosen_checkpoint(arguments)
    levels, episodes = _levels(arguments), arguments.number("--episodes", int)
    if levels is None and (unused := next(filter(arguments.get, _FOR_LEVELS), None)):
        raise UsageError(f"{unused} does nothing without --levels.")
    if levels is not None and checkpoint is not None:
        raise UsageError("--levels chooses from every kept model, so it takes no --checkpoint.")
    if episodes is not None and episodes < 1:
        raise UsageError(f"--episodes needs at least 1, not {episodes}.")
    word, run_id = arguments["<run>"], arguments["--run-id"]
    if word and run_id:
        raise UsageError(f"Two runs are named: {word!r} and {run_id!r}.")
    if word:
        folder = named_run(word, results_folder(arguments))
    else:
        folder = results_folder(arguments) / file_name(run_id or CheckpointSettings().run_id)

    from trainers import api
    from trainers.console.stream import SafeStream, printable
    from trainers.runs.run import load_run

    output, package = arguments.path("--output"), arguments["--package"]
    saved = load_run(folder)
    if levels is None:
        models = api.export(saved, checkpoint=checkpoint, output=output, package=package)
        SafeStream(sys.stdout).write("".join(f"{printable(path)}\n" for path in models.values()))
        return

    from trainers.api.levels import EPISODES
    from trainers.console.wording import columns, figure

    overrides = flags.typed_overrides(arguments, arguments["--env"])
    overrides += section(
        "checkpoint_settings", run_id=folder.name, results_dir=str(folder.parent), inference=True
    )
    chosen = api.export_levels(
        saved,
        levels,
        settings=api.load_settings(overrides=overrides, quiet=True),
        episodes=episodes or EPISODES,
        output=output,
        package=package,
    )
    rows = [
        (
            str(level.path),
            f"{level.step:,}",
            f"{level.strength:.0f}",
            figure(level.score),
            level.measure,
        )
        for own in chosen.values()
        for level in own
    ]
    header = "Model", "Step", "Strength", "Score", ""
    SafeStream(sys.stdout).write(columns([header, *rows], right=(1, 2, 3)))


def _levels(arguments: Arguments) -> int | list[float] | None:
    """Read `--levels`: a count, or strengths."""
    if (text := arguments["--levels"]) is None:
        return None
    try:
        if text.isdecimal():
            return int(text)
        return [float(word.removesuffix("%")) for word in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(
            f"--levels needs a count, or strengths such as 40,70,100, not {text!r}."
        ) from None
