"""Suggestions for a misspelled key or value."""

from collections.abc import Collection
from difflib import get_close_matches


def nearest(word: str, valid: Collection[str]) -> str:
    """Name the valid word that is most like this one, or all of them if none is close."""
    by_lower_case = {one.lower(): one for one in valid}
    if close := get_close_matches(word[:100].lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    return f"expected one of {', '.join(valid)}"
