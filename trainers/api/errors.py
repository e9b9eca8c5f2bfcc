"""Wording errors for a caller who typed no command."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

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
