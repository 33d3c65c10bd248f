"""From arrays and DataFrames, whole or in pieces, to `Table`s in order of time."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

import tsad_jax.reading.roles as roles
from tsad_common.errors import InputError
from tsad_common.validation import refuse_unknown
from tsad_jax.defaults import Dates
from tsad_jax.reading.cell_values import Cells, kind_of
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.long_form import find_long_form, widened
from tsad_jax.reading.machines import refuse_machines, taking_turns
from tsad_jax.reading.matching import matched
from tsad_jax.reading.number_text import DecimalMarks
from tsad_jax.reading.spilled_rows import SpilledRows, reordered
from tsad_jax.reading.table import Table, channel_names
from tsad_jax.reading.time_columns import (
    INDEX,
    is_time,
    speaks_of_dates,
    stamps,
    time_columns,
    times_in_index,
    with_times,
)
from tsad_jax.reading.times import as_seconds, in_order

ONE_SERIES = ""
"""The name of the only table, where there is no group column."""

_SCANS_SKIPPED = 2  # by a tag whose clock is a little slower than the fastest


def as_table(
    data: Any,
    given: Columns | None = None,
    fitted: Columns | None = None,
    sort: bool = True,
    width: int | None = None,
) -> Table:
    """An array or a frame as a `Table`; with `fitted`, of the `width` channels of a model."""
    given = given or Columns()
    if (frame := _as_frame(data)) is not None:
        return only_table(as_tables([frame], given, fitted, sort))
    table = data if isinstance(data, Table) else array_table(data)
    if table.columns.time is None and table.values.shape[1] != width:
        # An array's columns have numbers for names, and only the roles that they were given.
        named = [*given.named, *(fitted.named if fitted and not fitted.channels else ())]
        if named and all(name.isdigit() for name in named):
            return only_table(as_tables([pd.DataFrame(table.values)], given, fitted, sort))
    return matched(table, fitted) if fitted else table


def array_table(data: Any) -> Table:
    """An array as a `Table` of nothing but channels."""
    try:
        values = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
        if values.dtype.kind not in "fiub":
            casting: Any = "unsafe" if values.dtype == object else "safe"
            values = values.astype(np.float64, casting=casting)
    except (TypeError, ValueError) as error:
        raise InputError("The data must be an array or a DataFrame of real numbers.") from error
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2:
        raise InputError(f"The data must have shape [rows, channels], not {values.shape}.")
    roles.check_count(values.shape[1])
    return Table(values, None, pd.RangeIndex(len(values)))


def is_frame(data: Any) -> bool:
    """Whether `data` is a table with named columns: of pandas, polars, Arrow or the like."""
    arrow = hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    records = isinstance(data, np.ndarray) and data.dtype.names is not None
    return isinstance(data, pd.DataFrame) or arrow or records


def as_tables(
    pieces: Iterable[pd.DataFrame],
    given: Columns | None = None,
    fitted: Columns | None = None,
    sort: bool = True,
    marks: DecimalMarks | None = None,
) -> dict[str, Table]:
    """One table per machine, from consecutive `pieces` of one source. The first decides the roles.

    The channels of a source that comes in several pieces are kept on disk.
    """
    given, source = given or Columns(), iter(pieces)
    if (first := next(source, None)) is None:
        raise InputError("There are no rows.")
    named = has_names(first)
    rest: Iterator[pd.DataFrame]
    first, rest = with_names(first, named), (with_names(piece, named) for piece in source)
    if given.group is not None:
        refuse_unknown("column", [given.group], list(first))
    if (wide := _widened(first, rest, named, given, fitted)) is not None:
        (first, given), rest, named = wide, iter(()), True
    found = roles.find_roles(first, named, given, fitted)
    cells = Cells(marks or DecimalMarks(given.decimal), states_in(first, found, fitted))
    # In a long file, a name that is the only one in the first piece may be followed by others.
    lone = [
        n for n in found.ignore if n in first and n not in given.ignore and _is_one_word(first[n])
    ]
    values, others = _split(first, rest, found, cells, lone)
    if not found.group and (varied := [name for name in lone if others[name].nunique() > 1]):
        refuse_machines(others, found.time or (), varied)
    found = with_cells(found, cells, named)
    indexed = given.time != () and not found.time and times_in_index(first)

    def table(values: Any, others: pd.DataFrame) -> Table:
        own = _table(values, others, found, fitted.dates if fitted else None, indexed)
        own = _in_order(own) if sort else own
        return matched(own, fitted) if fitted else own

    if found.group is None:
        return {ONE_SERIES: table(values, others)}
    if others[found.group].isna().any():
        raise InputError(f"The column {found.group!r} has empty cells. Name every row's machine.")
    machines = others[found.group].astype(str).str.strip()
    return {
        name: table(reordered(values, rows), others.iloc[rows])
        for name, rows in machines.groupby(machines.to_numpy(), sort=False).indices.items()
    }


def only_table(tables: dict[str, Table]) -> Table:
    """The table of the one machine that a source must hold."""
    if len(tables) != 1:
        raise InputError(f"The data holds {len(tables)} machines. Give each its own Detector.")
    return next(iter(tables.values()))


def has_names(frame: pd.DataFrame) -> bool:
    """Whether the columns have names, and are not merely numbered from 0."""
    return set(frame.columns) != set(range(frame.shape[1]))


def with_names(frame: pd.DataFrame, named: bool) -> pd.DataFrame:
    """Names as trimmed text; columns without names are numbered from 1."""
    frame = frame if named else frame.sort_index(axis=1)
    names = frame.columns if named else range(1, frame.shape[1] + 1)
    frame = frame.set_axis([str(name).strip() for name in names], axis=1)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"Two columns are named {name!r}. Rename or remove one.")
    return frame


def with_cells(found: Columns, cells: Cells, named: bool) -> Columns:
    """`found` with the states and units that `cells` has read. Unnamed channels count from 1."""
    keys = {name: name if named else str(i) for i, name in enumerate(found.channels or (), 1)}
    return dataclasses.replace(
        found,
        channels=found.channels if named else None,
        running=keys.get(found.running or "", found.running),
        states={keys[name]: dict(codes) for name, codes in cells.states.items()},
        units={keys[name]: unit for name, unit in cells.units.items() if unit and name in keys},
    )


def _widened(
    first: pd.DataFrame,
    rest: Iterator[pd.DataFrame],
    named: bool,
    given: Columns,
    fitted: Columns | None,
) -> tuple[pd.DataFrame, Columns] | None:
    """If the pieces are in long form: them in wide form, and the roles that are given there."""
    if given.time == () or (fitted and fitted.channels and set(fitted.channels) <= set(first)):
        return None
    first, times = with_times(first, time_columns(first, named, given, fitted))
    if not (long := find_long_form(first, times, given)):
        return None
    wide = with_names(widened(itertools.chain([first], rest), times, *long, given), True)
    seldom = [name for name, rows in (fitted or given).held.items() if rows > _SCANS_SKIPPED]
    wide = wide.reindex(columns=wide.columns.union(seldom, sort=False))  # they may not occur
    held = dict.fromkeys(wide.columns, _SCANS_SKIPPED) | dict(given.held)
    ignore = tuple(name for name in given.ignore if name in wide)
    given = dataclasses.replace(given, ignore=ignore, held=held)
    if INDEX in wide:
        return wide.set_index(INDEX).rename_axis("time"), given
    return wide, dataclasses.replace(given, time=tuple(times))


def _as_frame(data: Any) -> pd.DataFrame | None:
    """`data` as a pandas frame with at most its times in the index; None if it is no frame."""
    if isinstance(data, pd.Series):
        data = data.to_frame()
    if not is_frame(data):
        return None
    if not isinstance(data, pd.DataFrame):
        data = pd.DataFrame(data) if isinstance(data, np.ndarray) else pa.table(data).to_pandas()
    if isinstance(data.index, pd.PeriodIndex):
        return data.to_timestamp()
    if not isinstance(data.index, pd.MultiIndex):
        return data
    levels = data.index.to_frame(index=False, allow_duplicates=True)
    if levels.columns.has_duplicates or not (times := [n for n in levels if is_time(levels[n])]):
        return data
    index = stamps(levels, times if len(times) == 2 else times[:1])
    several = [name for name in levels if name not in times and levels[name].nunique() > 1]
    follow = index.is_unique and (index.is_monotonic_increasing or index.is_monotonic_decreasing)
    if several and (not follow or taking_turns(levels, times[:1], several)):
        raise InputError(
            f"The index level {several[0]!r} names several machines. Fit one Detector on each part "
            "of a groupby or, if it names sensors, unstack it. If it is one series, drop the level."
        )
    return data.set_axis(index)


def states_in(
    frame: pd.DataFrame, found: Columns, fitted: Columns | None
) -> dict[str, dict[str, float]]:
    """The channels of words, with no codes yet."""
    channels = list(found.channels or ())
    if fitted is None:  # the user may have chosen a column of many words, or of one
        return {name: {} for name in channels if kind_of(frame[name]) != "numbers"}
    keys = channel_names(list(fitted.channels or ()), len(channels))
    return {name: {} for name, key in zip(channels, keys, strict=False) if key in fitted.states}


def _is_one_word(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) and column.nunique() == 1


def _split(
    first: pd.DataFrame, rest: Iterator[pd.DataFrame], found: Columns, cells: Cells, more: list[str]
) -> tuple[Any, pd.DataFrame]:
    """The channels' values, and the other columns that have a role or are among `more`."""
    channels = found.channels or ()
    with_roles = *(found.time or ()), found.label, found.group, *more
    kept = [name for name in dict.fromkeys(with_roles) if name in first]
    if (second := next(rest, None)) is None:
        return np.stack(cells.of_columns(first, channels)).T, first[kept]
    values, others = SpilledRows(len(channels)), []
    for piece in itertools.chain([first, second], rest):
        values.append(cells.of_columns(piece, channels))
        others.append(piece[kept].copy())
    return values, pd.concat(others, ignore_index=True)


