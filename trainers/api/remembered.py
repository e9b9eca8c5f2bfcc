"""What a run keeps of its game and curriculum when it is continued with a named config."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainers.errors import BrainyardError, SettingsError
from trainers.errors.advice import TARGET, suggestion
from trainers.runs.names import CONFIGURATION
from trainers.runs.run import Run
from trainers.settings.load import load_settings
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings

logger = logging.getLogger(__name__)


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
                    return load_settings(run.path / copy, quiet=True)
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
