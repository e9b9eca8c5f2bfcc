"""Every older form of curriculum and sampler, rewritten as `environment_parameters`."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from trainers.settings.base import Section
from trainers.settings.diagnostics import Diagnostics, found
from trainers.settings.files import read_file
from trainers.settings.keys import Data, Key, renamed, written
from trainers.settings.parameters import EVERY_BEHAVIOR, CompletionCriteria

Parameters = Iterator[tuple[str, object]]
"""Parameter names with their entries, in today's form but not yet checked."""


class _Table(Section):
    """An old curriculum: N thresholds, N + 1 values for each parameter, and one kind of gate."""

    lenient = True

    thresholds: tuple[float, ...]
    parameters: dict[str, tuple[float, ...]]
    # These are passed on to each gate, and checked there.
    measure: object
    min_lesson_length: object = None
    signal_smoothing: object = None
    require_reset: object = None
    statistic: object = None
    confidence: object = None


_GATE_KEYS = _Table.model_fields.keys() & CompletionCriteria.model_fields.keys()


def is_curriculum(data: Data) -> bool:
    """Return whether this is a curriculum file, and not a trainer config."""
    return any(isinstance(part, dict) and "thresholds" in part for part in (data, *data.values()))


def is_sampler_file(data: Data) -> bool:
    """Return whether this is a sampler file, and not a trainer config."""
    return any(isinstance(part, dict) and "sampler-type" in part for part in data.values())


def read_curriculum(path: Path, behaviors: Collection[str], diagnostics: Diagnostics) -> Parameters:
    """Read a folder of `<Behavior>.json`, one JSON file, or a YAML file keyed by behavior."""
    if os.path.isdir(path):  # noqa: PTH112 (`Path` raises for a name that cannot be looked up)
        files = sorted(path.glob("[!.]*.[jJ][sS][oO][nN]"))
        if not files:
            diagnostics.error(str(path), "this folder holds no <Behavior>.json curriculum")
    else:
        files = [path]
    for file in files:
        known = len(diagnostics.errors)
        data = read_file(file, diagnostics)
        if len(diagnostics.errors) > known:
            continue
        if file != path:
            yield from _lessons(Key(file.stem, str(file)), data, diagnostics)
        elif not data:
            diagnostics.error(str(file), "the curriculum is empty")
        elif data.keys() == {"environment_parameters"}:
            yield from diagnostics.section(str(file), data["environment_parameters"]).items()
        elif data.keys() & _Table.model_fields:
            yield from _lessons(_owner(file, behaviors, diagnostics), data, diagnostics)
        else:
            yield from convert_curricula(data, diagnostics)


def convert_curricula(data: Data, diagnostics: Diagnostics) -> Parameters:
    """Convert curricula that are keyed by behavior."""
    for behavior, table in data.items():
        if table is not None:
            yield from _lessons(behavior, diagnostics.section(behavior, table), diagnostics)


def convert_samplers(data: Data, diagnostics: Diagnostics) -> Parameters:
    """Convert a sampler file, or the `parameter_randomization` section of release 0.17."""
    for name, entry in data.items():
        if name == "resampling-interval":
            diagnostics.warn(
                name, f"ignored, {found(entry)}; the game draws a new value on every read"
            )
        elif isinstance(entry, dict) and "sampler-type" in entry:
            key = written(entry, "sampler-type")
            kind = entry.pop(key)
            kind = "multirangeuniform" if kind == "multirange_uniform" else kind
            yield name, {renamed(key, "sampler_type"): kind, "sampler_parameters": entry}
        else:
            yield name, entry


def _owner(file: Path, behaviors: Collection[str], diagnostics: Diagnostics) -> Key:
    """Choose whose results count for a single table, which names no behavior."""
    if file.stem in behaviors:
        return Key(file.stem, str(file))
    owner = next(iter(behaviors)) if len(behaviors) == 1 else EVERY_BEHAVIOR
    whose = "all behaviors together" if owner == EVERY_BEHAVIOR else repr(owner)
    diagnostics.warn(
        str(file),
        f"names no behavior, so it follows {whose}, and min_lesson_length counts their episodes",
    )
    return Key(owner, str(file))


def _lessons(behavior: str, data: Data, diagnostics: Diagnostics) -> Parameters:
    """Convert one table to lessons for each parameter, all with the same completion criteria."""
    criteria: Data = {renamed(behavior, "behavior"): str(behavior)}
    criteria |= {key: value for key, value in data.items() if key in _GATE_KEYS}
    table = diagnostics.build(_Table, behavior, data)
    if table is None:
        return
    threshold = renamed(written(data, "thresholds"), "threshold")
    gates = [criteria | {threshold: value} for value in table.thresholds]
    for name in data["parameters"]:
        values = table.parameters[name]
        if len(values) != len(gates) + 1:
            diagnostics.error(
                name,
                f"{len(gates)} thresholds need {len(gates) + 1} values, found {len(values)}",
            )
            continue
        lessons = [
            {"name": f"Lesson{number}", "value": value, "completion_criteria": gate}
            for number, (value, gate) in enumerate(zip(values, [*gates, None], strict=True))
        ]
        yield name, {"curriculum": lessons}
