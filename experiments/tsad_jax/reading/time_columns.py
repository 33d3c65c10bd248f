"""Finding the columns that hold a table's times."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_common.validation import refuse_unknown
from tsad_jax.reading.cell_values import looks_like_time
from tsad_jax.reading.columns import Columns, plain
from tsad_jax.reading.intervals import usual_step
from tsad_jax.reading.number_text import written_number
from tsad_jax.reading.times import EARLIEST_EPOCH, as_seconds

INDEX = "time (index)"
"""The name of the column that `with_times` makes of an index."""

_UNIT = r"( ?[(\[].*[)\]]| (s|sec|ms|us|ns|min|utc|local))?"
TIME_NAME = re.compile(
    r"((local|utc|unix|event|elapsed) ?)?(time|ts|date|date[ /-]?time|time ?stamp|epoch"
    r"|zeit(stempel)?|datum)" + _UNIT
)
# Sensors have these names too, so the cells must bear them out.
_DOUBTFUL_NAME = re.compile(r"(ts?|epoch|sec(ond)?s?|millis|elapsed)" + _UNIT)
_HOURS = re.compile(r"hour( ending)?|hr")
_ROWS_SAMPLED, _ROWS_TO_TELL_A_CLOCK, _ROWS_TO_FIND_A_CELL = 5000, 50, 100
_SHORTEST_DATE, _DATE_DIGITS, _CLOCK_JITTER, _SAME_PACE = 6, 8, 1e-3, 0.1
# Shares of the rows
_MOSTLY_ONE_WAY, _MOSTLY_EVEN = 0.9, 0.9


def time_columns(
    frame: pd.DataFrame, named: bool, given: Columns, fitted: Columns | None
) -> tuple[str, ...]:
    """The column of times, or that of dates and that of times of day, or none."""
    if given.time is not None:
        refuse_unknown("column", given.time, list(frame))
        return given.time
    alike = fitted is not None and named == (fitted.channels is not None)
    if fitted and fitted.time and alike and set(fitted.time) <= set(frame):
        return fitted.time
    # A model that was fitted on an index of times has no such column, but it has a gap.
    if fitted and fitted.time == () and (fitted.max_gap is None or not named) and alike:
        return ()
    if times_in_index(frame):
        return ()
    taken = {*given.ignore, *(given.channels or ()), *((fitted and fitted.channels) or ())}
    free = [name for name in frame if name not in taken]
    found = [name for name in free if is_time(frame[name])]
    if not found and frame.shape[1] > 1 and frame.columns[0] not in taken:
        first = frame.iloc[:, 0]
        return (first.name,) if ticks(first) and first.iloc[0] > EARLIEST_EPOCH else ()
    days = [name for name in found if _is_day(frame[name])]
    clocks = [name for name in found if re.match(r"\d?\d:\d\d", _first_cell(frame[name]))]
    clocks += [name for name in free if days and _is_numeric_clock(frame[name])]
    whole = [n for n in found if n not in (*days, *clocks) and holds_dates(frame[n])]
    if (
        days
        and clocks
        and not any(_count(frame[n]) >= max(_count(frame[clocks[0]]), 2) for n in whole)
    ):
        return days[0], clocks[0]
    return (_finest(frame, found),) if found else ()


def times_in_index(frame: pd.DataFrame) -> bool:
    """Whether the index of a DataFrame holds times, and no column has better ones."""
    if isinstance(frame.index, pd.RangeIndex | pd.MultiIndex):
        return False
    index = frame.index.to_series()
    if not is_time(index):
        return False
    others = (frame.iloc[:, i] for i, kind in enumerate(frame.dtypes) if kind.kind not in "fiub")
    dated = filter(holds_dates, others)
    return not any(_count(column) > max(_count(index) / 2, 1) for column in dated)


def with_times(frame: pd.DataFrame, times: Sequence[str]) -> tuple[pd.DataFrame, Sequence[str]]:
    """`frame` and its columns of `times`; if its index holds them, with that as a column."""
    if times or not times_in_index(frame):
        return frame, times
    return frame.reset_index(names=INDEX), (INDEX,)


def stamps(frame: pd.DataFrame, times: Sequence[str]) -> pd.Index:
    """The times as they were written; a date column is joined to its column of times of day."""
    found = frame[times[0]]
    for name in times[1:]:
        found = found.astype(str).str.strip() + " " + _as_clock(frame[name])
    if found.dtype.kind == "f" and (found % 1 == 0).all() and found.abs().max() < 2**63:
        found = found.astype(np.int64)
    return pd.Index(found, name="time")


def refuse_other_clocks(frame: pd.DataFrame, times: Sequence[str], others: Sequence[str]) -> None:
    """Refuse a table in which some channels have a column of times of their own."""

    def step(names: Sequence[str]) -> float:
        own = frame[list(names)].iloc[:_ROWS_SAMPLED].dropna()
        seconds = as_seconds(stamps(own, names), None, "month-first")[0]
        return (seconds is not None and usual_step(np.sort(seconds))) or np.nan

    for name in others if times else ():
        column = frame[name].iloc[:_ROWS_SAMPLED]
        own = holds_dates(column) and column.dropna().is_unique
        if own and abs(step([name]) / step(times) - 1) > _SAME_PACE:
            raise InputError(
                f"The times in {name!r} run at another pace than those in {times[0]!r}. If they "
                "are those of other channels, save one reading to a line, as time, tag and value. "
                "If not, leave them out with --ignore."
            )


def is_time(column: pd.Series) -> bool:
    """Whether a column holds times: by its cells or, unless they deny it, by its name."""
    if holds_dates(column):
        return True
    if not _DOUBTFUL_NAME.fullmatch(name := plain(column.name)):
        return bool(TIME_NAME.fullmatch(name))
    # Times in no order are still far larger than a temperature.
    return runs(column) or bool(_numbers(column).abs().median() > EARLIEST_EPOCH)


def speaks_of_dates(name: object) -> bool:
    """Whether a column's name says that its numbers are dates."""
    return "dat" in plain(name)


