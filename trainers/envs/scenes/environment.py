"""A built-in scene as an `Environment`, in the trainer's own process."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from trainers.envs.base import Actions, BehaviorId, PlayerStep
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.parameters import Parameters
from trainers.envs.scenes.simulation import Simulation
from trainers.settings.parameters import Sampler
from trainers.specs import Array

logger = logging.getLogger(__name__)


class SceneEnvironment:
    """`copies` players of a scene, each with `agents` agents and the seed `seed` + its number."""

    def __init__(self, name: str, seed: int, copies: int = 1, *, agents: int | None = None) -> None:
        scene = load_scene(name)
        randoms = [np.random.default_rng((seed + player) % 2**32) for player in range(copies)]
        self._name = name
        self._known = scene.default_parameters
        self._unknown: set[str] = set()
        self._parameters = [Parameters(scene.default_parameters, random) for random in randoms]
        self._scenes = [scene(agents or scene.default_agents, random) for random in randoms]
        self._simulations = list(map(Simulation, self._scenes, self._parameters))
        self._ready: list[PlayerStep] | None = None  # None until the episodes begin

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Change these parameters from each agent's next episode on."""
        for name in sorted(parameters.keys() - self._known - self._unknown):
            self._unknown.add(name)
            logger.warning(
                "The scene %s has no parameter %r. It reads: %s.",
                self._name,
                name,
                ", ".join(self._known) or "none",
            )
        for player_parameters in self._parameters:
            player_parameters.update(parameters)

    def poll(self, timeout: float) -> Sequence[PlayerStep]:
        """Return the players that have been answered. A scene never has to be waited for."""
        ready, self._ready = self._ready, []
        if ready is None:
            return [PlayerStep(i, *game.reset()) for i, game in enumerate(self._simulations)]
        return ready

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Play one decision of one player."""
        if self._ready is not None:
            self._ready.append(PlayerStep(player, *self._simulations[player].step(actions)))

    def render(self) -> Array | None:
        """Draw the first player's first arena, unless an agent's camera shows it."""
        return self._scenes[0].draw()

    def reset(self) -> None:
        """Begin every episode again at the next `poll`."""
        self._ready = None

    def close(self) -> None:
        """Do nothing, since a scene holds only memory."""
