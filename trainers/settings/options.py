"""The setting that each command-line option sets.

Messages name options, as in "pass --force". A caller of the Python API typed no command, so for
that caller they are reworded to name the setting: "pass checkpoint_settings.force".
"""

import functools
import logging
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from trainers.errors import BrainyardError
from trainers.errors.advice import is_command_running
from trainers.settings.run import CheckpointSettings, EngineSettings, EnvSettings

P = ParamSpec("P")
T = TypeVar("T")

_SECTIONS = {
    "checkpoint_settings": CheckpointSettings.model_fields,
    "env_settings": EnvSettings.model_fields,
    "engine_settings": EngineSettings.model_fields,
}
SETTING_OF = {
    # As in `mlagents-learn`, an option sets the key of the same name.
    **{
        f"--{key.replace('_', '-')}": f"{section}.{key}"
        for section, keys in _SECTIONS.items()
        for key in keys
    },
    "--load": "checkpoint_settings.resume",
    "--deterministic": "behaviors.*.network_settings.deterministic",
    "--save-freq": "behaviors.*.checkpoint_interval",
    "--keep-checkpoints": "behaviors.*.keep_checkpoints",
    "--torch-device": "torch_settings.device",
    "--columns": "console_columns",
    "--debug": "debug",
}

_ARGUMENTS = "config", "curriculum", "sampler", "checkpoint", "package", "seconds", "episodes"
_IN_PYTHON = SETTING_OF | {
    "--env": "env_settings.env_path",
    "--model": "checkpoint_settings.models",
    "--set": "overrides",
    **{f"--{name}": name for name in _ARGUMENTS},
}


def with_api_messages(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function of the API, so that its errors name settings and not options."""

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except BrainyardError as error:
            error.args = (_for_caller(str(error)),)
            raise

    return wrapper


def reword_options(record: logging.LogRecord) -> bool:
    """Do the same for a log message, as a logger's filter."""
    record.msg, record.args = _for_caller(record.getMessage()), ()
    return True


def _for_caller(message: str) -> str:
    if is_command_running():
        return message
    return re.sub(r"(?<![\w'\"-])--[a-z-]+", lambda name: _IN_PYTHON.get(name[0], name[0]), message)
