"""Turning the lines of a live feed into rows, by the rules that files are read by."""

import csv
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import Cells
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.frames import states_in, with_cells, with_names
from tsad_jax.reading.long_form import find_long_form
from tsad_jax.reading.number_text import DecimalMarks
from tsad_jax.reading.roles import find_roles, positions
from tsad_jax.reading.table import Table
from tsad_jax.reading.text.blocks import LONGEST_LINE
from tsad_jax.reading.text.dialect import Dialect, cells_of, find_dialect
from tsad_jax.reading.time_columns import speaks_of_dates, stamps, time_columns
from tsad_jax.reading.times import as_seconds

_LINES_BEFORE_DATA = 50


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
    _dialect: Dialect | None = None
    _cells: Cells = dataclasses.field(default_factory=Cells)

    def table(self, lines: list[str], first_row: int) -> Table | None:
        """The rows among `lines`, if there are any. Without times they count from `first_row`."""
        rows, times = [], []
        for line in lines:
            self._number += 1
            if len(line) > LONGEST_LINE:
                self.report(f"Skipped line {self._number}: it is over {LONGEST_LINE >> 20} MiB.")
                continue
            if self._dialect and _is_header(line, self._dialect):
                self._dialect, self._head = None, []
            if (dialect := self._dialect or self._find_dialect(line)) and line.strip(" \t,;|"):
                try:
                    cells = self._split(line, dialect)
                    channels = self._found.channels or ()
                    rows.append(self._cells.of_row(channels, [cells[i] for i in self._places]))
                    times.append([cells[i].strip() for i in self._times])
                except (ValueError, csv.Error) as error:
                    self.report(f"Skipped line {self._number}: {str(error).rstrip('.')}.")
        if not rows:
            return None
        columns = with_cells(self._found, self._cells, named=False)
        if not self.timed:
            index = pd.RangeIndex(first_row, first_row + len(rows))
            return Table(np.array(rows), None, index, columns=columns)
        # One line cannot show the order of day and month; that of training is the likeliest.
        names = self._found.time or ()
        if len(names) == 1:
            index = pd.Index([time for (time,) in times])
        else:
            index = stamps(pd.DataFrame(times, columns=names), names)
        order = self.given.dates or self.fitted.dates or "month-first"
        dated = speaks_of_dates(names[0])
        seconds = as_seconds(index, self.given.dates, order, dated)[0]
        return Table(np.array(rows), None, index, None, seconds, None, columns)

    def _split(self, line: str, dialect: Dialect) -> list[str]:
        cells, width = cells_of(line, dialect.delimiter), len(dialect.times)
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
            named, cells = dialect.header is not None, self._split(line, dialect)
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
        wide = set(self.fitted.channels or "?") <= set(frame)
        times = time_columns(frame, named, self.given, self.fitted)
        if named and not wide and find_long_form(frame, times, Columns()):
            raise InputError("Each line holds one reading, but a stream needs all channels on one.")
        self._found = found = find_roles(frame, named, self.given, self.fitted)
        self._places = positions(found.channels or (), names)
        self._times = positions(found.time or (), names)
        # Rows that were read before a repeated header keep their codes.
        words = states_in(frame, found, self.fitted)
        words = {name: self._cells.states.get(name, {}) for name in words}
        marks = DecimalMarks(self.given.decimal, commas_usual=dialect.delimiter != ",")
        self._cells = Cells(marks, words, dict(self.fitted.units))
        self.notes["header"], self._dialect, self.timed = dialect.header, dialect, bool(found.time)
        return dialect


def _is_header(line: str, dialect: Dialect) -> bool:
    names = (cell.strip(' "\ufeff') for cell in line.split(dialect.delimiter))
    return dialect.header is not None and sorted(names) == sorted(dialect.header)
