"""Ray Tune runs the queue: it places the trials, reuses their processes and stops poor ones.

Tune's own saved state is pickled and tied to Ray's version, so it is thrown away. Each launch
starts from the sweep's record.
"""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import TypeAdapter
from ray import tune

from trainers.errors import BrainyardError
from trainers.settings.secrets import Secrets
from trainers.stop import StopRequest
from trainers.sweeps.queue import TrialQueue
from trainers.sweeps.ranking import objective
from trainers.sweeps.record import COMPLETE, LOGS, Result, SweepRecord
from trainers.sweeps.stages import STAGES, Job, train_stages

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 1.0
_RESULTS = TypeAdapter(list[Result])
_TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output cannot be silenced
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # the `StopRequest` answers signals
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each run has its own summaries
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # heartbeats and finals have no objective
}

Message = dict[str, Any]


def run_trials(
    queue: TrialQueue, folder: Path, stop: StopRequest, *, parallel: int, cpu: float, gpu: float
) -> None:
    """Train all queued trials, or until `stop`, on the Ray that is connected."""
    os.environ.update(_TUNE_ENVIRONMENT)
    if not logger.isEnabledFor(logging.DEBUG):
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    trainable = tune.with_resources(_TrialTrainable, {"cpu": cpu, "gpu": gpu})
    tune_config = tune.TuneConfig(
        search_alg=_QueueSearcher(queue, folder.absolute()),
        scheduler=successive_halving(queue.record),
        num_samples=-1,
        max_concurrent_trials=parallel,
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    with tempfile.TemporaryDirectory(prefix="brainyard-tune-") as scratch:
        run_config = tune.RunConfig(
            storage_path=scratch,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[_RecordCallback(queue)],
            stop=_RequestStopper(stop),
            verbose=0,
        )
        tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()


def successive_halving(record: SweepRecord) -> Any:
    """Return Tune's ASHA scheduler (Li et al., 2020), given the results of earlier launches."""
    scheduler = tune.schedulers.ASHAScheduler(
        "percent", "objective", "max", max_t=COMPLETE, grace_period=STAGES[0], reduction_factor=2
    )
    for trial in record.trials:
        earlier = SimpleNamespace(trial_id=trial.label)
        scheduler.on_trial_add(None, earlier)
        for percent, results in trial.results.items():
            result = {"percent": percent, "objective": objective(results)}
            scheduler.on_trial_result(None, earlier, result)
    return scheduler


class _QueueSearcher(tune.search.Searcher):  # type: ignore[misc]
    def __init__(self, queue: TrialQueue, folder: Path) -> None:
        super().__init__()
        self._queue, self._folder = queue, folder

    def suggest(self, trial_id: str) -> Any:
        if trial := self._queue.start():
            setup = self._queue.record.setup
            job = Job(folder=self._folder, directory=Path.cwd(), setup=setup, trial=trial)
            return {"label": trial.label, "job": job.model_dump_json()}
        return None if self._queue.running else self.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Leave it to the `_RecordCallback`, which also gets the scheduler's decisions."""


class _RecordCallback(tune.Callback):  # type: ignore[misc]
    def __init__(self, queue: TrialQueue) -> None:
        self._queue = queue

    def on_trial_result(self, trial: Any, result: Message, **_: Any) -> None:
        label = trial.config["label"]
        if "error" in result:
            self._queue.failed(label, result["error"])
        elif "results" in result:
            results = _RESULTS.validate_json(result["results"])
            self._queue.scored(label, result["percent"], results, stopped=result["done"])

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._queue.lost(trial.config["label"])


class _RequestStopper(tune.Stopper):  # type: ignore[misc]
    def __init__(self, stop: StopRequest) -> None:
        self._stop = stop

    def __call__(self, trial_id: str, result: Message) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._stop.reason is not None


class _TrialTrainable(tune.Trainable):  # type: ignore[misc]
    """A process that trains one trial after another.

    Tune can stop it only between calls of `step`, so training has a thread and `step` is brief.
    """

    def setup(self, config: Message) -> None:
        # Ray sets the first to the trial's CPUs, and TensorFlow reads the second.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ.get("OMP_NUM_THREADS", "0"))
        self._thread, self._stop = ThreadPoolExecutor(1, "training"), StopRequest()
        self._stage: Future[Message] | None = None
        self.reset_config(config)

    def reset_config(self, config: Message) -> bool:
        self._messages = _messages(Job.model_validate_json(config["job"]), self._stop)
        return True

    def step(self) -> Message:
        self._stage = self._stage or self._thread.submit(lambda: next(self._messages, {}))
        if not wait([self._stage], _HEARTBEAT_SECONDS).done:
            return {}
        stage, self._stage = self._stage, None
        return stage.result()

    def cleanup(self) -> None:
        self._stop.request()
        self._thread.shutdown()


def _messages(job: Job, stop: StopRequest) -> Iterator[Message]:
    """Yield a message for each stage. A failure is one too, which keeps the process for reuse."""
    stages = train_stages(job, stop)
    while not stop.reason:
        try:
            with _logging_to(
                job.folder / LOGS / f"{job.trial.label}.log", Secrets.read(job.folder)
            ):
                with contextlib.suppress(OSError):  # a cluster's node need not have it
                    os.chdir(job.directory)
                stage = next(stages, None)
        except Exception as error:  # whatever it is, the other trials go on
            plain = isinstance(error, BrainyardError)
            yield {"done": True, "error": str(error) if plain else repr(error)}
            return
        if stage:
            percent, results = stage
            message = {"percent": percent, "results": _RESULTS.dump_json(results).decode()}
            outcome = {"done": True} if job.trial.final else {"objective": objective(results)}
            yield message | outcome


@contextlib.contextmanager
def _logging_to(path: Path, secrets: Secrets) -> Iterator[None]:
    """Keep what a run would have logged to the console, and the traceback of any failure."""
    path.parent.mkdir(exist_ok=True)
    root, handler = logging.getLogger("trainers"), logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(_MaskingFormatter(secrets))
    root.setLevel(logging.INFO)
    root.addHandler(handler)
    try:
        yield
    except Exception:
        logger.exception("The trial failed.")
        raise
    finally:
        root.removeHandler(handler)
        handler.close()


class _MaskingFormatter(logging.Formatter):
    """Hides the game's arguments before a line is written, so that a kill leaves none behind."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__()
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        return self._secrets.hide_in(super().format(record))
