"""Parsing delimited text a block at a time, so that a file's size does not matter."""

import codecs
import itertools
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import MISSING
from tsad_jax.reading.number_text import DecimalMarks, written_number
from tsad_jax.reading.text.blocks import LONGEST_LINE, blocks_of
from tsad_jax.reading.text.dialect import SPACES, Dialect, find_dialect
from tsad_jax.reading.time_columns import is_time

_SAMPLE_LINES, _SAMPLE_ROWS, _SAMPLE_BYTES, _SAMPLE_CELLS = 200, 20_000, 1 << 21, 20_000
_CHARACTERS_SHOWN = 200
_NEAR_A_THOUSAND, _VALUES_NEAR_IT, _MOST_THOUSANDS = 500, 3, 100
_WORDS = re.compile(r"\D+")
_SUMMARY = re.compile(
    r"\s*((grand )?totals?|sum|average|mean|min(imum)?|max(imum)?|std ?dev)\W*", re.IGNORECASE
)


def text_pieces(
    stream: IO[bytes], marks: DecimalMarks, verbatim: str | None = None
) -> Iterator[pd.DataFrame]:
    """The rows of UTF-8 text, numbered from 0. Without a header, the columns are numbered too.

    Times, and the column named `verbatim`, are kept as they were written. So is any column that
    is not plain numbers; `marks` learns what the others show of the decimal mark.
    """
    blocks = blocks_of(stream)
    block = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
    lines = block[:_SAMPLE_BYTES].splitlines(keepends=True)
    lines = lines[: min(_SAMPLE_LINES, len(lines) - (len(block) > _SAMPLE_BYTES))]
    dialect = find_dialect([line.decode(errors="replace") for line in lines])
    decimal, done, used = _decimal_mark(dialect, marks), 0, None
    block = block[sum(map(len, lines[: dialect.skip])) :]
    with ThreadPoolExecutor(1) as pool:  # reads and unpacks the next block meanwhile
        while block:
            coming = pool.submit(next, blocks, b"")
            frame = _parse(block, dialect, decimal, verbatim)
            frame.columns = dialect.header or range(frame.shape[1])
            block = coming.result()
            if used is None:
                used = _used_columns(frame, dialect)
                if not marks.given:
                    _refuse_thousands(frame)
            if not marks.common and (frame.select_dtypes("floating") % 1 > 0).any(axis=None):
                marks.assume(decimal)
            frame = frame if all(used) else frame.iloc[:, used]
            frame = _without_filler(frame, last=not block)
            yield frame.set_axis(range(done, done + len(frame)))
            done += len(frame)


