"""Train once, and score the exported policy apart from the run as it learns."""

import hashlib
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from runner import ROOT, every_brain, free_ports, stored

from trainers import api
from trainers.envs.base import Actions, Decisions, Environment
from trainers.envs.gym import GymEnvironment
from trainers.envs.launch import open_environment
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scores import mean_rewards
from trainers.envs.standin.executable import write_player
from trainers.events import Event, Played, Saved, Updated
from trainers.settings.dump import dump_settings
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings

SCORING_SEEDS = 1000  # added to a run's seed, so that it is scored on episodes it never saw


class Task(NamedTuple):
    """A scene, which a stand-in player serves, or `gym:ID`; and when to stop training on it."""

    game: str
    episodes: int  # in each score
    target: float = np.inf
    seconds: float = np.inf
    sleep_ms: int = 0

    def score(self, model: Path, seed: int) -> float:
        """Play new episodes: a scene with sampled actions, and a Gym task with the likeliest."""
        is_gym, seed = self.game.startswith("gym:"), seed + SCORING_SEEDS
        policy = api.load_policy(model, deterministic=is_gym, seed=seed)

        def play(_: str, decisions: Decisions) -> Actions:
            memory = np.zeros((len(decisions.ids), 0), np.float32)
            return policy.decide(decisions.observations, decisions.masks, memory).actions

        game = (
            GymEnvironment(self.game.removeprefix("gym:"), seed, self.episodes)
            if is_gym
            else SceneEnvironment(self.game, seed, agents=self.episodes)
        )
        with closing(game):
            (mean,) = mean_rewards(game, play, episodes_each=1).values()
        return mean


class Recipe(NamedTuple):
    """A config, with changes to every brain, and the steps between looks at its latest policy."""

    config: Path
    every: int
    changes: Mapping[str, object] = {}

    def tuned(self, **hyperparameters: object) -> "Recipe":
        """Give the same recipe with other hyperparameters."""
        changes = {f"hyperparameters.{key}": value for key, value in hyperparameters.items()}
        return self._replace(changes={**self.changes, **changes})

    def settings(self, *extra: Override) -> RunSettings:
        """Load the config. Its one section serves whatever behavior the game has."""
        changes = {**self.changes, "checkpoint_interval": self.every, "keep_checkpoints": 1}
        overrides = [*(every_brain(*change) for change in changes.items()), *extra]
        settings = api.load_settings(ROOT / self.config, overrides=overrides)
        (section,) = settings.behaviors.values() or [settings.default_settings]
        return settings.model_copy(update={"default_settings": section, "behaviors": {}})


class Point(NamedTuple):
    """One policy: the decisions played and the wall time spent before it, and its score."""

    steps: int
    seconds: float
    score: float


class Curve(BaseModel):
    """What came of one run."""

    points: list[Point] = []

    def reaches(self, score: float) -> Point | None:
        """Find the first policy that was this good."""
        return next((point for point in self.points if point.score >= score), None)


class Counted:
    """An environment that counts decisions as they are made, not as trajectories are cut."""

    def __init__(self, game: Environment) -> None:
        self.decisions, self._game = 0, game

    def __getattr__(self, name: str) -> object:
        return getattr(self._game, name)

    def act(self, player: int, actions: Mapping[object, Actions]) -> None:
        """Count, and pass the actions on."""
        self.decisions += sum(len(each.continuous) for each in actions.values())
        self._game.act(player, actions)


class Watcher:
    """A callback that scores each new model. Its clock stops for saving and for scoring."""

    def __init__(self, task: Task, seed: int, game: Counted, started: float) -> None:
        self.curve = Curve()
        self._task, self._seed, self._game, self._started = task, seed, game, started
        self._saving = self._scoring = 0.0
        self._unscored: tuple[int, float] | None = None

    def __call__(self, event: Event, control: api.Control) -> None:
        """Note when a policy was made, and score it once a checkpoint has exported it."""
        now = time.perf_counter()
        if isinstance(event, Played):
            self._saving = event.seconds["saving"]
        elif isinstance(event, Updated):
            seconds = now - self._started - self._saving - self._scoring
            self._unscored = self._game.decisions, seconds
            if seconds >= self._task.seconds:
                control.stop("the time is up")
        elif isinstance(event, Saved) and self._unscored:
            (model,) = event.models.values()
            self.curve.points.append(Point(*self._unscored, self._task.score(model, self._seed)))
            self._unscored = None
            self._scoring += time.perf_counter() - now
            if self.curve.reaches(self._task.target):
                control.stop("the target is reached")


def trial(
    task: Task, recipe: Recipe, seed: int, results: Path, callbacks: Sequence[object] = ()
) -> Curve:
    """Train, unless `results` has this very run."""
    text = repr((task, dump_settings(recipe.settings())))
    name = (
        f"{task.game.removeprefix('gym:')}-{seed}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    )

    def train() -> Curve:
        folder, path = results / name, task.game
        if not path.startswith("gym:"):
            path = str(write_player(folder / "Player", path, "--sleep-ms", str(task.sleep_ms)))
        game = {"env_path": path, "seed": seed, "base_port": free_ports(1)[0]}
        run = {"results_dir": str(folder), "force": True}
        settings = recipe.settings(
            *(Override(("env_settings", key), value) for key, value in game.items()),
            *(Override(("checkpoint_settings", key), value) for key, value in run.items()),
        )
        started = time.perf_counter()
        counted = Counted(open_environment(settings, log_dir=folder))
        watcher = Watcher(task, seed, counted, started)
        api.train(settings, env=counted, callbacks=[watcher, *callbacks])
        shutil.rmtree(folder)
        steps, seconds, score = watcher.curve.points[-1]
        print(f"{name}: {score:,.1f} after {steps:,} steps and {seconds:.0f} s", file=sys.stderr)
        return watcher.curve

    return stored(results / f"{name}.json", Curve, train)
