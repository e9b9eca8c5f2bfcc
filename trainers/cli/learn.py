"""Training, once or on several seeds, and watching a run's models play."""

import contextlib
import json
import logging
from pathlib import Path

from trainers import api
from trainers.api.kept import warn_of_edits
from trainers.api.launch import ResolvedLaunch
from trainers.api.training import Editor
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import (
    explicit_command,
    game_and_config,
    initializing_options,
    play_command,
    resolve,
    resume_command,
)
from trainers.console import ConsoleView
from trainers.envs.base import EDITOR_STOPPED
from trainers.errors import ChangedNetworkError, ModelError, OutputError
from trainers.errors.advice import program, running, suggestion
from trainers.runs import names
from trainers.runs.annotate import annotate_config
from trainers.runs.record.machine import find_build
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest, stop_on_signals

logger = logging.getLogger(__name__)

MAX_SEEDS = 1000
_ONLY_FOR_PLAYING = ("--inference", "--checkpoint", "--record", "--video")
_ONLY_FOR_TRAINING = (
    *("--force", "--comment", "--require-clean", "--seeds", "--columns", "--annotate"),
    *("--save-freq", "--keep-checkpoints", "--workers", "--ray-address"),
)


def train(arguments: Arguments) -> None:
    """Train, whatever the config says about `inference`."""
    if arguments["--inference"]:
        raise UsageError("--inference plays and does not train. Leave out either it or train.")
    if not (arguments["<target>"] or arguments["--env"]) and find_build("train"):
        if not arguments["--train"]:
            raise UsageError(
                "'train' is both a command and a build in this folder. For the build, write "
                "./train. For the Editor, leave the word out."
            )
        arguments["<target>"] = "./train"
    learn(arguments.changed({"--train": True}))


def learn(arguments: Arguments) -> None:
    """Train or play, as the arguments and the config say."""
    launch = resolve(arguments, watch=_only_names_a_game(arguments))
    for option in ("--torch", "--tensorflow"):
        if arguments[option]:
            logger.warning("%s was removed from ML-Agents, and does nothing.", option)
    if launch.settings.checkpoint_settings.inference:
        _play(arguments, launch.settings)
    elif "--seeds" in arguments:
        _train_seeds(arguments, launch.settings)
    else:
        _train(arguments, launch)


def _only_names_a_game(arguments: Arguments) -> bool:
    """Recognize a game as the first word, with nothing that asks for training."""
    game, _ = game_and_config(arguments)
    if game is None or game != arguments["<target>"]:
        return False
    return bool(arguments["--inference"] or not (arguments["--train"] or arguments["--resume"]))


def _play(arguments: Arguments, settings: RunSettings) -> None:
    if unused := [option for option in _ONLY_FOR_TRAINING if option in arguments]:
        verb = "does" if len(unused) == 1 else "do"
        advice = suggestion("To train", "--train", without=_ONLY_FOR_PLAYING)
        logger.warning("%s %s nothing while playing.%s", ", ".join(unused), verb, advice)
    start, options = (
        settings.checkpoint_settings,
        arguments.keywords("--checkpoint", "--record", "--video"),
    )
    with stop_on_signals(stop := StopRequest()), _view(arguments, settings) as view:
        try:
            api.play(settings, lesson=start.lesson, callbacks=[view], stop=stop, **options)
        except ModelError as error:
            if not (names.is_readable(names.run_path(settings)) or start.models):
                error.suggest("To train it first", "--train", without=_ONLY_FOR_PLAYING)
            raise


def _train(arguments: Arguments, launch: ResolvedLaunch) -> StopRequest:
    """Train one run, and return the request that may have stopped it.

    Under `brainyard train`, Stop in the Editor ends only a launch, and the next Play resumes.
    """
    settings, sources, _ = launch
    folder = names.run_path(settings)
    if "--checkpoint" in arguments:
        raise UsageError("--checkpoint is for playing. Training resumes from the latest one.")
    if recording := next(filter(arguments.get, ("--record", "--video")), None):
        raise UsageError(f"{recording} is for playing.").suggest(
            "To play and record", "--inference", without=["--train"]
        )
    if arguments["--annotate"] and not _is_user_config(sources[0], arguments):
        raise UsageError("--annotate writes in a config file of yours. Name one with --config.")
    if sources[0] == folder / names.CONFIGURATION:
        warn_of_edits(folder)

    waits = bool(arguments.command.name) and settings.env_settings.env_path is None
    with contextlib.closing(Editor()) as editor:
        while True:
            stop, saved = _train_once(arguments, launch, editor if waits else None)
            if not waits or stop.reason != EDITOR_STOPPED or stop.by_signal:
                break
            if saved:
                resumed = settings.changed("checkpoint_settings", resume=True, force=False)
                launch = launch._replace(settings=resumed)
    if arguments["--annotate"]:
        annotate_config(sources[0], api.Run(folder))
    return stop


