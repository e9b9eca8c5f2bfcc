"""What a launch keeps from a stored run.

- A resume with no config named reads the run's `configuration.yaml`, and so keeps everything.
- A resume with a config named keeps the game and the curriculum: `on_resume`.
- Every resume keeps the seed and what the run first started from: `with_first_start`.
- A new run that is initialized from another, with no config named, keeps its task: `from_origin`.

Weights, `auto`'s choices and a resumed run's lessons are not settings. They are in the checkpoint,
from which `trainers/training/plan.py` takes each behavior's part.
"""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainers.errors import BrainyardError, SettingsError
from trainers.errors.advice import TARGET, suggestion
from trainers.runs.checkpoints import read_checkpoints
from trainers.runs.ml_agents import MLAgentsRun
from trainers.runs.names import CONFIGURATION, is_readable, is_run, run_path
from trainers.runs.reader import Run
from trainers.runs.run import load_run
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.diagnostics import Data, Diagnostics
from trainers.settings.files import read_file
from trainers.settings.legacy import is_sampler_file
from trainers.settings.load import Config, build_settings, read_config
from trainers.settings.overrides import Override, section
from trainers.settings.parameters import Parameter
from trainers.settings.paths import is_shipped, typed_path
from trainers.settings.run import CheckpointSettings, RunSettings
from trainers.settings.secrets import Secrets
from trainers.training.origin import initial_run

logger = logging.getLogger(__name__)

_PARAMETERS = "environment_parameters"
_SETUP = "env_settings", "engine_settings", _PARAMETERS
_ENV_PATH = "env_settings", "env_path"


def with_first_start(settings: RunSettings) -> RunSettings:
    """On a resume, keep the run's origin, and its seed and first lessons unless they are given."""
    path, start = run_path(settings), settings.checkpoint_settings
    if not (start.resume and is_run(path)):
        return settings
    try:  # either of the two files may be damaged, and the run still resumes
        launch = Run(path).record.latest
        seed, before = launch.seed, launch.settings["checkpoint_settings"]
    except BrainyardError:
        try:
            stored = Run(path).settings
        except SettingsError:
            return settings
        seed, before = stored.env_settings.seed, dict(stored.checkpoint_settings)
    if settings.env_settings.seed == -1:
        settings = settings.changed("env_settings", seed=seed)
    return settings.changed(
        "checkpoint_settings",
        initialize_from=before["initialize_from"],
        lesson=before["lesson"] if start.lesson is None else start.lesson,
        lessons=start.lessons or before.get("lessons", {}),
    )


def on_resume(
    run: Run, config: Config, typed: Sequence[Override], *, keep_game: bool, keep_lessons: bool
) -> list[Override]:
    """Return overrides that keep the run's game, engine options and parameters.

    `config` is a named one. What it or a `typed` option sets anew is not kept.
    """
    try:
        stored = run.settings
    except SettingsError as error:  # naming a config is how such a run is recovered
        logger.warning("The run's own game and curriculum cannot be read: %s", error)
        return []
    try:
        game_options = [each for each in typed if each.path[0] == "env_settings"]
        given = build_settings(config.only(*_SETUP), game_options, quiet=True)
    except SettingsError:  # building the whole config reports it
        return []
    before = _last_named_setup(run)
    kept = list(_unedited_parameters(stored, before, given, keep_lessons=keep_lessons))
    if kept:
        logger.info("Parameters kept from the run: %s", ", ".join(each.path[1] for each in kept))
    had, game = stored.env_settings.env_path, given.env_settings.env_path
    if game is None and _ENV_PATH in dict(typed):
        return kept  # the Editor was asked for
    if keep_game and (game is None or _same_game(game, had)):
        return [*kept, *_game_options(stored, before, given)]
    if had and game is None:
        logger.warning(
            "This run was trained on %s. A config as the first word, with no --env, means the "
            "Editor, as in mlagents-learn.%s",
            had,
            suggestion("To go on with that game", f"--config={config.path}", without=[TARGET]),
        )
    return kept


