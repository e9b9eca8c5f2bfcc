"""Array types. Shapes are given with the axes N agents, B sequences, T time and M memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float32]
IntArray = NDArray[np.int32]
BoolArray = NDArray[np.bool_]


def widened(table: Array, record: np.dtype[np.void]) -> Array:
    """Copy a table into records that have more fields, or larger ones. What is new is zero."""
    wider = np.zeros(table.shape, record)
    for name in table.dtype.names or ():
        wider[name][tuple(map(slice, table[name].shape))] = table[name]
    return wider
