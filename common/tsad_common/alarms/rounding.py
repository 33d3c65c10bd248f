"""Telling readings that are rounded more coarsely than in training from those of a stuck sensor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.filters import Flags

_RANGES_TO_A_STEP = 2.0  # a coarser step would leave nothing of the channel
_THREE_DIGITS, _FINER, _SLACK = 0.01, 0.002, 1e-5


def coarsest_grid(ranges: NDArray[Any]) -> NDArray[np.float64]:
    """The largest power of ten that shows something of channels with these `ranges`, [C]."""
    widest = _RANGES_TO_A_STEP * np.where(ranges > 0, ranges, 1).astype(float)
    return 10 ** np.floor(np.log10(widest))


def looks_rounded(readings: NDArray[np.float64], before: NDArray[Any], step: NDArray[Any]) -> Flags:
    """Which `readings` may stand still only because they are rounded to their `step`.

    They must be multiples of it, and so must the other reading that came `before`. Failing that,
    they must keep three digits: 2.98 may be rounded, but a sensor that halts at 0 or 20 is stuck.
    """
    neighbours = _whole(before, step) & (np.abs(before - readings) < 1.5 * step)
    return _whole(readings, step) & (neighbours | (step <= _THREE_DIGITS * np.abs(readings)))


def round_cells(rows: NDArray[Any], centre: NDArray[Any], step: NDArray[Any], fine: Flags) -> Flags:
    """Which cells of centred `rows` [N, C] are multiples of their `step` with three digits or more.

    Only `fine` channels count, in which that hardly happens by chance.
    """
    found, some = np.zeros(rows.shape, bool), fine & (step <= _THREE_DIGITS * np.abs(centre))
    found[:, some] = _whole(rows[:, some] + centre[some], step[some])
    return found


def is_fine(rows: NDArray[Any], step: NDArray[Any]) -> Flags:
    """Which channels of `rows` [T, C] are recorded far more finely than their `step`."""
    moves = np.abs(np.diff(rows, axis=0))
    return ((moves > 0) & (moves < _FINER * step)).any(axis=0)


def _whole(x: NDArray[Any], step: NDArray[Any]) -> Flags:
    return np.abs(x / step - np.round(x / step)) < _SLACK
