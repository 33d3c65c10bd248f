"""Telling a table's channels from its time, label and row-number columns."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError, listed
from tsad_common.validation import refuse_unknown
from tsad_jax.reading.cell_values import is_text, looks_like_time
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.times import EARLIEST_EPOCH

MAX_CHANNELS = 2048

_TIME = re.compile(
    r"((local|utc|unix|event|elapsed) ?)?(time|ts|date|date[ /-]?time|time ?stamp|epoch"
    r"|zeit(stempel)?|datum)"
    r"( ?[(\[].*[)\]]| (s|sec|ms|us|ns|min|utc|local))?"
)
_ROW_NUMBER = re.compile(r"|row|index|id|idx|no\.?|nr\.?|#|n|sample|step|record|unnamed: \d+")
# In order of preference, for a table that has several.
_LABELS = (
    *("label", "labels", "anomaly", "is anomaly", "anomaly label"),
    *("attack", "normal/attack", "changepoint"),
)
_ROWS_TO_TELL_A_CLOCK, _ROWS_TO_FIND_A_CELL = 50, 100
_SHORTEST_DATE, _CLOCK_JITTER = 6, 1e-3
# Shares of the rows
_MOSTLY_RISING, _MOSTLY_EVEN, _OFTEN_REPEATED, _SELDOM_REPEATED = 0.95, 0.9, 0.4, 0.02


def find_roles(frame: pd.DataFrame, named: bool, given: Columns, fitted: Columns | None) -> Columns:
    """The role of each column: as `given`, else as when a model was `fitted`, else recognised."""
    times = time_columns(frame, named, given, fitted)
    if given.label is not None:
        refuse_unknown("column", [given.label], list(frame))
    label = given.label or label_name(frame)
    if fitted is None:
        refuse_unknown("column", [*given.ignore, *(given.channels or ())], list(frame))
    elif fitted.label in frame and named == (fitted.channels is not None):
        label = label or fitted.label
    ignore = given.ignore or (fitted.ignore if fitted else ())
    channels = fitted.channels if fitted and named and fitted.channels else given.channels
    if fitted and not given.group and fitted.group in frame and frame[fitted.group].nunique() > 1:
        raise InputError(f"The model is one machine's, but {fitted.group!r} names several.")
    if channels:
        positions(channels, list(frame))
    else:
        rest = [n for n in frame if n not in (*times, label, *ignore, given.group)]
        rest = [name for name in rest if _is_channel(frame[name], first=name == frame.columns[0])]
        if not given.group and repeats(frame, times):
            _refuse_machines(frame, times, rest)
        if text := [name for name in rest if is_text(frame[name])]:
            warnings.warn(f"Columns of text are not channels: {text}.", stacklevel=2)
        channels = tuple(name for name in rest if name not in text)
        if not named:  # nothing but their places will tell these columns apart next time
            ignore = tuple(n for n in frame if n not in (*times, label, *channels))
    check_count(len(channels))
    return dataclasses.replace(given, time=times, label=label, channels=channels, ignore=ignore)


def time_columns(
    frame: pd.DataFrame, named: bool, given: Columns, fitted: Columns | None
) -> tuple[str, ...]:
    """The column of times, or that of dates and that of times of day, or none."""
    if given.time is not None:
        refuse_unknown("column", given.time, list(frame))
        return given.time
    alike = fitted is not None and named == (fitted.channels is not None)
    if fitted and fitted.time is not None and alike and set(fitted.time) <= set(frame):
        return fitted.time
    taken = {*given.ignore, *(given.channels or ()), *((fitted and fitted.channels) or ())}
    found = [name for name in frame if name not in taken and is_time(frame[name])]
    if not found and frame.shape[1] > 1 and frame.columns[0] not in taken:
        first = frame.iloc[:, 0]
        return (first.name,) if _ticks(first) and first.iloc[0] > EARLIEST_EPOCH else ()
    clocks = [name for name in found if re.match(r"\d?\d:\d\d", _first_cell(frame[name]))]
    days = [n for n in found if ":" not in _first_cell(frame[n]).removesuffix(" 00:00:00")]
    days = [name for name in days if len(_first_cell(frame[name])) >= _SHORTEST_DATE]
    return (days[0], clocks[0]) if days and clocks else tuple(found[:1])


def stamps(frame: pd.DataFrame, times: Sequence[str]) -> pd.Index:
    """The times as they were written; a date column is joined to its column of times of day."""
    found = frame[times[0]]
    for name in times[1:]:
        found = found.astype(str).str.strip() + " " + frame[name].astype(str).str.strip()
    if found.dtype.kind == "f" and (found % 1 == 0).all() and found.abs().max() < 2**63:
        found = found.astype(np.int64)
    return pd.Index(found, name="time")


def label_name(frame: pd.DataFrame) -> Any:
    """The column of `frame` whose name says that it holds labels, or None."""
    found = {plain(name): name for name in frame.columns}
    return next((found[name] for name in _LABELS if name in found), None)


def has_role(name: str) -> bool:
    """Whether `name` is that of a time, label or row-number column."""
    return bool(_TIME.fullmatch(plain(name))) or plain(name) in (*_LABELS, "row", "index")


def is_time(column: pd.Series) -> bool:
    """Whether a column's name, type or first cell says that it holds times."""
    if _TIME.fullmatch(plain(column.name)) or column.dtype.kind in "Mm":
        return True
    return not pd.api.types.is_numeric_dtype(column) and looks_like_time(_first_cell(column))


