"""Advice about a key or value that is not valid where it was written."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import get_args

from trainers.settings.base import Section
from trainers.settings.run import RunSettings

SUCCESSORS = {
    "trainer": "trainer_type",
    "use_recurrent": "network_settings.memory",
    "use_curiosity": "reward_signals.curiosity",
    "curiosity_strength": "reward_signals.curiosity.strength",
    "curiosity_enc_size": "reward_signals.curiosity.network_settings.hidden_units",
    "pretraining": "behavioral_cloning",
    "play_against_current_self_ratio": "self_play.play_against_latest_model_ratio",
}


def nearest(word: str, valid: Collection[str]) -> str:
    """Name the valid word that is most like this one, or all of them if none is close."""
    by_lower_case = {one.lower(): one for one in valid}
    if close := get_close_matches(word[:100].lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    return f"expected one of {', '.join(valid)}"


def advice(key: str, valid: Collection[str]) -> str:
    """Say where a stray key belongs, what replaced it, or which key it resembles."""
    if key in SUCCESSORS:
        return f"it is an old key; today's is {SUCCESSORS[key]}"
    if key in _HOMES:
        return f"it belongs {_HOMES[key]}"
    return nearest(key, valid)


def _sections(annotation: object) -> Iterator[type[Section]]:
    """Yield the sections that a type is made of."""
    for part in get_args(annotation):
        yield from _sections(part)
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation


def _homes(section: type[Section], path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield every key with the place that it is valid in."""
    for key in section.model_fields:
        yield key, f"under {'.'.join(path)}" if path else "at the top level"
    for key, field in section.model_fields.items():
        if key != "default_settings":
            named = ("NAME",) if key in ("behaviors", "environment_parameters") else ()
            for inner in _sections(field.annotation):
                yield from _homes(inner, (*path, key, *named))


# Where a key is valid in several places, the first is named.
_HOMES = dict(reversed(list(_homes(RunSettings, ()))))
