"""What to say of a key that is not valid where it stands."""

from collections.abc import Collection, Iterator
from typing import get_args

from trainers.settings.base import Section
from trainers.settings.behavior import Hyperparameters
from trainers.settings.built_in import TRAINERS
from trainers.settings.hints import nearest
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


def advice(key: str, valid: Collection[str]) -> str:
    """Say where a stray key belongs, what replaced it, or which key it resembles."""
    if key in SUCCESSORS:
        return f"it is an old key; today's is {SUCCESSORS[key]}"
    if key in _HOMES:
        return f"it belongs {_HOMES[key]}"
    return nearest(key, valid) if valid else "none is known here"


def _sections(annotation: object) -> Iterator[type[Section]]:
    """Yield the sections that a type is made of."""
    for part in get_args(annotation):
        yield from _sections(part)
    if annotation is Hyperparameters:
        yield from (trainer.settings for trainer in TRAINERS.values())
    elif isinstance(annotation, type) and issubclass(annotation, Section):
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
