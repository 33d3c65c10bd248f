"""What a cell means as a number: one rule for files, frames and live lines."""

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
_HEXADECIMAL = re.compile(r"0x[\da-f]{1,15}", re.IGNORECASE)  # as pyarrow reads it in a file
_WORDS_SHOWN, _CHARACTERS_SHOWN = 5, 40


def as_number(cell: str, words: set[str]) -> float:
    """One cell: a number, 1 or 0 for one of the `STATES`, and NaN for anything without a digit.

    A word that is neither a state nor `MISSING` is added to `words`. A garbled number raises
    `ValueError`.
    """
    try:
        return float(cell.replace("_", "?"))  # Python would read 1_000
    except ValueError:
        word = cell.strip()
    if _HEXADECIMAL.fullmatch(word):
        return float.fromhex(word)
    if word not in MISSING and word.lower() not in STATES:
        if re.search(r"\d", word):
            raise ValueError(f"{word[:_CHARACTERS_SHOWN]!r} is not a number")
        words.add(word)
    return STATES.get(word.lower(), np.nan)


def warn_of_words(name: str, words: set[str]) -> None:
    """Name the `words` that `as_number` found in the column `name`."""
    if words:
        shown = sorted(words)[:_WORDS_SHOWN]
        warnings.warn(f"Words in {name!r} count as missing values: {shown}.", stacklevel=2)


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """A column as float64, with any text read by `as_number`."""
    if column.dtype.kind == "c":
        raise InputError(f"Column {column.name!r} holds complex numbers. Give real ones.")
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    places, cells = pd.factorize(column.astype("string"))
    words: set[str] = set()
    numbers = np.full(len(cells) + 1, np.nan)  # an empty cell has the place -1
    for place, cell in enumerate(cells.tolist()):
        try:
            numbers[place] = as_number(cell, words)
        except ValueError:
            raise InputError(
                f"Column {column.name!r} holds {cell!r} in row {column.index[places == place][0]} "
                "(counting data rows from 0), which is not a number. Correct or empty the cell, or "
                "leave the column out with --ignore."
            ) from None
    warn_of_words(column.name, words)
    return numbers[places]


def as_labels(column: pd.Series) -> NDArray[np.float64]:
    """A column of 0 and 1, or of words such as Normal and Attack, as numbers."""
    if not pd.api.types.is_numeric_dtype(column):
        words = column.astype("string").str.replace(" ", "").str.lower()
        column = words.replace({word: str(value) for word, value in _LABEL_WORDS.items()})
    return as_numbers(column)


def is_text(column: pd.Series) -> bool:
    """Whether a column holds words, most of them no states, and no cell begins like a number."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    text = column.astype("string").str.strip().dropna()
    text = text[~text.isin(MISSING)]
    states = text.str.lower().isin(STATES).sum()
    return 2 * states < len(text) and not text.str.match(r"\W*\d").any()


def looks_like_time(cell: str) -> bool:
    """Whether `cell` holds a date or a time of day."""
    return bool(re.search(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}|\d:\d\d", cell))