def _same_game(one: str | None, other: str | None) -> bool:
    if not (one and other):
        return one == other
    return typed_path(one).resolve() == typed_path(other).resolve()


def _last_named_setup(run: Run) -> RunSettings:
    """Read the run's copy of the config that it was last given, without options or curriculum."""
    own = (run.path / CONFIGURATION).resolve()
    with contextlib.suppress(BrainyardError):
        for file in reversed(recorded_files(run.path)):
            if file.option == "--config" and file.source.resolve() != own:
                return build_settings(read_config(file.copy).only(*_SETUP), quiet=True)
    return RunSettings()


def _unedited_parameters(
    stored: RunSettings, before: RunSettings, given: RunSettings, *, keep_lessons: bool
) -> Iterator[Override]:
    """Keep each parameter whose entry in the config is as it was `before`.

    Lessons are also kept if the config has no entry, since they often come from `--curriculum`.
    """
    for name, parameter in stored.environment_parameters.items():
        now = given.environment_parameters.get(name)
        keep = now == before.environment_parameters.get(name)
        if len(parameter.curriculum) > 1:
            keep = keep_lessons and (keep or now is None)
        if keep and parameter != now:
            yield Override((_PARAMETERS, name), parameter.model_dump(mode="json"))


def _game_options(
    stored: RunSettings, before: RunSettings, given: RunSettings
) -> Iterator[Override]:
    """Keep the game, its arguments, and the values that came from options and not from a config."""
    for name in ("env_settings", "engine_settings"):
        now = getattr(given, name)
        in_a_config = now.given() | getattr(before, name).given()
        for key, value in getattr(stored, name):
            if key in ("env_path", "env_args"):
                keep = getattr(now, key) is None
            else:
                keep = key not in in_a_config
            if keep:
                yield Override((name, key), value)


def origin_run(start: CheckpointSettings) -> Run | None:
    """Return the run that `initialize_from` names, or that holds the model which it names."""
    if (path := _origin_path(start)) is None:
        return None
    folders = path.parents[:2] if path.is_file() else [path]
    stored = (each for each in folders if is_readable(each) and (each / CONFIGURATION).is_file())
    return next(map(load_run, stored), None)


def _origin_path(start: CheckpointSettings) -> Path | None:
    with contextlib.suppress(BrainyardError):  # training reports one that is missing
        return initial_run(start)
    return None


def from_origin(
    run: Run, target: RunSettings, config: Config, typed: Sequence[Override], *, keep_lessons: bool
) -> list[Override]:
    """Return overrides that give a new run the task of the run that it is initialized from.

    `target` has the new run's `checkpoint_settings` and `env_settings`. `config` was found and not
    named. Unless it is a shipped one, the keys that it writes stay.
    """
    try:
        stored = run.settings
    except SettingsError as error:
        raise SettingsError(
            f"The settings of {run.path} cannot be read, so name the new run's with --config. "
            f"{error}"
        ) from error
    written = {} if config.path and is_shipped(config.path) else config.data
    kept: list[Override] = []
    for name in _trained_behaviors(run):
        own = stored.section_for(name) or BehaviorSettings()
        if own.is_unchecked:
            raise SettingsError(
                f"{run.path} trained {name!r} with a plug-in, which is imported only for a config "
                "that you name. Read the run's config, and name it or another with --config."
            ).suggest("To train with the run's config", f"--config={run.path / CONFIGURATION}")
        task = _task(own, whole=not (isinstance(run, MLAgentsRun) and own.trainer.choose))
        given = _given_keys(written, typed, name)
        kept += [] if name in config.data["behaviors"] else [Override(("behaviors", name), {})]
        kept += [Override(("behaviors", name, key), task[key]) for key in task if key not in given]

    parameters: dict[str, Parameter] = {}
    with contextlib.suppress(SettingsError):  # building the whole config reports it
        parameters = build_settings(config.only(_PARAMETERS), quiet=True).environment_parameters
    # A model from a behavior's folder may be from any lesson.
    newest = (path := _origin_path(target.checkpoint_settings)) and run.path in (path, path.parent)
    lessons = lessons_reached(run) if newest else {}
    for name, parameter in stored.environment_parameters.items():
        if name not in parameters and (keep_lessons or len(parameter.curriculum) == 1):
            parameters[name] = parameter
            kept.append(Override((_PARAMETERS, name), parameter.model_dump(mode="json")))
        if name in lessons and parameters.get(name) == parameter:
            kept.append(Override(("checkpoint_settings", "lessons", name), lessons[name]))

    models, env = stored.checkpoint_settings.models, stored.env_settings
    kept += [Override(("checkpoint_settings", "models", name), models[name]) for name in models]
    if env.env_args and target.env_settings.env_args is None:
        if _same_game(target.env_settings.env_path, env.env_path):
            kept += section("env_settings", env_args=env.env_args)
        else:
            logger.warning("%s had --env-args for another game. They are not kept.", run.path)
    return kept


