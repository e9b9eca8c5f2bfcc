"""The commands that show stored runs: as text, as a report, or in TensorBoard."""

import contextlib
import json
import logging
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from types import ModuleType

from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.named_runs import named_folders, results_folder
from trainers.console.stream import SafeStream, printable
from trainers.console.wording import columns, figure
from trainers.errors import OutputError
from trainers.errors.advice import command_line
from trainers.report.comparison import compare_runs, format_history, name_runs
from trainers.report.html import write_page
from trainers.report.listing import Overview, Source, overview, run_folders, trace_model
from trainers.report.page import render_report
from trainers.runs import names
from trainers.runs.record.run_json import SHORT_HASH
from trainers.runs.run import load_run
from trainers.settings.paths import typed_path
from trainers.sweeps.record import FILE_NAME as SWEEP_RECORD

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_NO_TENSORFLOW = "tensorboard.compat.notf"

Answer = tuple[object, str]  # as JSON, and as text


def runs(arguments: Arguments) -> None:
    """Print the list, the comparison or the trace."""
    words, results = arguments.get("<run>", ()), results_folder(arguments)
    models = [word for word in words if word.lower().endswith(".onnx")]
    if models and len(words) > 1:
        raise UsageError("A model is traced on its own: name one .onnx file and nothing else.")
    if models:
        data, text = _trace(typed_path(models[0]), results)
    elif len(words) > 1:
        folders = _without_files(named_folders(arguments))
        data, text = _comparison(folders) if len(folders) > 1 else _listing(folders, results)
    else:
        data, text = _listing(named_folders(arguments) or run_folders(results), results)
        if not words and (sweeps := sorted(results.glob(f"*/{SWEEP_RECORD}"))):
            ids = printable(", ".join(path.parent.name for path in sweeps))
            text = f"{text if data else ''}Name a sweep to list its runs: {ids}\n"
    if arguments["--json"]:
        text = json.dumps(data, indent=2, default=datetime.isoformat) + "\n"
    SafeStream(sys.stdout).write(text)


def _without_files(paths: Sequence[Path]) -> list[Path]:
    """Leave out the reports and databases that a shell's `results/*` takes in."""
    for file in filter(Path.is_file, paths):
        logger.warning("Left out: %s is a file, and not a run.", file)
    return [path for path in paths if not path.is_file()]


def _listing(folders: Sequence[Path], results: Path) -> Answer:
    listed = sorted(map(overview, folders), key=lambda x: x.started.timestamp() if x.started else 0)
    for each in listed:
        if each.status == "unreadable":
            logger.warning("%s", each.problem)
    data = [each.model_dump() for each in listed]
    if not listed:
        return data, f"There are no runs in {printable(results)}.\n"
    headings = ("Run", "Status", "Started", "Commit", "Behavior", "Steps", "Reward", "Comment")
    return data, columns([headings, *(row for each in listed for row in _rows(each))], right=(5, 6))


def _rows(run: Overview) -> list[tuple[str, ...]]:
    started = f"{run.started.astimezone():%Y-%m-%d %H:%M}" if run.started else "-"
    commit = run.commit[:SHORT_HASH] + "+" * bool(run.dirty) if run.commit else "-"
    first, *others = [
        (behavior, f"{each.steps:,}", "-" if each.reward is None else figure(each.reward))
        for behavior, each in run.brains.items()
    ] or [("-", "-", "-")]
    return [
        (run.id, run.status, started, commit, *first, run.comment or ""),
        *(("", "", "", "", *each, "") for each in others),
    ]


def _comparison(folders: Sequence[Path]) -> Answer:
    named = name_runs(map(load_run, folders))
    table = compare_runs(list(named.values()))
    data = {key: dict(zip(named, row, strict=True)) for key, row in table.items()}
    if not table:
        if all(run.record.latest.git.commit for run in named.values()):
            return data, "These runs have the same settings and commit.\n"
        return data, "These runs have the same settings. Their commits are unknown.\n"
    rows = [(key, *map(format_history, row)) for key, row in table.items()]
    return data, columns([("", *named), *rows])


