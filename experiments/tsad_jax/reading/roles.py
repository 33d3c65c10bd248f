"""Telling a table's channels from its time, label and row-number columns."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError, listed
from tsad_common.validation import refuse_unknown
from tsad_jax.reading.cell_values import holds_label_words, kind_of, looks_like_time
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.number_text import written_number
from tsad_jax.reading.states import SWITCHES
from tsad_jax.reading.times import EARLIEST_EPOCH, as_seconds

MAX_CHANNELS = 2048

_TIME = re.compile(
    r"((local|utc|unix|event|elapsed) ?)?(time|ts|date|date[ /-]?time|time ?stamp|epoch"
    r"|zeit(stempel)?|datum)"
    r"( ?[(\[].*[)\]]| (s|sec|ms|us|ns|min|utc|local))?"
)
_ROW_NUMBER = re.compile(r"|row|index|id|idx|no\.?|nr\.?|#|n|sample|step|record|unnamed: \d+")
_MACHINE = re.compile(r"^(machine|device|host|asset|sensor|unit|tag|entity)( ?(id|name|no))?$")
# In order of preference, for a table that has several.
_LABELS = (
    *("label", "labels", "anomaly", "is anomaly", "anomaly label"),
    *("attack", "normal/attack", "att flag", "attack flag", "anomaly flag", "is attack"),
    *("attack label", "ground truth", "changepoint"),
)
_ROWS_TO_TELL_A_CLOCK, _ROWS_TO_FIND_A_CELL = 50, 100
_ROWS_SAMPLED, _ROWS_TO_TELL_MACHINES, _ROWS_TO_A_SERIES, _COLUMNS_SHOWN = 5000, 4, 10, 30
_SHORTEST_DATE, _CLOCK_JITTER = 6, 1e-3
# Shares of the rows
_MOSTLY_RISING, _MOSTLY_EVEN, _OFTEN_REPEATED, _SELDOM_REPEATED = 0.95, 0.9, 0.4, 0.02
_MOSTLY_ONE_WAY, _TURNS, _TURNS_IF_PLAIN = 0.9, 0.97, 0.2


def find_roles(frame: pd.DataFrame, named: bool, given: Columns, fitted: Columns | None) -> Columns:
    """The role of each column: as `given`, else as when a model was `fitted`, else recognised.

    A warning names each column that is left out without the user or the model having said so.
    """
    times = time_columns(frame, named, given, fitted)
    if given.label is not None:
        refuse_unknown("column", [given.label], list(frame))
    known = fitted.channels if fitted and named and fitted.channels else given.channels
    label = given.label or label_name(frame.drop(columns=list(known or ()), errors="ignore"))
    if fitted is None:
        refuse_unknown("column", [*given.ignore, *(given.channels or ())], list(frame))
        if len(set(known or ())) < len(known or ()):
            raise InputError(f"The channels {listed(known or ())} name a column twice.")
    elif fitted.label in frame and named == (fitted.channels is not None):
        label = label or fitted.label
    ignore = given.ignore or (fitted.ignore if fitted else ())
    if fitted and not given.group and fitted.group in frame and frame[fitted.group].nunique() > 1:
        raise InputError(f"The model is one machine's, but {fitted.group!r} names several.")
    spoken_for = {*times, label, *ignore, given.group, fitted and fitted.group}
    rest = [name for name in frame if name not in spoken_for]
    if known:
        positions(known, list(frame))
        channels, extra = known, set(rest) - set(known) if not given.channels else set()
        why = {name: "not in the model" for name in rest if name in extra}
    else:
        why = {
            name: x for name in rest if (x := _no_channel(frame[name], name == frame.columns[0]))
        }
        rest = [name for name in rest if name not in why]
        why |= {name: "text" for name in rest if kind_of(frame[name]) == "text"}
        channels = tuple(name for name in rest if name not in why)
    if not given.group and not given.channels:
        refuse_machines(frame, times, rest)
    warn_of_left_out(why)
    check_count(len(channels))
    # Unnamed columns have nothing but their places to tell them apart next time.
    roles = {*times, label, *channels, given.group}
    ignore = tuple(dict.fromkeys([*ignore, *(name for name in frame if name not in roles)]))
    return dataclasses.replace(given, time=times, label=label, channels=channels, ignore=ignore)


def warn_of_left_out(why: Mapping[str, str]) -> None:
    """Name the columns that are not read, each with its reason."""
    if named := [f"{name!r} ({reason})" for name, reason in why.items()]:
        warnings.warn(f"Columns that are left out: {listed(named, _COLUMNS_SHOWN)}.", stacklevel=3)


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
    if fitted and fitted.time == () and (fitted.max_gap is None or not named) and alike:
        return ()
    taken = {*given.ignore, *(given.channels or ()), *((fitted and fitted.channels) or ())}
    found = [name for name in frame if name not in taken and is_time(frame[name])]
    if times_in_index(frame):
        found = [name for name in found if _holds_dates(frame[name]) and not _is_fixed(frame[name])]
    elif not found and frame.shape[1] > 1 and frame.columns[0] not in taken:
        first = frame.iloc[:, 0]
        return (first.name,) if _ticks(first) and first.iloc[0] > EARLIEST_EPOCH else ()
    # Beside real times may stand the bounds of a query, and sensors with names such as Ts.
    found.sort(key=lambda n: (_is_fixed(frame[n]), not _holds_dates(frame[n]), not _runs(frame[n])))
    clocks = [name for name in found if re.match(r"\d?\d:\d\d", _first_cell(frame[name]))]
    days = [n for n in found if ":" not in _first_cell(frame[n]).removesuffix(" 00:00:00")]
    days = [name for name in days if _is_day(frame[name])]
    return (days[0], clocks[0]) if days and clocks else tuple(found[:1])


def times_in_index(frame: pd.DataFrame) -> bool:
    """Whether the index of a DataFrame holds times."""
    return not isinstance(frame.index, pd.RangeIndex) and is_time(frame.index.to_series())


def stamps(frame: pd.DataFrame, times: Sequence[str]) -> pd.Index:
    """The times as they were written; a date column is joined to its column of times of day."""
    found = frame[times[0]]
    for name in times[1:]:
        found = found.astype(str).str.strip() + " " + frame[name].astype(str).str.strip()
    if found.dtype.kind == "f" and (found % 1 == 0).all() and found.abs().max() < 2**63:
        found = found.astype(np.int64)
    return pd.Index(found, name="time")


def label_name(frame: pd.DataFrame) -> Any:
    """The column of `frame` whose name, or else whose words, say that it holds labels; or None."""
    found = {plain(name): name for name in frame.columns}
    by_words = (name for name, column in frame.items() if holds_label_words(column))
    return next(itertools.chain((found[n] for n in _LABELS if n in found), by_words), None)


def has_role(name: str) -> bool:
    """Whether `name` is that of a time, label or row-number column."""
    return bool(_TIME.fullmatch(plain(name))) or plain(name) in (*_LABELS, "row", "index")


def is_time(column: pd.Series) -> bool:
    """Whether a column holds times: by its cells or, unless they deny it, by its name."""
    if _holds_dates(column):
        return True
    name = plain(column.name)
    if not _TIME.fullmatch(name):
        return False
    if name.split()[0] != "ts" and name != "epoch":
        return True
    # Ts is also a temperature. Times in no order are still far larger than one.
    values = pd.to_numeric(column.iloc[:_ROWS_SAMPLED], errors="coerce")
    return _runs(column) or bool(values.abs().median() > EARLIEST_EPOCH)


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


def refuse_machines(frame: pd.DataFrame, times: Sequence[str], names: list[str]) -> None:
    """Look for a column that tells apart several series which run side by side."""
    if not times or len(frame) < _ROWS_TO_TELL_MACHINES:
        return
    # Rows that come twice as a whole are those of exports that overlap.
    if repeats(frame, times) and repeats(frame := frame.drop_duplicates([*times, *names]), times):
        most = frame.groupby(list(times)).size().max()
        few = [n for n in names if frame[n].dtype.kind != "f" and frame[n].nunique() <= 2 * most]
        found = [n for n in few if frame.duplicated([*times, n]).mean() < _SELDOM_REPEATED]
    else:
        words = [n for n in names if frame[n].dtype.kind not in "fiub" or _MACHINE.search(plain(n))]
        found = [name for name in words if takes_turns(frame, times, name)]
    if found:
        raise InputError(
            f"The rows of each {found[0]!r} run side by side in time, as if the table held several "
            f"machines. For one model each, add --group {found[0]!r}; if it is one series, "
            "--ignore it. If it names sensors, call it tag, and their readings value."
        )


def takes_turns(frame: pd.DataFrame, times: Sequence[str], name: str) -> bool:
    """Whether the values of a column name series that interleave in time, unlike a state's."""
    places, values = pd.factorize(frame[name])
    few = 1 < len(values) <= min(len(frame) / _ROWS_TO_A_SERIES, MAX_CHANNELS)
    if not few or np.mean(places < 0) > _SELDOM_REPEATED or frame[name].dtype.kind == "f":
        return False
    if frame[name].dtype.kind not in "iu" and kind_of(frame[name]) == "numbers":
        return False
    if (seconds := as_seconds(stamps(frame, times), None, "month-first")[0]) is None:
        return False
    changes = np.mean(np.diff(places[np.argsort(seconds, kind="stable")]) != 0)
    in_blocks = np.count_nonzero(np.diff(places)) < 2 * len(values)
    plainly = in_blocks or _MACHINE.search(plain(name))
    switch = {str(value).lower() for value in values} & SWITCHES.keys()
    return not switch and changes > (_TURNS_IF_PLAIN if plainly else _TURNS)