def _trained_behaviors(run: Run) -> list[str]:
    with contextlib.suppress(BrainyardError):  # training reports a run that has no model
        return list(run.brains or run.models())
    return []


def _task(behavior: BehaviorSettings, *, whole: bool) -> Data:
    """Return the keys of a behavior that a new run takes over.

    Our own runs go on learning in the same way. For those of `mlagents-learn`, which are not taken
    `whole`, `auto` replaces the hyperparameters, and the model file gives the network's shape.
    """
    data = behavior.model_dump(mode="json")
    keys = ["trainer_type", "hyperparameters", "network_settings", "reward_signals", "self_play"]
    keys += ["success"] if behavior.success else []
    if behavior.behavioral_cloning and not behavior.behavioral_cloning.steps:
        keys.append("behavioral_cloning")  # with `steps`, it was only a start
    if whole:
        keys += [key for key in ("time_horizon", "threaded") if key in data]
    else:
        data["hyperparameters"] = "auto"
        data["network_settings"] = {"memory": data["network_settings"]["memory"]}
    return {key: data[key] for key in keys}


def _given_keys(written: Data, typed: Sequence[Override], behavior: str) -> set[str]:
    """List the keys of a behavior that the config or an option sets. The origin's are not used.

    A trainer and its hyperparameters go together, so setting one of them counts as both.
    """
    sections = written.get("default_settings"), written.get("behaviors", {}).get(behavior)
    own = {key: each[key] for each in sections if isinstance(each, dict) for key in each}
    given = {key for key in own if (key, own[key]) != ("hyperparameters", "auto")}
    changes_trainer = "hyperparameters" in given or "trainer_type" in given
    its_sections = ("default_settings",), ("behaviors", "*"), ("behaviors", behavior)
    for path, _ in typed:
        if path[0] == "default_settings":  # which a behavior's own key would beat
            given.update(path[1:2])
        changes_trainer |= path[-1] == "trainer_type" and path[:-1] in its_sections
    return given | ({"trainer_type", "hyperparameters"} if changes_trainer else set())


def lessons_reached(run: Run) -> dict[str, int]:
    """Return the lesson of each parameter that a run has taken past its first."""
    if isinstance(run, MLAgentsRun):
        lessons = run.lessons
    else:
        stored = read_checkpoints(run.path)
        lessons = stored[0].manifest.curriculum.get("lessons", {}) if stored else {}
    return {name: lesson for name, lesson in lessons.items() if lesson}


