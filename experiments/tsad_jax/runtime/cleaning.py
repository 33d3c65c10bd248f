"""From a table's values to what a method expects: finite, centred float32."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.filters import lasted
from tsad_common.errors import listed

# Leaves float32 room to subtract and sum.
LARGEST = 1e30
_CELLS_TO_A_PIECE = 1 << 17
_A_LATE_START, _LONGEST_AGE = 10, 2**30  # rows


def centre_of(runs: list[NDArray[Any]]) -> NDArray[np.float64]:
    """A middle value that each channel really takes, so that a constant one centres to zero."""
    centre = np.zeros(runs[0].shape[1])
    for channel in range(len(centre)):
        column = np.concatenate([run[:, channel] for run in runs], dtype=np.float64)
        if (column := column[np.isfinite(column)]).size:
            centre[channel] = np.partition(column, len(column) // 2)[len(column) // 2]
    return centre


def filled(values: NDArray[Any], last: NDArray[np.float64]) -> NDArray[Any]:
    """`values` with each missing or infinite cell holding the last good one, or else `last` [C]."""
    if (good := np.isfinite(values)).all():
        return values
    source = np.maximum.accumulate(good * np.arange(1, len(values) + 1)[:, None])
    return np.take_along_axis(np.vstack([last, values]), source, axis=0)


def centred(values: NDArray[Any], centre: NDArray[np.float64]) -> NDArray[np.float32]:
    """Subtract in float64, so that small changes of large values survive the cast."""
    moved = values - centre
    return moved.clip(-LARGEST, LARGEST, out=moved).astype(np.float32, order="C")


class Silences:
    """Counts each channel's missing cells. A reading of a `held` channel covers some more rows."""

    def __init__(self, names: list[str], held: Mapping[str, int]) -> None:
        self._names, self._patience = names, np.array([held.get(name, 0) for name in names])
        self.ages, self._missing, self._unknown = np.zeros((3, len(names)), int)
        self._rows, self._told = 0, np.zeros(len(names), bool)

    def overdue(self, missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which `missing` cells [N, C] no earlier reading covers. They follow those counted."""
        if not self._patience.any():
            return missing
        return lasted(missing, self.ages.clip(max=_LONGEST_AGE)) > self._patience

    def count(self, values: NDArray[Any], complete: bool) -> None:
        """Take the next rows, [N, C]."""
        self._rows += len(values)
        if complete:
            self.ages[:] = 0
        elif not self._patience.any():
            self._missing += np.sum(~np.isfinite(values), axis=0)
        else:
            numbers = np.arange(1, len(values) + 1)[:, None]
            ages = numbers - np.maximum.accumulate(
                np.where(np.isfinite(values), numbers, -self.ages)
            )
            self._missing += np.sum(ages > self._patience, axis=0)
            self.ages = ages[-1]
            self._unknown += np.sum(ages == numbers + (self._rows - len(values)), axis=0)

    def warn(self) -> None:
        """Name the channels with missing cells, and held ones that began late, each once."""
        messages = {
            "Missing or infinite cells were filled from earlier rows": self._missing,
            "Until their first reading, these channels hold their last one of training": (
                self._unknown * (self._unknown > _A_LATE_START)
            ),
        }
        for message, cells in messages.items():
            new = np.flatnonzero((cells > 0) & ~self._told)
            self._told[new] = True
            if counts := [f"{self._names[i]!r} ({cells[i]} of {self._rows})" for i in new]:
                warnings.warn(f"{message}: {listed(counts)}.", stacklevel=2)


class CleanRows:
    """`values`, filled and centred as they are sliced, so that a long series is never copied.

    Missing cells before a channel's first reading hold its `fill`: by default, the `centre`.
    """

    def __init__(
        self,
        values: Any,
        centre: NDArray[np.float64],
        silences: Silences,
        fill: NDArray[np.float64] | None = None,
    ) -> None:
        self._values, self._centre, self._last = values, centre, [centre if fill is None else fill]
        self._piece, self._complete = max(_CELLS_TO_A_PIECE // len(centre), 1), True
        self._silent: dict[int, NDArray[np.uint8]] = {}  # as bits, for the pieces that have any
        for start in range(0, len(values), self._piece):
            piece = values[start : start + self._piece]
            whole = filled(piece, self._last[-1])
            if whole is not piece and (silent := silences.overdue(~np.isfinite(piece))).any():
                self._silent[start // self._piece] = np.packbits(silent, axis=1)
            silences.count(piece, complete=whole is piece)
            self._complete &= whole is piece
            self._last.append(np.array(whole[-1], np.float64))
        silences.warn()

    def __len__(self) -> int:
        return len(self._values)

    def silent(self, start: int, stop: int) -> NDArray[np.bool_] | None:
        """Which cells of some rows had no reading though one was due; None if no cell ever did."""
        if not self._silent:
            return None
        found = np.zeros((stop - start, len(self._centre)), bool)
        for piece in range(start // self._piece, (stop - 1) // self._piece + 1):
            if (bits := self._silent.get(piece)) is not None:
                first = piece * self._piece
                own = bits[max(start - first, 0) : stop - first]
                place = max(first - start, 0)
                found[place : place + len(own)] = np.unpackbits(own, axis=1, count=found.shape[1])
        return found

    def __getitem__(self, rows: slice) -> NDArray[np.float32]:
        if self._complete:
            return centred(self._values[rows], self._centre)
        piece, skip = divmod(rows.start or 0, self._piece)
        values = filled(self._values[piece * self._piece : rows.stop], self._last[piece])
        return centred(values[skip:], self._centre)
