"""Telling readings that are rounded more coarsely than in training from those of a stuck sensor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.filters import Flags

_RANGES_TO_A_STEP = 2.0  # a coarser step would leave nothing of the channel
_THREE_DIGITS, _SLACK = 0.01, 1e-4


def coarsest_grid(ranges: NDArray[Any]) -> NDArray[np.float64]:
    """The largest power of ten that shows something of channels with these `ranges`, [C]."""
    widest = _RANGES_TO_A_STEP * np.where(ranges > 0, ranges, 1).astype(float)
    return 10 ** np.floor(np.log10(widest))


def looks_rounded(readings: NDArray[np.float64], before: NDArray[Any], step: NDArray[Any]) -> Flags:
    """Which `readings` may stand still only because they are rounded to their `step`.

    They must be multiples of it, and so must the other reading that came `before`. Failing that,
    they must keep three digits: 2.98 may be rounded, but a sensor that halts at 0 or 20 is stuck.
    """

    def whole(x: NDArray[Any]) -> Flags:
        return np.abs(x / step - np.round(x / step)) < _SLACK

    neighbours = whole(before) & (np.abs(before - readings) < 1.5 * step)
    return whole(readings) & (neighbours | (step <= _THREE_DIGITS * np.abs(readings)))
