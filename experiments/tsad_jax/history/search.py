"""Finding the faults in a history that has no clean period.

Scores of rows that a model has learnt are low, so a fault must be left out before it can be seen.
"""

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import alarm_events, event_rows
from tsad_jax.history.stretches import BRIEF, Mask

_MOST_SUSPECT, _UPPER, _REACH = 0.3, 0.7, 3.0


def suspect_rows(scores: NDArray[np.float32], learnt: Mask) -> Mask:
    """The `learnt` rows whose held-out `scores` stand out from the lower ones, which are normal."""
    low, middle, upper = np.quantile(scores[learnt], [1 - _UPPER, 0.5, _UPPER])
    far = learnt & (scores > middle + _REACH * (upper - low))
    return _around(far, learnt & (scores > upper))


def confirmed_rows(scores: NDArray[np.float32], suspects: Mask, threshold: float) -> Mask:
    """The `suspects` that raise an alarm with a model that has not learnt them."""
    return _around(suspects & (scores > threshold), suspects)


def _around(cores: Mask, edges: Mask) -> Mask:
    """The stretches of `edges` that hold one of the `cores`, or else the cores, if few enough."""
    spans, seen = alarm_events(edges | cores, merge_gap=BRIEF), np.r_[0, np.cumsum(cores)]
    wide = event_rows(spans[seen[spans[:, 1]] > seen[spans[:, 0]]], len(cores))
    return wide if wide.mean() <= _MOST_SUSPECT else cores
