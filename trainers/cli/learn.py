"""The command without a name: train, or play a run's models."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import (
    explicit_command,
    game_and_config,
    initializing_options,
    play_command,
    resolve,
    resume_command,
)
from trainers.cli.main import COMMANDS
from trainers.envs.scenes.catalog import SCENES
from trainers.errors import ChangedNetworkError, ModelError, OutputError
from trainers.errors.advice import program, running, suggestion
from trainers.runs.names import (
    CONFIGURATION,
    is_ml_agents_run,
    is_readable,
    is_run,
    run_path,
)

if TYPE_CHECKING:
    from trainers.api.launch import ResolvedLaunch

logger = logging.getLogger(__name__)

_COMMAND_LINES = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
GAME_HELP = f"""\
A game is a Unity build, gym:ID, pettingzoo:MODULE or a built-in scene:
{", ".join(SCENES)}."""
ANNOTATE_OPTION = (
    "  --annotate                  Note the results in a comment at the top of the config."
)

USAGE = f"""\
Train every behavior of a Unity ML-Agents game, and get .onnx files that Unity loads.

  brainyard train GAME        Train. So does: brainyard GAME --train
  brainyard GAME              Watch the run's saved models play.
  brainyard [CONFIG.yaml]     As mlagents-learn: train, in the Editor unless --env names a game.
  brainyard COMMAND --help    Learn about one of the commands below.

{GAME_HELP}

Commands:
{_COMMAND_LINES}

Usage:
  brainyard [<target>] [options] {flags.REPEATED}

{flags.SETTINGS_OPTIONS}

{flags.TRAINING_OPTIONS}
{ANNOTATE_OPTION}

Playing:
  --checkpoint=<step>         A kept checkpoint's step, or best (the latest).
  --record=<folder>           Write each behavior's episodes to a .demo file there.
  --video=<file>              Write the first 600 decisions as a GIF, and stop.

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""

_ONLY_FOR_PLAYING = ("--inference", "--checkpoint", "--record", "--video")
_ONLY_FOR_TRAINING = (
    "--force",
    "--comment",
    "--require-clean",
    "--seeds",
    "--columns",
    "--annotate",
    "--save-freq",
    "--keep-checkpoints",
    "--workers",
    "--ray-address",
)


def run(arguments: Arguments) -> None:
    """Train or play, as the arguments and the config say."""
    launch = resolve(arguments, watch=_only_names_a_game(arguments))
    if arguments["--seeds"] is None or launch.settings.checkpoint_settings.inference:
        _run_once(arguments, launch)
        return
    from trainers.cli.seeds import train_seeds

    train_seeds(arguments, launch.settings, lambda own: _run_once(own, resolve(own)))


def _run_once(arguments: Arguments, launch: "ResolvedLaunch") -> bool:
    """Train or play one run. Return whether it came to its end, with no signal to stop it."""
    checkpoint, (settings, sources, _) = flags.chosen_checkpoint(arguments), launch
    playing = settings.checkpoint_settings.inference
    for option in ("--torch", "--tensorflow"):
        if arguments[option]:
            logger.warning("%s was removed from ML-Agents, and does nothing.", option)
    if playing:
        train = suggestion("To train", "--train", without=_ONLY_FOR_PLAYING)
        if unused := list(filter(arguments.get, _ONLY_FOR_TRAINING)):
            verb = "does" if len(unused) == 1 else "do"
            logger.warning("%s %s nothing while playing.%s", ", ".join(unused), verb, train)
    elif checkpoint is not None:
        raise UsageError("--checkpoint is for playing. Training resumes from the latest one.")
    elif recording := next(filter(arguments.get, ("--record", "--video")), None):
        raise UsageError(f"{recording} is for playing.").suggest(
            "To play and record", "--inference", without=["--train"]
        )
    elif arguments["--annotate"] and not _is_user_config(sources[0], arguments):
        raise UsageError("--annotate writes in a config file of yours. Name one with --config.")

    from trainers import api
    from trainers.api.kept import warn_of_edits
    from trainers.console import ConsoleView
    from trainers.runs.annotate import annotate_config
    from trainers.stop import StopRequest, stop_on_signals

    if not playing and sources[0] == run_path(settings) / CONFIGURATION:
        warn_of_edits(run_path(settings))
    stop = StopRequest()
    view = ConsoleView(
        settings,
        play_command=play_command(settings),
        resume_command=resume_command(arguments.command),
        longer_command=resume_command(arguments.command, longer=settings),
    )
    with stop_on_signals(stop), view:
        if playing:
            try:
                api.play(
                    settings,
                    checkpoint=checkpoint,
                    lesson=settings.checkpoint_settings.lesson,
                    callbacks=[view],
                    stop=stop,
                    record=arguments.path("--record"),
                    video=arguments.path("--video"),
                )
            except ModelError as error:
                if not (is_readable(run_path(settings)) or settings.checkpoint_settings.models):
                    error.suggest("To train it first", "--train", without=_ONLY_FOR_PLAYING)
                raise
            return True
        command = [*program(), *arguments.words]
        explicit = explicit_command(arguments, launch)
        with running(arguments.command._replace(explicit=explicit)):
            try:
                trained = api.train(
                    settings, callbacks=[view], stop=stop, command=command, sources=sources
                )
            except ChangedNetworkError as error:
                options = initializing_options(arguments, settings)
                raise error.suggest("To do so", *options, without=["--resume"]) from None
            except OutputError as error:
                if explicit and is_ml_agents_run(run_path(settings)):
                    options = initializing_options(arguments, settings)
                    error.suggest("To train on from its models", *options, without=["--resume"])
                raise
    if arguments["--annotate"]:
        annotate_config(sources[0], trained)
    return not stop.by_signal


def _only_names_a_game(arguments: Arguments) -> bool:
    """Recognize a game as the first word, with nothing that asks for training."""
    game, _ = game_and_config(arguments)
    if game is None or game != arguments["<target>"]:
        return False
    return bool(arguments["--inference"] or not (arguments["--train"] or arguments["--resume"]))


def _is_user_config(config: Path, arguments: Arguments) -> bool:
    """Tell a named or local config from one that lies in the installed package or in a run."""
    _, named = game_and_config(arguments)
    is_local = config.resolve().is_relative_to(Path("config").resolve())
    return (named is not None or is_local) and not is_run(config.parent)