def log_task(run: Run, kept: Sequence[Override], settings: RunSettings) -> None:
    """Say what `from_origin` has kept, as in `Striker's trainer_type, self_play`."""
    keys: dict[str, list[str]] = {}
    for path, value in kept:
        if path[0] == "behaviors" and len(path) == 3 and value not in (None, "auto"):
            keys.setdefault(f"{path[1]}'s", []).append(path[2])
        elif path[0] == _PARAMETERS:
            keys.setdefault("the parameters", []).append(path[1])
        elif path[1] == "lessons" and settings.checkpoint_settings.lesson is None:
            keys.setdefault("the lesson reached in", []).append(path[2])
        elif path[1] in ("models", "env_args"):
            keys.setdefault(f"the {path[1]}", []).extend(path[2:])
    if parts := [f"{what} {', '.join(names)}".strip() for what, names in keys.items()]:
        logger.info("Kept from %s: %s.", run.path, "; ".join(parts))
    for name, was in run.settings.behaviors.items():
        if (now := settings.section_for(name)) and now.trainer_type != was.trainer_type:
            logger.warning(
                "%s trained with %s, but the config or an option sets trainer_type %s.",
                *(name, was.trainer_type, now.trainer_type),
            )


def replaced_init_paths(
    config: Config, start: CheckpointSettings, *, is_saved: bool
) -> list[Override]:
    """Return overrides that unset each `init_path` that a typed `--initialize-from` beats.

    An `init_path` stays if that run lacks its behavior, or if it points into that run. A bare name
    such as `Ball-500.pt` counts as pointing there, as in ML-Agents. It does not if the config
    `is_saved` as a run's own, where the name was meant for the run that that one started from.
    """
    if (origin := _origin_path(start)) is None:
        return []
    had = None if origin.is_file() else _trained_behaviors(load_run(origin))
    behaviors = config.data["behaviors"]
    sections: dict[tuple[str, ...], object] = {
        ("behaviors", name): behaviors[name] for name in behaviors if name in (had or [name])
    }
    sections[("default_settings",)] = config.data.get("default_settings")
    replaced = []
    for path, own in sections.items():
        if not (isinstance(own, dict) and own.get("init_path")):
            continue
        file = typed_path(str(own["init_path"]).replace("\\", "/"))
        is_bare = had and len(file.parts) == 1 and not (is_saved or file.exists())
        if not (is_bare or file.resolve().is_relative_to(origin.resolve())):
            logger.info("--initialize-from replaces the config's init_path, %s.", file)
            replaced.append(Override((*path, "init_path"), None))
    return replaced


class RecordedFile(NamedTuple):
    """A file that a run was launched with, and the run's copy of it."""

    source: Path
    copy: Path
    option: str  # --config, --curriculum or --sampler
    value: Path  # of that option: the file, or the folder that it was read with


def recorded_files(folder: Path) -> list[RecordedFile]:
    """List the files of all of a run's launches, oldest first."""
    files = []
    with contextlib.suppress(BrainyardError):  # resuming reports a damaged record
        for launch in Run(folder).record.launches:
            for index, (name, copy) in enumerate(launch.sources.items()):
                source, alone = Path(name), Path(copy).parent.name == "files"
                option = "--curriculum" if index else "--config"
                if index and alone and is_sampler_file(read_file(source, Diagnostics())):
                    option = "--sampler"
                value = source if alone else source.parent
                files.append(RecordedFile(source, folder / copy, option, value))
    return files


def warn_of_edits(folder: Path) -> None:
    """Say so if a run goes on with its own settings while the files that made them have changed."""
    latest = {file.source: file for file in recorded_files(folder)}
    latest.pop((folder / CONFIGURATION).absolute(), None)

    def content(file: Path) -> object:  # without comments, which `--annotate` changes
        return Secrets.read(folder).reveal(read_file(file, Diagnostics()))

    edited = [
        file
        for file in latest.values()
        if file.source.is_file() and file.copy.is_file()
        if content(file.source) != content(file.copy)
    ]
    options = {file.option: f"{file.option}={file.value}" for file in edited}
    for file in edited:
        logger.warning(
            "%s has been edited, but the run keeps its own settings.%s",
            file.source,
            suggestion("To apply the edits", *options.values()) * (file is edited[-1]),
        )
