"""The configs and curricula that come with Brainyard."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def shipped_path(relative: str) -> Path:
    """Locate a file such as `config/balance.yaml`, in a wheel or in a checkout."""
    in_wheel = PACKAGE / "shipped"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parent) / relative
