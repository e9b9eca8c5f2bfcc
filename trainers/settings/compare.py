"""What differs between two sets of settings."""

from collections.abc import Iterator

from trainers.settings.run import RunSettings


def differences(old: RunSettings, new: RunSettings) -> dict[str, tuple[object, object]]:
    """Map each dotted key that differs to its old and new values. An absent one is None."""
    before, after = (dict(flatten(one.model_dump(mode="json"))) for one in (old, new))
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: (was, now) for key, (was, now) in pairs.items() if was != now}


def flatten(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    """Yield the dotted keys and values of sections and lessons. Any other list is one value."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flatten(item, (*path, str(key)))
    else:
        yield ".".join(path), value
