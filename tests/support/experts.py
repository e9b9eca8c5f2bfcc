"""Games to imitate in, and a way to record a scripted player."""

import numpy as np

from tests.support.quizzes import AGENTS, Quiz, says, signs
from trainers.demos.recorder import DemoRecorder
from trainers.envs.base import Actions
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


def record(game, expert, folder, steps):
    """Play `expert(decisions) -> (continuous, discrete)`. Return the folder as a `demo_path`."""
    with DemoRecorder(game, folder) as recorder:
        for _ in range(steps):
            (step,) = recorder.poll(0)
            deciding = (part for part in step.behaviors if part.decisions)
            recorder.act(0, {part.behavior: acting(*expert(part.decisions)) for part in deciding})
    return str(folder)


def acting(continuous, discrete):
    continuous = np.zeros((len(discrete), 0)) if continuous is None else continuous
    discrete = np.zeros((len(continuous), 0)) if discrete is None else discrete
    return Actions(continuous.astype(np.float32), discrete.astype(np.int32))


def aim(*, delay=0, tolerance=0.15, **options):
    """See a sign, wait `delay` steps, then name it and push 0.6 its way."""

    def pose(rng):
        cue = signs(rng, 1)

        def mark(actions):
            return (
                says(actions, cue[:, 0]) * (abs(actions.continuous - 0.6 * cue) < tolerance)[:, 0]
            )

        return [[cue]] + [[0 * cue]] * delay, mark

    return Quiz(BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2,))), pose, **options)


def marksman(delay=0):
    """Play `aim` perfectly, and the same at every step of an episode."""
    seen = []

    def expert(decisions):
        seen.append(decisions.observations[0])
        cue = sum(seen[-1 - (len(seen) - 1) % (delay + 1) :])
        return 0.6 * cue, cue > 0

    return expert


class Track(Quiz):
    """Walk left or right for five steps, to end on the side that the second input names."""

    def __init__(self, **options):
        spec = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(0, (2,)))
        super().__init__(spec, self._pose, **options)

    def _pose(self, rng):
        start = np.hstack([np.zeros((AGENTS, 1), np.float32), signs(rng, 1)])
        return [[start]] * 5, lambda _: self.seen[:, 0] * self.seen[:, 1] > 0

    def _advance(self, actions):
        self.seen = self.shown[0][0].copy()
        self.seen[:, 0] += actions[self.behavior].discrete[:, 0] / 2 - 0.25
        self.shown = [[self.seen]] * len(self.shown)
        return super()._advance(actions)