def _table(
    values: Any, others: pd.DataFrame, found: Columns, usual: Dates | None, indexed: bool
) -> Table:
    names = None if found.channels is None else list(found.channels)
    index, label = others.index, None if found.label is None else others[found.label]
    if found.time:
        index = stamps(others, found.time)
    seconds = None
    if len(index) and (found.time or indexed):
        dated = speaks_of_dates((found.time or [index.name])[0])
        seconds, dates = as_seconds(index, found.dates, usual, dated)
        found = dataclasses.replace(found, dates=dates)
        if seconds is None or np.isnan(seconds).all():
            effect = "so rows are taken as they come and gaps are not seen"
            warnings.warn(f"Times such as {index[0]!r} cannot be read, {effect}.", stacklevel=2)
            seconds = None
        elif (unread := np.isnan(seconds)).any():
            warnings.warn(
                f"{unread.sum():,} rows have no time that can be read, such as row "
                f"{unread.argmax()} ({index[unread.argmax()]!r}). Each follows the row above it.",
                stacklevel=2,
            )
    return Table(values, names, index, label, seconds, None, found)


def _in_order(table: Table) -> Table:
    def alike(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
        a, b = (reordered(table.values, rows)[:] for rows in (first, second))
        return np.isclose(a, b, rtol=1e-6, atol=0, equal_nan=True).all(axis=1)

    if table.seconds is None:
        return table
    seconds, order = in_order(table.seconds, alike)
    if order is None:
        return dataclasses.replace(table, seconds=seconds)
    label = None if table.label is None else table.label.iloc[order]
    values, index = reordered(table.values, order), table.index[order]
    return Table(values, table.names, index, label, seconds, order, table.columns)
