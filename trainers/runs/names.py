"""The names in a run folder, and how a user's text safely becomes one."""

import hashlib
import itertools
import re
import unicodedata
from pathlib import Path

from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings
from trainers.settings.secrets import SECRETS

RECORD = "run.json"
METRICS = "metrics.jsonl"
CONFIGURATION = "configuration.yaml"
CHECKPOINTS = "run_checkpoints"
MODELS = "run_models"  # checkpoints that hold one behavior each, with only its policy
LOGS = "run_logs"
SOURCES = "run_sources"

_OURS = {RECORD, CONFIGURATION, CHECKPOINTS, MODELS, LOGS, SOURCES, SECRETS, METRICS}
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?")
_MAX_BYTES = 180  # file systems allow 255, and we add steps, dates and suffixes


def file_name(name: str) -> str:
    """Return a behavior name or run id as one path component that is valid on every system.

    An ordinary name is returned as it is. Any other keeps its letters and digits and gains a
    hash, so that `a/b` and `a:b` stay apart.
    """
    return name if _is_portable(name) else _escaped(name)


def run_path(settings: RunSettings) -> Path:
    """Return the folder of the run that the settings name."""
    where = settings.checkpoint_settings
    return typed_path(where.results_dir) / file_name(where.run_id)


def unused_id_option(taken: Path) -> str:
    """Return the `--run-id` option of a free folder beside one that is taken."""
    names = (f"{taken.name}-{number}" for number in itertools.count(2))
    return f"--run-id={next(name for name in names if not taken.with_name(name).exists())}"


def is_run(path: Path) -> bool:
    """Return whether a folder holds a run of ours, which `mlagents-learn` has not trained over."""
    ours = (path / CHECKPOINTS).is_dir() or (path / RECORD).is_file()
    return ours and not any(path.glob("*/checkpoint.pt"))


def is_ml_agents_run(path: Path) -> bool:
    """Return whether a folder holds what `mlagents-learn` leaves."""
    if is_run(path):
        return False
    trained = any(path.glob("*.onnx")) or any(path.glob("*/events.out.tfevents.*"))
    return any(path.glob("*/*.pt")) or (trained and (path / CONFIGURATION).is_file())


def is_readable(path: Path) -> bool:
    """Return whether a folder holds a run to play or report on, ours or `mlagents-learn`'s."""
    return is_run(path) or is_ml_agents_run(path)


def behavior_folder(run: Path, behavior: str) -> Path:
    """Return a behavior's folder in a run. Creating the folder claims the name.

    Windows and macOS ignore case, so `walker` gains a hash once `Walker` has a folder.
    """
    name = file_name(behavior)
    taken = {unicodedata.normalize("NFC", entry.name) for entry in run.glob("*")}
    if name not in taken and name.casefold() in {other.casefold() for other in taken}:
        return run / _escaped(behavior)
    return run / name


def _is_portable(name: str) -> bool:
    folded = name.casefold()
    return (
        name.isprintable()
        and 0 < len(name.encode()) <= _MAX_BYTES
        and name == name.strip(". ")
        and unicodedata.is_normalized("NFC", name)
        and not re.search(r'[<>:"/\\|?*]', name)
        and not _WINDOWS_DEVICE.fullmatch(folded)
        and not folded.endswith(".onnx")
        and folded not in _OURS
    )


def _escaped(name: str) -> str:
    readable = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", name)).strip("_")[:40]
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{readable or 'unnamed'}-{digest}"
