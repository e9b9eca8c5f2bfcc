"""Statistics writers, whose failures never stop a run: users' own, Weights & Biases and MLflow."""

import hashlib
import logging
import os
import queue
import re
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from trainers.errors import require_package
from trainers.events import Summarized
from trainers.plugins import PluginError, StatsWriterPlugin
from trainers.runs.record.run_json import read_record
from trainers.runs.storage import private_path, write_atomically
from trainers.settings.base import Section
from trainers.settings.built_in import MLflowSettings, WandbSettings
from trainers.settings.dump import flatten

logger = logging.getLogger(__name__)

CLOSING_SECONDS = 60  # the longest that a run's end waits for a tracker
# By itself, wandb records the command line, the console and the diff, which could hold secrets,
# and also the machine's name, its load and all installed packages.
_WANDB_PRIVATE = {
    "console": "off",
    "silent": True,
    "host": "",
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
_MLFLOW_KEY_LENGTH = 250
_SQLITE = "sqlite:///"


class GuardedWriter:
    """Builds a writer and passes it each summary. Only its first failure draws a warning.

    A writer that has failed still gets later summaries, since its server may have come back.
    """

    def __init__(self, name: str, settings: Section, run_folder: Path) -> None:
        self._name, self._warned = name, False
        self._writer: Any = None
        with self._guard():
            self._writer = StatsWriterPlugin.build(name, settings, run_folder)

    def __call__(self, summary: Summarized) -> None:
        """Pass on a copy of the summary, which the writer may change."""
        if self._writer is not None:
            with self._guard():
                self._writer(replace(summary, scalars=dict(summary.scalars)))

    def close(self) -> None:
        """Close the writer, if it has a `close` method."""
        if hasattr(self._writer, "close"):
            with self._guard():
                self._writer.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            with StatsWriterPlugin.wrap_errors(self._name, reraise=PluginError):
                yield
        except Exception as error:  # only a built-in writer's is not yet a PluginError
            named = isinstance(error, PluginError)
            problem = error if named else f"The statistics writer {self._name!r} failed: {error}"
            level = logging.DEBUG if self._warned else logging.WARNING
            without_login = re.sub(r"://[^/\s]+@", "://", str(problem))
            logger.log(level, "%s. Training goes on.", without_login.rstrip("."))
            self._warned = True


class Tracker(ABC):
    """Works on a thread of its own, so that a slow or absent server never holds training up."""

    def __init__(self, package: str, run_folder: Path) -> None:
        require_package(package, package)
        self._folder = run_folder.absolute()
        self._record = read_record(run_folder)
        self._summaries: queue.SimpleQueue[Summarized | None] = queue.SimpleQueue()
        self._failures: list[Exception] = []
        self._thread = threading.Thread(target=self._work, name=package, daemon=True)
        self._thread.start()

    def __call__(self, summary: Summarized) -> None:
        """Queue a summary, and raise any failure since the last one."""
        if self._thread.is_alive():
            self._summaries.put(summary)
        if self._failures:
            raise self._failures.pop()

    def close(self) -> None:
        """Wait for what is queued."""
        self._summaries.put(None)
        self._thread.join(CLOSING_SECONDS)
        if self._failures:
            raise self._failures.pop()
        if self._thread.is_alive():
            raise TimeoutError(f"it had not finished after {CLOSING_SECONDS} s")

    def _parameters(self) -> dict[str, object]:
        """List the run's settings, with what `auto` chose and without the game's arguments."""
        launch = self._record.latest
        behaviors = {name: own.settings for name, own in launch.brains.items() if own.settings}
        settings = launch.settings | {"behaviors": launch.settings["behaviors"] | behaviors}
        private = "env_settings.env_args", "stats_writers"
        return {key: value for key, value in flatten(settings) if not key.startswith(private)}

    def _work(self) -> None:
        try:
            self._open()
            for summary in iter(self._summaries.get, None):
                try:
                    self._write(summary)
                except Exception as error:
                    self._failures[:] = [error]
            self._record = read_record(self._folder)  # with every behavior, and the ending
            self._finish(failed=self._record.latest.status in ("running", "failed"))
        except Exception as error:
            self._failures[:] = [error]

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _write(self, summary: Summarized) -> None: ...

    @abstractmethod
    def _finish(self, *, failed: bool) -> None: ...


class WandbTracker(Tracker):
    """Charts `<Behavior>/<tag>` against `<Behavior>/step`. Launches of one run share a group."""

    def __init__(self, settings: WandbSettings, run_folder: Path) -> None:
        self._settings, self._behaviors = settings, set[str]()
        super().__init__("wandb", run_folder)

    def _open(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._run: Any = wandb.init(
            **self._settings.model_dump(),
            name=self._record.run_id,
            group=self._record.run_id,
            dir=self._folder,
            config=self._parameters(),
            reinit="create_new",
            save_code=False,
            settings=_WANDB_PRIVATE,
        )

    def _write(self, summary: Summarized) -> None:
        name = summary.behavior
        if name not in self._behaviors:
            self._behaviors.add(name)
            self._run.define_metric(f"{name}/*", step_metric=f"{name}/step")
        figures = {"Game/step" if tag == "step" else tag: x for tag, x in summary.scalars.items()}
        figures["step"] = summary.step
        self._run.log({f"{name}/{tag}": value for tag, value in figures.items()})

    def _finish(self, *, failed: bool) -> None:
        self._run.config.update(self._parameters(), allow_val_change=True)
        self._run.finish(exit_code=int(failed))


class MLflowTracker(Tracker):
    """Logs `<Behavior>/<tag>`, in one MLflow run for each launch."""

    def __init__(self, settings: MLflowSettings, run_folder: Path) -> None:
        self._settings = settings
        super().__init__("mlflow", run_folder)

    def _open(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
        import mlflow

        local = f"{_SQLITE}{self._folder.with_name('mlflow.db').as_posix()}"
        uri = self._settings.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or local
        if uri.startswith(_SQLITE):
            _create_database(Path(uri.removeprefix(_SQLITE).partition("?")[0]))
        self._entities, self._client = mlflow.entities, mlflow.MlflowClient(uri)
        experiment = self._experiment_id(self._settings.experiment)
        self._id = self._client.create_run(experiment, run_name=self._record.run_id).info.run_id
        self._logged = set[str]()
        self._log_parameters()

    def _write(self, summary: Summarized) -> None:
        now = int(1000 * time.time())
        metrics = [
            self._entities.Metric(
                _mlflow_key(f"{summary.behavior}/{tag}"), value, now, summary.step
            )
            for tag, value in summary.scalars.items()
        ]
        self._client.log_batch(self._id, metrics)

    def _finish(self, *, failed: bool) -> None:
        self._log_parameters()
        self._client.set_terminated(self._id, "FAILED" if failed else "FINISHED")

    def _experiment_id(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if not self._client.get_experiment_by_name(name):
            try:
                self._client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was quicker
                    raise
        return str(self._client.get_experiment_by_name(name).experiment_id)

    def _log_parameters(self) -> None:
        new = {key: value for key, value in self._parameters().items() if key not in self._logged}
        parameters = [self._entities.Param(_mlflow_key(key), str(new[key])) for key in new]
        self._client.log_batch(self._id, params=parameters)
        self._logged |= new.keys()


def _create_database(path: Path) -> None:
    """Make MLflow's tables elsewhere, and copy them in whole if there is no database yet.

    MLflow makes them in many steps. A second run or a kill between two breaks the file for good.
    """
    import mlflow

    lock = private_path(path, "lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock):
        if not path.exists():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                fresh = Path(scratch, "mlflow.db")
                mlflow.MlflowClient(f"{_SQLITE}{fresh.as_posix()}").search_experiments()
                write_atomically(path, fresh.read_bytes())


def _mlflow_key(name: str) -> str:
    """Return a name that MLflow accepts: a short relative path of plain characters.

    A name that has to change gains a hash, so that `Wins (red)` and `Wins [red]` stay apart.
    """
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    plain = "/".join(part for part in parts if part not in ("", ".", "..")).lstrip(".")
    if plain == name and len(name) <= _MLFLOW_KEY_LENGTH:
        return name
    suffix = f"-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"
    return plain[: _MLFLOW_KEY_LENGTH - len(suffix)] + suffix
