"""A run's models, as files and as policies."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from trainers.api.errors import names_arguments
from trainers.api.setup import open_curriculum, open_game, seeded
from trainers.errors import ModelError, OutputError
from trainers.evaluation.levels import measure_skills, spread_evenly
from trainers.evaluation.session import ScoringSession
from trainers.rollout.entity_layout import PACKAGE_KEY, lay_out_entities, major_version
from trainers.rollout.model_files import load_models
from trainers.rollout.model_policy import ModelPolicy
from trainers.runs.checkpoints import StoredCheckpoint
from trainers.runs.durable import write_atomically
from trainers.runs.layout import Which
from trainers.runs.names import brain_folder
from trainers.runs.retention import Rank, behaviors_in, ranks, recorded_skills
from trainers.runs.run import Run
from trainers.runs.run_json import DamagedRecordError
from trainers.runs.state import BrainState
from trainers.runs.stop import StopRequest
from trainers.settings.run import RunSettings

logger = logging.getLogger(__name__)

EPISODES = 50
_Ranked = list[tuple[StoredCheckpoint, Rank]]


class Level(NamedTuple):
    """One exported level of skill."""

    path: Path
    step: int
    score: float
    measure: str  # what the score is


def load_policy(path: str | Path, *, deterministic: bool = False, seed: int = 0) -> ModelPolicy:
    """Open an `.onnx` model, ours or Unity's, to act with from Python."""
    return ModelPolicy(Path(path), deterministic=deterministic, seed=seed)


@names_arguments
def export(
    run: Run, *, checkpoint: Which = None, output: Path | None = None, package: str | None = None
) -> dict[str, Path]:
    """Write each behavior's `.onnx` file into `output`, which is the run's folder by default.

    The file of any checkpoint but the latest has its step in its name. The files are for the
    version of `com.unity.ml-agents` that the game had, or for `package`, such as "3.0.0".
    """
    _check_package(package)
    kept = run.best_models() if checkpoint == "best" else run.checkpoint(checkpoint)
    return {
        behavior: _write(
            run, behavior, state, f"-{state.step}" * (checkpoint is not None), output, package
        )
        for behavior, state in kept.brains.items()
    }


@names_arguments
def export_levels(
    run: Run,
    levels: int,
    *,
    settings: RunSettings | None = None,
    episodes: int = EPISODES,
    output: Path | None = None,
    package: str | None = None,
    stop: StopRequest | None = None,
) -> dict[str, list[Level]]:
    """Write `<Behavior>-level1.onnx` and up, evenly spread in skill from weak to best.

    Every kept model plays the game of `settings`, which are the run's by default, in the run's
    latest lessons. With no game but the Editor, their scores from training are used.
    """
    _check_package(package)
    stored = run.kept_models()
    settings = settings or run.settings
    kept = {name: _distinct(stored, name) for name in behaviors_in(stored)}
    if settings.env_settings.env_path is None:
        logger.info("With no build to play, the models' scores from training are used.")
        kept = {name: [each for each in own if each[1].has_reward] for name, own in kept.items()}
    for name, own in kept.items():
        if not 1 <= levels <= len(own):
            raise ModelError(f"Cannot make {levels} levels from the {len(own)} models of {name!r}.")
    sections = {name: settings.behaviors.get(name, settings.default_settings) for name in kept}
    rated = {name: bool(section and section.self_play) for name, section in sections.items()}
    if settings.env_settings.env_path is None:
        measures = {
            name: "ELO in training" if rated[name] else "reward in training" for name in kept
        }
        skills = {name: recorded_skills(own) for name, own in kept.items()}
        scores = {name: [rank.level for _, rank in own] for name, own in kept.items()}
    else:
        measures = {name: "win rate" if rated[name] else "mean reward" for name in kept}
        skills = scores = _play(run, kept, settings, rated, episodes, stop or StopRequest())
    chosen: dict[str, list[Level]] = {}
    for name, own in kept.items():
        for number, index in enumerate(spread_evenly(skills[name], levels), 1):
            state = own[index][0].brain(name)
            path = _write(run, name, state, f"-level{number}", output, package)
            level = Level(path, state.step, scores[name][index], measures[name])
            chosen.setdefault(name, []).append(level)
    return chosen


def _distinct(stored: Sequence[StoredCheckpoint], behavior: str) -> _Ranked:
    """List a behavior's models, oldest first, leaving out copies."""
    ranked = reversed(ranks(stored, behavior))
    return list({each[0].manifest.brains[behavior].model_sha256: each for each in ranked}.values())


def _play(
    run: Run,
    kept: Mapping[str, _Ranked],
    settings: RunSettings,
    self_play: Mapping[str, bool],
    episodes: int,
    stop: StopRequest,
) -> dict[str, list[float]]:
    """Measure each kept model, beside the other behaviors' best."""
    settings = seeded(settings).changed("checkpoint_settings", inference=True)
    curriculum, best = open_curriculum(settings, None), run.models("best")
    curriculum.restore(run.best_models().curriculum)
    candidates = {
        name: [load_models(settings, best | {name: each.model_path(name)}) for each, _ in own]
        for name, own in kept.items()
    }
    logger.info("Playing %d models, to measure their skill.", sum(map(len, kept.values())))
    with open_game(settings, None, (), None) as game:
        session = ScoringSession(game, curriculum, settings.env_settings.timeout_wait, stop)
        return measure_skills(session, candidates, self_play, episodes)


def _check_package(package: str | None) -> None:
    if package is not None and (major_version(package) or 0) < 2:
        raise ModelError(
            f"Cannot export for the package {package!r}. "
            "Name a version of com.unity.ml-agents from 2.0 on, such as 2.0.1 or 3.0.0."
        )


def _write(
    run: Run,
    behavior: str,
    state: BrainState,
    suffix: str,
    output: Path | None,
    package: str | None,
) -> Path:
    model = state.model
    if model is None:  # exporting failed in training
        from trainers.training.rebuild import rebuild_model

        model = rebuild_model(behavior, state)
    if any(sensor.kind == "entities" for sensor in state.spec.observations):
        parsed = onnx.load_from_string(model)
        lay_out_entities(parsed, package or _trained_package(run, behavior, state))
        model = parsed.SerializeToString()
    path = Path(output or run.path, f"{brain_folder(run.path, behavior).name}{suffix}.onnx")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, model)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}") from error
    return path


def _trained_package(run: Run, behavior: str, state: BrainState) -> str | None:
    """Return the package that the game reported, from the checkpoint or else the run's record."""
    if package := state.values["metadata"].get(PACKAGE_KEY):
        return str(package)
    try:
        launches = run.record.launches
    except DamagedRecordError as error:
        raise ModelError(
            f"{error}, so the Unity package of {behavior!r} is unknown. Name it with --package."
        ) from error
    reported = (
        launch.game.package_version
        for launch in reversed(launches)
        if behavior in launch.brains and launch.brains[behavior].first_step <= state.step
    )
    return next(filter(None, reported), None)
