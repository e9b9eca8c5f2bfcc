"""What a stand-in player can serve: a scene, by name or as `module:Name`, or `gym:ID`."""

from collections.abc import Mapping
from contextlib import closing
from functools import cache
from pkgutil import resolve_name
from typing import ClassVar

from trainers.envs.base import Actions, BehaviorId
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.scene import Scene
from trainers.envs.scenes.simulation import Frame
from trainers.errors import SettingsError
from trainers.errors.packages import require_package


class GymSimulation:
    """Copies of a Gymnasium task as agents with the ids from `first_id` on."""

    def __init__(self, env_id: str, agents: int, seed: int, first_id: int = 0) -> None:
        require_package("gymnasium", "gym")
        from trainers.envs.gym import GymEnvironment

        self._env = GymEnvironment(env_id, seed, agents, first_id=first_id)

    def reset(self) -> Frame:
        """Begin every agent's episode, and report no endings."""
        self._env.reset()
        return self._frame()

    def step(self, actions: Mapping[BehaviorId, Actions]) -> Frame:
        """Play the actions that answer the last frame."""
        self._env.act(0, actions)
        return self._frame()

    def close(self) -> None:
        """Close every copy of the task."""
        self._env.close()

    def _frame(self) -> Frame:
        [step] = self._env.poll(0)
        return Frame(list(step.behaviors), [])


class GymTask:
    """A Gymnasium task, described by the same attributes as a `Scene` class."""

    default_agents = 1
    default_parameters: ClassVar[Mapping[str, float]] = {}
    grouped = False

    def __init__(self, env_id: str) -> None:
        self.env_id = env_id
        with closing(GymSimulation(env_id, agents=1, seed=0)) as simulation:
            [step] = simulation.reset().behaviors
        self.behaviors = {step.behavior.name: step.spec}

    def behavior_ids(self) -> list[BehaviorId]:
        """List the task's one behavior."""
        return [BehaviorId(name) for name in self.behaviors]


@cache
def load_game(name: str) -> type[Scene] | GymTask:
    """Return the scene or task of that name, or raise a `BrainyardError` that says why not."""
    if name.startswith("gym:"):
        return GymTask(name.removeprefix("gym:"))
    if ":" not in name:
        return load_scene(name)
    try:
        scene: type[Scene] = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"There is no scene {name!r}: {error}") from error
    return scene
