"""Every command and option, in the help texts that docopt parses.

An option is declared only here. Its placeholder, such as `<n>`, gives its type
(`trainers/cli/arguments.py`), and its name gives the setting that it sets
(`trainers/settings/options.py`). None has a docopt default, which would override the config file.
"""

from typing import NamedTuple

from trainers.envs.scenes.catalog import SCENES

_REPEATED = "[--set=<key=value>]... [--model=<behavior=file>]..."
_RUNS = 'A run is a run id, a pattern of ids such as "wide-*", or a run\'s folder.'
_GAMES = f"""\
A game is a Unity build, gym:ID, pettingzoo:MODULE or a built-in scene:
{", ".join(SCENES)}."""

_RESULTS_DIR = "  --results-dir=<dir>         Where runs are kept (results)."
_CHECKPOINT = "  --checkpoint=<step>         A kept checkpoint's step, or best (the latest)."
_SOURCES = """\
  --config=<file>             The trainer config, from any version of ML-Agents.
  --curriculum=<path>         A curriculum file, or a folder of <Behavior>.json files.
  --sampler=<file>            A file of parameter samplers.
  --lesson=<n>                The lesson to start in, counted from 0: lesson 2/3 is --lesson=1.
  --set=<key=value>           Change any setting, such as "behaviors.*.max_steps=1e6".
  --model=<behavior=file>     Have that behavior play from an .onnx file and not learn."""

_SETTINGS = f"""\
Settings (an option beats the file, which beats the default):
{_SOURCES}
  --auto                      Replace the config's hyperparameters with automatic ones.
  --deterministic             Always take the most likely action.
  --run-id=<id>               The run's name (a scene's own name, or else ppo).
{_RESULTS_DIR}
  --worker-id=<n>             Added to the base port.
  --slow                      Normal speed, in a window large enough to watch."""

_TRAINING = """\
Training:
  --train                     Train. Needed only if the first word is a game.
  --resume                    Continue the run; with no config named, on its own settings.
  --load                      The early name of --resume. Alone after a game, it plays.
  --force                     Move an existing run of this name aside.
  --initialize-from=<id>      Start from another run, mlagents-learn's too, or an .onnx file.
  --inference                 Play the run's saved models and change nothing.
  --comment=<text>            A note for the run's record.
  --annotate                  Note the results in a comment at the top of the config.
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

_GAME = """\
The game:
  --env=<game>                The game, if it is not the first word. Without one, the Editor.
  --env-args                  Pass the rest of the line to the build.
  --seed=<n>                  The seed of the trainer and the game (-1: pick one).
  --num-envs=<n>              Copies of the game (1).
  --num-areas=<n>             Training areas in each copy (1).
  --base-port=<port>          The first port to try (5005).
  --timeout-wait=<seconds>    How long a player may stay silent (60).
  --max-lifetime-restarts=<n>  Restarts per player (10; -1: no limit).
  --restarts-rate-limit-n=<n>  Restarts per period (1; -1: no limit).
  --restarts-rate-limit-period-s=<x>  That period, in seconds (60).

Unity's engine:
  --time-scale=<x>            Game seconds per real second (20).
  --width=<pixels>            The window's width (84).
  --height=<pixels>           The window's height (84).
  --quality-level=<n>         Unity's quality level (5).
  --target-frame-rate=<n>     Application.targetFrameRate (-1).
  --capture-frame-rate=<n>    Time.captureFramerate (60).
  --no-graphics               No window and no camera observations.
  --no-graphics-monitor       The same, except for the first copy."""

_GENERAL = """\
General:
  --debug                     Log in detail, and show tracebacks.
  -h, --help                  Show this text."""

_TRAIN = f"""\
Train every behavior of a Unity ML-Agents game, and get .onnx files that Unity loads.

Usage:
  brainyard train [<target>] [options] {_REPEATED}

The target is a game or a config file. Without a game, press Play in the Editor.
{_GAMES}"""

_CHECK = f"""\
Print the settings that training would use, as YAML in today's ML-Agents format. Warnings go to
standard error, so this also upgrades a file: brainyard check old.yaml > new.yaml

