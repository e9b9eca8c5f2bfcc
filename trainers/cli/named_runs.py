"""The runs that a command's words name."""

import contextlib
import fnmatch
from collections.abc import Iterator
from pathlib import Path

from trainers.cli.arguments import Arguments, UsageError
from trainers.errors import ModelError
from trainers.report.listing import run_folders
from trainers.runs import names
from trainers.runs.run import load_run, missing_run
from trainers.settings.paths import typed_path
from trainers.settings.run import CheckpointSettings


def results_folder(arguments: Arguments) -> Path:
    """Return the folder in which run ids are looked up."""
    return typed_path(arguments.get("--results-dir", CheckpointSettings().results_dir))


def named_folders(arguments: Arguments) -> list[Path]:
    """Find the folders that the `<run>` words name, each one once."""
    words, results = arguments.get("<run>", ()), results_folder(arguments)
    with _plain_errors():
        folders = [folder for word in words for folder in _folders(word, results)]
    return list({folder.resolve(): folder for folder in folders}.values())


def named_run(word: str, results: Path) -> Path:
    """Find the one run that a word names. Raises `ModelError` if it names none."""
    with _plain_errors():
        if names.is_readable(typed_path(word)):
            return load_run(word).path
        first, *others = _folders(word, results)
    if others:
        ids = ", ".join(folder.name for folder in (first, *others))
        raise UsageError(f"{word!r} names several runs: {ids}. Name one of them.")
    return load_run(first).path


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot open {error.filename}: {error.strerror}") from error


def _folders(word: str, results: Path) -> list[Path]:
    path = typed_path(word)
    bare = path.name == word
    for by_id in (results / names.file_name(word), *[results / word] * (bare and word != "..")):
        if word and by_id.is_dir():
            return ([] if names.is_readable(by_id) else run_folders(by_id)) or [by_id]  # or a sweep
    if word and path.is_dir():
        inside = [] if names.is_readable(path) else run_folders(path)
        return inside or [path.resolve() if path.name in ("", "..") else path]
    if word and names.is_readable(results / path):  # such as a sweep's trial
        return [results / path]
    parent = results if bare else path.parent
    if found := [each for each in run_folders(parent) if fnmatch.fnmatchcase(each.name, path.name)]:
        return found
    if path.is_file():  # such as a note among the runs, which the shell's `results/*` takes in
        return [path]
    raise ModelError(missing_run(parent / path.name))
