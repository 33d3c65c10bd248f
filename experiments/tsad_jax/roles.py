"""Telling a table's channels from its time, label and row-number columns."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.config import refuse_unknown
from tsad_common.errors import InputError
from tsad_jax.cells import is_text, looks_like_time
from tsad_jax.table import Columns

MAX_CHANNELS = 2048

_TIME = re.compile(
    r"((local|utc|unix|event|elapsed) ?)?(time|ts|date|date[ /-]?time|time ?stamp|epoch|zeit|datum)"
    r"( ?[(\[].*[)\]]| (s|sec|ms|us|ns|min|utc|local))?"
)
_ROW_NUMBER = re.compile(r"|row|index|id|idx|no\.?|nr\.?|#|n|sample|step|record|unnamed: \d+")
# In order of preference, for a table that has several.
_LABELS = (
    *("label", "labels", "anomaly", "is anomaly", "anomaly label"),
    *("attack", "normal/attack", "changepoint"),
)
_TAG = re.compile(r"(tag|sensor|variable|metric|channel|parameter|signal|item)? ?(name|id)?")
_ROWS_TO_TELL_A_CLOCK = 50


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
    if channels:
        positions(channels, list(frame))
    else:
        rest = [n for n in frame if n not in (*times, label, *ignore, given.group)]
        rest = [name for name in rest if _is_channel(frame[name], first=name == frame.columns[0])]
        if text := [name for name in rest if is_text(frame[name])]:
            if not given.group and _times_repeat(frame, times):
                raise InputError(
                    f"Times repeat beside the text column {text[0]!r}, as if the table held "
                    f"several machines. For one model each, add --group {text[0]!r}."
                )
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
        return (first.name,) if _ticks(first) and first.iloc[0] > 3e8 else ()
    clocks = [name for name in found if re.match(r"\d?\d:\d\d", _first_cell(frame[name]))]
    days = [name for name in found if _is_day(frame[name])]
    return (days[0], clocks[0]) if days and clocks else tuple(found[:1])


def long_form(frame: pd.DataFrame, times: Sequence[str], given: Columns) -> tuple[str, str] | None:
    """The tag and the value column, if each row holds one reading of one sensor."""
    rest = [n for n in frame if n not in (*times, *given.ignore, given.group, given.label)]
    if not times or not 2 <= len(rest) <= 6:
        return None
    tags = [name for name in rest if name and _TAG.fullmatch(_plain(name))]
    if tags and (values := [name for name in rest if _plain(name) in ("value", "reading", "val")]):
        return tags[0], values[0]
    text = [name for name in rest if is_text(frame[name])]
    values = [name for name in rest if name not in text and _is_channel(frame[name], first=False)]
    if text and len(values) == 1 and _times_repeat(frame, [*times, *filter(None, [given.group])]):
        return max(text, key=lambda name: frame[name].nunique()), values[0]
    return None


def label_name(frame: pd.DataFrame) -> Any:
    """The column of `frame` whose name says that it holds labels, or None."""
    found = {_plain(name): name for name in frame.columns}
    return next((found[name] for name in _LABELS if name in found), None)


def has_role(name: str) -> bool:
    """Whether `name` is that of a time, label or row-number column."""
    plain = _plain(name)
    return bool(_TIME.fullmatch(plain)) or plain in (*_LABELS, "row", "index")


def is_time(column: pd.Series) -> bool:
    """Whether a column's name, type or first cell says that it holds times."""
    if _TIME.fullmatch(_plain(column.name)) or column.dtype.kind in "Mm":
        return True
    return not pd.api.types.is_numeric_dtype(column) and looks_like_time(_first_cell(column))


def positions(wanted: Sequence[str], names: list[str]) -> list[int]:
    """Where each of a model's channels stands among `names`."""
    places = {name: i for i, name in enumerate(names)}
    if missing := [name for name in wanted if name not in places]:
        shown = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
        raise InputError(
            f"The model was fitted on {len(wanted)} channels, but the data lacks {len(missing)} of "
            f"them: {shown}. Give the same channels as in training."
        )
    return [places[name] for name in wanted]


def check_count(channels: int) -> None:
    """Refuse a channel count outside the limits."""
    if not 1 <= channels <= MAX_CHANNELS:
        raise InputError(
            f"The data has {channels} channels; from 1 to {MAX_CHANNELS} are supported. "
            "Each row must be one moment, and each channel one numeric column."
        )


def _is_channel(column: pd.Series, first: bool) -> bool:
    name = _plain(column.name)
    if name in _LABELS or is_time(column) or (first and _ticks(column)):
        return False
    if _ROW_NUMBER.fullmatch(name) and pd.api.types.is_numeric_dtype(column):
        steps = column.diff().iloc[1:]
        return not ((steps > 0).mean() > 0.95 or (steps < 0).all())
    return True


def _ticks(column: pd.Series) -> bool:
    """Whether a column rises in equal steps, as only a counter or a clock does."""
    if column.dtype.kind not in "iuf" or len(column) < _ROWS_TO_TELL_A_CLOCK:
        return False
    steps = np.diff(column.to_numpy(np.float64, na_value=np.nan))
    return bool((steps > 0).all() and np.isclose(steps, np.median(steps), 1e-3, 0).mean() > 0.9)


def _times_repeat(frame: pd.DataFrame, times: Sequence[str]) -> bool:
    return bool(times) and frame.duplicated(list(times)).mean() >= 0.4


def _is_day(column: pd.Series) -> bool:
    cell = _first_cell(column).removesuffix(" 00:00:00")
    return looks_like_time(cell) and ":" not in cell


def _first_cell(column: pd.Series) -> str:
    return next((str(cell).strip() for cell in column.iloc[:100].dropna()), "")


def _plain(name: Any) -> str:
    return str(name).replace("_", " ").strip().lower()