def holds_dates(column: pd.Series) -> bool:
    """Whether a column's type or its first cell is that of a date or a time of day."""
    if column.dtype.kind in "Mm":
        return True
    cell = "" if pd.api.types.is_numeric_dtype(column) else _first_cell(column)
    return looks_like_time(cell) and not written_number(cell)


def runs(column: pd.Series) -> bool:
    """Whether a column of numbers keeps going one way, as no sensor does."""
    values = _numbers(column)
    steps = np.diff(values[np.isfinite(values)])
    up, down = np.sum(steps > 0), np.sum(steps < 0)
    return len(column) < 2 or bool(max(up, down) > _MOSTLY_ONE_WAY * (up + down))


def ticks(column: pd.Series) -> bool:
    """Whether a column rises in equal steps, as only a counter or a clock does."""
    if column.dtype.kind not in "iuf" or len(column) < _ROWS_TO_TELL_A_CLOCK:
        return False
    values = column.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    even = np.isclose(steps, np.median(steps), rtol=_CLOCK_JITTER, atol=0)
    return bool((steps > 0).all() and even.mean() > _MOSTLY_EVEN)


def _finest(frame: pd.DataFrame, names: list[str]) -> str:
    """Beside the times of the rows may stand their dates, a query's bounds, or hours of running."""
    if len(names) == 1:
        return names[0]
    likely = {n: _count(frame[n]) for n in names if holds_dates(frame[n]) or runs(frame[n])}

    def doubts(name: str) -> tuple[bool, bool, bool]:
        coarse = 2 * likely.get(name, -1) < max(likely.values(), default=0)
        elapsed = frame[name].dtype.kind == "m" or re.match(r"\d+:", _first_cell(frame[name]))
        return coarse, not holds_dates(frame[name]), bool(elapsed)

    return min(names, key=doubts)


def _is_day(column: pd.Series) -> bool:
    """Whether a column may hold the dates that go with a column of times of day."""
    cells = column.iloc[:_ROWS_SAMPLED].dropna().astype(str).str.strip()
    cells = cells.str.removesuffix(" 00:00:00")  # as a spreadsheet writes a date
    if cells.empty or cells.str.contains(":").any() or column.dtype.kind == "m":
        return False
    first = cells.iloc[0]
    written = (
        holds_dates(column) or " " in first or (first.isdigit() and len(first) <= _DATE_DIGITS)
    )
    return written and len(first) >= _SHORTEST_DATE


def _is_numeric_clock(column: pd.Series) -> bool:
    """Whether a column holds the hour, or a time of day such as 1430."""
    name = plain(column.name)
    latest = 24 if _HOURS.fullmatch(name) else 2400 if name == "time" else -1
    return latest > 0 and bool(_numbers(column).isin(range(latest + 1)).all())


def _as_clock(column: pd.Series) -> pd.Series:
    text = column.astype(str).str.strip()
    if not _is_numeric_clock(column):
        return text
    text = text.str.removesuffix(".0") + ("00" if _HOURS.fullmatch(plain(column.name)) else "")
    return text.str.zfill(4).str.replace(r"(\d\d)$", r":\1", regex=True)


def _count(column: pd.Series) -> int:
    return column.iloc[:_ROWS_SAMPLED].nunique()


def _numbers(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column.iloc[:_ROWS_SAMPLED], errors="coerce").astype(float)


def _first_cell(column: pd.Series) -> str:
    return next((str(cell).strip() for cell in column.iloc[:_ROWS_TO_FIND_A_CELL].dropna()), "")
