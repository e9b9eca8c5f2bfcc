"""Paths as users type them."""

import os
from pathlib import Path


def typed_path(text: str | Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, leave `~typo` to fail as a missing file."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
