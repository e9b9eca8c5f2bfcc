"""Train and score in this process, so that many runs pay once for importing TensorFlow."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import free_ports
from trainers import api
from trainers.envs.base import Actions, BehaviorId, Decisions, Environment
from trainers.envs.launch import open_environment
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scores import mean_rewards
from trainers.events import Event
from trainers.settings.run import RunSettings

SCORING_SEEDS = 1000  # added to a run's seed, so that it is scored on episodes that it never saw
SELF_PLAY_AGENTS = 1200  # in a score against the scene's script


class CountingEnvironment:
    """Counts decisions as they are made, which a trainer's step lags, and can scale rewards."""

    def __init__(self, env: Environment, reward_scale: float = 1) -> None:
        self._env, self._scale = env, np.float32(reward_scale)
        self.decisions = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def poll(self, timeout: float) -> Sequence[Any]:
        """Return the players that are ready, with their rewards scaled."""
        steps = self._env.poll(timeout)
        return steps if self._scale == 1 else [self._scaled(step) for step in steps]

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Count the actions, and pass them on."""
        self.decisions += sum(len(each.continuous) for each in actions.values())
        self._env.act(player, actions)

    def _scaled(self, step: Any) -> Any:
        def scale(agents: Any) -> Any:
            return agents and agents._replace(rewards=agents.rewards * self._scale)

        parts = [
            part._replace(decisions=scale(part.decisions), endings=scale(part.endings))
            for part in step.behaviors
        ]
        return step._replace(behaviors=parts)


def train(
    settings: RunSettings,
    folder: Path,
    watch: Callable[[Event, api.Control, int], None],
    env: CountingEnvironment | None = None,
    **env_settings: object,
) -> int:
    """Train, giving `watch` the decisions made by each event, and return how many there were."""
    settings = settings.changed("env_settings", base_port=free_ports(), **env_settings)
    settings = settings.changed("checkpoint_settings", results_dir=str(folder))
    game = env or CountingEnvironment(open_environment(settings, log_dir=folder))
    callbacks = [lambda event, control: watch(event, control, game.decisions)]
    api.train(settings, env=game, callbacks=callbacks)
    return game.decisions


def score_model(model: Path, game: str, seed: int, agents: int) -> float:
    """Return the mean reward of an exported model, over one episode per agent.

    A scene is played with sampled actions, against its script if it has another team. A `gym:`
    task is played with the likeliest actions.
    """
    seed, is_scene = seed + SCORING_SEEDS, not game.startswith("gym:")
    policy = api.load_policy(model, deterministic=not is_scene, seed=seed)
    memories = defaultdict(lambda: np.zeros(policy.memory_size, np.float32))

    def act(_: str, decisions: Decisions) -> Actions:
        memory = np.stack([memories[agent] for agent in decisions.ids])
        decision = policy.decide(decisions.observations, decisions.masks, memory)
        memories.update(zip(decisions.ids, decision.memory, strict=True))
        return decision.actions

    opponent = load_scene(game).script() if is_scene else None
    with closing(open_game(game, seed, agents)) as env:
        (mean,) = mean_rewards(env, act, 1, opponent).values()
    return mean


def open_game(game: str, seed: int, agents: int) -> Environment:
    """Open a scene or a `gym:` task in this process."""
    if not game.startswith("gym:"):
        return SceneEnvironment(game, seed, agents=agents)
    settings = RunSettings().changed("env_settings", env_path=game, seed=seed, num_envs=agents)
    return open_environment(settings, log_dir=None)