def _no_channel(column: pd.Series, first: bool) -> str | None:
    """Why a column is no channel, if it is none."""
    name = plain(column.name)
    if name in _LABELS:
        return "another label"
    if _holds_dates(column) or (is_time(column) and (_runs(column) or _is_fixed(column))):
        return "another time"
    if _ROW_NUMBER.fullmatch(name) and pd.api.types.is_numeric_dtype(column):
        steps = column.astype(float).diff().iloc[1:]
        if (steps > 0).mean() > _MOSTLY_RISING or (steps < 0).all():
            return "row numbers"
    return "row numbers" if first and _ticks(column) else None


def _holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "Mm":
        return True
    cell = "" if pd.api.types.is_numeric_dtype(column) else _first_cell(column)
    return looks_like_time(cell) and not written_number(cell)


def _is_day(column: pd.Series) -> bool:
    """Whether a column may hold the dates that go with a column of times of day."""
    cell = _first_cell(column)
    return len(cell) >= _SHORTEST_DATE and (_holds_dates(column) or cell.isdigit() or " " in cell)


def _is_fixed(column: pd.Series) -> bool:
    return column.iloc[:_ROWS_SAMPLED].nunique() < 2


def _runs(column: pd.Series) -> bool:
    """Whether a column of numbers keeps going one way, as no sensor does."""
    values = pd.to_numeric(column.iloc[:_ROWS_SAMPLED], errors="coerce").astype(float)
    steps = np.diff(values[np.isfinite(values)])
    up, down = np.sum(steps > 0), np.sum(steps < 0)
    return len(column) < 2 or max(up, down) > _MOSTLY_ONE_WAY * (up + down)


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
