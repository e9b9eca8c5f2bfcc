"""What a command line did."""

from typing import NamedTuple


class Outcome(NamedTuple):
    status: int
    out: str
    err: str
