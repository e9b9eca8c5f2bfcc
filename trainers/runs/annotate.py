"""A short comment block in a config file, about the latest run that used it."""

import codecs
import os
import re
from pathlib import Path

from trainers.errors import OutputError
from trainers.runs.reader import Run
from trainers.runs.record.run_json import SHORT_HASH
from trainers.runs.storage import write_atomically
from trainers.settings.diagnostics import one_line

MARK = "# [brainyard] "
_BLOCK = re.compile(rf"(?:^{re.escape(MARK)}[^\r\n]*(?:\r\n?|\n|\Z))+", re.MULTILINE)
_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}


def annotate_config(config: Path, run: Run) -> None:
    """Put the run's date, commit and results at the top of a file, in place of the last such.

    Every other byte stays as it is, and a link to the file stays a link.
    """
    summary = _summary(run)
    try:
        content = config.read_bytes()
        if not os.access(config, os.W_OK):
            raise OutputError(f"Cannot annotate {config}: it is read-only")
        mark = next(mark for mark in _ENCODINGS if content.startswith(mark))
        text = content.removeprefix(mark).decode(_ENCODINGS[mark])
        newline = found[0] if (found := re.search(r"\r\n|\n", text)) else "\n"
        # A line break in a name or remark would end the comment, and could make a setting.
        block = "".join(f"{MARK}{one_line(line)}{newline}" for line in summary)
        annotated = block + _BLOCK.sub("", text, count=1)
        write_atomically(config.resolve(), mark + annotated.encode(_ENCODINGS[mark]))
    except (OSError, UnicodeError) as error:
        raise OutputError(f"Cannot annotate {config}: {error}") from error


def _summary(run: Run) -> list[str]:
    record = run.record
    git = record.latest.git
    commit = f"commit {git.commit[:SHORT_HASH]}" if git.commit else "no commit"
    lines = [
        f"Latest run: {run.id}, {run.status} {record.latest.updated:%Y-%m-%d %H:%M} UTC, "
        f"{commit}{' with changes' if git.dirty else ''}"
    ]
    if record.comment:
        lines.append(f"Comment: {record.comment}")
    for behavior, saved in run.brains.items():
        reward = "no reward yet" if saved.reward is None else f"mean reward {saved.reward:.3f}"
        lines.append(f"{behavior}: {reward} at step {saved.step:,}")
    return lines