Usage:
  brainyard check [<target>] [options] {_REPEATED}

The target is a config file or a game."""

_INIT = """\
Connect to a game, look at its behaviors, and write a commented config to start from.

Usage:
  brainyard init [<target>] [options]

The target is a game. Without one, press Play in the Editor.

Options:
  --output=<file>             Where to write the config (config/<game>.yaml).
  --force                     Replace that file if it exists."""

_DOCTOR = f"""\
Play a game at random for some seconds, and report what will stop it from learning with the config
that training would use. Nothing is trained or saved.

Usage:
  brainyard doctor [<target>] [options] {_REPEATED}

The target is a game or a config file. Without a game, press Play in the Editor.

Checking:
  --seconds=<seconds>         The longest to play, and as long again for a curriculum (30).
  --json                      Print a list of findings, which is empty for a sound game."""

_EVALUATE = f"""\
Play a run's saved models at full speed, and report each behavior's mean reward with a 95% interval.
Group rewards count too, and the game's statistics follow. The run is not changed.

Usage:
  brainyard evaluate [<target>] [options] {_REPEATED}

The target is a run id or a run's folder, and the game that it was trained on is played. For
another game, use --env, or give the game as the target and the run as --run-id.

Scoring:
  --episodes=<n>              Episodes per behavior, or matches (100).
{_CHECKPOINT}
  --against=<opponent>        Play matches against an .onnx file, another run, a kept step of this
                              run, or random, and report the win rate.
  --video=<file>              Write the first 600 decisions as a GIF.
  --json                      Print JSON."""

_EXPLAIN = f"""\
Play a run's saved models, and write one self-contained HTML page: the inputs that they rely on,
the actions that they take, and their best, typical and worst episodes. The run is not changed.

Usage:
  brainyard explain [<target>] [options] {_REPEATED}

The target is a run id or a run's folder, as for evaluate.

Explaining:
  --episodes=<n>              Episodes, or matches, for each score (50).
  --seconds=<seconds>         The longest to play; scores that do not fit are left out (120).
{_CHECKPOINT}
  --output=<file>             The page (explain.html). Only an earlier page is replaced.
  --json                      Print each behavior's inputs as JSON."""

_EXPORT = f"""\
Write one .onnx file per behavior from a run's checkpoint. Only --levels starts the game.

Usage:
  brainyard export [<run>] [options]

The run is a run id or a run's folder.

Options:
  --run-id=<id>               The run, if it is not the first word (ppo).
{_RESULTS_DIR}
{_CHECKPOINT}
  --output=<folder>           Where to write the files (the run's folder).
  --package=<version>         The com.unity.ml-agents version that will load the files, which
                              matters for buffer sensors (the one that the game had).

Levels:
  --levels=<levels>           A count N: write <Behavior>-level1.onnx (the weakest) to -levelN.onnx
                              (the best), evenly spread in skill. Every kept model plays the game.
                              Or give strengths from 0 to 100, such as 40,70,100 or 50%.
  --episodes=<n>              For each model, or matches against each of three others (50).
  --env=<game>                The game, if it has moved or was the Editor.
  --seed=<n>                  The game's seed (the run's)."""

_LIST = f"""\
List the runs. Given two or more, show the settings and commits that differ. Given a .onnx file,
show the run, commit and diff that it came from.

Usage:
  brainyard runs [<run>...] [options]

{_RUNS}

Options:
  --json                      Print JSON.
{_RESULTS_DIR}"""

_REPORT = f"""\
Write one self-contained HTML page with the runs' reward curves and the settings that differ.
Runs that differ only in seed are grouped.

Usage:
  brainyard report [<run>...] [options]

{_RUNS}

Options:
  --output=<file>             The page (report.html). Only an earlier report is replaced.
{_RESULTS_DIR}"""

_BOARD = f"""\
Start TensorBoard on these runs, or on all of them, until Ctrl-C. Only this machine can reach it.

Usage:
  brainyard board [<run>...] [options]

{_RUNS}

Options:
  --port=<port>               The port (the first free one from 6006).
{_RESULTS_DIR}"""

