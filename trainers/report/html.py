"""Rendering and writing the pages, which have no script and load nothing."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from trainers.console import wording
from trainers.console.stream import printable
from trainers.errors import OutputError
from trainers.runs.storage import write_atomically, writing_output

_SIGNATURE = b'<meta name="generator" content="Brainyard">'


def render(template: str, **values: object) -> str:
    """Fill in a template. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainers.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=wording.figure, short=wording.count, duration=wording.duration
    )
    return environment.get_template(template).render(values)


def check_output(path: Path) -> None:
    """Raise `OutputError` unless a page may be written here. Only an earlier page is replaced."""
    with writing_output(path):
        if path.exists() and not (
            path.is_file() and (not path.stat().st_size or _SIGNATURE in path.read_bytes())
        ):
            raise OutputError(f"{path} exists and is not a report. Choose another --output.")


def write_page(path: Path, page: str) -> None:
    """Write a page, in place of nothing but an earlier one."""
    check_output(path)
    with writing_output(path):
        write_atomically(path, page.encode())
