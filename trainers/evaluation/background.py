"""Evaluation during training, on a second copy of the game and a thread of its own."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from trainers.envs.launch import is_adapter, open_environment
from trainers.errors import BrainyardError
from trainers.evaluation.scoring import Score
from trainers.evaluation.session import MissingModelError, Session
from trainers.events import Evaluated, Event
from trainers.policies.model import ModelPolicy, load_models
from trainers.rollout.results import CollectResult
from trainers.runs.retention import SUCCESS
from trainers.settings.parameters import Lesson, ParameterSettings
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum
from trainers.training.keeper import ModelKeeper
from trainers.training.learner import Candidate, Learner

logger = logging.getLogger(__name__)

SEED_OFFSET = 1_000_003  # far from the seed of any training player
CONFIRMING_EPISODES = 50  # at least


class _Result(NamedTuple):
    candidate: Candidate
    event: Evaluated
    score: float | None


class BackgroundEvaluation:
    """A hook of the training loop that scores the acting policies at intervals.

    Training never waits, except for the final models' score: an evaluation that falls due while
    another is running starts when that has ended. If the second copy fails, training goes on
    without it.
    """

    def __init__(
        self,
        settings: RunSettings,
        learners: Mapping[str, Learner],
        keeper: ModelKeeper,
        log_dir: Path,
        stop: StopRequest,
    ) -> None:
        evaluation = settings.evaluation
        assert evaluation
        self._settings, self._evaluation, self._log_dir = settings, evaluation, log_dir
        self._learners, self._keeper, self._stop = learners, keeper, stop
        self._seed = (settings.env_settings.seed + SEED_OFFSET) % 2**31
        values = {
            name: each.curriculum[-1].value
            for name, each in settings.environment_parameters.items()
        }
        self._parameters = {
            name: ParameterSettings(curriculum=(Lesson(name=name, value=value),))
            for name, value in (values | evaluation.environment_parameters).items()
        }
        self._described = {
            name: each.curriculum[0].value.model_dump(mode="json", exclude={"seed"})
            for name, each in self._parameters.items()
        }
        self._steps: dict[str, int] = {}  # of each behavior's latest evaluation
        self._versions: dict[str, int] = {}  # of the snapshots that they scored
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="evaluation")
        self._job: Future[list[_Result]] | None = None
        self._closing, self._resources = StopRequest(), contextlib.ExitStack()
        self._session: Session | None = None

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Yield the scores that are ready, and start an evaluation if one is due."""
        if self._job and self._job.done():
            yield from self._report()
        for name in self._learners.keys() - self._steps.keys():
            self._steps[name] = self._learners[name].step
            if self._learners[name].settings.self_play:
                logger.warning("%r is not evaluated: in self-play, its ELO decides.", name)
            elif not self._closing.reason:
                self._learners[name].progress.evaluation = self._described
        self._start([name for name in self._learners if self._past_interval(name)])

    def before_end(self) -> Iterator[Event]:
        """Score the final models, unless a stop was requested or every behavior is solved."""
        learners = self._learners.items()
        if all(each.progress.solved for _, each in learners):
            return
        yield from self._finish()
        self._start([name for name, each in learners if each.version != self._versions.get(name)])
        yield from self._finish()

    def close(self) -> None:
        """Abandon any evaluation, and close the second copy."""
        self._closing.request("the run is over")
        self._thread.submit(self._resources.close)
        self._thread.shutdown()

    def _past_interval(self, behavior: str) -> bool:
        interval = self._evaluation.interval
        return self._learners[behavior].step // interval > self._steps[behavior] // interval

    def _start(self, behaviors: list[str]) -> None:
        due = [name for name in behaviors if not self._learners[name].settings.self_play]
        if due and not (self._job or self._closing.reason or self._stop.reason):
            candidates = {name: self._keeper.acting(name) for name in self._learners}
            self._steps |= {name: candidates[name].state.step for name in due}
            self._versions |= {name: self._learners[name].version for name in due}
            self._job = self._thread.submit(self._evaluate, candidates, due)

    def _finish(self) -> Iterator[Event]:
        while self._job and not self._stop.reason:
            if wait([self._job], timeout=0.1).done:
                yield from self._report()

    def _report(self) -> Iterator[Event]:
        job, self._job = self._job, None
        try:
            results = job.result() if job else []
        except MissingModelError:
            logger.info("An evaluation is skipped: its game has a behavior that training has not.")
        except Exception as error:  # whatever it is, training matters more
            logger.warning(
                "Evaluation has stopped, so training reward decides from now. %s",
                error if isinstance(error, BrainyardError) else repr(error),
                exc_info=logger.isEnabledFor(logging.DEBUG),
            )
            for learner in self._learners.values():
                learner.progress.evaluation = None
            self._closing.request("it failed")
            self._thread.submit(self._resources.close)
        else:
            for candidate, event, score in results:
                self._keeper.keep(candidate, score)
                if event.solved:
                    self._learners[event.behavior].progress.solved = event
                yield event

    def _evaluate(self, candidates: Mapping[str, Candidate], behaviors: list[str]) -> list[_Result]:
        """Score the behaviors. One that meets its target must do so again."""
        session = self._session = self._session or self._open()
        models = load_models(self._settings, {}) | {
            name: ModelPolicy(name, deterministic=True, content=each.export())
            for name, each in candidates.items()
        }

        def play(names: list[str], episodes: int) -> dict[str, _Result]:
            scores = session.score(models, names, episodes).items()
            return {n: self._judge(candidates[n], score) for n, score in scores if score.episodes}

        results = play(behaviors, self._evaluation.episodes)
        if solved := [name for name in results if results[name].event.solved]:
            results = {name: each for name, each in results.items() if name not in solved}
            results |= play(solved, max(self._evaluation.episodes, CONFIRMING_EPISODES))
        return list(results.values())

    def _judge(self, candidate: Candidate, played: Score) -> _Result:
        """Score by the behavior's success, if that was what the candidate was judged by."""
        score: float | None = played.mean
        progress, success = self._learners[candidate.behavior].progress, None
        if saved := candidate.state.values.get(SUCCESS):
            success = played.statistic(progress.measure, saved["is_sum"])
            score = None if success is None else progress.sign * success
        solved = bool(saved) == bool(progress.aim) and progress.meets_target(score)
        event = Evaluated(candidate.behavior, candidate.state.step, *played[:3], solved, success)
        return _Result(candidate, event, score)

    def _open(self) -> Session:
        env = self._settings.env_settings
        copies = env.num_envs if is_adapter(env.env_path) else 1  # an adapter's are its agents
        game = open_environment(
            self._settings.changed("env_settings", num_envs=copies, seed=self._seed),
            log_dir=self._log_dir,
            first_player=env.num_envs * env.collectors,
        )
        self._resources.callback(game.close)
        curriculum = Curriculum(self._parameters, self._seed)
        return Session(game, curriculum, env.timeout_wait, self._closing)
