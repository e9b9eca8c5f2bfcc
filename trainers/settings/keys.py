"""Keys that remember where they were written, through every conversion and merge."""

from collections.abc import Iterable
from typing import Any, Self

COMMAND_LINE = "command line"

Data = dict[str, Any]
"""Settings before they are checked. The keys that a user wrote are `Key`s."""


class Key(str):
    """A key of a mapping, with its file and line and its full path there."""

    source: str
    path: tuple[str, ...]

    def __new__(cls, name: str, source: str, path: tuple[str, ...] = ()) -> Self:
        """Make the key `name`, found at `path` in `source`."""
        key = super().__new__(cls, name)
        key.source, key.path = source, path
        return key


def mark_keys(value: object, source: str, path: tuple[str, ...] = ()) -> object:
    """Copy a value that is from no file, marking its keys as found in `source`."""
    if isinstance(value, dict):
        keys = {name: Key(str(name), source, (*path, str(name))) for name in value}
        return {key: mark_keys(value[name], source, key.path) for name, key in keys.items()}
    if isinstance(value, list | tuple):
        return [mark_keys(item, source, (*path, str(index))) for index, item in enumerate(value)]
    return value


def place(key: str) -> str:
    """Say where a key is, as in `ball.yaml:7: behaviors.Ball.max_steps`."""
    if not isinstance(key, Key):
        return key
    return f"{key.source}: {'.'.join(key.path)}" if key.path else key.source


def renamed(key: str, name: str) -> str:
    """Rename a key, while messages still point to what the user wrote."""
    return Key(name, key.source, key.path) if isinstance(key, Key) else name


def written(data: Data, name: str) -> str:
    """Return the mapping's own key of this name, which knows its place."""
    return next(key for key in data if key == name)


def trace(data: object, path: Iterable[str | int], start: str) -> str:
    """Find the deepest key on a path into `data` that the user wrote, or else `start`."""
    for step in path:
        if isinstance(data, dict) and step in data:
            key = written(data, str(step))
            start = key if isinstance(key, Key) else start
            data = data[step]
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            if isinstance(start, Key):
                start = Key(str(step), start.source, (*start.path, str(step)))
            data = data[step]
        else:
            break
    return start
