"""What a cell means as a number: one rule for files, frames and live lines."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.csv
from numpy.typing import NDArray

from tsad_common.errors import InputError
from tsad_jax.reading.columns import plain
from tsad_jax.reading.number_text import DecimalMarks, Written, written_number
from tsad_jax.reading.states import MOST_STATES, SWITCHES, as_word, code_of

MISSING = [
    *pyarrow.csv.ConvertOptions().null_values,
    *("None", "-", "?", "NAN", " ", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"),
    *("No Data", "Bad", "Bad Input", "I/O Timeout", "Comm Fail", "Calc Failed", "Scan Off"),
    *("unavailable", "unknown", "<NA>", "NaT"),
]
"""Cells that are missing values without a word being said."""

_NO_VALUE = frozenset(MISSING)
_NO_STATE = _NO_VALUE - {"None"}  # as in "alarm: None"
_LABEL_WORDS = dict.fromkeys(("attack", "anomaly", "anomalous", "abnormal", "fault"), 1.0)
_LABEL_WORDS |= {"normal": 0.0} | SWITCHES
_UNKNOWN_LABELS = (-999, -9999)
_HEXADECIMAL = re.compile(r"0x[\da-f]{1,15}", re.IGNORECASE)  # as pyarrow reads it in a file
_INFINITY = re.compile(r"[-+]?(inf(inity)?|nan)", re.IGNORECASE)
_REMARKS = re.compile(r"remark|comment|notes?\b|descri|message|operator|kommentar", re.IGNORECASE)
_CONDITION = re.compile(r"stat(e|us)|mode|alarm|fault|error|\b(ok|normal|auto|run|idle)\b", re.I)
_IDENTIFIER = re.compile(r"\b(batch|lot|order|serial|job|id)\b", re.IGNORECASE)
_CALENDAR = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?"
    r"|(jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t?ember|ober)?"
)
_WORDS_SHOWN, _CHARACTERS_SHOWN = 5, 40
_CELLS_SAMPLED, _TIMES_TO_A_STATE = 2000, 3


@dataclasses.dataclass
class Cells:
    """Reads the cells of one source, and remembers what they have shown.

    Attributes:
        marks: The source's decimal marks.
        states: For each channel of words, the codes of those that it has held.
        units: For each channel of numbers, the unit that most of its first cells had, or "".
    """

    marks: DecimalMarks = dataclasses.field(default_factory=DecimalMarks)
    states: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    units: dict[str, str] = dataclasses.field(default_factory=dict)
    _named: set[tuple[str, str]] = dataclasses.field(default_factory=set)

    def of_row(self, names: Sequence[str], cells: Sequence[str]) -> list[float]:
        """The values of one line's cells. Raises `ValueError` if one cannot be read."""
        if not self.states:
            return self._plain(cells) or self._one_by_one(names, cells)
        others = [cell for name, cell in zip(names, cells, strict=True) if name not in self.states]
        if not (numbers := self._plain(others)[::-1]):
            return self._one_by_one(names, cells)
        return [
            self._value(name, cell.strip(), None, set()) if name in self.states else numbers.pop()
            for name, cell in zip(names, cells, strict=True)
        ]

    def _plain(self, cells: Sequence[str]) -> list[float]:
        """A quick way for cells that are all bare numbers with the known mark; otherwise none."""
        line, mark = "".join(cells), self.marks.common
        if any(sign in line for sign in ".,_" if sign != mark):
            return []
        try:
            return [float(cell.replace(",", ".") or "nan") for cell in cells]
        except ValueError:
            return []

    def _one_by_one(self, names: Sequence[str], cells: Sequence[str]) -> list[float]:
        trimmed = [cell.strip() for cell in cells]
        numbers = [self._numbers(name, [x])[0] for name, x in zip(names, trimmed, strict=True)]
        values, words = [], dict[str, set[str]]()
        for name, cell, number in zip(names, trimmed, numbers, strict=True):
            try:
                values.append(self._value(name, cell, number, words.setdefault(name, set())))
            except ValueError as error:
                raise ValueError(f"{cell[:_CHARACTERS_SHOWN]!r} {error}") from None
        for name, found in words.items():
            self._warn(name, found)
        return values

    def of_columns(self, frame: pd.DataFrame, names: Sequence[str]) -> list[NDArray[np.float64]]:
        """The columns `names` as float64. Each distinct text is read once."""
        columns, text = {name: frame[name] for name in names}, {}
        for name, column in columns.items():
            if column.dtype.kind == "c":
                raise InputError(f"Column {name!r} holds complex numbers. Give real ones.")
            if name in self.states or not pd.api.types.is_numeric_dtype(column):
                places, distinct = pd.factorize(column.astype("string").str.strip())
                cells = distinct.tolist()
                text[name] = places, cells, self._numbers(name, cells)
        return [
            self._of_text(columns[name], *text[name])
            if name in text
            else columns[name].to_numpy(np.float64, na_value=np.nan)
            for name in names
        ]

    def _numbers(self, name: str, cells: list[str]) -> list[Written | None]:
        if name in self.states:
            return [None] * len(cells)
        self.marks.notice(name, numbers := [written_number(cell) for cell in cells])
        return numbers

    def _of_text(
        self, column: pd.Series, places: NDArray[np.intp], cells: list[str], numbers: list
    ) -> NDArray[np.float64]:
        name, words = str(column.name), set[str]()
        values = np.full(len(cells) + 1, np.nan)  # an empty cell has the place -1
        if name not in self.units and any(number and number.unit for number in numbers):
            units = np.array([number.unit if number else None for number in [*numbers, None]])
            self.units[name] = pd.Series(units[places]).mode()[0]
        for place, (cell, number) in enumerate(zip(cells, numbers, strict=True)):
            try:
                values[place] = self._value(name, cell, number, words)
            except ValueError as error:
                raise InputError(
                    f"Column {name!r} holds {cell[:_CHARACTERS_SHOWN]!r} in row "
                    f"{column.index[places == place][0]} (counting data rows from 0), which "
                    f"{error}. Correct or empty the cell, or leave the column out with --ignore."
                ) from None
        self._warn(name, words)
        return values[places]

    def _value(self, name: str, cell: str, number: Written | None, words: set[str]) -> float:
        if name in self.states:
            return np.nan if cell in _NO_STATE else code_of(as_word(cell), self.states[name])
        if _HEXADECIMAL.fullmatch(cell):
            return float.fromhex(cell)
        if number:
            if number.unit not in ("", unit := self.units.setdefault(name, number.unit)):
                raise ValueError(f"is not a number in {unit!r}" if unit else "is not a number")
            return self.marks.value(name, number, cell)
        if _INFINITY.fullmatch(cell):
            return float(cell)
        if cell not in _NO_VALUE and cell.lower() not in SWITCHES:
            if re.search(r"\d", cell):
                raise ValueError("is not a number")
            words.add(cell)
        return SWITCHES.get(cell.lower(), np.nan)

    def _warn(self, name: str, words: set[str]) -> None:
        if new := {word for word in words if (name, word) not in self._named}:
            self._named |= {(name, word) for word in new}
            warn_of_words(name, new)


