"""Stretches without readings, which filling would make look like flat ones."""

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.stuck import STUCK_ROWS
from tsad_jax.history.stretches import BRIEF, Mask, Stretch, in_runs_of, stretches_of
from tsad_jax.runtime.timing import READINGS_MISSED

EMPTY, DEAD = "no readings", "dead sensor"

_FLAT = BRIEF - 1  # with the reading before them, so many filled cells switch the stuck guard off


def outages(missing: Mask, patience: NDArray[np.int_]) -> tuple[list[Stretch], Mask]:
    """The outages among `missing` cells [T, C], and all cells that filling would make flat.

    A channel's reading holds for its `patience` [C], in rows.
    """
    flat, read = np.zeros_like(missing), ~missing.all(axis=0)
    if not missing[:, read].any():
        return [], flat
    empty = in_runs_of(missing.all(axis=1), _FLAT + patience[read].min())
    found = stretches_of(empty, EMPTY)
    for i in np.flatnonzero(read & (patience <= READINGS_MISSED) & missing.any(axis=0)).tolist():
        flat[:, i] = in_runs_of(missing[:, i], _FLAT)
        found += stretches_of(in_runs_of(missing[:, i] & ~empty, STUCK_ROWS), DEAD, (i,))
    return found, flat
