"""A series, with what its source said about it."""

import dataclasses
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_jax.reading.columns import Columns
from tsad_jax.reading.number_text import written_number
from tsad_jax.reading.times import EARLIEST_EPOCH

TimeKind = Literal["seconds", "numbers"]


@dataclasses.dataclass(frozen=True)
class Table:
    """A series in order of time, as `read_table` returns it. A `Detector` takes it as data.

    Attributes:
        values: The channels, [T, C], with NaN for a missing value. Slice it to get an array: the
            rows of a large file wait on disk. A channel of words holds `columns.states`.
        names: The channel names, or None if the columns have none.
        index: The times as the source wrote them, or else row numbers.
        label: The label column, if there is one.
        seconds: The times as numbers, if they can be read.
        order: Each row's place in the source, if rows were moved.
        columns: The roles that the source's columns had.
    """

    values: Any
    names: list[str] | None
    index: pd.Index
    label: pd.Series | None = None
    seconds: NDArray[np.float64] | None = None
    order: NDArray[np.intp] | None = None
    columns: Columns = dataclasses.field(default_factory=Columns)

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, start: int | None, stop: int | None = None) -> Table:
        """The table cut to a range of rows, in memory."""
        cut = slice(start, stop)
        label = None if self.label is None else self.label.iloc[cut]
        seconds = None if self.seconds is None else self.seconds[cut]
        values, index = self.values[cut], self.index[cut]
        return Table(values, self.names, index, label, seconds, None, self.columns)

    @property
    def time_kind(self) -> TimeKind | None:
        """Whether the times are known in "seconds", or are "numbers" in some unit of their own."""
        if self.seconds is None or not len(self):
            return None
        plain = self.index.dtype.kind in "iuf" or bool(written_number(str(self.index[0]).strip()))
        return (
            "numbers" if plain and not self.seconds[len(self) // 2] > EARLIEST_EPOCH else "seconds"
        )

    def run_starts(self, max_gap: float | None) -> NDArray[np.intp]:
        """Row 0, and each row that follows a gap in time."""
        if self.seconds is None or max_gap is None:
            return np.zeros(1, np.intp)
        return np.r_[0, np.flatnonzero(np.diff(self.seconds) > max_gap) + 1]

    def as_given(self, results: Any) -> Any:
        """Per-row `results`, an array or an index, in the order of the source's rows."""
        return results if self.order is None else results[np.argsort(self.order)]


def channel_names(channels: list[str] | None, count: int) -> list[str]:
    """The names to show: channels without names are numbered from 1."""
    return channels or [str(number) for number in range(1, count + 1)]
