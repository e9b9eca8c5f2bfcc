"""Writing `run_secrets/`, and keeping the game's arguments out of the files beside it."""

import contextlib
import json
import logging
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainers.errors.advice import HIDDEN
from trainers.runs.names import LOGS
from trainers.runs.storage import write_atomically, writing_output
from trainers.settings.run import RunSettings
from trainers.settings.secrets import SECRETS, SECRETS_FILE, Secrets

logger = logging.getLogger(__name__)

PRIVATE_LOGS = f"{SECRETS}/logs"


def private_folder(folder: Path) -> Path:
    """Make a run's or a sweep's `run_secrets`, which only its owner reads and git ignores."""
    private = folder / SECRETS
    private.mkdir(mode=0o700, exist_ok=True)
    if not (private / ".gitignore").exists():
        write_atomically(private / ".gitignore", b"*\n")
    return private


def store_secrets(folder: Path, secrets: Secrets) -> None:
    """Write the values behind a folder's placeholders, before any file that holds those."""
    if secrets.values != Secrets.read(folder).values:
        private_folder(folder)
        write_atomically(folder / SECRETS_FILE, json.dumps(secrets.values).encode())


def masked_settings(settings: RunSettings, secrets: Secrets) -> RunSettings:
    """Return the settings with placeholders in `env_args`."""
    words = settings.env_settings.env_args
    hidden = words and tuple(secrets.hide(words, inside=True))
    return settings.changed("env_settings", env_args=hidden)


def write_masked(path: Path, record: Any, secrets: Secrets) -> None:
    """Write a record as JSON, without the arguments in its settings, commands and failures."""
    masked = _in_text(secrets.hide(record), secrets)
    store_secrets(path.parent, secrets)
    write_atomically(path, json.dumps(masked, indent=2).encode() + b"\n")


@contextlib.contextmanager
def player_logs(run: Path, log_dir: Path, arguments: Sequence[str] | None) -> Iterator[Path]:
    """Yield the folder for the players' logs, which are in `log_dir` after the `with` block.

    A log may quote the game's arguments. So if there are any, it is written in `run_secrets` and
    moved once they are hidden. A killed launch's logs stay there until the next launch ends.
    """
    private = run / PRIVATE_LOGS
    if arguments:
        with writing_output(private):
            private_folder(run)
    try:
        yield private / log_dir.relative_to(run / LOGS) if arguments else log_dir
    finally:
        secrets = Secrets([*Secrets.read(run).values, *(arguments or ())])
        try:
            for log in sorted(private.rglob("*.log")):
                _move_masked(log, run / LOGS / log.relative_to(private), secrets)
        except OSError as error:
            logger.warning("The players' logs stay in %s: %s", private, error)
        else:
            shutil.rmtree(private, ignore_errors=True)


def _move_masked(log: Path, target: Path, secrets: Secrets) -> None:
    """Hide the arguments that a closed log quotes, and leave every other byte as it is."""
    text = secrets.hide_in(log.read_bytes().decode(errors="surrogateescape"))
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, text.encode(errors="surrogateescape"))
    log.unlink()


def _in_text(data: Any, secrets: Secrets) -> Any:
    if isinstance(data, list):
        return [_in_text(item, secrets) for item in data]
    if not isinstance(data, dict):
        return data
    masked = {key: _in_text(value, secrets) for key, value in data.items()}
    if isinstance(data.get("command"), list):
        masked["command"] = _masked_command(data["command"])
    if data.get("status") == "failed":
        masked |= {key: secrets.hide_in(data[key]) for key in ("reason", "error") if data.get(key)}
    return masked


def _masked_command(words: Sequence[str]) -> list[str]:
    """Hide what follows `--env-args`, however it is shortened, and any `--set` of `env_args`."""
    masked: list[str] = []
    for word in words:
        name, equals, _ = str(word).partition("=")
        if re.fullmatch(r"--env-[args]*", name) and not equals:
            return [*masked, word, HIDDEN]
        hides = equals and (name.startswith("--env-") or "env_args" in word)
        masked.append(f"{name}={HIDDEN}" if hides else word)
    return masked
