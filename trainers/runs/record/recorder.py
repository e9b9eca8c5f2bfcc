"""Keeping a run's record: `run.json`, `configuration.yaml` and the copies of its sources.

The copies are of the user's own files, which may hold anything, so they go in `run_secrets/`.
"""

import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from trainers.errors import BrainyardError, OutputError, SettingsError
from trainers.events import BrainStarted, Concluded, Diagnosed, Event, Finished, Saved, Updated
from trainers.policies.entity_layout import PACKAGE_KEY
from trainers.runs.names import CONFIGURATION, RECORD, SOURCES
from trainers.runs.record import machine
from trainers.runs.record.git import describe_project, require_clean, untracked_sources
from trainers.runs.record.masking import masked_settings, private_folder, store_secrets
from trainers.runs.record.run_json import (
    SHORT_HASH,
    BehaviorRecord,
    DamagedRecordError,
    FindingRecord,
    Game,
    Launch,
    RunRecord,
    now,
    read_record,
    write_record,
)
from trainers.runs.storage import rename, write_atomically
from trainers.settings.behavior import IN_FULL
from trainers.settings.dump import differences, dump_settings
from trainers.settings.legacy import curriculum_files
from trainers.settings.load import load_config
from trainers.settings.paths import is_shipped
from trainers.settings.run import RunSettings
from trainers.settings.secrets import SECRETS, Secrets

logger = logging.getLogger(__name__)

_DIFF = "changes.diff"


