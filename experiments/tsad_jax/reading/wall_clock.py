"""The time that a clock on the plant's wall showed at each row."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_jax.reading.cell_values import looks_like_time
from tsad_jax.reading.table import Table
from tsad_jax.reading.times import DAY, EARLIEST_EPOCH, Floats, as_seconds

_ZONE = (
    r"((?::\d\d|T\d{4,6})(?:[.,]\d+)?(?: ?[AP]M)?) ?(?:UTC|GMT)?(?:Z|[-+]\d\d(?::?\d\d)?)"
    r"(?:\[.*\]| [A-Z]{3,4})?\s*$"
)


def has_dates(table: Table) -> bool:
    """Whether the times of `table` are dates: not times of day, elapsed times or plain numbers."""
    if table.seconds is None or not len(table) or table.index.dtype.kind == "m":
        return False
    first = int(np.isfinite(table.seconds).argmax())
    written = looks_like_time(str(table.index[first]).split(":")[0])
    return written or bool(table.seconds[first] > EARLIEST_EPOCH)


def wall_clock(table: Table, rows: NDArray[np.intp] | None = None) -> Floats | None:
    """The local time of each row, as seconds since 1970 on that clock; None without dates.

    Times with a zone or an offset give the time there, and others are taken as they are. Seconds
    since 1970 are taken for UTC.

    Args:
        table: The series.
        rows: The rows that are wanted, if not all.
    """
    if (seconds := table.seconds) is None or not has_dates(table):
        return None
    if rows is not None:
        return seconds[rows] + np.nan_to_num(_offsets(table, seconds, rows))
    # Text is slow to read again, so only the ends of each day are, and days on which they differ.
    firsts = np.flatnonzero(np.diff(np.floor(seconds / DAY), prepend=np.nan) != 0)
    lengths = np.diff(firsts, append=len(seconds))
    early, late = _offsets(table, seconds, np.r_[firsts, firsts + lengths - 1]).reshape(2, -1)
    offsets = np.repeat(early, lengths)
    if len(unsure := np.flatnonzero(np.repeat(early != late, lengths))):
        offsets[unsure] = _offsets(table, seconds, unsure)
    return seconds + np.nan_to_num(offsets)


def _offsets(table: Table, seconds: Floats, rows: NDArray[np.intp]) -> Floats:
    """How far the written times of `rows` lie ahead of their `seconds`; NaN if unreadable."""
    stamps = table.index[rows]
    if isinstance(stamps, pd.DatetimeIndex):
        stamps = stamps.tz_localize(None)
    elif stamps.dtype.kind not in "iuf":
        stamps = stamps.astype(str).str.replace(_ZONE, r"\1", regex=True)
    local = (
        as_seconds(stamps, table.columns.dates, "month-first")[0] if stamps.notna().any() else None
    )
    return np.full(len(rows), np.nan) if local is None else np.round(local - seconds[rows])
