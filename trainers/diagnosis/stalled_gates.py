"""Noticing a lesson that comes no closer to its end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trainers.console.wording import figure, gate_progress, lesson
from trainers.events import (
    Gate,
)
from trainers.settings.parameters import TOTAL_REWARD

GATE_PROGRESS = 0.05  # the share of the way to a threshold that counts as getting closer


class _Approach(NamedTuple):
    """How close a gate has come to opening."""

    phase: tuple[int, bool]  # its lesson, and whether its window is full
    reading: float  # its measure, or the episodes in a window that is still filling
    step: int


class GateWatch:
    """Remembers how close each parameter's gate has come to opening, and when."""

    def __init__(self, patience: int) -> None:
        self._patience = patience  # in steps
        self._closest: dict[str, _Approach] = {}

    def check(self, gates: Sequence[Gate], step: int, best_episode: float) -> dict[str, str]:
        """Return a finding about the first gate that has stalled, if one has."""
        for gate in gates:
            if gate.measure == "progress" or gate.threshold is None:
                continue
            full = gate.value is not None and gate.episodes >= gate.episodes_needed
            goal = gate.threshold if full else gate.episodes_needed
            reading = gate.value if full and gate.value is not None else gate.episodes
            now = _Approach((gate.lesson, full), reading, step)
            best = self._closest.setdefault(gate.parameter, now)
            closer = reading > (1 - GATE_PROGRESS) * best.reading + GATE_PROGRESS * goal
            if now.phase > best.phase or (now.phase == best.phase and closer):
                self._closest[gate.parameter] = now
            elif step - best.step >= self._patience:
                of_reward = gate.measure in ("reward", TOTAL_REWARD)
                unreached = of_reward and -math.inf < best_episode < gate.threshold
                return {
                    "stalled-gate": f"{gate.parameter} has come no closer to leaving lesson "
                    f"{lesson(best.phase[0], gate.lesson_count)} in {step - best.step:,} "
                    f"steps (gate: {gate_progress(gate)})."
                    + (f" The best single episode earned {figure(best_episode)}." * unreached)
                    + " Lower the threshold or min_lesson_length, or make the lesson easier."
                }
        return {}
