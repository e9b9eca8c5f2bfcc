"""The trainer's side of a test: polling and acting without a policy."""

import time

import numpy as np

from trainers.envs.base import Actions, PlayerStep

PATIENCE = 60


def zero_actions(step):
    return {
        part.behavior: Actions(
            np.zeros((len(part.decisions.ids), part.spec.actions.continuous), np.float32),
            np.zeros((len(part.decisions.ids), len(part.spec.actions.branches)), np.int32),
        )
        for part in step.behaviors
        if part.decisions
    }


def next_step(environment):
    [step] = environment.poll(PATIENCE)
    return step


def play(environment):
    """Yield every step and loss, and answer each step once the caller has seen it."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        for event in environment.poll(0.1):
            yield event
            if isinstance(event, PlayerStep):
                environment.act(event.player, zero_actions(event))
    raise TimeoutError("the players never did what the test waits for")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
