"""Rows that are kept in a temporary file, because they are too many to hold in memory."""

import contextlib
import copy
import functools
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.errors import InputError

_BYTES_TO_A_CELL = 8

Change = Callable[[NDArray[Any]], NDArray[Any]]


class SpilledRows:
    """A float64 array [T, C] that grows by `append`. Slicing its rows reads them."""

    def __init__(self, channels: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the rows)
        self._starts, self._channels = [0], channels
        self._order: NDArray[np.intp] | None = None
        self._changes: tuple[Change, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self[:0].shape[1]

    def __len__(self) -> int:
        return self._starts[-1] if self._order is None else len(self._order)

    def append(self, columns: Sequence[NDArray[np.float64]]) -> None:
        """Add a piece, given and stored column by column as the parser leaves it."""
        try:
            self._file.writelines(np.ascontiguousarray(column).data for column in columns)
            self._file.flush()
        except OSError as error:
            with contextlib.suppress(OSError):  # or closing it later would fail aloud
                self._file.close()
            raise InputError(
                f"Its rows cannot be kept in {tempfile.gettempdir()}: {error.strerror}. Make room "
                "there, or set TMPDIR to another folder."
            ) from error
        self._starts.append(self._starts[-1] + len(columns[0]))

    def reordered(self, order: NDArray[np.intp]) -> SpilledRows:
        """A view of the rows numbered `order`."""
        view = copy.copy(self)
        view._order = order if self._order is None else self._order[order]
        return view

    def changed(self, change: Change) -> SpilledRows:
        """A view of the rows as `change`, which takes each row by itself, leaves them."""
        view = copy.copy(self)
        view._changes = (*self._changes, change)
        return view

    def __getitem__(self, rows: slice) -> NDArray[np.float64]:
        wanted = np.arange(*rows.indices(len(self))) if self._order is None else self._order[rows]
        pieces = np.searchsorted(self._starts, wanted, "right") - 1
        result = np.empty((self._channels, len(wanted)))
        for piece in np.flatnonzero(np.bincount(pieces)):
            start, stop = self._starts[piece : piece + 2]
            # A mapping that lived on would keep every page it had touched in the process's memory.
            offset = _BYTES_TO_A_CELL * start * self._channels
            stored = np.memmap(self._file, np.float64, "r", offset, (self._channels, stop - start))
            inside: Any = np.flatnonzero(pieces == piece)
            source: Any = wanted[inside] - start
            if self._order is None:
                inside, source = slice(inside[0], inside[-1] + 1), slice(source[0], source[-1] + 1)
            result[:, inside] = stored[:, source]
        return functools.reduce(lambda rows, change: change(rows), self._changes, result.T)


def reordered(values: Any, order: NDArray[np.intp]) -> Any:
    """The rows numbered `order` of an array or of `SpilledRows`."""
    return values.reordered(order) if isinstance(values, SpilledRows) else values[order]


def changed(values: Any, change: Change) -> Any:
    """An array or `SpilledRows` after `change`."""
    return values.changed(change) if isinstance(values, SpilledRows) else change(values)
