"""Turning the lines of a live feed into rows, by the rules that files are read by."""

import csv
import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import as_number, warn_of_words
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.dialect import Dialect, find_dialect
from tsad_jax.reading.frames import with_names
from tsad_jax.reading.long_form import find_long_form
from tsad_jax.reading.roles import find_roles, positions, time_columns
from tsad_jax.reading.table import Table
from tsad_jax.reading.times import as_seconds

_LINES_BEFORE_DATA = 50
_BETWEEN_DIGITS = re.compile(r"\d([.,])\d")


@dataclasses.dataclass
class LineParser:
    """Finds the dialect from the first lines, then turns lines into rows and skips bad ones.

    Attributes:
        given: The roles that the user gave.
        fitted: The roles that the model's training data had.
        notes: Keeps the header and the machine, since a restarted feed may not send them again.
        report: Is told of each line that is skipped.
        timed: Whether the lines have times.
    """

    given: Columns
    fitted: Columns
    notes: dict[str, Any]
    report: Callable[[str], None]
    timed: bool = False
    _number: int = 0
    _head: list[str] = dataclasses.field(default_factory=list)
    _named: set[str] = dataclasses.field(default_factory=set)  # words that had their warning
    _marks: frozenset[str] = frozenset()  # the decimal mark, once a line has shown it
    _dialect: Dialect | None = None

    def table(self, lines: list[str], first_row: int) -> Table | None:
        """The rows among `lines`, if there are any. Without times they count from `first_row`."""
        rows, stamps = [], []
        for line in lines:
            self._number += 1
            if self._dialect and _is_header(line, self._dialect):
                self._dialect, self._head, self._marks = None, [], frozenset()
            if (dialect := self._dialect or self._find_dialect(line)) and line.strip(" \t,;|"):
                try:
                    cells = self._cells(line, dialect)
                    rows.append(self._values(cells, dialect))
                    stamps.append(" ".join(cells[i].strip() for i in self._times))
                except (ValueError, csv.Error) as error:
                    self.report(f"Skipped line {self._number}: {error}.")
        if not rows:
            return None
        if not self.timed:
            return Table(np.array(rows), None, pd.RangeIndex(first_row, first_row + len(rows)))
        # One line cannot show the order of day and month, and a wrong guess would only add gaps.
        index, order = pd.Index(stamps), self.given.dates or self.fitted.dates or "month-first"
        return Table(np.array(rows), None, index, None, as_seconds(index, None, order)[0])

    def _values(self, cells: list[str], dialect: Dialect) -> list[float]:
        """As in a file, decimals have one mark throughout, and it is not the delimiter."""
        own = [(name, cells[i]) for name, i in self._channels]
        marks = self._marks.union(_BETWEEN_DIGITS.findall(" ".join(cell for _, cell in own)))
        if len(marks) > 1 or dialect.delimiter in marks:
            raise ValueError("a comma or point in its numbers may separate thousands")
        decimal = "." if dialect.delimiter == "," else ","
        values = [self._value(cell.replace(decimal, "."), name) for name, cell in own]
        self._marks = marks
        return values

    def _value(self, cell: str, channel: str) -> float:
        words: set[str] = set()
        value = as_number(cell, words)
        warn_of_words(channel, words - self._named)
        self._named |= words
        return value

    def _cells(self, line: str, dialect: Dialect) -> list[str]:
        cells, width = next(csv.reader([line], delimiter=dialect.delimiter)), len(dialect.times)
        if len(cells) != width:
            raise ValueError(f"it has {len(cells)} cells, not {width}")
        if dialect.header and self.fitted.group in dialect.header:
            machine = cells[dialect.header.index(self.fitted.group)].strip()
            if self.notes.setdefault("machine", machine) != machine:
                raise ValueError(f"it is of machine {machine!r}, and a stream follows only one")
        return cells

    def _find_dialect(self, line: str) -> Dialect | None:
        self._head.append(line + "\n")
        try:
            dialect = find_dialect(self._head)
            if dialect.header is None and len(self.notes.get("header") or ()) == len(dialect.times):
                dialect = dataclasses.replace(dialect, header=self.notes["header"])
            named, cells = dialect.header is not None, self._cells(line, dialect)
        except (ValueError, csv.Error) as error:
            if (count := len(self._head)) > _LINES_BEFORE_DATA:
                raise InputError(f"The first {count} lines hold no row of data.") from error
            if line[:1].isdigit():
                self.report(f"Skipped line {self._number}: {error}")
                self._head[-1] = "\n"
            return None
        names = dialect.header or [str(i + 1) for i in range(len(cells))]
        used = [bool(x.strip() or (named and name)) for x, name in zip(cells, names, strict=True)]
        frame = with_names(pd.DataFrame([cells], columns=names).loc[:, used], named=True)
        if named and find_long_form(frame, time_columns(frame, True, Columns(), None), Columns()):
            raise InputError("Each line holds one reading, but a stream needs all channels on one.")
        found = find_roles(frame, named, self.given, self.fitted)
        channels, self._times = found.channels or (), positions(found.time or (), names)
        self._channels = list(zip(channels, positions(channels, names), strict=True))
        self.notes["header"], self._dialect, self.timed = dialect.header, dialect, bool(found.time)
        return dialect


def _is_header(line: str, dialect: Dialect) -> bool:
    names = (cell.strip(' "\ufeff') for cell in line.split(dialect.delimiter))
    return dialect.header is not None and sorted(names) == sorted(dialect.header)
