"""What the cells of a table mean as numbers."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow.csv
from numpy.typing import NDArray

from tsad_common.errors import InputError

MISSING = [
    *pyarrow.csv.ConvertOptions().null_values,
    *("None", "-", "?", "NAN", " ", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"),
    *("No Data", "Bad", "Bad Input", "I/O Timeout", "Comm Fail", "Calc Failed", "Scan Off"),
]
"""Cells that are missing values without a word being said."""

STATES = dict.fromkeys(("true", "on", "yes", "open", "running"), 1.0)
STATES |= dict.fromkeys(("false", "off", "no", "closed", "stopped"), 0.0)

_LABEL_WORDS = {"normal": 0, "attack": 1, "anomaly": 1, "fault": 1} | STATES


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """A column as float64. Empty cells and status words are NaN; a garbled number is an error."""
    if column.dtype.kind == "c":
        raise InputError(f"Column {column.name!r} holds complex numbers. Give real ones.")
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    text = _words(column)
    if text.dropna().str.lower().isin(STATES).all():
        return text.str.lower().map(STATES).to_numpy(np.float64, na_value=np.nan)
    odd = text.notna() & pd.to_numeric(text, errors="coerce").isna()
    if (bad := np.flatnonzero(odd & text.str.contains(r"\d", na=False))).size:
        raise InputError(
            f"Column {column.name!r} holds {column.iloc[bad[0]]!r} in row {column.index[bad[0]]} "
            "(counting data rows from 0), which is not a number. Correct or empty the cell, or "
            "leave the column out with --ignore."
        )
    if odd.any():
        words = text[odd].unique()[:5].tolist()
        warnings.warn(f"Words in {column.name!r} count as missing values: {words}.", stacklevel=2)
    return text.mask(odd).to_numpy(object, na_value=np.nan).astype(np.float64)


def as_number(cell: str, decimal: str = ".") -> float:
    """`as_numbers` for one cell of a live stream; a garbled number raises `ValueError`."""
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        if re.search(r"\d", cell) and cell not in MISSING:
            raise ValueError(f"{cell[:40]!r} is not a number") from None
        return STATES.get(cell.strip().lower(), np.nan)


def as_labels(column: pd.Series) -> NDArray[np.float64]:
    """A column of 0 and 1, or of words such as Normal and Attack, as numbers."""
    if not pd.api.types.is_numeric_dtype(column):
        words = column.astype("string").str.replace(" ", "").str.lower()
        column = words.replace({word: str(value) for word, value in _LABEL_WORDS.items()})
    return as_numbers(column)


def is_text(column: pd.Series) -> bool:
    """Whether a column holds words, and no cell even begins like a number."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    text = _words(column).dropna()
    return not (text.str.lower().isin(STATES).all() or text.str.match(r"\W*\d").any())


def looks_like_time(cell: str) -> bool:
    """Whether `cell` holds a date or a time of day."""
    return bool(re.search(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}|\d:\d\d", cell))


def _words(column: pd.Series) -> pd.Series:
    text = column.astype("string").str.strip()
    return text.mask(text.isin(MISSING))