def _train_once(
    arguments: Arguments, launch: ResolvedLaunch, editor: Editor | None
) -> tuple[StopRequest, bool]:
    """Launch a run. Return its request to stop, and whether it saved anything."""
    settings, sources, _ = launch
    command, explicit = [*program(), *arguments.words], explicit_command(arguments, launch)
    with (
        stop_on_signals(stop := StopRequest()),
        _view(arguments, settings) as view,
        running(arguments.command._replace(explicit=explicit)),
    ):
        try:
            api.train(
                settings,
                callbacks=[view],
                stop=stop,
                command=command,
                sources=sources,
                editor=editor,
            )
        except ChangedNetworkError as error:
            options = initializing_options(arguments, settings)
            raise error.suggest("To do so", *options, without=["--resume"]) from None
        except OutputError as error:
            if explicit and names.is_ml_agents_run(names.run_path(settings)):
                options = initializing_options(arguments, settings)
                error.suggest("To train on from its models", *options, without=["--resume"])
            raise
    return stop, view.saved


def _view(arguments: Arguments, settings: RunSettings) -> ConsoleView:
    return ConsoleView(
        settings,
        play_command=play_command(settings),
        resume_command=resume_command(arguments.command),
        longer_command=resume_command(arguments.command, longer=settings),
    )


def _is_user_config(config: Path, arguments: Arguments) -> bool:
    """Tell a named or local config from one that lies in the installed package or in a run."""
    _, named = game_and_config(arguments)
    is_local = config.resolve().is_relative_to(Path("config").resolve())
    return (named is not None or is_local) and not names.is_run(config.parent)


def _train_seeds(arguments: Arguments, settings: RunSettings) -> None:
    """Train `<run-id>-seed<n>` for each seed in turn, and then report on them all."""
    from trainers.cli.runs import write_report  # a single run need not wait for these
    from trainers.distributed.worker import SEEDS_PER_WORKER

    arguments.check_range("--seeds", 1, MAX_SEEDS)
    start, game, group = (
        settings.checkpoint_settings,
        settings.env_settings,
        names.run_path(settings),
    )
    first = game.seed if game.seed >= 0 else 1
    # Each player and each sampler adds its number to the run's seed, so near seeds share games.
    spacing = SEEDS_PER_WORKER * game.collectors
    run_ids = [f"{start.run_id}-seed{first + index}" for index in range(arguments["--seeds"])]
    folders = [group.with_name(names.file_name(run_id)) for run_id in run_ids]
    # A resume extends a run that ended by itself, so those are left until all seeds have.
    ended = [start.resume and names.is_run(f) and api.Run(f).status == "finished" for f in folders]
    for index, run_id in enumerate(run_ids):
        own = arguments.changed({"--train": True, "--resume": None, "--load": None})
        if start.resume:
            own = _resumed_seed(own, folders[0], folders[index])
        seed = -1 if own["--resume"] else (first + index * spacing) % 2**31  # a resume has its own
        last = f"env_settings.seed={seed}", f"checkpoint_settings.run_id={json.dumps(run_id)}"
        own["--set"] = [*arguments.get("--set", ()), *last]
        launch = resolve(own)
        if own["--resume"] and ended[index] and not all(ended) and _has_auto_steps(launch.settings):
            continue
        if _train(own, launch).by_signal:
            break
    if trained := [folder for folder in folders if names.is_run(folder)]:
        write_report(trained, group.with_name(f"{group.name}-report.html"))


def _has_auto_steps(settings: RunSettings) -> bool:
    sections = [*settings.behaviors.values(), settings.default_settings]
    return any(each and each.max_steps == "auto" for each in sections)


def _resumed_seed(arguments: Arguments, first: Path, folder: Path) -> Arguments:
    """Resume a seed that has begun. Start any other as the `first` seed was started.

    If that was with `--force`, a folder that is older than it is left from an earlier experiment.
    """
    if not names.is_run(first):
        return arguments.changed({"--resume": True})  # which reports the missing run
    launch = api.Run(first).record.launches[0]
    forced = launch.settings["checkpoint_settings"]["force"]
    if names.is_run(folder) and not (
        forced and api.Run(folder).record.launches[0].started < launch.started
    ):
        return arguments.changed({"--resume": True})
    as_first = {"--env": game_and_config(arguments)[0], "--config": first / names.CONFIGURATION}
    return arguments.changed(
        as_first | {"--force": forced or None, "<target>": None, "--annotate": None}
    )
