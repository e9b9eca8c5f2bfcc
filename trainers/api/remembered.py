"""What a continued run keeps of its game, curriculum and files."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainers.errors import BrainyardError, SettingsError
from trainers.errors.advice import TARGET, suggestion
from trainers.runs.names import CONFIGURATION
from trainers.runs.record.masking import masked_copy
from trainers.runs.run import Run
from trainers.settings.diagnostics import Diagnostics
from trainers.settings.files import read_file
from trainers.settings.legacy import is_sampler_file
from trainers.settings.load import load_config
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings
from trainers.settings.secrets import Secrets

logger = logging.getLogger(__name__)


class RecordedFile(NamedTuple):
    """A file that a run was launched with, the run's copy, and the option that names it."""

    source: Path
    copy: Path
    option: str


def remembered_setup(
    run: Run,
    config: Path,
    given: RunSettings,
    overrides: Sequence[Override],
    *,
    keep_game: bool,
    keep_lessons: bool,
) -> list[Override]:
    """Return overrides that restore what `given`, read from `config`, does not replace."""
    try:
        stored = run.settings
    except SettingsError as error:  # naming a config is how such a run is recovered
        logger.warning("The run's own game and curriculum cannot be read: %s", error)
        return []
    before = _last_named_config(run)
    kept = list(_parameters(stored, before, given, keep_lessons=keep_lessons))
    if kept:
        logger.info("Parameters kept from the run: %s", ", ".join(each.path[1] for each in kept))
    had, game = stored.env_settings.env_path, given.env_settings.env_path
    if game is None and ("env_settings", "env_path") in dict(overrides):
        return kept  # the Editor was asked for
    if keep_game and (game is None or (had and Path(game).resolve() == Path(had).resolve())):
        return [*kept, *_game(stored, before, given)]
    if had and game is None:
        logger.warning(
            "This run was trained on %s. A config as the first word, with no --env, means the "
            "Editor, as in mlagents-learn.%s",
            had,
            suggestion("To go on with that game", f"--config={config}", without=[TARGET]),
        )
    return kept


def _last_named_config(run: Run) -> RunSettings:
    """Read the run's copy of the config that it was last given, without options or curriculum."""
    own = (run.path / CONFIGURATION).resolve()
    with contextlib.suppress(BrainyardError):
        for launch in reversed(run.record.launches):
            for source, copy in list(launch.sources.items())[:1]:
                if Path(source).resolve() != own:
                    return load_config(run.path / copy, quiet=True)
    return RunSettings()


def _parameters(
    stored: RunSettings, before: RunSettings, given: RunSettings, *, keep_lessons: bool
) -> Iterator[Override]:
    """Keep each parameter that the config has not changed. Leaving lessons out is no change."""
    for name, parameter in stored.environment_parameters.items():
        now = given.environment_parameters.get(name)
        keep = now == before.environment_parameters.get(name)
        if len(parameter.curriculum) > 1:
            keep = keep_lessons and (keep or now is None)
        if keep and parameter != now:
            yield Override(("environment_parameters", name), parameter.model_dump(mode="json"))


def _game(stored: RunSettings, before: RunSettings, given: RunSettings) -> Iterator[Override]:
    """Keep the game and its arguments, and the options that it was started with."""
    for name in ("env_settings", "engine_settings"):
        now = getattr(given, name)
        in_a_config = now.model_fields_set | getattr(before, name).model_fields_set
        for key, value in getattr(stored, name):
            if key in ("env_path", "env_args"):
                keep = getattr(now, key) is None
            else:
                keep = key not in in_a_config
            if keep:
                yield Override((name, key), value)


def recorded_files(folder: Path) -> list[RecordedFile]:
    """List the files of all of a run's launches, oldest first."""
    files = []
    with contextlib.suppress(BrainyardError):  # resuming reports a damaged record
        for launch in Run(folder).record.launches:
            for index, (source, copy) in enumerate(launch.sources.items()):
                option = _option_for(Path(source), Path(copy), is_first=index == 0)
                files.append(RecordedFile(Path(source), folder / copy, option))
    return files


def _option_for(source: Path, copy: Path, *, is_first: bool) -> str:
    """Return the option that names one of a launch's files, of which the config is the first."""
    if is_first:
        return f"--config={source}"
    if copy.parent.name != "files":  # it was copied with its folder
        return f"--curriculum={source.parent}"
    if is_sampler_file(read_file(source, Diagnostics())):
        return f"--sampler={source}"
    return f"--curriculum={source}"


def warn_of_edits(configuration: Path) -> None:
    """Say so if a run goes on with its own settings while the files that made them have changed."""
    files = recorded_files(configuration.parent)
    copies = {file.source: file.copy for file in files}
    options = {file.source: file.option for file in files}
    copies.pop(configuration.absolute(), None)
    edited = [
        source
        for source, copy in copies.items()
        if source.is_file()
        and copy.is_file()
        and _lines_without_comments(source, configuration.parent)
        != _lines_without_comments(copy, configuration.parent)
    ]
    latest = {options[source].partition("=")[0]: options[source] for source in edited}
    for source in edited:
        logger.warning(
            "%s has been edited, but the run keeps its own settings.%s",
            source,
            suggestion("To apply the edits", *latest.values()) * (source == edited[-1]),
        )


def _lines_without_comments(file: Path, run: Path) -> list[str]:
    """Read a file as a run copies it, and without its comment lines, which `--annotate` changes."""
    lines = masked_copy(file, Secrets.read(run)).decode("utf-8-sig", "replace").splitlines()
    return [line for line in lines if not line.lstrip().startswith("#")]