class Recorder:
    """An observer that keeps the record of one launch, for the length of a `with` block.

    A new run is recorded at once. A resume is recorded when its first behavior starts, so one that
    is refused leaves no trace. `sources` are the config and curriculum files or folders.
    """

    def __init__(
        self,
        path: Path,
        settings: RunSettings,
        *,
        command: Sequence[str] = (),
        sources: Sequence[Path] = (),
        callbacks: Sequence[object] = (),
        game_version: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._path = path
        self._game_version = game_version
        self._earlier = _earlier_launches(path) if settings.checkpoint_settings.resume else []
        self._deferred = settings.checkpoint_settings.resume
        self._number = str(len(self._earlier) + 1)
        self._run_id = settings.checkpoint_settings.run_id
        self._build = machine.find_build(settings.env_settings.env_path)
        self._hash: machine.BuildHash | None = None
        self._learned = False

        self._secrets = Secrets.read(path)
        self._secrets.reserve(repr([launch.settings for launch in self._earlier]))
        previous = self._previous_settings()
        settings = masked_settings(settings, self._secrets)
        repeatable = settings.changed(
            "checkpoint_settings", resume=False, force=False, comment=None
        )
        self._configuration = dump_settings(repeatable).encode()
        git, diff = describe_project(self._project_folders(sources), path.parent)
        if settings.checkpoint_settings.require_clean:
            require_clean(git)
        self._launch = Launch(
            started=now(),
            updated=now(),
            command=list(command),
            comment=settings.checkpoint_settings.comment,
            seed=settings.env_settings.seed,
            settings=settings.model_dump(mode="json"),
            changes=_changes(previous, repeatable),
            git=git,
            game=Game(path=settings.env_settings.env_path),
            callbacks=list(map(machine.qualified_name, callbacks)),
            plugins=machine.plugins(settings),
            versions=machine.versions(),
            hardware=machine.hardware(),
            process=machine.this_process(),
        )
        self._copies: dict[str, bytes] = {}  # by path within this launch's folder in `run_secrets`
        if diff:
            git.diff = f"{SECRETS}/{self._number}/{_DIFF}"
            self._copies[_DIFF] = diff
        untracked = untracked_sources(git, path.parent)
        git.kept = list(untracked)
        self._copies |= {f"untracked/{name}": content for name, content in untracked.items()}
        for source in sources:
            self._read_source(source)

    def __enter__(self) -> Self:
        if not self._deferred:
            self._begin()
        if self._build:
            self._hash = machine.BuildHash(self._build)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._hash:
            self._hash.close()
        launch = self._launch
        if isinstance(error, Exception):
            plain = isinstance(error, BrainyardError)
            launch.status, launch.reason = "failed", str(error) if plain else repr(error)
            if isinstance(error, SettingsError) and not self._learned:
                launch.brains.clear()  # a trainer was refused, so the next start may replace this
        elif launch.status == "running":
            launch.status, launch.reason = "stopped", "interrupted"
        self._update()

    def __call__(self, event: Event) -> None:
        """Note what an event adds to the record."""
        launch = self._launch
        if isinstance(event, Updated | Saved) and not self._learned:
            self._learned, launch.constants = True, machine.constants()
        match event:
            case BrainStarted(settings=own):
                launch.game.package_version = self._game_version()
                launch.brains[event.behavior] = BehaviorRecord(
                    observations=event.spec.observations,
                    actions=event.spec.actions,
                    settings=own.model_dump(mode="json", context=IN_FULL) if own else None,
                    first_step=event.step,
                    saved_step=event.step,
                )
                if self._deferred:
                    self._begin()
                    return
            case Saved():
                for behavior in launch.brains.keys() & event.steps.keys():
                    launch.brains[behavior].saved_step = event.steps[behavior]
            case Diagnosed():
                found = FindingRecord(step=event.step, check=event.check, message=event.message)
                launch.brains[event.behavior].findings.append(found)
            case Concluded():
                launch.brains[event.behavior].verdict = f"{event.verdict}. {event.explanation}"
                return  # `Finished` follows
            case Finished():
                launch.status = "finished" if event.complete else "stopped"
                launch.reason = event.reason
            case _ if self._hash is None or self._hash.value == launch.game.build_sha256:
                return  # only a build's hash that has just become known would be news
        self._update()

    def model_metadata(self) -> dict[str, str]:
        """Return what traces a model back to this run: its id, Unity package and git commit."""
        git = self._launch.git
        metadata = {"run_id": self._run_id}
        if package := self._launch.game.package_version:
            metadata[PACKAGE_KEY] = package
        if git.commit:
            metadata |= {"commit": git.commit, "dirty": str(bool(git.dirty)).lower()}
        return metadata

    def _begin(self) -> None:
        try:
            if not self._earlier and (self._path / RECORD).exists():
                self._keep_damaged()
            store_secrets(self._path, self._secrets)
            _write_folder(private_folder(self._path) / self._number, self._copies)
            _write_folder(self._path / SOURCES / self._number, {CONFIGURATION: self._configuration})
            write_atomically(self._path / CONFIGURATION, self._configuration)
            self._write()
        except OSError as error:
            raise OutputError(f"Cannot write the record of {self._path}: {error}") from error
        self._deferred = False
        self._copies.clear()
        if (git := self._launch.git).commit and git.note:  # training outside git is no news
            logger.info("The run records commit %s, but %s.", git.commit[:SHORT_HASH], git.note)
        if changes := self._launch.changes:
            lines = (f"\n  {key}: {old!r} -> {new!r}" for key, (old, new) in changes.items())
            logger.info("Settings changed since the last launch:%s", "".join(lines))

    def _keep_damaged(self) -> None:
        suffix = f".damaged-{now():%Y%m%d-%H%M%S}"
        launches = [each for each in (self._path / SECRETS).glob("*") if each.name.isdecimal()]
        for path in (self._path / RECORD, self._path / SOURCES, *launches):
            if path.exists():
                rename(path, path.with_name(path.name + suffix))
        logger.warning("The run's record was damaged. It is kept as %s%s.", RECORD, suffix)

    def _update(self) -> None:
        """Bring the record up to date. Training matters more, so a failure is only a warning."""
        if self._deferred:
            return
        try:
            self._write()
        except OSError as error:
            logger.warning("Could not update %s: %s", self._path / RECORD, error)

    def _write(self) -> None:
        self._launch.updated = now()
        self._launch.game.build_sha256 = self._hash.value if self._hash else None
        launches = [*self._earlier, self._launch]
        write_record(self._path, RunRecord(run_id=self._run_id, launches=launches), self._secrets)

    def _previous_settings(self) -> RunSettings | None:
        """Read the last launch's own copy, since users edit `configuration.yaml` to resume."""
        if not self._earlier:
            return None
        try:
            copy = self._path / SOURCES / str(len(self._earlier)) / CONFIGURATION
            return masked_settings(load_config(copy, quiet=True), self._secrets)
        except SettingsError as error:
            logger.warning("Cannot tell which settings changed since the last launch: %s", error)
            return None

    def _project_folders(self, sources: Sequence[Path]) -> list[Path]:
        """List where the user's project may be: as before, at their config, the build, or here."""
        before = [launch.git.folder for launch in self._earlier[-1:]]
        paths = [path.resolve() for path in (*sources, self._build) if path]
        own = [path.parent for path in paths if not is_shipped(path)]
        return [*(Path(folder) for folder in before if folder), *own, Path()]

    def _read_source(self, source: Path) -> None:
        """Read a file, or a folder of curricula, now: it may be edited before a behavior starts."""
        for file in curriculum_files(source) if source.is_dir() else [source]:
            name = f"files/{file.relative_to(source.parent).as_posix()}"
            if name in self._copies:
                name = f"files/{len(self._copies)}-{file.name}"
            try:
                self._copies[name] = file.read_bytes()
            except OSError as error:
                logger.warning("The record will have no copy of %s: %s", file, error.strerror)
            else:
                self._launch.sources[str(file.absolute())] = f"{SECRETS}/{self._number}/{name}"


def _earlier_launches(path: Path) -> list[Launch]:
    try:
        launches = read_record(path).launches
    except DamagedRecordError:
        return []
    if launches[-1].status == "running":  # but we hold the lock
        launches[-1].status = "killed"
    return launches


def _write_folder(folder: Path, files: dict[str, bytes]) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # of a launch that was killed just here
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content)


def _changes(old: RunSettings | None, new: RunSettings) -> dict[str, tuple[object, object]]:
    changes = differences(old, new) if old else {}
    for place in ("run_id", "results_dir"):  # another way to name the same folder
        changes.pop(f"checkpoint_settings.{place}", None)
    return changes
