"""What differs between runs, and which of them differ only in seed."""

import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from trainers.runs.annotate import MARK
from trainers.runs.names import RECORD
from trainers.runs.reader import Run
from trainers.runs.record.run_json import SHORT_HASH, DamagedRecordError, Launch
from trainers.settings.dump import flatten
from trainers.settings.run import RunSettings
from trainers.settings.secrets import PLACEHOLDER, Secrets

SEED = "env_settings.seed"
RANDOM_SEED = -1  # with which mlagents-learn picks a seed, and records it nowhere
ENV_ARGS = "env_settings.env_args"
_UNCOMMITTED = "uncommitted changes"
# These say where and how a run was launched, and have no bearing on what it learns.
_IGNORED_KEYS = {
    *(f"checkpoint_settings.{key}" for key in ("run_id", "results_dir", "resume", "force")),
    "checkpoint_settings.comment",
    "checkpoint_settings.require_clean",
    "console_columns",
    "stats_writers",
    "checkpoint_settings.checkpoint_seconds",
    *(f"env_settings.{key}" for key in ("base_port", "editor_port", "ray_address", "timeout_wait")),
    "env_settings.max_lifetime_restarts",
    "env_settings.restarts_rate_limit_n",
    "env_settings.restarts_rate_limit_period_s",
    "debug",
}
_ANNOTATION = MARK.strip().encode()

# A value at a run's start, and after each resume that changed it. It is empty if unknown.
History = tuple[object, ...]


@dataclass(frozen=True)
class Group:
    """Runs that differ only in seed, by name."""

    name: str
    runs: Mapping[str, Run]


def compare_runs(runs: Sequence[Run]) -> dict[str, list[History]]:
    """Map each setting, commit, diff, build or shape that differs to its history in each run."""
    if not runs:
        return {}
    launches = [[(e, read_settings(run, e)) for e in run.record.launches] for run in runs]
    names = _sections(list(itertools.chain(*launches)))
    facts = [
        [_facts(run, launch, settings, names) for launch, settings in own]
        for run, own in zip(runs, launches, strict=True)
    ]
    keys = dict.fromkeys(key for own in facts for launch in own for key in launch)
    table = {
        key: [_history(launch.get(key) for launch in own) for own in facts]
        for key in keys
        if not {key, key.partition(".")[0]} & _IGNORED_KEYS
    }
    for key, noun in (ENV_ARGS, "set"), (_UNCOMMITTED, "diff"):
        table[key] = _numbered(table[key], noun)
    different = {key: row for key, row in table.items() if any(cell != row[0] for cell in row)}
    if len(runs) > 1 and (RANDOM_SEED,) in table[SEED]:
        different[SEED] = [() if cell == (RANDOM_SEED,) else cell for cell in table[SEED]]
    return different | _different_shapes(runs)


def _different_shapes(runs: Sequence[Run]) -> dict[str, list[History]]:
    """Compare the shapes that are known. A behavior may just not have appeared in some run."""
    shapes = [[run.shapes(launch) for launch in run.record.launches] for run in runs]
    table = {
        key: [_history(each[key] for each in own if key in each) for own in shapes]
        for key in sorted({key for own in shapes for each in own for key in each})
    }
    return {key: row for key, row in table.items() if len(set(row) - {()}) > 1}


def group_runs(runs: Iterable[Run]) -> list[Group]:
    """Gather the runs that differ only in seed, in the order given. Each folder counts once."""
    named = name_runs(runs)
    rows = [row for key, row in compare_runs(list(named.values())).items() if key != SEED]
    alike: dict[str, dict[str, Run]] = {}
    for index, (name, run) in enumerate(named.items()):
        alike.setdefault(repr([row[index] for row in rows]), {})[name] = run
    stems = [_stem(list(members)) for members in alike.values()]
    return [
        Group(stem if stem and stems.count(stem) == 1 else _first_and_count(list(members)), members)
        for stem, members in zip(stems, alike.values(), strict=True)
    ]