def positions(wanted: Sequence[str], names: list[str]) -> list[int]:
    """Where each of a model's channels stands among `names`."""
    places = {name: i for i, name in enumerate(names)}
    if missing := [repr(name) for name in wanted if name not in places]:
        raise InputError(
            f"The model was fitted on {len(wanted)} channels, but the data lacks {len(missing)} of "
            f"them: {listed(missing)}. Give the same channels as in training."
        )
    return [places[name] for name in wanted]


def check_count(channels: int) -> None:
    """Refuse a channel count outside the limits."""
    if not 1 <= channels <= MAX_CHANNELS:
        raise InputError(
            f"The data has {channels} channels; from 1 to {MAX_CHANNELS} are supported. "
            "Each row must be one moment, and each channel one numeric column."
        )


def _refuse_machines(frame: pd.DataFrame, times: Sequence[str], names: list[str]) -> None:
    """Where times repeat, look for a column that tells the rows of each time apart."""
    most = frame.groupby(list(times)).size().max()
    for name in names:
        few = frame[name].dtype.kind != "f" and frame[name].nunique() <= 2 * most
        if few and frame.duplicated([*times, name]).mean() < _SELDOM_REPEATED:
            raise InputError(
                f"Times repeat, once for each {name!r}, as if the table held several machines. "
                f"For one model each, add --group {name!r}; if it is one series, --ignore it."
            )


def _is_channel(column: pd.Series, first: bool) -> bool:
    name = plain(column.name)
    if name in _LABELS or is_time(column) or (first and _ticks(column)):
        return False
    if _ROW_NUMBER.fullmatch(name) and pd.api.types.is_numeric_dtype(column):
        steps = column.diff().iloc[1:]
        return not ((steps > 0).mean() > _MOSTLY_RISING or (steps < 0).all())
    return True


def _ticks(column: pd.Series) -> bool:
    """Whether a column rises in equal steps, as only a counter or a clock does."""
    if column.dtype.kind not in "iuf" or len(column) < _ROWS_TO_TELL_A_CLOCK:
        return False
    steps = np.diff(column.to_numpy(np.float64, na_value=np.nan))
    even = np.isclose(steps, np.median(steps), rtol=_CLOCK_JITTER, atol=0)
    return bool((steps > 0).all() and even.mean() > _MOSTLY_EVEN)


def repeats(frame: pd.DataFrame, times: Sequence[str]) -> bool:
    """Whether much of `frame` repeats an earlier row in the columns `times`."""
    return bool(times) and frame.duplicated(list(times)).mean() >= _OFTEN_REPEATED


def _first_cell(column: pd.Series) -> str:
    return next((str(cell).strip() for cell in column.iloc[:_ROWS_TO_FIND_A_CELL].dropna()), "")


def plain(name: Any) -> str:
    """A name as it is compared with those of the roles."""
    return str(name).replace("_", " ").strip().lower()
