"""What the adapters share: a game that has `reset` and `step`, presented as one player."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal

import numpy as np

from trainers.envs.base import Actions, BehaviorId, GameClosed, PlayerStep
from trainers.errors import BrainyardError, GameError, SettingsError
from trainers.settings.parameters import Sampler


class LockstepEnvironment(ABC):
    """An `Environment` whose only player, number 0, runs inside `poll`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._resources = ExitStack()
        self._due: Literal["restart", "actions", "advance"] = "restart"
        self._actions: Mapping[BehaviorId, Actions] = {}

    @abstractmethod
    def _restart(self) -> PlayerStep:
        """Begin a new episode for every agent."""

    @abstractmethod
    def _advance(self, actions: Mapping[BehaviorId, Actions]) -> PlayerStep:
        """Play the answer to the previous step."""

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Refuse parameters, so that a curriculum never appears to run while changing nothing."""
        if parameters:
            raise SettingsError(
                f"{self._name} cannot take environment parameters ({', '.join(parameters)}). "
                "Remove them, or pass constructor arguments with --env-args key=value"
            )

    def poll(self, timeout: float) -> Sequence[PlayerStep]:
        """Run the game to its next step, or return nothing if the last one is unanswered."""
        if self._due == "actions":
            return []
        with self._running():
            step = self._restart() if self._due == "restart" else self._advance(self._actions)
        self._due = "actions"
        return [step]

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Keep the actions for the next `poll`, unless a reset has made their step void."""
        if self._due == "actions":
            self._actions, self._due = actions, "advance"

    def reset(self) -> None:
        """Have the next `poll` restart every episode."""
        self._due = "restart"

    def close(self) -> None:
        """Close every copy of the game, once."""
        self._resources.close()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Explain a failure in the game's own code."""
        try:
            yield
        except (BrainyardError, GameClosed):
            raise
        except Exception as error:
            origin = traceback.extract_tb(error.__traceback__)[-1]
            raise GameError(
                f"{self._name} failed with {_describe(error)} "
                f"({origin.filename}, line {origin.lineno})"
            ) from error

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """Explain a failure to build the game, and close the copies that were already built."""
        try:
            yield
        except Exception as error:
            self.close()
            raise GameError(f"Cannot start {self._name}: {_describe(error)}") from error


def first_seeds(seed: int, copies: int) -> list[int | None]:
    """Return a seed for each copy. Unlike `seed + copy`, runs with near seeds share none."""
    sequence = np.random.SeedSequence(None if seed < 0 else seed)
    return [int(word) >> 1 for word in sequence.generate_state(copies)]  # fits a signed int32


def _describe(error: Exception) -> str:
    if isinstance(error, BrainyardError):
        return str(error)
    return f"{type(error).__name__}: {error}"