def name_runs(runs: Iterable[Run]) -> dict[str, Run]:
    """Name each distinct folder by its id, or by its path where two have the same id."""
    distinct = {run.path.resolve(): run for run in runs}.values()
    uses = Counter(run.id for run in distinct)
    return {run.id if uses[run.id] == 1 else run.path.as_posix(): run for run in distinct}


def format_history(history: History) -> str:
    """Format a value as a config would, with an arrow for each resume that changed it."""
    if not history:
        return "unknown"
    return " -> ".join(
        "none" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
        for value in history
    )


def read_settings(run: Run, launch: Launch) -> RunSettings:
    """Read what a launch trained with. Unlike `configuration.yaml`, users do not edit this."""
    try:
        return RunSettings.model_validate(Secrets.read(run.path).reveal(launch.settings))
    except ValidationError as error:
        raise DamagedRecordError(f"The settings in {run.path / RECORD} cannot be read") from error


def _history(values: Iterable[object]) -> History:
    return tuple(value for value, _ in itertools.groupby(values))


def _sections(launches: Sequence[tuple[Launch, RunSettings]]) -> list[str | None]:
    """List the behaviors that any config names, and None if some other needs `default_settings`."""
    named = dict.fromkeys(name for _, settings in launches for name in settings.behaviors)
    trained = {name for launch, _ in launches for name in launch.brains}
    return [*named] if named and trained <= named.keys() else [None, *named]


def _facts(
    run: Run, launch: Launch, settings: RunSettings, sections: Sequence[str | None]
) -> dict[str, object]:
    """List what a launch's result may depend on: the code, the build and each dotted setting.

    A behavior's settings are listed under its name, even if they came from `default_settings`.
    """
    own = {n: each for n in filter(None, sections) if (each := settings.section_or_fallback(n))}
    used = {"default_settings": settings.fallback if None in sections else None, "behaviors": own}
    commit, build = launch.git.commit, launch.game.build_sha256
    arguments = settings.env_settings.env_args or ()
    return {
        "trainer": "mlagents-learn" if "mlagents" in launch.versions else "Brainyard",
        "commit": commit and commit[:SHORT_HASH],
        _UNCOMMITTED: _uncommitted(run, launch),
        "build": build and build[:SHORT_HASH],
        **dict(flatten(settings.model_copy(update=used).model_dump(mode="json"))),
        ENV_ARGS: run.path if PLACEHOLDER.search(" ".join(arguments)) else arguments,
    }


def _numbered(row: Sequence[History], noun: str) -> list[History]:
    """Replace values from `run_secrets` with labels such as `set 1`, as not even a hash may show.

    A run that was shared without that folder has its path as the value, so it matches no other.
    """
    seen = list(dict.fromkeys(value for cell in row for value in cell if value))

    def label(value: object) -> str:
        return (
            f"{noun} {seen.index(value) + 1} (not {'kept' if isinstance(value, Path) else 'shown'})"
        )

    return [tuple(label(value) if value else None for value in cell) for cell in row]


def _uncommitted(run: Run, launch: Launch) -> bytes | Path | None:
    """Return a hash of a launch's diff. The note that `--annotate` rewrites is no change."""
    if not launch.git.dirty:
        return None
    if launch.git.diff is None or not (run.path / launch.git.diff).is_file():
        return run.path
    edits = [name.encode(errors="replace") for name in launch.git.left_out]
    for file in re.split(rb"(?m)^diff --git ", (run.path / launch.git.diff).read_bytes())[1:]:
        header, _, hunks = file.partition(b"\n@@")
        lines = [line for line in re.findall(rb"(?m)^[+-].*", hunks) if _ANNOTATION not in line]
        if not hunks:  # binary, renamed or of another mode
            edits.append(header)
        elif lines:
            edits += [header.partition(b"\n")[0], *lines]
    return hashlib.sha256(b"".join(edits)).digest() if edits else None


def _stem(names: Sequence[str]) -> str:
    """Return what names share before their seed: `wide` for `wide-seed1` and `wide-seed2`."""
    if len(names) == 1:
        return names[0]
    stems = {re.sub(r"([-_. ]+(s|seed))?[-_. ]*\d+$", "", name) for name in names}
    return stems.pop() if len(stems) == 1 else ""


def _first_and_count(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
