"""The launch that a command line means, and the commands that go on from it."""

import difflib
import logging
import re
import sys
from pathlib import Path

from trainers.api.kept import lessons_reached, recorded_files
from trainers.api.launch import ResolvedLaunch, resolve_launch
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.usage import COMMANDS
from trainers.envs.scenes.catalog import SCENES
from trainers.errors.advice import ONLY_AT_THE_START, SAVED, Command, command_line
from trainers.runs.names import CONFIGURATION, is_ml_agents_run, run_path, unused_id_option
from trainers.runs.run import load_run
from trainers.settings.dump import dump_settings
from trainers.settings.options import SETTING_OF
from trainers.settings.overrides import Override, auto_overrides, parse_override, section
from trainers.settings.paths import typed_path
from trainers.settings.run import CheckpointSettings, RunSettings

logger = logging.getLogger(__name__)


def check(arguments: Arguments) -> None:
    """Write the settings to standard output, in UTF-8 whatever the console's encoding."""
    sys.stdout.buffer.write(dump_settings(resolve(arguments).settings).encode())
    sys.stdout.buffer.flush()


def resolve(arguments: Arguments, *, play: bool = False, watch: bool = False) -> ResolvedLaunch:
    """Load the settings. `play` rules out training, and `watch` also slows the game down."""
    overrides = typed_overrides(arguments)
    inference = play or watch or "--inference" in arguments
    if inference or arguments["--train"]:
        overrides += section("checkpoint_settings", inference=inference)
    settings, sources, _ = launch = resolve_launch(
        game_and_config(arguments)[1],
        arguments["--curriculum"],
        arguments["--sampler"],
        overrides,
        slow=watch or "--slow" in arguments,
        worker_id=arguments["--worker-id"],
        keep_game=play or "--config" in arguments,
    )
    if not settings.env_settings.env_path and (
        arguments["--worker-id"] or "--base-port" in arguments
    ):
        logger.warning("The Editor always uses port %d.", settings.env_settings.editor_port)
    if settings.debug:
        logging.getLogger("trainers").setLevel(logging.DEBUG)
    logger.info("Settings: %s", ", ".join(str(_shortened(path)) for path in sources))
    return launch


def typed_overrides(arguments: Arguments) -> list[Override]:
    """Turn the game and the options into overrides, with `--set` last so that it wins."""
    game, _ = game_and_config(arguments)
    overrides = section("env_settings", env_path=game) if game else []
    for option, path in SETTING_OF.items():
        if option in arguments:
            overrides.append(Override(tuple(path.split(".")), arguments[option]))
    if arguments["--auto"]:
        overrides += auto_overrides()
    if "--save-freq" in arguments:
        overrides.append(Override(("behaviors", "*", "even_checkpoints"), False))
    for text in arguments.get("--model", ()):
        behavior, _, file = text.partition("=")
        if not (behavior and file):
            raise UsageError(f"--model needs BEHAVIOR=FILE.onnx, not {text!r}.")
        overrides.append(Override(("checkpoint_settings", "models", behavior), file))
    return [*overrides, *map(parse_override, arguments.get("--set", ()))]


def is_config(word: str) -> bool:
    """Return whether a first word names a config file and not a game."""
    return word.lower().endswith((".yaml", ".yml"))


def game_and_config(arguments: Arguments) -> tuple[str | None, Path | None]:
    """Return the game and the config that the first word, `--env` and `--config` name."""
    word, game, config = arguments["<target>"], arguments["--env"], arguments["--config"]
    if word is None:
        return game, config
    if word in COMMANDS:
        raise UsageError(f"Put {word!r} before the options. For a build, write ./{word}")
    if is_config(word):
        if config:
            raise UsageError(f"Two configs are named: {word!r} and {str(config)!r}.")
    elif game is None:
        _refuse_misspelling(word)
        return word, config
    elif config or not Path(word).is_file():  # mlagents-learn takes a config of any name
        raise UsageError(f"Two games are named: {word!r} and {game!r}.")
    return game, typed_path(word)