def _trace(model: Path, results: Path) -> Answer:
    trace = trace_model(model, results)
    sources = [_source_facts(source) for source in trace.sources]
    data = {**vars(trace), "sources": sources}
    rows = [("Model", f"{trace.behavior} at step {trace.step:,} of {trace.run_id}")]
    if not sources:
        rows.append(("Commit", _format_commit(trace.commit, trace.dirty)))
        rows.append(("Run", f"not found in {results}; --results-dir names another folder"))
    for source, facts in zip(trace.sources, sources, strict=True):
        launch = source.launch
        match = "keeps this very file" if source.exact else "fits by id, commit and step"
        rows += [("", "")] * (len(sources) > 1)
        rows += [
            ("Run", f"{facts['path']}, launch {source.number} ({match})"),
            ("Started", f"{launch.started.astimezone():%Y-%m-%d %H:%M}"),
            *([("Comment", launch.comment)] if launch.comment else []),
            ("Commit", _format_commit(launch.git.commit, bool(launch.git.dirty))),
            *([("Diff", str(facts["diff"]))] if facts["diff"] else []),
            *([("Note", launch.git.note)] if launch.git.note else []),
            ("Repeat", command_line([str(facts["settings"]), f"--run-id={source.run.id}-again"])),
        ]
    return data, columns(rows)


def _source_facts(source: Source) -> dict[str, object]:
    path, git = source.run.path, source.launch.git
    return {
        "path": str(path),
        "launch": source.number,
        "exact": source.exact,
        "commit": git.commit,
        "diff": git.diff and str(path / git.diff),
        "settings": str(path / names.SOURCES / str(source.number) / names.CONFIGURATION),
    }


def _format_commit(commit: str | None, dirty: bool) -> str:
    return (commit or "none") + " with uncommitted changes" * dirty


def report(arguments: Arguments) -> None:
    """Report on the named runs."""
    if not arguments["<run>"]:
        raise UsageError("Name the runs to report on, or their results folder for all of them.")
    write_report(named_folders(arguments), arguments.get("--output", Path("report.html")))


def write_report(folders: Sequence[Path], output: Path) -> None:
    """Write the page on these runs, and print its path."""
    page, problems = render_report(folders)
    for problem in problems:
        logger.warning("Left out: %s.", problem)
    write_page(output, page)
    SafeStream(sys.stdout).write(f"{printable(output)}\n")


def board(arguments: Arguments) -> None:
    """Serve TensorBoard, to this machine only, until Ctrl-C."""
    arguments.check_range("--port", 0, 65535)
    folders, results = named_folders(arguments), results_folder(arguments)
    if not folders and not results.is_dir():
        raise OutputError(f"There is no folder {results}. --results-dir names another.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = _linked(folders) if folders else contextlib.nullcontext(results.resolve())
    with chosen as logdir, contextlib.suppress(KeyboardInterrupt):
        stdout = SafeStream(sys.stdout)
        stdout.write(f"TensorBoard is at {_serve(logdir, arguments['--port'])} until Ctrl-C.\n")
        stdout.flush()
        while True:
            time.sleep(1)


@contextlib.contextmanager
def _linked(folders: Sequence[Path]) -> Iterator[Path]:
    """Gather runs in a temporary folder of links.

    TensorBoard's own list of folders splits names at commas and colons, and loads slowly.
    """
    with tempfile.TemporaryDirectory(prefix="brainyard-board-") as scratch:
        for folder in folders:
            link, copies = Path(scratch, folder.name), 1
            while link.exists():
                copies += 1
                link = Path(scratch, f"{folder.name} ({copies})")
            if sys.platform == "win32":  # where a symbolic link needs an administrator
                import _winapi

                _winapi.CreateJunction(str(folder.resolve()), str(link))
            else:
                link.symlink_to(folder.resolve())
        yield Path(scratch)


def _serve(logdir: Path, port: int | None) -> str:
    """Start TensorBoard on a thread, and return its address."""
    # TensorBoard imports TensorFlow, which it does not need, unless this module exists.
    sys.modules.setdefault(_NO_TENSORFLOW, ModuleType(_NO_TENSORFLOW))
    from tensorboard import program

    server = program.TensorBoard()
    server.configure(
        logdir=str(logdir), host=LOOPBACK, port=port, extra_data_server_flags=f"--host={LOOPBACK}"
    )
    try:
        return str(server.launch())
    except program.TensorBoardServerException as error:
        raise OutputError(f"{error.msg}. --port names another.") from error
