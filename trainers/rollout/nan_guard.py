"""Keeping the environment's NaNs and infinities away from the policy and the trainer."""

import logging

import numpy as np

from trainers.errors import GameError
from trainers.rollout.agent_table import Entries
from trainers.specs import Array, BehaviorSpec, BoolArray

logger = logging.getLogger(__name__)

LARGEST = 1e15  # beyond this, squares overflow float32, so it counts as infinite
WINDOW = 1000  # the fewest entries over which the share of lost data is judged
BAD_WINDOWS = 3


class BadValuesError(GameError):
    """Most of a behavior's data is lost to NaNs and infinities."""


class NanGuard:
    """Finds one behavior's bad numbers, reports each source once, and counts them."""

    def __init__(self, behavior: str, spec: BehaviorSpec) -> None:
        self.bad_entries = 0
        self._behavior = behavior
        sensors = [
            f"sensor {index} ({sensor.name or sensor})"
            for index, sensor in enumerate(spec.observations)
        ]
        self._sources = [*sensors, "the reward", "the group reward"]
        self.bad_sources: list[str] = []
        self._seen = self._lost = self._kept = self._bad_windows = 0

    def clean(self, player: int, entries: Entries) -> tuple[Entries, BoolArray | None]:
        """Return the entries with bad values replaced, and which entries were bad, if any.

        A bad observation becomes 0. A bad reward becomes NaN, so that its episode is not counted.
        """
        self._seen += len(entries.ids)
        # Whether an entry is kept is known only when its trajectory is cut or dropped.
        if self._seen >= WINDOW and 2 * (self._lost + self._kept) >= self._seen:
            self._check_window()
        columns = [*entries.observations, entries.rewards, entries.group_rewards]
        if all(map(_surely_finite, columns)):
            return entries, None
        bad = np.zeros(len(entries.ids), bool)
        for index, values in enumerate(columns):
            if _surely_finite(values):
                continue
            finite = np.abs(values) < LARGEST
            rows = ~finite.reshape(len(bad), -1).all(axis=1)
            if rows.any():
                where = f"agent {entries.ids[rows.argmax()]} of player {player}"
                self._report(self._sources[index], where, values[~finite][0])
                filler = 0 if index < len(entries.observations) else np.nan
                columns[index] = np.where(finite, values, np.float32(filler))
                bad |= rows
        self.bad_entries += int(bad.sum())
        *observations, rewards, group_rewards = columns
        cleaned = entries._replace(
            observations=observations, rewards=rewards, group_rewards=group_rewards
        )
        return cleaned, bad

    def count(self, *, kept: int = 0, lost: int = 0) -> None:
        """Note how many entries went into trajectories, and how many were dropped."""
        self._kept += kept
        self._lost += lost

    def _report(self, source: str, where: str, value: float) -> None:
        if source not in self.bad_sources:
            self.bad_sources.append(source)
            logger.warning(
                "%s: %s sent %s in %s. Its trajectory is dropped; further cases are only counted.",
                *(self._behavior, where, value, source),
            )

    def _check_window(self) -> None:
        # One long trajectory can fill a window by itself, so it takes several bad ones in a row.
        self._bad_windows = self._bad_windows + 1 if self._lost > self._kept else 0
        if self._bad_windows == BAD_WINDOWS:
            raise BadValuesError(
                f"Most of the data of {self._behavior!r} is lost to NaN or infinite values in "
                f"{' and '.join(self.bad_sources)}. Fix the game, then resume."
            )
        self._seen = self._lost = self._kept = 0


def _surely_finite(values: Array) -> bool:
    """Test a whole array in one quick call. NaN fails the comparison too."""
    return values.dtype == np.uint8 or bool(np.vdot(values, values) < LARGEST**2)