def warn_of_words(name: str, words: set[str]) -> None:
    """Name the `words` that stood among the numbers of the column `name`."""
    if words:
        shown = sorted(word[:_CHARACTERS_SHOWN] for word in words)[:_WORDS_SHOWN]
        warnings.warn(f"Words in {name!r} count as missing values: {shown}.", stacklevel=2)


def kind_of(column: pd.Series) -> Literal["numbers", "states", "text"]:
    """What a column holds. States are a few words that come again and again."""
    if pd.api.types.is_numeric_dtype(column):
        return "numbers"
    counts = column.astype("string").str.strip().value_counts()
    counts = counts[~counts.index.isin(MISSING)]
    sample = counts.iloc[:_CELLS_SAMPLED]
    numeric = sample[np.array([_begins_as_number(cell) for cell in sample.index], bool)]
    # States may begin with a digit too, as in "1 - Idle" and "2nd".
    readable = [written_number(cell) for cell in numeric.index]
    alike = len({number and number.unit for number in readable}) == 1 and all(readable)
    bare = alike or not numeric.index.str.contains(r"[^\W\d]{2}").all()
    if (2 * numeric.sum() >= sample.sum() and bare) or sample.empty or len(numeric) > MOST_STATES:
        return "numbers"
    words, name = set(counts.index.str.lower()), plain(column.name)
    if len(words) > MOST_STATES or _REMARKS.search(name):
        return "text"
    if SWITCHES.keys() & words:
        return "states"
    if not _CONDITION.search(name) and _are_names(column, words):
        return "text"
    # A lone word more often names a site or a unit than a state.
    varied = len(words) > 1 or _CONDITION.search(f"{name} {min(words)}")
    return "states" if varied and counts.sum() >= _TIMES_TO_A_STATE * len(words) else "text"


def _are_names(column: pd.Series, words: set[str]) -> bool:
    """Whether words name batches or days, of which training cannot have seen all."""
    if _IDENTIFIER.search(plain(column.name)) or all(map(_CALENDAR.fullmatch, words)):
        return True
    places = pd.factorize(column.dropna())[0]
    never_return = np.count_nonzero(np.diff(places)) == places.max()
    return bool(never_return) and (len(words) > 2 or all(re.search(r"\d", x) for x in words))


def holds_label_words(column: pd.Series) -> bool:
    """Whether a column says of each row only that it is normal, or an attack or an anomaly."""
    if pd.api.types.is_numeric_dtype(column) or len(cells := column.dropna().unique()) > 4:
        return False
    words = {str(cell).replace(" ", "").lower() for cell in cells}
    return len(words) > 1 and words <= _LABEL_WORDS.keys() - SWITCHES.keys() - {"fault"}


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """One column of numbers as float64."""
    name = str(column.name)
    return Cells().of_columns(column.to_frame(name), [name])[0]


def as_labels(column: pd.Series) -> NDArray[np.float64]:
    """A column of 0 and 1, or of words such as Normal and Attack; NaN where a label is unknown."""
    if not pd.api.types.is_numeric_dtype(column):
        words = column.astype("string").str.replace(" ", "").str.lower()
        column = words.replace({word: str(value) for word, value in _LABEL_WORDS.items()})
    labels = as_numbers(column)
    return np.where(np.isin(labels, _UNKNOWN_LABELS), np.nan, labels)


def looks_like_time(cell: str) -> bool:
    """Whether `cell` holds a date or a time of day."""
    return bool(re.search(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}|\d:\d\d", cell))


def _begins_as_number(cell: str) -> bool:
    return bool(re.match(r"\W*\d", cell) or _INFINITY.fullmatch(cell))
