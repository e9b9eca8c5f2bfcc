"""What training and playing both begin with: a seed, the lessons, the game and the callbacks."""

import contextlib
import logging
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainers.envs.base import Environment
from trainers.envs.launch import open_environment
from trainers.errors import OutputError
from trainers.events import Event, Observer
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest
from trainers.summaries import BrainLog, Summaries
from trainers.training.curriculum import Curriculum

if TYPE_CHECKING:
    from mlagents_envs.side_channel import SideChannel

logger = logging.getLogger(__name__)


def seeded(settings: RunSettings) -> RunSettings:
    """Pick a seed if the settings leave that open."""
    if settings.env_settings.seed != -1:
        return settings
    seed = secrets.randbelow(10_000)
    logger.info("Seed: %d", seed)
    return settings.changed("env_settings", seed=seed)


def open_curriculum(settings: RunSettings, lesson: int | None) -> Curriculum:
    """Start the curriculum in `lesson`, or else in the settings' `lessons`."""
    parameters, seed = settings.environment_parameters, settings.env_settings.seed
    curriculum = Curriculum(parameters, seed, lesson, settings.success_for)
    if lesson is None:
        curriculum.go_to(settings.checkpoint_settings.lessons)
    return curriculum


def closing_game(env: Any) -> contextlib.AbstractContextManager[Any]:
    """Close the user's game, if there is one, at the end of a `with` block."""
    return contextlib.nullcontext() if env is None else contextlib.closing(env)


def open_game(
    settings: RunSettings, env: Any, side_channels: Sequence["SideChannel"], log_dir: Path | None
) -> contextlib.AbstractContextManager[Environment]:
    """Start the settings' game for the length of a `with` block, or else adapt the user's."""
    if env is None:
        return closing_game(
            open_environment(settings, log_dir=log_dir, side_channels=side_channels)
        )
    if side_channels:
        raise ValueError("side_channels are for a game that Brainyard starts, not for env=.")
    if hasattr(env, "behavior_specs"):
        from trainers.envs.base_env import BaseEnvAdapter

        env = BaseEnvAdapter(env)
    return contextlib.nullcontext(env)


class Control:
    """A callback's handle on its run."""

    def __init__(self, stop: StopRequest, summaries: Summaries | None) -> None:
        self._stop, self._summaries = stop, summaries

    def stop(self, reason: str = "a callback asked to stop") -> None:
        """End the run at its next safe point, saving it if it is training."""
        self._stop.request(reason)

    def log(self, behavior: str) -> BrainLog:
        """Return the log through which to add to a behavior's TensorBoard summaries."""
        if self._summaries is None:
            raise OutputError("Playing writes nothing to a run, so it has no log.")
        return self._summaries.log(behavior)


Callback = Callable[[Event, Control], None]


def broadcast(
    observers: Sequence[Observer], callbacks: Sequence[Callback], control: Control
) -> Observer:
    """Make one observer that passes each event to all of these."""

    def emit(event: Event) -> None:
        for observer in observers:
            observer(event)
        for callback in callbacks:
            callback(event, control)

    return emit
