"""The trials that a sweep has yet to train, and the recording of their results."""

import logging
from collections.abc import Callable

from trainers.sweeps.formatting import format_results, format_values
from trainers.sweeps.ranking import finalists
from trainers.sweeps.record import COMPLETE, Result, SweepRecord, Trial
from trainers.sweeps.search import propose

logger = logging.getLogger(__name__)

LOST = "its process was lost twice, perhaps for lack of memory; --debug shows Ray's log"


class TrialQueue:
    """Yields the search's trials, then the finalists on fresh seeds, and saves each change.

    Trials that failed in an earlier launch get another try: the cause may have been a full disk.
    """

    def __init__(self, record: SweepRecord, save: Callable[[SweepRecord], None]) -> None:
        self.record, self._save = record, save
        self.running: dict[str, Trial] = {}
        self._lost: set[str] = set()
        self._searching = True
        for trial in (*record.trials, *record.finals):
            if trial.status == "failed":
                trial.status, trial.error = "unfinished", None

    def upcoming(self) -> Trial | None:
        """Return the next trial to start. There is none while finals wait for the search."""
        trials = self.record.trials
        if waiting := self._first_waiting(trials):
            return waiting
        values = propose(self.record.setup, trials) if self._searching else None
        if values is not None:
            seeds = list(range(1, self.record.setup.search_space.seeds + 1))
            trials.append(Trial(number=len(trials), values=values, seeds=seeds))
            return trials[-1]
        self._searching = False
        if any(trial.status == "unfinished" for trial in trials):
            return None
        return self._first_waiting(self._finals())

    def start(self) -> Trial | None:
        """Take the upcoming trial, if there is one."""
        if trial := self.upcoming():
            self.running[trial.label] = trial
            self._save(self.record)
            verb = "resumes" if trial.results else "starts" + " on a fresh seed" * trial.final
            logger.info("%s %s: %s", trial.label, verb, format_values(trial.values))
        return trial

    def scored(self, label: str, percent: int, results: list[Result], *, stopped: bool) -> None:
        """Record a trial's results at a stage, and whether it was stopped there."""
        trial = self.running[label]
        trial.results[percent] = results
        progress = f"at {percent}%"
        if percent == COMPLETE:
            trial.status = progress = "finished"
        elif stopped:
            trial.status, progress = "stopped", f"stopped at {percent}%"
        if trial.status != "unfinished":
            del self.running[label]
        self._save(self.record)
        logger.info(
            "%s %s: %s", label, progress, format_results(results, self.record.setup.search_space)
        )

    def failed(self, label: str, error: str) -> None:
        """Record that a trial cannot go on."""
        trial = self.running.pop(label)
        trial.status, trial.error = "failed", error
        self._save(self.record)
        logger.warning("%s failed: %s", label, error)

    def lost(self, label: str) -> None:
        """Record that a trial's process has died. The first time, it waits to start again."""
        if label in self._lost:
            self.failed(label, LOST)
        else:
            self._lost.add(label)
            del self.running[label]
            logger.warning("The process of %s was lost. It resumes from its checkpoints.", label)

    def _first_waiting(self, trials: list[Trial]) -> Trial | None:
        unfinished = (trial for trial in trials if trial.status == "unfinished")
        return next((trial for trial in unfinished if trial.label not in self.running), None)

    def _finals(self) -> list[Trial]:
        """List a final for each finalist and fresh seed, adding those that the record lacks."""
        search_space, stored = (
            self.record.setup.search_space,
            {each.label: each for each in self.record.finals},
        )
        wanted = [
            Trial(number=finalist.number, values=finalist.values, seeds=[seed], final=True)
            for finalist in finalists(self.record)
            for seed in range(
                search_space.seeds + 1, search_space.seeds + search_space.final_seeds + 1
            )
        ]
        self.record.finals += [final for final in wanted if final.label not in stored]
        return [stored.get(final.label, final) for final in wanted]