def _decimal_mark(dialect: Dialect, marks: DecimalMarks) -> str:
    """The mark by which to parse whole columns, as the first rows show it."""
    marks.commas_usual = dialect.delimiter != ","
    rows, commas = dialect.sample[: max(_SAMPLE_CELLS // len(dialect.times), 2)], False
    for place, cells in enumerate(zip(*rows, strict=True)):
        if not dialect.times[place]:
            name = dialect.header[place] if dialect.header else str(place + 1)
            marks.notice(name, map(written_number, cells))
            commas |= any("," in cell and written_number(cell) for cell in cells)
    points = any("." in cell and written_number(cell) for row in rows for cell in row)
    return marks.common or ("," if commas and marks.commas_usual and not points else ".")


def _parse(content: bytes, dialect: Dialect, decimal: str, verbatim: str | None) -> pd.DataFrame:
    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(dialect.delimiter + " \x1a") else "skip"

    if dialect.delimiter == SPACES:
        content = b"\n".join(b" ".join(line.split()) for line in content.splitlines())
    if b"#" in content and b"\n#" in content:  # comments, and InfluxDB's lines between its tables
        content = re.sub(rb"\n#( |[a-z]).*", b"", content)
    header = dialect.header or [""] * len(dialect.times)
    names = [str(i) for i in range(len(header))]
    machines = [n for n, name in zip(names, header, strict=True) if verbatim and name == verbatim]
    times = list(itertools.compress(names, dialect.times))
    parsing = {"delimiter": dialect.delimiter, "newlines_in_values": b'"' in content}
    try:
        frame = pyarrow.csv.read_csv(
            pa.py_buffer(content + b"\n" if len(content) < 2 else content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=LONGEST_LINE + 2),
            pyarrow.csv.ParseOptions(**parsing, invalid_row_handler=skip_if_blank),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(times + machines, pa.string()),
                decimal_point=decimal,
                null_values=MISSING,
            ),
        ).to_pandas(split_blocks=True)
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("CSV parse error: ")[:_CHARACTERS_SHOWN]
        raise InputError(f"There is a broken or cut-off line. {cause}") from error
    for name in frame.select_dtypes("str"):  # in text, NA may be the name of a machine or a tag
        words = MISSING if name in times else ["", " "]
        if frame[name].str.len().min() > max(map(len, words)):
            continue
        if (empty := frame[name].isin(words)).any():
            frame[name] = frame[name].mask(empty)
    return _without_headers(frame, dialect.header) if any(header) else frame


def _without_headers(frame: pd.DataFrame, header: Any) -> pd.DataFrame:
    """Files that were joined end to end repeat their header."""
    place = next(i for i, name in enumerate(header) if name)
    if (first := frame.iloc[:, place]).dtype.kind in "iuf":
        return frame
    repeats = first.isin([f"{mark}{name}" for name in header if name for mark in ("", "\ufeff")])
    if not repeats.any():
        return frame
    for row in frame[repeats].drop_duplicates().to_numpy():
        names = [cell.strip(" \ufeff") if isinstance(cell, str) else "" for cell in row]
        if names != header and sorted(names) == sorted(header):
            raise InputError("The header comes again in another order. Split the file there.")
    return frame[~first.isin([header[place], "\ufeff" + header[place]])]


def _refuse_thousands(frame: pd.DataFrame) -> None:
    """Whole numbers that reach 999 and go on as 1.001 have had a separator read as decimals."""
    for name, column in frame.iloc[:_SAMPLE_ROWS].select_dtypes("floating").items():
        if not _NEAR_A_THOUSAND < column.max() < 1000:
            continue
        fractions, near = column[column % 1 > 0], column[column > _NEAR_A_THOUSAND]
        thousandths = fractions.between(1, _MOST_THOUSANDS) & (fractions.round(3) == fractions)
        if len(fractions) and thousandths.all() and near.nunique() >= _VALUES_NEAR_IT:
            raise InputError(
                f"In {name!r}, the mark in {fractions.iloc[0]:.3f} may separate thousands. "
                "Say which marks decimals, with --decimal . or --decimal ,"
            )


def _used_columns(frame: pd.DataFrame, dialect: Dialect) -> list[bool]:
    """Spreadsheets save empty columns, and end lines with a separator."""
    names = dialect.header or [""] * frame.shape[1]
    used = frame.notna().any().to_numpy() | [bool(name) for name in names]
    used[: used.nonzero()[0].max(initial=0)] |= dialect.header is None
    return used.tolist()


def _without_filler(frame: pd.DataFrame, last: bool) -> pd.DataFrame:
    """Spreadsheets save empty rows, and put totals at the bottom."""
    timed = is_time(frame.iloc[:, 0])
    if frame.iloc[:, 0].hasnans:
        rows = frame.notna().to_numpy().any(axis=1)
        # Without times to say otherwise, an empty row among the data is a row of missing values.
        rows[: rows.nonzero()[0].max(initial=0) if last else None] |= not timed
        frame = frame[rows]
    while last and len(frame) > 1 and _is_footer(frame.iloc[-1, 0], timed):
        frame = frame.iloc[:-1]
    if last and timed and frame.iloc[-2:, 0].isna().tolist() == [False, True]:
        warnings.warn("The last row has no time, so it was taken for totals.", stacklevel=2)
        frame = frame.iloc[:-1]
    return frame


def _is_footer(cell: object, timed: bool) -> bool:
    return isinstance(cell, str) and bool((_WORDS if timed else _SUMMARY).fullmatch(cell))
