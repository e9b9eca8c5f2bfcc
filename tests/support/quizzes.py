"""Tiny games whose best score is 1, and a quick way to train on them."""

import numpy as np

from trainers import api
from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.envs.lockstep import LockstepEnvironment
from trainers.settings.run import RunSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

AGENTS = 32


class Quiz(LockstepEnvironment):
    """Shows each agent `length` observations, and pays for its answer to the last one.

    `pose(rng)` gives the observations of each step, [length][sensor][AGENTS, ...], and a function
    that maps actions to rewards.
    """

    def __init__(self, spec, pose, *, name="Quiz", interrupted=False, seed=0):
        super().__init__(name)
        self.spec, self.pose, self.interrupted = spec, pose, interrupted
        self.behavior = BehaviorId(name)
        self.rng = np.random.default_rng(seed)
        self.parameters = []

    def set_parameters(self, parameters):
        self.parameters.append({name: sampler.value for name, sampler in parameters.items()})

    def _restart(self):
        self.shown, self.mark = self.pose(self.rng)
        return self._show(None)

    def _advance(self, actions):
        last, *self.shown = self.shown
        if self.shown:
            return self._show(None)
        rewards = self.mark(actions[self.behavior]).astype(np.float32)
        interrupted = np.full(AGENTS, self.interrupted)
        endings = Endings(range(AGENTS), last, rewards, np.zeros_like(rewards), interrupted)
        self.shown, self.mark = self.pose(self.rng)
        return self._show(endings)

    def _show(self, endings):
        nothing = np.zeros(AGENTS, np.float32)
        masks = np.ones((AGENTS, sum(self.spec.actions.branches)), bool)
        decisions = Decisions(range(AGENTS), self.shown[0], nothing, nothing, masks)
        return PlayerStep(0, [BehaviorStep(self.behavior, self.spec, decisions, endings)])


def signs(rng, *shape):
    return rng.choice(np.float32([-1, 1]), (AGENTS, *shape))


def says(actions, sign):
    return actions.discrete[:, 0] == (sign > 0)


def echo(*, inputs=1, choices=2, blind=False, **options):
    """Name the sign of the first input. A blind agent is shown zeros."""

    def pose(rng):
        seen = signs(rng, inputs)
        return [[seen * (not blind)]], lambda actions: says(actions, seen[:, 0])

    spec = BehaviorSpec((ObservationSpec((inputs,)),), ActionSpec(0, (choices,)))
    return Quiz(spec, pose, **options)


def cue(*, delay=3, seed=0):
    """Name the sign that was shown `delay` steps ago."""

    def pose(rng):
        seen = signs(rng, 1)
        return [[seen]] + [[0 * seen]] * delay, lambda actions: says(actions, seen[:, 0])

    return Quiz(echo().spec, pose, seed=seed)


class Quizzes(LockstepEnvironment):
    def __init__(self, count):
        super().__init__("quizzes")
        self.quizzes = [echo(name=f"B{index}") for index in range(count)]

    def _restart(self):
        return PlayerStep(0, [quiz._restart().behaviors[0] for quiz in self.quizzes])

    def _advance(self, actions):
        return PlayerStep(0, [quiz._advance(actions).behaviors[0] for quiz in self.quizzes])


def quiz_settings(folder, *, run=None, seed=1, top=None, hyper=None, network=None, **behavior):
    """Small, quick settings for any behavior."""
    ppo = {"batch_size": 64, "buffer_size": 255, "learning_rate": 3e-3, "beta": 1e-3}
    return RunSettings.model_validate(
        {
            "default_settings": {
                "max_steps": 8000,
                "hyperparameters": ppo | (hyper or {}),
                "network_settings": {"hidden_units": 32} | (network or {}),
            }
            | behavior,
            "env_settings": {"seed": seed},
            "checkpoint_settings": {"results_dir": str(folder)} | (run or {}),
        }
        | (top or {})
    )


def auto_settings(folder, *, run=None, top=None, **behavior):
    """Settings that leave everything to `auto`."""
    top = top or {}
    return RunSettings.model_validate(
        top
        | {
            "default_settings": {"hyperparameters": "auto", "max_steps": 4000} | behavior,
            "env_settings": {"seed": 1} | top.get("env_settings", {}),
            "checkpoint_settings": {"results_dir": str(folder)} | (run or {}),
        }
    )


def sac_settings(folder, *, run=None, hyper=None, network=None, **behavior):
    """Small, quick settings for classic SAC."""
    sac = {"batch_size": 64, "learning_rate": 0.01, "steps_per_update": 10, "init_entcoef": 0.02}
    own = {"trainer_type": "sac", "max_steps": 3000}
    own["hyperparameters"] = sac | {"tau": 0.1} | (hyper or {})
    return quiz_settings(
        folder, run=run, network={"num_layers": 1} | (network or {}), **own | behavior
    )


def auto_sac_settings(folder, *, hyper=None, network=None, **behavior):
    """SAC under `auto`, with a smaller network and fewer gradient steps."""
    own = {
        "trainer_type": "sac",
        "hyperparameters": {"auto": True, "replay_ratio": 16} | (hyper or {}),
        "network_settings": {"hidden_units": 32} | (network or {}),
    }
    return auto_settings(folder, **own | behavior)


def learned_score(settings, game):
    """Train on `game(seed)`, then score the exported model on other questions."""
    api.train(settings, env=game(seed=0))
    (score,) = api.evaluate(settings, episodes=640, env=game(seed=1)).values()
    return score.mean
