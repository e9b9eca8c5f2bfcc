"""The options that commands share, and the settings that they stand for.

No option has a docopt default, which would override the config file.
"""

from typing import Literal

from trainers.cli.arguments import Arguments, UsageError
from trainers.settings.options import OPTIONS
from trainers.settings.overrides import Override, auto_overrides, parse_override, section

REPEATED = "[--set=<key=value>]... [--model=<behavior=file>]..."

SETTINGS_OPTIONS = """\
Settings (an option beats the file, which beats the default):
  --config=<file>             The trainer config, from any version of ML-Agents.
  --curriculum=<path>         A curriculum file, or a folder of <Behavior>.json files.
  --sampler=<file>            A file of parameter samplers.
  --lesson=<n>                The lesson to start in, counted from 0: lesson 2/3 is --lesson=1.
  --set=<key=value>           Change any setting, such as "behaviors.*.max_steps=1e6".
  --auto                      Replace the config's hyperparameters with automatic ones.
  --model=<behavior=file>     Have that behavior play from an .onnx file and not learn.
  --deterministic             Always take the most likely action.
  --run-id=<id>               The run's name (a scene's own name, or else ppo).
  --results-dir=<folder>      Where runs are kept (results).
  --worker-id=<n>             Added to the base port.
  --slow                      Normal speed, in a window large enough to watch."""

TRAINING_OPTIONS = """\
Training:
  --train                     Train. Needed only if the first word is a game.
  --resume                    Continue the run; with no config named, on its own settings.
  --load                      The early name of --resume. Alone after a game, it plays.
  --force                     Move an existing run of this name aside.
  --initialize-from=<id>      Start from another run, mlagents-learn's too, or an .onnx file.
  --inference                 Play the run's saved models and change nothing.
  --comment=<text>            A note for the run's record.
  --require-clean             Refuse to start from a project with uncommitted changes.
  --seeds=<n>                 Train this many seeds in turn, and end with a report on them.
  --columns=<tags>            Statistics or logged figures to show, separated by commas.
  --save-freq=<steps>         Every behavior's checkpoint_interval.
  --keep-checkpoints=<n>      Every behavior's keep_checkpoints.
  --workers=<n>               Collect on Ray, each worker with --num-envs copies (0: no Ray).
  --ray-address=<host:port>   The Ray cluster to use, in place of a Ray on this machine.
  --torch-device=<device>     Where updates run, such as cpu or cuda:0.
  --torch                     Ignored, with a warning.
  --tensorflow                Ignored, with a warning."""

GAME_OPTIONS = """\
The game:
  --env=<game>                The game, if it is not the first word. Without one, the Editor.
  --env-args                  Pass the rest of the line to the build.
  --seed=<n>                  The seed of the trainer and the game (-1: pick one).
  --num-envs=<n>              Copies of the game (1).
  --num-areas=<n>             Training areas in each copy (1).
  --base-port=<port>          The first port to try (5005).
  --timeout-wait=<seconds>    How long a player may stay silent (60).
  --max-lifetime-restarts=<n>         Restarts per player (10; -1: no limit).
  --restarts-rate-limit-n=<n>         Restarts per period (1; -1: no limit).
  --restarts-rate-limit-period-s=<s>  That period, in seconds (60).

Unity's engine:
  --time-scale=<x>            Game seconds per real second (20).
  --width=<pixels>            The window's width (84).
  --height=<pixels>           The window's height (84).
  --quality-level=<n>         Unity's quality level (5).
  --target-frame-rate=<n>     Application.targetFrameRate (-1).
  --capture-frame-rate=<n>    Time.captureFramerate (60).
  --no-graphics               No window and no camera observations.
  --no-graphics-monitor       The same, except for the first copy."""

GENERAL_OPTIONS = """\
General:
  --debug                     Log in detail, and show tracebacks.
  -h, --help                  Show this text."""


def typed_overrides(arguments: Arguments, game: str | None) -> list[Override]:
    """Turn the typed options into overrides, with `--set` last so that it wins."""
    overrides = section("env_settings", env_path=game) if game else []
    for option, (key, kind) in OPTIONS.items():
        value = arguments.number(option, kind) if kind in (int, float) else arguments[option]
        if value is not None and value is not False:
            overrides.append(Override(tuple(key.split(".")), value))
    if tags := arguments["--columns"]:
        overrides.append(Override(("console_columns",), [tag.strip() for tag in tags.split(",")]))
    if arguments["--auto"]:
        overrides += auto_overrides()
    if arguments["--save-freq"]:
        overrides.append(Override(("behaviors", "*", "even_checkpoints"), False))
    for text in arguments["--model"] or ():
        behavior, _, file = text.partition("=")
        if not (behavior and file):
            raise UsageError(f"--model needs BEHAVIOR=FILE.onnx, not {text!r}.")
        overrides.append(Override(("checkpoint_settings", "models", behavior), file))
    return [*overrides, *map(parse_override, arguments["--set"] or ())]


def chosen_checkpoint(arguments: Arguments) -> int | Literal["best"] | None:
    """Read `--checkpoint`: a step, or "best". None stands for the latest."""
    text: str | None = arguments["--checkpoint"]
    if text is None:
        return None
    if text == "best":
        return "best"
    if not text.isdecimal():
        raise UsageError(f"--checkpoint needs a step or the word best, not {text!r}.")
    return int(text)
