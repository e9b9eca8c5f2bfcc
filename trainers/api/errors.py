"""Wording errors and warnings for a caller who typed no command."""

import functools
import logging
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from trainers.errors import BrainyardError
from trainers.errors.advice import is_command_running
from trainers.settings.options import in_python_terms

P = ParamSpec("P")
T = TypeVar("T")


def with_api_messages(function: Callable[P, T]) -> Callable[P, T]:
    """Have a function's errors name settings and arguments, and not the command line's options."""

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except BrainyardError as error:
            if not is_command_running():
                error.args = (in_python_terms(str(error)),)
            raise

    return wrapper


def _worded_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
    """Word our log messages in the same way. A logger's filter would miss its children's."""
    record = _plain_record(*arguments, **keywords)
    ours = str(record.name).startswith("trainers.")
    if ours and not is_command_running() and "--" in (message := record.getMessage()):
        record.msg, record.args = in_python_terms(message), ()
    return record


_plain_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_worded_record)
