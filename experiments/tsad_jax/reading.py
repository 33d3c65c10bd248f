"""Reading delimited text, plain or compressed, with or without a header."""

import collections
import contextlib
import csv
import dataclasses
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.io.common import get_handle

from tsad_common.errors import InputError
from tsad_jax.columns import Table, as_table, looks_like_time

DEFAULT_ENCODING = "utf-8-sig"

_SAMPLE_LINES = 200
_DELIMITERS = "\t;|,"  # the comma last, because it may be a decimal mark
_MISSING = [*pyarrow.csv.ConvertOptions().null_values, "None", "-", "?", "NAN", " "]
_MISSING += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]
_SUMMARY = re.compile(r"\s*((grand )?totals?|sum|average|mean|min|max)\W*", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class _Layout:
    delimiter: str
    decimal: str
    skip: int  # lines before the first row of data
    header: list[str] | None
    text: list[bool]  # the columns to keep as they were written


def read_table(
    path: Path, encoding: str = DEFAULT_ENCODING, wanted: list[str] | None = None
) -> Table:
    """The channels, times and labels of a file; with `wanted`, only those channels."""
    frame = read_frame(path, encoding)
    try:
        table = as_table(frame, wanted)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return table


def read_frame(path: Path, encoding: str = DEFAULT_ENCODING) -> pd.DataFrame:
    """Every column of a file. Without a header, the columns are numbered from 0."""
    with _opened(path, encoding) as text:
        layout = _layout(path, list(itertools.islice(text, _SAMPLE_LINES)))
    names = [str(i) for i in range(len(layout.text))]
    with _opened(path, encoding) as text:
        content = io.BytesIO("".join(itertools.islice(text, layout.skip, None)).encode())
    try:
        frame = pyarrow.csv.read_csv(
            content,
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, invalid_row_handler=_skip_if_blank
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(itertools.compress(names, layout.text), pa.string()),
                decimal_point=layout.decimal,
                null_values=_MISSING,
                strings_can_be_null=True,
            ),
        ).to_pandas()
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("CSV parse error: ")[:200]
        raise InputError(f"{path} has a broken or cut-off line. {cause}") from error
    if layout.decimal == ",":  # so that only the stray word is blamed in a column that has one
        frame = frame.replace(r"^([-+]?\d+),(\d+)$", r"\1.\2", regex=True)
    frame.columns = layout.header or range(len(names))
    return _without_filler(frame, layout)


def _without_filler(frame: pd.DataFrame, layout: _Layout) -> pd.DataFrame:
    """Spreadsheets save empty rows, end lines with a separator, and put totals at the bottom."""
    present = frame.notna().to_numpy()
    real = present.any(axis=0) | [bool(name) for name in layout.header or [""] * frame.shape[1]]
    real[: real.nonzero()[0].max(initial=0)] |= layout.header is None
    if not (present.any(axis=1).all() and real.all()):
        frame = frame.iloc[present.any(axis=1), real].reset_index(drop=True)
    while len(frame) and _SUMMARY.fullmatch(str(frame.iloc[-1, 0])) and layout.text[0]:
        frame = frame.iloc[:-1]
    return frame


@contextlib.contextmanager
def _opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with get_handle(path, "r", encoding=encoding, compression="infer") as handles:
            yield handles.handle
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8 CSV, or give "
            "its encoding, such as --encoding utf-16 or --encoding cp1252."
        ) from error
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _layout(path: Path, lines: list[str]) -> _Layout:
    """Find the delimiter, the header and the first row of data among a file's first lines."""
    splits = {mark: [_cells(line, mark) for line in lines] for mark in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=lambda mark: _regular_lines(splits[mark]))
    rows = splits[delimiter]
    widths = collections.Counter(len(row) for row in rows if _is_data(row))
    if not widths:
        raise InputError(f"{path} has no rows of numbers separated by commas, semicolons or tabs.")
    width = widths.most_common(1)[0][0]
    first = next(i for i, row in enumerate(rows) if len(row) == width and _is_data(row))
    data = [row for row in rows[first:] if len(row) == width]

    # Above the data may stand titles, the names and a row of units: names fill the most cells.
    above = [row for row in rows[:first] if any(row)]
    header = max(above, key=lambda row: sum(map(bool, row)), default=None)
    if header is None and _counts_columns(data[0]):
        header, first = data[0], first + 1
    if header is not None:
        header = [*header, ""][:width] if not any(header[width:]) else header
        if len(header) != width:
            raise InputError(
                f"{path} has {len(header)} names in its header, but {width} cells in its rows. "
                "Give every column a name."
            )
    commas = any("," in cell and _NUMBER.fullmatch(cell) for row in data for cell in row)
    decimal = "," if commas and delimiter != "," else "."
    return _Layout(delimiter, decimal, first, header, [looks_like_time(cell) for cell in data[0]])


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
    except csv.Error:
        return []


def _regular_lines(rows: list[list[str]]) -> int:
    """How many lines split into the commonest number of cells, if that is more than one."""
    counts = collections.Counter(len(row) for row in rows if len(row) > 1 and _is_data(row))
    return max(counts.values(), default=0)


def _is_data(row: list[str]) -> bool:
    filled = [cell for cell in row if cell not in _MISSING and not looks_like_time(cell)]
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
    if any(map(looks_like_time, row[:1])) and numbers:
        return True
    return numbers > 0 and 2 * numbers >= len(filled) and not any(map(_is_name, filled))


def _is_name(cell: str) -> bool:
    """Words that head a column, and so mark a header even when the channels are numbered."""
    return cell.lower() in ("time", "timestamp", "date", "datetime", "label", "row", "index")


def _counts_columns(row: list[str]) -> bool:
    """pandas saves unnamed columns under the header 0, 1, 2."""
    cells = row[1:] if row[0] == "" else row
    return len(cells) > 1 and cells == [str(i) for i in range(len(cells))]


def _skip_if_blank(row: "pyarrow.csv.InvalidRow") -> str:
    return "error" if row.text.strip(_DELIMITERS + " ") else "skip"
