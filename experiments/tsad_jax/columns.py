"""Telling a table's channels from its time, label and row-number columns."""

import dataclasses
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.errors import InputError

MAX_CHANNELS = 2048
_TIMES_CHECKED = 100

_TIME = re.compile(
    r"(time|ts|date|date ?time|time ?stamp|zeit|datum)( ?[(\[].*[)\]]| (s|sec|ms|us|ns|min|utc))?"
)
_ROW_NUMBER = re.compile(r"|row|index|unnamed: \d+")
# In order of preference, for a table that has several.
_LABELS = (
    *("label", "labels", "anomaly", "is anomaly", "anomaly label"),
    *("attack", "normal/attack", "changepoint"),
)
_LABEL_WORDS = {"normal": 0, "false": 0, "attack": 1, "anomaly": 1, "true": 1}


@dataclasses.dataclass(frozen=True)
class Table:
    """A series, with what its source said about it."""

    values: NDArray[Any]  # [T, C]; NaN where a value is missing
    names: list[str] | None  # None if the columns have no names
    index: pd.Index  # times if there are any, and else row numbers
    label: pd.Series | None = None

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, start: int | None, stop: int | None = None) -> "Table":
        """The table cut to a range of rows."""
        cut = slice(start, stop)
        label = None if self.label is None else self.label.iloc[cut]
        return Table(self.values[cut], self.names, self.index[cut], label)


def as_table(data: Any, wanted: list[str] | None = None) -> Table:
    """An array or DataFrame as a `Table`. Named columns are matched to `wanted`, if given."""
    if isinstance(data, pd.Series):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, wanted)
    if isinstance(data, Table):
        if wanted is None or data.names is None or data.names == wanted:
            return data
        return dataclasses.replace(
            data, values=data.values[:, _positions(wanted, data.names)], names=wanted
        )
    try:
        values = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
        if values.dtype.kind not in "fiub":
            values = values.astype(
                np.float64, casting="unsafe" if values.dtype == object else "safe"
            )
    except (TypeError, ValueError) as error:
        raise InputError("The data must be an array or a DataFrame of real numbers.") from error
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2:
        raise InputError(f"The data must have shape [rows, channels], not {values.shape}.")
    _check_count(values.shape[1])
    return Table(values, None, pd.RangeIndex(len(values)))


def label_column(frame: pd.DataFrame) -> pd.Series | None:
    """The column of `frame` whose name says that it holds labels."""
    found = {_plain(name): name for name in frame.columns}
    return next((frame[found[name]] for name in _LABELS if name in found), None)


def as_labels(column: pd.Series) -> NDArray[np.float64]:
    """A column of 0 and 1, or of words such as Normal and Attack, as numbers."""
    if not pd.api.types.is_numeric_dtype(column):
        words = column.astype(str).str.replace(" ", "").str.lower()
        column = words.replace({word: str(value) for word, value in _LABEL_WORDS.items()})
    return as_numbers(column)


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """A column as float64, with NaN for its empty cells."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    numbers = pd.to_numeric(column, errors="coerce")
    if (bad := np.flatnonzero(numbers.isna() & column.notna())).size:
        raise InputError(
            f"Column {column.name!r} holds {column.iloc[bad[0]]!r} in row {bad[0]} (counting data "
            "rows from 0), which is not a number. Correct or empty the cell, or remove the column."
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def _from_frame(frame: pd.DataFrame, wanted: list[str] | None) -> Table:
    named = not pd.api.types.is_integer_dtype(frame.columns)
    frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"Two columns are named {name!r}. Rename or remove one.")
    times = [name for name in frame.columns if is_time(frame[name])]
    if named and wanted is not None:
        names = [frame.columns[i] for i in _positions(wanted, list(frame.columns))]
    else:
        names = [name for name in frame.columns if name not in times and _is_channel(frame[name])]
        if text := [name for name in names if _is_text(frame[name])]:
            if times and frame.duplicated(times).mean() >= 0.5:
                raise InputError(
                    f"Times repeat beside the text column {text[0]!r}, as if each row held one "
                    "sensor or machine. Give one row per time and one column per channel."
                )
            warnings.warn(f"Columns of text are not channels: {text}.", stacklevel=2)
            names = [name for name in names if name not in text]
    _check_count(len(names))
    values = np.empty((len(frame), len(names)))
    for i, name in enumerate(names):
        values[:, i] = as_numbers(frame[name])
    index = frame.index
    if times:
        stamps = frame[times[0]]
        for name in times[1:]:  # a date column beside a time column
            stamps = stamps.astype(str) + " " + frame[name].astype(str)
        index = pd.Index(stamps, name="time")
    if times or isinstance(index, pd.DatetimeIndex):
        _check_oldest_first(index[:_TIMES_CHECKED])
    return Table(values, names if named else None, index, label_column(frame))


def _check_oldest_first(stamps: pd.Index) -> None:
    if not pd.api.types.is_numeric_dtype(stamps):
        stamps = pd.to_datetime(stamps.astype(str), format="mixed", errors="coerce", utc=True)
    # By majority, so that a clock change or a day read as a month decides nothing.
    if np.sum(stamps[1:] < stamps[:-1]) > np.sum(stamps[1:] > stamps[:-1]):
        raise InputError("The rows run from newest to oldest. Sort them oldest first.")


def has_role(name: str) -> bool:
    """Whether `name` is that of a time, label or row-number column."""
    plain = _plain(name)
    return (
        bool(plain and (_TIME.fullmatch(plain) or _ROW_NUMBER.fullmatch(plain))) or plain in _LABELS
    )


def is_time(column: pd.Series) -> bool:
    """Whether a column's name, type or first cell says that it holds times."""
    if _TIME.fullmatch(_plain(column.name)) or column.dtype.kind in "Mm":
        return True
    if pd.api.types.is_numeric_dtype(column) or column.empty:
        return False
    return looks_like_time(str(column.iloc[0]))


def looks_like_time(cell: str) -> bool:
    """Whether `cell` holds a date or a time of day."""
    return bool(re.search(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}|\d:\d\d", cell))


def _is_channel(column: pd.Series) -> bool:
    name = _plain(column.name)
    if name in _LABELS:
        return False
    if _ROW_NUMBER.fullmatch(name) and pd.api.types.is_numeric_dtype(column):
        return not bool((column.diff().iloc[1:] > 0).all())
    return True


def _is_text(column: pd.Series) -> bool:
    """Whether no cell even begins like a number. A stray word among numbers is an error instead."""
    if pd.api.types.is_numeric_dtype(column.dropna().infer_objects()) or column.isna().all():
        return False
    return not column.dropna().astype(str).str.match(r"\W*\d").any()


def _plain(name: Any) -> str:
    return str(name).replace("_", " ").strip().lower()


def _positions(wanted: list[str], names: list[str]) -> list[int]:
    if missing := [name for name in wanted if name not in names]:
        shown = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
        raise InputError(
            f"The model was fitted on {len(wanted)} channels, but the data lacks {len(missing)} of "
            f"them: {shown}. Give the same channels as in training."
        )
    return [names.index(name) for name in wanted]


def _check_count(channels: int) -> None:
    if not 1 <= channels <= MAX_CHANNELS:
        raise InputError(
            f"The data has {channels} channels; from 1 to {MAX_CHANNELS} are supported. "
            "Each row must be one moment, and each channel one numeric column."
        )
