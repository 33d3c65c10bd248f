"""Finding the delimiter, the header and the first row of data among a file's first lines."""

import collections
import contextlib
import csv
import dataclasses
import re
from typing import Any

from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import MISSING, looks_like_time
from tsad_jax.reading.number_text import written_number
from tsad_jax.reading.roles import has_role
from tsad_jax.reading.states import SWITCHES

_DELIMITERS = "\t;|,"  # the first wins a tie; the comma is last, as it may be a decimal mark
_SNIFFED = 1 << 14  # characters
_MOST_COLUMNS = 1 << 14
SPACES = " "
"""The delimiter of columns that are aligned with any number of spaces."""

Row = list[str]


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How a file's text is arranged."""

    delimiter: str
    skip: int  # lines before the first row of data
    header: Row | None
    times: list[bool]  # per column: whether it is kept as it was written
    sample: list[Row]  # the first rows of data


def find_dialect(lines: list[str]) -> Dialect:
    """The dialect of a file that begins with `lines`."""
    filled = [line for line in lines if line.strip()]
    delimiter = _delimiter("".join(filled[len(filled) // 2 :])[:_SNIFFED])  # titles would mislead
    if delimiter == "," and _is_one_column(filled):
        delimiter = "\t"
    rows, line_numbers = _split(lines, delimiter)
    if max(map(len, rows), default=0) > _MOST_COLUMNS:
        raise InputError(f"There are over {_MOST_COLUMNS:,} columns. Each row must be one moment.")
    widths = collections.Counter(len(row) for row in rows if _has_numbers(row))
    if not widths:
        raise InputError(
            "There are no rows of numbers separated by commas, semicolons, tabs or spaces."
        )
    width = widths.most_common(1)[0][0]
    solid = next(i for i, row in enumerate(rows) if len(row) == width and _has_numbers(row))
    top: int | None
    # Channels may have numbers for names, above rows that begin with a time.
    titled = rows[solid][0].isalpha() and any(map(_starts_with_time, rows[solid + 1 : solid + 2]))
    if not any(map(any, rows[:solid])) and (titled or _counts_columns(rows[solid])):
        top, solid = solid, solid + 1
    else:
        top = _header_position(rows[:solid], width)
    data = [row for row in rows[solid:] if len(row) == width and any(row)]
    if not data:
        raise InputError("There are no rows of numbers below the header.")

    # Below the names may stand a row of units, and then rows whose values are missing.
    below = range(0 if top is None else top + 1, solid)
    begun = (i for i in below if _is_gap(rows[i]) or (_any_number(rows[i]) and rows[i][0]))
    skip = line_numbers[next(begun, solid)]
    header = None if top is None else _names(rows[top], data)
    times = [looks_like_time(cell) and not _is_number(cell) for cell in data[0]]
    return Dialect(delimiter, skip, header, times, data)


def cells_of(line: str, delimiter: str) -> Row:
    """The cells of one line."""
    return next(_reader([line], delimiter), [])


def _reader(lines: list[str], delimiter: str) -> Any:
    if delimiter == SPACES:
        lines = [" ".join(line.split()) + "\n" for line in lines]
    return csv.reader(lines, delimiter=delimiter)


def _delimiter(sample: str) -> str:
    """CleverCSV chooses among the marks that occur. A single column has none, and gets a tab."""
    marks = [mark for mark in _DELIMITERS if mark in sample]
    cells = sample.split("\n")[0].split()
    # Between spaces a comma marks decimals, unless it ends a cell or joins several.
    aligned = not marks or (marks == [","] and "  " in sample and all(map(_is_value, cells)))
    if aligned and sum(map(_is_number, cells)) + any(map(looks_like_time, cells)) > 1:
        return SPACES
    if len(marks) < 2:
        return marks[0] if marks else "\t"
    import clevercsv  # slow to import

    # It refuses the control characters that noise on a live feed may hold.
    found = clevercsv.Detector().detect(re.sub(r"\0|\r(?!\n)", "\n", sample), marks)
    return getattr(found, "delimiter", None) or marks[0]


def _is_one_column(lines: list[str]) -> bool:
    """Whether one name stands above numbers with decimal commas, and not above numbered rows."""
    cells = [line.strip() for line in lines[1:]]
    if "," in lines[0] or _is_number(lines[0].strip()) or not all(map(_is_number, cells)):
        return False
    return bool(cells) and not any("." in cell for cell in cells) and len(lines[0].split()) < 4


def _split(lines: list[str], delimiter: str) -> tuple[list[Row], list[int]]:
    """Rows, and the line on which each begins: a quoted name may hold a line break."""
    reader, rows, starts = _reader(lines, delimiter), [], [0]
    with contextlib.suppress(csv.Error):
        for row in reader:
            rows.append([" ".join(cell.split()) if "\n" in cell else cell.strip() for cell in row])
            starts.append(reader.line_num)
    for row in rows:  # NumPy writes its header as a comment
        if row and re.match(r"#( |$)", row[0]) and len(row) > 1 and not _any_number(row):
            row[:1] = [row[0][2:]] if row[0][2:] or delimiter != SPACES else []
    return rows, starts


def _header_position(rows: list[Row], width: int) -> int | None:
    """Among titles, names and units, the names fill the row and often include time or label."""

    def likelihood(i: int) -> tuple[bool, bool, bool, int]:
        filled = sum(map(bool, rows[i]))
        return 2 * filled > width, not _is_annotation(rows[i]), any(map(has_role, rows[i])), filled

    candidates = [i for i, row in enumerate(rows) if any(row) and not _is_gap(row)]
    return max(candidates, key=likelihood, default=None)


def _names(header: Row, data: list[Row]) -> Row:
    width = len(data[0])
    if len(header) == width - 1:
        # Either the rows end with a separator, or they begin with a row name, as R writes them.
        if not any(row[-1] for row in data):
            return [*header, ""]
        if _starts_with_time(data[0]) or len({row[0] for row in data}) == len(data):
            return ["", *header]
    if len(header) < width or any(header[width:]):
        raise InputError(
            f"There are {len(header)} names in the header, but {width} cells in the rows. "
            "Give every column a name."
        )
    return header[:width]


def _is_annotation(row: Row) -> bool:
    """InfluxDB describes its columns in rows above their names."""
    return bool(row) and row[0] in ("#group", "#datatype", "#default")


def _has_numbers(row: Row) -> bool:
    if _is_annotation(row):
        return False
    if any(_starts_with_time([cell]) for cell in row[1:]) and _any_number(row):
        return not any(has_role(cell) or cell.endswith(":") for cell in row)
    if len(row) > 1 and sum(_starts_with_time([cell]) for cell in row) > 1:  # a range of time
        return True
    if _starts_with_time(row):
        return any(cell not in MISSING for cell in row[1:])
    filled = [cell for cell in row if cell not in MISSING and not looks_like_time(cell)]
    numbers = sum(_is_number(cell) or cell.lower() in SWITCHES for cell in filled)
    # Channels may have numbers for names, but then "time" or "label" gives the header away.
    named = any(has_role(cell) for cell in filled if cell.lower() not in ("attack", "anomaly"))
    return numbers > 0 and 2 * numbers >= len(filled) and not named


def _any_number(row: Row) -> bool:
    return any(map(_is_number, row))


def _is_number(cell: str) -> bool:
    return written_number(cell) is not None or cell.lower().lstrip("+-") == "inf"


def _is_value(cell: str) -> bool:
    return _is_number(cell) or ("," not in cell and looks_like_time(cell))


def _is_gap(row: Row) -> bool:
    """A row of data with no values."""
    return _starts_with_time(row) or (any(row) and all(cell in MISSING for cell in row))


def _starts_with_time(row: Row) -> bool:
    first = row[0] if row else ""
    return first[:1].isdigit() and looks_like_time(first) and not _is_number(first)


def _counts_columns(row: Row) -> bool:
    """pandas saves unnamed columns under the header 0, 1, 2."""
    cells = row[1:] if row[0] == "" else row
    return len(cells) > 1 and cells == [str(i) for i in range(len(cells))]
