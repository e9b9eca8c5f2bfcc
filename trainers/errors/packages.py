"""Optional packages, which an extra of Brainyard installs."""

from importlib.util import find_spec

from trainers.errors import MissingPackageError


def require_package(package: str, extra: str) -> None:
    """Raise an error, with the command that installs it, if an optional package is missing."""
    if find_spec(package) is None:
        alone = "" if extra == "ray" else f"`pip install {package}`, or "  # Ray is pinned
        raise MissingPackageError(
            f"This needs {package}, which is not installed. "
            f'Run {alone}`pip install ".[{extra}]"` in a clone of Brainyard.'
        )
