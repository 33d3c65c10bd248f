"""From arrays and DataFrames, whole or in pieces, to `Table`s in order of time."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import tsad_jax.reading.roles as roles
from tsad_common.errors import InputError
from tsad_common.validation import refuse_unknown
from tsad_jax.defaults import Dates
from tsad_jax.reading.cell_values import as_numbers
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.long_form import find_long_form, widened
from tsad_jax.reading.spilled_rows import SpilledRows, reordered
from tsad_jax.reading.table import Table
from tsad_jax.reading.times import as_seconds, in_order

ONE_SERIES = ""
"""The name of the only table, where there is no group column."""


def as_table(
    data: Any, given: Columns | None = None, fitted: Columns | None = None, sort: bool = True
) -> Table:
    """An array or DataFrame as a `Table`; with `fitted`, of the channels that a model knows."""
    if isinstance(data, pd.Series):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        return only_table(as_tables([data], given, fitted, sort))
    if isinstance(data, Table):
        wanted = list(fitted.channels or ()) if fitted else None
        if not wanted or data.names is None or data.names == wanted:
            return data
        values = data.values[:][:, roles.positions(wanted, data.names)]
        return dataclasses.replace(data, values=values, names=wanted)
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


def as_tables(
    pieces: Iterable[pd.DataFrame],
    given: Columns | None = None,
    fitted: Columns | None = None,
    sort: bool = True,
) -> dict[str, Table]:
    """One table per machine, from consecutive `pieces` of one source. The first decides the roles.

    The channels of a source that comes in several pieces are kept on disk.
    """
    given, source = given or Columns(), iter(pieces)
    first = next(source)
    named = set(first.columns) != set(range(first.shape[1]))
    rest: Iterator[pd.DataFrame]
    first, rest = with_names(first, named), (with_names(piece, named) for piece in source)
    if given.group is not None:
        refuse_unknown("column", [given.group], list(first))
    times = roles.time_columns(first, named, given, fitted)
    if long := find_long_form(first, times, given):
        wide = widened(itertools.chain([first], rest), times, *long, given)
        first, rest, named = with_names(wide, True), iter(()), True
        given = dataclasses.replace(given, ignore=tuple(n for n in given.ignore if n in first))
    found = roles.find_roles(first, named, given, fitted)
    values, others = _split(first, rest, found)
    found = found if named else dataclasses.replace(found, channels=None)
    usual = fitted.dates if fitted else None
    if found.group is None:
        return {ONE_SERIES: _table(values, others, found, usual, sort)}
    if others[found.group].isna().any():
        raise InputError(f"The column {found.group!r} has empty cells. Name every row's machine.")
    machines = others[found.group].astype(str).str.strip()
    return {
        name: _table(reordered(values, rows), others.iloc[rows], found, usual, sort)
        for name, rows in machines.groupby(machines.to_numpy(), sort=False).indices.items()
    }


def only_table(tables: dict[str, Table]) -> Table:
    """The table of the one machine that a source must hold."""
    if len(tables) != 1:
        raise InputError(f"The data holds {len(tables)} machines. Give each its own Detector.")
    return next(iter(tables.values()))


def with_names(frame: pd.DataFrame, named: bool) -> pd.DataFrame:
    """Names as trimmed text; columns without names are numbered from 1."""
    frame = frame if named else frame.sort_index(axis=1)
    names = frame.columns if named else range(1, frame.shape[1] + 1)
    frame = frame.set_axis([str(name).strip() for name in names], axis=1)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"Two columns are named {name!r}. Rename or remove one.")
    return frame


def _split(
    first: pd.DataFrame, rest: Iterator[pd.DataFrame], found: Columns
) -> tuple[Any, pd.DataFrame]:
    """The channels' values, and the other columns that have a role."""
    channels = found.channels or ()
    with_roles = *(found.time or ()), found.label, found.group
    kept = [name for name in dict.fromkeys(with_roles) if name in first]
    if (second := next(rest, None)) is None:
        return np.stack([as_numbers(first[name]) for name in channels]).T, first[kept]
    values, others = SpilledRows(len(channels)), []
    for piece in itertools.chain([first, second], rest):
        values.append([as_numbers(piece[name]) for name in channels])
        others.append(piece[kept].copy())
    return values, pd.concat(others, ignore_index=True)


def _table(
    values: Any, others: pd.DataFrame, found: Columns, usual: Dates | None, sort: bool
) -> Table:
    names = None if found.channels is None else list(found.channels)
    index, label = others.index, None if found.label is None else others[found.label]
    if found.time:
        index = roles.stamps(others, found.time)
    seconds = order = None
    if len(index) and (found.time or index.dtype.kind in "Mm"):
        seconds, dates = as_seconds(index, found.dates, usual)
        found = dataclasses.replace(found, dates=dates)
        if seconds is None or np.isnan(seconds).all():
            effect = "so rows are taken as they come and gaps are not seen"
            warnings.warn(f"Times such as {index[0]!r} cannot be read, {effect}.", stacklevel=2)
            seconds = None
        elif sort:
            seconds, order = in_order(seconds)
    if order is not None:
        values, index = reordered(values, order), index[order]
        label = None if label is None else label.iloc[order]
    return Table(values, names, index, label, seconds, order, found)
