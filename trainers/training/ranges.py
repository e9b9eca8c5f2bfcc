"""Moving a parameter along its range (automatic domain randomization; Akkaya et al., 2019).

A range is a curriculum of evenly spaced lessons, so resuming and ranking need nothing else.
"""

from collections.abc import Collection

from trainers.settings.parameters import Constant, MultiRangeUniform, Sampler

MAX_STRIDE = 4  # lessons in one advance
QUICK_WINDOWS = 2  # a lesson passed within this many windows of episodes doubles the stride
PATIENT_WINDOWS = 6  # a new lesson gets this many before it can be given up
COLLAPSED_SHARE = 1 / 3  # of episodes that reach the target; the easier values alone give 1/4
NARROW_INTERVALS, NARROW_WIDTH = 150, 0.02  # together 3 times as long as the easier values


def with_easier_values(easy: float, current: Constant) -> Sampler:
    """Return a sampler that draws a quarter of its values from all easier ones.

    The rest are within 2% of the way from `current` to `easy`. Unity picks an interval by its
    length and has no weights, so the narrow one is repeated.
    """
    near = current.value + NARROW_WIDTH * (easy - current.value)
    if near == current.value:
        return current
    wide, narrow = ((min(end, current.value), max(end, current.value)) for end in (easy, near))
    return MultiRangeUniform(intervals=(wide, *[narrow] * NARROW_INTERVALS), seed=current.seed)


def next_stride(stride: int, windows: float) -> int:
    """Return how many lessons to advance, given how many windows of episodes this one took."""
    return min(2 * stride, MAX_STRIDE) if windows <= QUICK_WINDOWS else 1


def has_collapsed(values: Collection[float], target: float, windows: float) -> bool:
    """Return whether to step back, by a rule that needs no unit of reward."""
    reached = sum(value > target for value in values)
    return windows >= PATIENT_WINDOWS and reached < COLLAPSED_SHARE * len(values)
