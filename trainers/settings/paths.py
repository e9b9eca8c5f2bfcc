"""Paths as users type them, and those of the configs that come with Brainyard."""

import os
from pathlib import Path


def typed_path(text: str | Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, leave `~typo` to fail as a missing file."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


PACKAGE = Path(__file__).resolve().parents[1]


def shipped_path(relative: str) -> Path:
    """Locate a file such as `config/balance.yaml`, in a wheel or in a checkout."""
    in_wheel = PACKAGE / "shipped"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parent) / relative


def is_shipped(path: Path) -> bool:
    """Return whether a file is one of the shipped configs or curricula, and not the user's."""
    return any(path.resolve().is_relative_to(shipped_path(x)) for x in ("config", "curricula"))
