"""A series, with what its source said about it."""

import dataclasses
import typing
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.errors import InputError

Dates = Literal["day-first", "month-first"]

_GAP_IN_STEPS = 10


@dataclasses.dataclass(frozen=True)
class Columns:
    """The roles of a table's columns. Those left as None are recognised.

    Attributes:
        time: The column of times, or a date column and a time column; () if there is none.
        label: The column of labels, which is never a channel.
        channels: The channels, in order.
        ignore: Columns to leave out.
        group: The column that names each row's machine; the command line fits one model each.
        dates: How to read a date such as 03/04/2024.
        max_gap: A longer step in time starts a new run: seconds, or the unit of numeric times.
            By default it is ten usual steps of the training data.
    """

    time: tuple[str, ...] | None = None
    label: str | None = None
    channels: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    group: str | None = None
    dates: Dates | None = None
    max_gap: float | None = None

    def __post_init__(self) -> None:
        for field in ("time", "channels", "ignore"):
            if (names := getattr(self, field)) is not None:
                names = [names] if isinstance(names, str | int) else names
                object.__setattr__(self, field, tuple(str(name).strip() for name in names))
        if self.dates not in (None, *typing.get_args(Dates)):
            raise InputError(f"Dates are day-first or month-first, not {self.dates!r}.")
        if self.max_gap is not None and not self.max_gap > 0:
            raise InputError(f"The longest gap must be above 0, not {self.max_gap}.")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows in order of time."""

    values: Any  # [T, C], with NaN for a missing value: an array, or `DiskRows`
    names: list[str] | None  # None if the columns have no names
    index: pd.Index  # times as the source wrote them if there are any, and else row numbers
    label: pd.Series | None = None
    seconds: NDArray[np.float64] | None = None  # the times as numbers, if they can be read
    order: NDArray[np.intp] | None = None  # each row's place in the source, if it was moved
    columns: Columns = dataclasses.field(default_factory=Columns)  # the roles that were found

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, start: int | None, stop: int | None = None) -> "Table":
        """The table cut to a range of rows, in memory."""
        cut = slice(start, stop)
        label = None if self.label is None else self.label.iloc[cut]
        seconds = None if self.seconds is None else self.seconds[cut]
        return Table(
            self.values[cut], self.names, self.index[cut], label, seconds, None, self.columns
        )

    def usual_gap(self) -> float | None:
        """The longest step in time that is taken for skipped samples, not for a gap."""
        steps = np.diff(self.seconds[:100_000]) if self.seconds is not None else np.zeros(0)
        return _GAP_IN_STEPS * float(np.median(steps[steps > 0])) if (steps > 0).any() else None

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
