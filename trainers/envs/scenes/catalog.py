"""The built-in scenes by name. Importing this loads none of them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from trainers.errors import SettingsError

if TYPE_CHECKING:
    from trainers.envs.scenes.scene import Scene

SCENES = {
    "balance": "trainers.envs.scenes.balance:Balance",
    "dungeon": "trainers.envs.scenes.dungeon:Dungeon",
    "gridworld": "trainers.envs.scenes.gridworld:GridWorld",
    "hallway": "trainers.envs.scenes.hallway:Hallway",
    "maze": "trainers.envs.scenes.maze:Maze",
    "reacher": "trainers.envs.scenes.reacher:Reacher",
    "tennis": "trainers.envs.scenes.tennis:Tennis",
    "wall-jump": "trainers.envs.scenes.wall_jump:WallJump",
}


def load_scene(name: str) -> "type[Scene]":
    """Import a built-in scene by its name, or any other as `module:Name`."""
    if name not in SCENES and ":" not in name:
        raise SettingsError(f"There is no scene {name!r}. The scenes are {', '.join(SCENES)}.")
    try:
        scene: type[Scene] = resolve_name(SCENES.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"There is no scene {name!r}: {error}") from error
    return scene
