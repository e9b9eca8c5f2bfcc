"""A sweep's folder: its setup and trials in `sweep.json`, copies of its files, and `best.yaml`."""

import json
import logging
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from trainers.console.stream import printable
from trainers.errors import OutputError
from trainers.runs.record.masking import (
    masked_settings,
    private_folder,
    store_secrets,
    write_masked,
)
from trainers.runs.run import list_runs
from trainers.runs.storage import (
    already_taken,
    move_aside,
    private_path,
    read_versioned,
    rename,
    suggest_another_id,
    write_atomically,
    writing_output,
)
from trainers.settings.behavior import Success
from trainers.settings.dump import dump_settings
from trainers.settings.legacy import curriculum_files
from trainers.settings.secrets import SECRETS, Secrets
from trainers.sweeps.space import BaseConfig, SearchSpace, Values

logger = logging.getLogger(__name__)

FILE_NAME = "sweep.json"
BEST = "best.yaml"
LOGS = "logs"
_SOURCES = f"{SECRETS}/sources"  # copies of the user's files, which may hold anything
FORMAT = 1
COMPLETE = 100  # percent of `max_steps`
ARGUMENTS = "env_args"  # a value that mentions these may be secret, and is never shown


class Result(BaseModel, frozen=True):
    """How one run did."""

    lessons: int  # passed, over all parameters
    reward: float  # or the win rate, if the search space has `rival`, or a score of `success`
    success: Success | None = None  # if all behaviors that count have this one

    @property
    def figure(self) -> float:
        """The result as users know it. Where lower is better, `reward` is its negative."""
        return self.reward * (self.success.sign if self.success else 1)


class Trial(BaseModel):
    """One choice of values, trained once on each of some seeds."""

    number: int  # 0 is the config as it stands
    values: Values
    seeds: list[int]  # each by its place, from 1, in the sweep's series of seeds
    final: bool = False  # a finalist on a fresh seed
    status: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"
    results: dict[int, list[Result]] = {}  # by percent of training, with one for each seed
    error: str | None = None

    @property
    def name(self) -> str:
        """The start of the ids of the trial's runs."""
        return f"trial-{self.number:02}"

    @property
    def label(self) -> str:
        """A name that no other trial or final of the sweep has."""
        return self.run_id(self.seeds[0]) if self.final else self.name

    @property
    def percent(self) -> int:
        """How far the runs had trained when they were last scored."""
        return max(self.results, default=0)

    @property
    def latest(self) -> list[Result]:
        """Each seed's result at that point."""
        return self.results.get(self.percent, [])

    def run_id(self, seed: int) -> str:
        """Name one of the runs, in the way that makes `report` group the seeds."""
        return f"{self.name}-s{seed}"


class Setup(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """All that is fixed when a sweep starts. Its files' paths are relative to its folder."""

    search_space: Annotated[SearchSpace, Field(alias="plan")]
    base_config: Annotated[BaseConfig, Field(alias="recipe")]
    seed: int
    integer_keys: Annotated[list[str], Field(alias="whole")] = []  # of ranges
    unchanged: Values = {}  # the values of trial 0
    command: list[str] = []


class SweepRecord(BaseModel):
    """A sweep, with its trials in the order in which they started."""

    format: int = FORMAT
    setup: Setup
    trials: list[Trial] = []
    finals: list[Trial] = []


def read_record(folder: Path) -> SweepRecord:
    """Read a sweep's record."""

    def parse(content: object) -> SweepRecord:
        return SweepRecord.model_validate(Secrets.read(folder).reveal(content))

    return read_versioned(folder / FILE_NAME, FORMAT, parse)


def write_record(folder: Path, record: SweepRecord) -> None:
    """Replace a sweep's record."""
    write_masked(folder / FILE_NAME, json.loads(record.model_dump_json()), Secrets.read(folder))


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
            for file in curriculum_files(source):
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


def short_keys(keys: Collection[str]) -> dict[str, str]:
    """Shorten each dotted key to the shortest ending that no other key has."""

    def shorten(key: str) -> str:
        parts, others = key.split("."), [f".{other}" for other in keys if other != key]
        endings = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        return next((e for e in endings if not any(o.endswith(f".{e}") for o in others)), key)

    return {key: shorten(key) for key in keys}


def format_value(value: object) -> str:
    """Format a value as a config would."""
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_values(values: Values) -> str:
    """Format a trial's values on one line."""
    values = values | {key: "(not shown)" for key in values if ARGUMENTS in f"{key} {values[key]}"}
    pairs = (f"{short}={format_value(values[key])}" for key, short in short_keys(values).items())
    return ", ".join(pairs) or "the config as it stands"
