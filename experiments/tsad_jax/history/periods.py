"""Periods that the user names, as FROM..TO, and the rows of a table that lie in them."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_jax.history.stretches import Mask
from tsad_jax.reading.labels import placed_ranges
from tsad_jax.reading.table import Table

Period = tuple[Any, Any]
"""The first and the last time or row number, both included. None leaves that end open."""

_ZONE = r"(:\d\d(?:[.,]\d+)?(?: ?[AP]M)?) ?(?:UTC|GMT)?(?:Z|[-+]\d\d(?::?\d\d)?)$"


def parse_period(text: str) -> Period:
    """The two ends of `FROM..TO`, of which one may be left out."""
    ends = [end.strip() or None for end in text.split("..")]
    if len(ends) != 2 or not any(ends):
        raise InputError(
            f"Write a period as FROM..TO, such as 2024-03-01..2024-03-02 or 400..439, not {text!r}."
        )
    return ends[0], ends[1]


def rows_in(table: Table, periods: Iterable[Period | str]) -> Mask:
    """Which rows of `table` lie in one of the `periods`. An end that is a date includes its day."""
    inside = np.zeros(len(table), bool)
    for given in periods:
        period = parse_period(given) if isinstance(given, str) else given
        if not isinstance(period, tuple | list) or len(period) != 2:
            raise InputError(f"Give periods as a list of pairs (from, to), not {period!r}.")
        early = rows_before(table, period[0]) if period[0] is not None else np.zeros_like(inside)
        late = np.zeros_like(inside)
        if period[1] is not None:
            rows, _, last = _placed(table, period[1])
            late = rows > last
        if (early & late).any():
            raise InputError(f"The period from {period[0]} ends before it starts.")
        inside |= ~early & ~late
    return inside


def rows_before(table: Table, moment: Any) -> Mask:
    """Which rows of `table` come before a time or a row number."""
    rows, first, _ = _placed(table, moment)
    return rows < first


def _placed(table: Table, moment: Any) -> tuple[Any, Any, Any]:
    """The rows, and the start and the end of a `moment`, as numbers on one scale."""
    edge, times = pd.Series([str(moment).strip()]), table.index
    with contextlib.suppress(ValueError):
        edge = pd.to_numeric(edge)
    if edge.dtype.kind not in "iuf":
        if table.time_kind != "seconds":
            raise InputError(f"The data has no dates, so give a row number, not {moment!r}.")
        if edge.str.replace(_ZONE, r"\1", regex=True).equals(edge):
            times = _by_the_wall_clock(times)
    try:
        return placed_ranges(pd.DataFrame({"time": times}), edge, edge, table.columns.dates)
    except InputError as error:
        raise InputError(
            f"{moment!r} cannot be read as a time. Write it as in the data, or as 2024-03-01T14:30."
        ) from error


def _by_the_wall_clock(times: pd.Index) -> pd.Index:
    if isinstance(times, pd.DatetimeIndex):
        return times.tz_localize(None)
    if times.dtype.kind in "iufm":
        return times
    return times.astype(str).str.strip().str.replace(_ZONE, r"\1", regex=True)
