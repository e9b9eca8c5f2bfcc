"""A sweep's folder: its record, copies of its files, its runs and its best config."""

import logging
import shutil
from pathlib import Path

from trainers.console.stream import printable
from trainers.errors import OutputError
from trainers.runs.record.masking import masked_settings, private_folder, store_secrets
from trainers.runs.run import list_runs
from trainers.runs.storage import (
    already_taken,
    move_aside,
    private_path,
    rename,
    suggest_another_id,
    write_atomically,
    writing_output,
)
from trainers.settings.dump import dump_settings
from trainers.settings.secrets import SECRETS, Secrets
from trainers.sweeps.formatting import format_values
from trainers.sweeps.record import (
    FILE_NAME,
    Setup,
    SweepRecord,
    Trial,
    read_record,
    write_record,
)

logger = logging.getLogger(__name__)

BEST = "best.yaml"
LOGS = "logs"
_SOURCES = f"{SECRETS}/sources"  # copies of the user's files, which may hold anything


class SweepFolder:
    """The folder of one sweep, in the results folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> SweepRecord:
        """Read the record of a sweep that is to be resumed."""
        if (self.path / FILE_NAME).exists():
            return read_record(self.path)
        others = sorted(file.parent.name for file in self.path.parent.glob(f"*/{FILE_NAME}"))
        beside = f" Sweeps beside it, for --run-id: {', '.join(others)}" * bool(others)
        raise OutputError(f"Cannot resume: there is no sweep in {self.path}.{beside}")

    def create(self, setup: Setup, *, force: bool) -> SweepRecord:
        """Start a sweep on copies of its files, so that editing the originals changes nothing."""
        draft = private_path(self.path, "new")
        try:
            shutil.rmtree(draft, ignore_errors=True)
            record = SweepRecord(setup=_with_copies(setup, draft))
            write_record(draft, record)
            self._move_existing(force)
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

    def write_best(self, setup: Setup, best: Trial) -> Path:
        """Write the best trial's settings as a config that trains a run of its own."""
        run_id = {"checkpoint_settings.run_id": f"{self.path.name}-best"}
        settings = setup.base_config.settings(self.path, best.values | run_id)
        heading = printable(f"# The best of its sweep, {best.name}: {format_values(best.values)}")
        path = self.path / BEST
        secrets = Secrets.read(self.path)
        config = dump_settings(masked_settings(settings, secrets))
        with writing_output(path):
            store_secrets(self.path, secrets)
            write_atomically(path, f"{heading}\n{config}".encode())
        return path

    def _move_existing(self, force: bool) -> None:
        if not self.path.exists():
            return
        if not (self.path / FILE_NAME).exists():
            if self.path.is_file() or any(self.path.iterdir()):
                foreign = f"{self.path} exists and is not a sweep. Choose another --run-id."
                raise suggest_another_id(OutputError(foreign), self.path)
            self.path.rmdir()
        elif force or not (list_runs(self.path) or read_record(self.path).trials):
            logger.info("Moved the earlier sweep to %s", move_aside(self.path, "replaced"))
        else:
            raise already_taken(self.path, "sweep")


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

    folder.mkdir(parents=True)
    private_folder(folder)
    search_space, base_config = setup.search_space, setup.base_config
    copies = {role: copy(role, source) for role, source in base_config.sources(Path()).items()}
    secrets = Secrets()  # so that the config's own arguments are hidden in the trials' failures
    masked_settings(base_config.settings(Path(), {}), secrets)
    store_secrets(folder, secrets)
    if search_space.rival:
        search_space = search_space.model_copy(
            update={"rival": copy("rival", Path(search_space.rival))}
        )
    return setup.model_copy(
        update={"search_space": search_space, "base_config": base_config.model_copy(update=copies)}
    )