_SWEEP = f"""\
Try many settings on several seeds each, retrain the best few on fresh seeds, and write the best
config. The target is a game, or a config that names one. A search space looks like this:

  search: optuna
  trials: 20
  space:
    behaviors.*.hyperparameters.learning_rate: {{min: 1e-5, max: 1e-2, log: true}}
    behaviors.*.network_settings.hidden_units: [64, 128, 256]

Usage:
  brainyard sweep [<target>] [options] {_REPEATED}

The sweep:
  --space=<file>              The search space.
  --run-id=<id>               The sweep's name, and so its folder (sweep).
{_RESULTS_DIR}
  --resume                    Continue the sweep, and try any failed trial again.
  --force                     Move an existing sweep of this name aside.
  --parallel=<n>              Trials at a time (as many as there are cores for).
  --ray-address=<host:port>   The Ray cluster to use, in place of a Ray on this machine.

The settings that every trial starts from:
{_SOURCES}
  --initialize-from=<id>      Start from another run's weights.
  --torch-device=<device>     Where updates run. With cuda, trials share the GPUs."""


class Subcommand(NamedTuple):
    """A command. Its function is imported once the line is parsed, so help waits for nothing."""

    function: str  # as `module:name` within this package
    summary: str
    parts: tuple[str, ...]  # of its help

    @property
    def usage(self) -> str:
        """The whole help text."""
        return "\n\n".join([*self.parts, _GENERAL])


COMMANDS = {
    "train": Subcommand(
        "learn:train", "Train on a game, or in the Editor.", (_TRAIN, _SETTINGS, _TRAINING, _GAME)
    ),
    "check": Subcommand(
        "launch:check",
        "Print the resolved settings as YAML, and start nothing.",
        (_CHECK, _SETTINGS, _TRAINING, _GAME),
    ),
    "init": Subcommand(
        "init:init", "Look at a game's behaviors and write a starting config.", (_INIT, _GAME)
    ),
    "doctor": Subcommand(
        "playing:doctor",
        "Play a game at random, and say what will stop it from learning.",
        (_DOCTOR, _SETTINGS, _GAME),
    ),
    "evaluate": Subcommand(
        "playing:evaluate", "Score a run's saved models.", (_EVALUATE, _SETTINGS, _GAME)
    ),
    "explain": Subcommand(
        "playing:explain",
        "Write one HTML page on what a run's models have learned.",
        (_EXPLAIN, _SETTINGS, _GAME),
    ),
    "export": Subcommand(
        "playing:export",
        "Write the .onnx files of a kept checkpoint, or levels of skill.",
        (_EXPORT,),
    ),
    "runs": Subcommand(
        "runs:runs", "List runs, compare them, or trace a model to its commit.", (_LIST,)
    ),
    "report": Subcommand("runs:report", "Write one HTML page that compares runs.", (_REPORT,)),
    "board": Subcommand("runs:board", "Start TensorBoard on runs.", (_BOARD,)),
    "sweep": Subcommand(
        "sweep:sweep", "Search for good settings, and write the best config.", (_SWEEP, _GAME)
    ),
}

_SUMMARIES = "\n".join(f"  {name:<10}{each.summary}" for name, each in COMMANDS.items())
_LEARN = f"""\
Train every behavior of a Unity ML-Agents game, and get .onnx files that Unity loads.

  brainyard train GAME        Train. So does: brainyard GAME --train
  brainyard GAME              Watch the run's saved models play.
  brainyard [CONFIG.yaml]     As mlagents-learn: train, in the Editor unless --env names a game.
  brainyard COMMAND --help    Learn about one of the commands below.

{_GAMES}

Commands:
{_SUMMARIES}

Usage:
  brainyard [<target>] [options] {_REPEATED}"""

_PLAYING = f"""\
Playing:
{_CHECKPOINT}
  --record=<folder>           Write each behavior's episodes to a .demo file there.
  --video=<file>              Write the first 600 decisions as a GIF, and stop."""

LEARN = Subcommand("learn:learn", "", (_LEARN, _SETTINGS, _TRAINING, _PLAYING, _GAME))
"""What runs if the first word is no command."""
