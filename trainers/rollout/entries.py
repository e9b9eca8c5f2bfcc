"""What decisions and endings have in common: a row for each agent."""

from collections.abc import Sequence
from typing import Any, TypeVar

from trainers.envs.base import Decisions, Endings

Entries = TypeVar("Entries", Decisions, Endings)


def select(entries: Entries, rows: Sequence[int]) -> Entries:
    """Keep some agents' rows."""
    columns: list[Any] = [None if column is None else column[rows] for column in entries[2:]]
    return type(entries)(
        [entries.ids[row] for row in rows],
        [values[rows] for values in entries.observations],
        *columns,
    )
