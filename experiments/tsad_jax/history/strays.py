"""Cells that are no readings: a logger's code for an error, or a lone wild value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import find_events
from tsad_jax.history.stretches import BRIEF, Mask, in_runs_of, keeps_time

_CODES = np.array([999, 999.9, 9999, 99999, 999999, 32767, 32768, 65535, 2**31 - 1, 2**31])
_NO_MEASURE = 1e29  # loggers write 1e30, 9.9e37 or the largest float32
_FEWEST_READINGS, _TAIL = 30, 0.06
_VALUES_OF_A_SENSOR, _TIMES_TO_RECUR = 20, 3
# Gaps between a value and the readings, in ranges of those readings
_REPEATED, _LONE, _AMONG_LEVELS, _ABSURD = 1.0, 3.0, 100.0, 1e6


def stray_cells(column: NDArray[Any]) -> Mask:
    """Which cells of one channel [T], with NaN where it has none, are stray.

    Values are stray only if a wide gap parts them from all other readings. Spikes that recur with
    heights of their own, or by the clock, are habits of the channel. So are a switch's rare states.
    """
    stray = np.zeros(len(column), bool)
    ordered = np.sort(column[np.isfinite(column)]).astype(float)
    if len(ordered) < _FEWEST_READINGS or ordered[0] == ordered[-1]:
        return stray
    if len(codes := _codes(ordered)):
        stray, ordered = np.isin(column, codes), ordered[~np.isin(ordered, codes)]
    tail = int(_TAIL * len(ordered))
    for sign, rising in ((1, ordered), (-1, -ordered[::-1])):
        # The other tail may hold strays too, so ranges begin where it ends.
        inner, outer = rising[-tail - 1 : -1], rising[len(rising) - tail :]
        ranges = inner - rising[tail]
        for place in np.flatnonzero((outer - inner > _REPEATED * ranges) & (ranges > 0)):
            beyond = np.isfinite(column) & (sign * column.astype(float) > inner[place]) & ~stray
            readings = rising[tail : len(rising) - tail + place]
            stray |= _among(column, beyond, readings, (outer[place] - inner[place]) / ranges[place])
    return stray


def _codes(ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    """The well-known codes at the ends of the `ordered` values that lie far from the rest."""
    ends = np.unique(ordered[[0, -1]])
    if not _is_code(ends).any() or not len(rest := ordered[~_is_code(ordered)]):
        return ends[:0]
    codes = np.unique(ordered[_is_code(ordered)])
    low, high = rest[0], rest[-1]
    return codes[np.maximum(low - codes, codes - high) > _LONE * (high - low)]


def _is_code(values: NDArray[np.float64]) -> Mask:
    size = np.abs(values)
    return np.isin(size, _CODES) | (size > _NO_MEASURE)


def _among(column: NDArray[Any], beyond: Mask, readings: NDArray[np.float64], gap: float) -> Mask:
    """The strays among the cells that lie `beyond` a `gap` from the ordered `readings`."""
    if gap > _ABSURD:
        return beyond
    none, brief = np.zeros_like(beyond), beyond & ~in_runs_of(beyond, BRIEF)
    levels = np.count_nonzero(np.diff(readings)) < _VALUES_OF_A_SENSOR
    starts = find_events(beyond)[:, 0]
    if levels and gap < _AMONG_LEVELS:
        return none
    if len(starts) < _TIMES_TO_RECUR:
        return brief if gap > _LONE else none
    # A process never gives the very same spike twice.
    values = np.unique(column[beyond])
    repeated = len(values) == 1 or _TIMES_TO_RECUR * len(values) <= len(starts) / 2
    return brief if repeated and (gap > _AMONG_LEVELS or not keeps_time(starts)) else none
