"""What differs between two sets of settings."""

from collections.abc import Iterator

from trainers.settings.run import RunSettings


def differences(old: RunSettings, new: RunSettings) -> dict[str, tuple[object, object]]:
    """Map each dotted key that differs to its old and new values. An absent one is None."""
    before, after = (dict(_leaves(one.model_dump(mode="json"), ())) for one in (old, new))
    return {
        ".".join(path): (before.get(path), after.get(path))
        for path in before | after
        if before.get(path) != after.get(path)
    }


def _leaves(value: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    """Flatten sections and lists of lessons. Any other list is one value."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)))
    else:
        yield path, value
