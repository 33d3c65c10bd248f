"""Runs of consecutive alarms."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def find_events(flags: ArrayLike) -> NDArray[np.intp]:
    """First row and one past the last row of each run of true flags, [events, 2]."""
    padded = np.pad(np.asarray(flags, dtype=bool), 1)
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
