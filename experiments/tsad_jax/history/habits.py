"""What a channel does only now and then, and must not be unlearnt with another's fault."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_jax.history.stretches import BRIEF, Mask, Stretch, in_runs_of, rows_of


def holding_habits(stretches: list[Stretch], values: NDArray[Any], learnt: Mask) -> list[Stretch]:
    """The `stretches` that hold all the moves, or all the rests, of a channel that is not at fault.

    Without them it would count as constant, or as stuck at its next rest.

    Args:
        stretches: What is to be left out.
        values: The readings, with NaN where there are none, [T, C].
        learnt: The rows that are learnt so far, [T].
    """
    kept = learnt & ~rows_of(stretches, len(learnt))
    if not stretches or not kept.any():
        return []
    needed = set()
    for channel, column in enumerate(values.T):
        others = [x for x in stretches if channel not in x.channels]
        low, high = np.fmin.reduce(column[kept]), np.fmax.reduce(column[kept])
        if low == high:
            moves = learnt & np.isfinite(column) & (column != low)
            needed |= {x for x in others if moves[x.start : x.stop].any()}
        elif not _rests(column, kept).any():
            rests = _rests(column, learnt)
            needed |= {x for x in others if rests[max(x.start - 1, 0) : x.stop + 1].any()}
    return sorted(needed)


def _rests(column: NDArray[Any], rows: Mask) -> Mask:
    """The holds among `rows` that are long enough to switch the stuck guard off."""
    return in_runs_of(np.r_[False, (column[1:] == column[:-1]) & rows[1:] & rows[:-1]], BRIEF - 1)
