"""A sweep's folder: its record, copies of its files, its runs and its best config."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from trainers.errors import OutputError
from trainers.experiments.sweeps.record import (
    FILE_NAME,
    Setup,
    SweepRecord,
    Trial,
    read_record,
    write_record,
)
from trainers.experiments.sweeps.wording import word_values
from trainers.runs.console.stream import printable
from trainers.runs.durable import rename, write_atomically
from trainers.runs.masking import masked_copy, masked_yaml, store_secrets
from trainers.runs.names import unused_id_option
from trainers.runs.run import list_runs
from trainers.settings.secrets import Secrets

logger = logging.getLogger(__name__)

BEST = "best.yaml"
LOGS = "logs"
_SOURCES = "sources"
_ANOTHER = "To use another folder"


class SweepFolder:
    """The folder of one sweep, in the results folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._private = path.parent / ".brainyard"  # where runs keep their locks too

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other sweeps and trainers away for the length of a `with` block."""
        lock = FileLock(self._private / f"{self.path.name}.lock")
        try:
            self._private.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            busy = f"Another sweep is using {self.path}. Stop it, or choose another --run-id."
            raise OutputError(busy).suggest(_ANOTHER, unused_id_option(self.path)) from None
        except OSError as error:
            raise OutputError(f"Cannot use {self.path} for the sweep: {error}") from error
        try:
            yield
        finally:
            lock.release()

    def read(self) -> SweepRecord:
        """Read the record of a sweep that is to be resumed."""
        if (self.path / FILE_NAME).exists():
            return read_record(self.path)
        others = sorted(file.parent.name for file in self.path.parent.glob(f"*/{FILE_NAME}"))
        beside = f" Sweeps beside it, for --run-id: {', '.join(others)}" * bool(others)
        raise OutputError(f"Cannot resume: there is no sweep in {self.path}.{beside}")

    def create(self, setup: Setup, *, force: bool) -> SweepRecord:
        """Start a sweep on copies of its files, so that editing the originals changes nothing."""
        draft = self._private / f"{self.path.name}.new"
        try:
            shutil.rmtree(draft, ignore_errors=True)
            record = SweepRecord(setup=_with_copies(setup, draft))
            write_record(draft, record)
            self._make_way(force)
            rename(draft, self.path)
        except OSError as error:
            raise OutputError(f"Cannot use {self.path} for the sweep: {error}") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return record

    def save(self, record: SweepRecord) -> None:
        """Bring the record up to date. The runs matter more, so a failure is only a warning."""
        try:
            write_record(self.path, record)
        except OSError as error:
            logger.warning("Could not update %s: %s", self.path / FILE_NAME, error)

    def write_best(self, setup: Setup, winner: Trial) -> Path:
        """Write the winner's settings as a config that trains a run of its own."""
        run_id = {"checkpoint_settings.run_id": f"{self.path.name}-best"}
        settings = setup.recipe.settings(self.path, winner.values | run_id)
        heading = printable(f"# The best of its sweep, {winner.name}: {word_values(winner.values)}")
        path = self.path / BEST
        secrets = Secrets.read(self.path)
        config = masked_yaml(settings, secrets)
        try:
            store_secrets(self.path, secrets)
            write_atomically(path, f"{heading}\n{config}".encode())
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}") from error
        return path

    def _make_way(self, force: bool) -> None:
        if not self.path.exists():
            return
        if not (self.path / FILE_NAME).exists():
            if self.path.is_file() or any(self.path.iterdir()):
                raise OutputError(
                    f"{self.path} exists and is no sweep. Choose another --run-id."
                ).suggest(_ANOTHER, unused_id_option(self.path))
            self.path.rmdir()
        elif force or not (list_runs(self.path) or read_record(self.path).trials):
            stamp = f"{datetime.now():%Y%m%d-%H%M%S-%f}"
            aside = self.path.with_name(f"{self.path.name}.replaced-{stamp}")
            rename(self.path, aside)
            logger.info("Moved the earlier sweep to %s", aside)
        else:
            taken = OutputError(
                f"{self.path} already holds a sweep. Continue it with --resume, choose another "
                "--run-id, or pass --force to move it aside and start again."
            )
            taken.suggest("To continue it", "--resume")
            taken.suggest(_ANOTHER, unused_id_option(self.path))
            raise taken.suggest("To move it aside", "--force")


def _with_copies(setup: Setup, folder: Path) -> Setup:
    def copy(role: str, source: Path) -> str:
        relative = Path(_SOURCES, role, source.resolve().name if source.is_dir() else source.name)
        target = folder / relative
        if source.is_dir():  # of curricula
            target.mkdir(parents=True)
            for file in source.glob("*.[jJ][sS][oO][nN]"):
                shutil.copyfile(file, target / file.name)
        else:
            target.parent.mkdir(parents=True)
            shutil.copyfile(source, target)
        return relative.as_posix()

    plan, recipe = setup.plan, setup.recipe
    copies = {role: copy(role, source) for role, source in recipe.sources(Path()).items()}
    secrets = Secrets()
    (folder / copies["config"]).write_bytes(masked_copy(Path(recipe.config), secrets))
    store_secrets(folder, secrets)
    if plan.rival:
        plan = plan.model_copy(update={"rival": copy("rival", Path(plan.rival))})
    return setup.model_copy(update={"plan": plan, "recipe": recipe.model_copy(update=copies)})