def _refuse_misspelling(word: str) -> None:
    """Catch a bare word that is near a scene's or a command's name, and is no build here."""
    if word in SCENES or not re.fullmatch(r"[\w-]+", word) or any(Path().glob(f"{word}*")):
        return
    if near := difflib.get_close_matches(word.lower(), [*SCENES, *COMMANDS], n=1, cutoff=0.75):
        raise UsageError(f"There is no scene, command or build {word!r}. Did you mean {near[0]}?")


def _shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def play_command(settings: RunSettings) -> str:
    """Return the command that plays this run's models at normal speed."""
    game, run = settings.env_settings.env_path, settings.checkpoint_settings
    fits_first = game and not (game in COMMANDS or game.startswith("-") or is_config(game))
    words = [str(game)] if fits_first else ["--inference", "--slow"]
    words.append(f"--run-id={run.run_id}")
    if run.results_dir != CheckpointSettings().results_dir:
        words.append(f"--results-dir={run.results_dir}")
    return command_line(words)


def resume_command(command: Command, longer: RunSettings | None = None) -> str:
    """Return the command that continues the run which `command` trains.

    With `longer`, it doubles each `max_steps` of those settings. One that is `auto` stays so.
    """
    doubled = []
    if longer:
        command = command._replace(options=[o for o in command.options if not _is_step_limit(o)])
        doubled = [f"--set={path}.max_steps={2 * n}" for path, n in _step_limits(longer).items()]
    return command_line(command.words("--resume", *doubled, without=ONLY_AT_THE_START))


def _is_step_limit(option: str) -> bool:
    """Return whether an option sets a `max_steps` to anything but `auto`."""
    path, _, value = option.removeprefix("--set=").partition("=")
    return path.endswith(".max_steps") and value != "auto"


def _step_limits(settings: RunSettings) -> dict[str, int]:
    """Return each section's `max_steps` by its `--set` path, with `*` where that is shorter."""
    sections = {"default_settings": settings.fallback} if settings.fallback else {}
    sections |= {f"behaviors.{_in_path(name)}": own for name, own in settings.behaviors.items()}
    limits = {path: own.max_steps for path, own in sections.items() if own.max_steps != "auto"}
    if len(limits) < len(sections):  # `*` would replace an `auto` too
        return limits
    every = limits.get("default_settings", min(limits.values()))
    return {"behaviors.*": every} | {path: n for path, n in limits.items() if n != every}


def explicit_command(arguments: Arguments, launch: ResolvedLaunch) -> Command | None:
    """Spell out what a resume takes from its run: the config, curriculum, sampler and game.

    Advice to start a new run builds on this command, since a new run would not remember them.
    """
    settings, (config, *_), kept = launch
    if not settings.checkpoint_settings.resume:
        return None
    command, folder = arguments.command, run_path(settings)
    game, named = game_and_config(arguments)
    options = [] if command.name else ["--train"]
    if config != folder / CONFIGURATION:
        latest = {file.option: file.value for file in recorded_files(folder)}
        wanted = (name for name in ("--curriculum", "--sampler") if not arguments[name])
        options += [f"{name}={latest[name]}" for name in wanted if name in latest]
        if dict(kept).get(("env_settings", "env_args")) and not command.env_args:
            command = command._replace(env_args=[SAVED])
    elif not (named or is_ml_agents_run(folder)):  # for those, `--initialize-from` keeps the task
        options.append(f"--config={config}")
    if settings.env_settings.env_path and not game:
        options.append(f"--env={settings.env_settings.env_path}")
    others = [each for each in command.options if each not in ("--train", "--resume", "--load")]
    return command._replace(options=[*others, *options])


def initializing_options(arguments: Arguments, settings: RunSettings) -> list[str]:
    """Return the options that start a new run where one that cannot be resumed left off."""
    start, folder = settings.checkpoint_settings, run_path(settings)
    options = [f"--initialize-from={start.run_id}", unused_id_option(folder)]
    if game_and_config(arguments)[1] or not is_ml_agents_run(folder):  # a config will be named
        for name, lesson in lessons_reached(load_run(folder)).items():
            options.append(f"--set=checkpoint_settings.lessons.{_in_path(name)}={lesson}")
    return options


def _in_path(name: str) -> str:
    """Write a name as one step of a `--set` path."""
    return name if re.fullmatch(r'[^."]+', name) else '"{}"'.format(name.replace('"', '""'))
