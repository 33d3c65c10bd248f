"""Parsing delimited text a block at a time, so that a file's size does not matter."""

import codecs
import itertools
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import MISSING
from tsad_jax.reading.dialect import Dialect, find_dialect
from tsad_jax.reading.roles import is_time

BLOCK_BYTES = 1 << 24
_SAMPLE_LINES, _SAMPLE_ROWS = 200, 20_000
_CHARACTERS_SHOWN = 200
_NEAR_A_THOUSAND, _VALUES_NEAR_IT, _MOST_THOUSANDS = 500, 3, 100
_WORDS = re.compile(r"\D+")
_SUMMARY = re.compile(
    r"\s*((grand )?totals?|sum|average|mean|min(imum)?|max(imum)?|std ?dev)\W*", re.IGNORECASE
)


def text_pieces(stream: IO[bytes], verbatim: str | None = None) -> Iterator[pd.DataFrame]:
    """The rows of UTF-8 text, numbered from 0. Without a header, the columns are numbered too.

    Times, and the column named `verbatim`, are kept as they were written.
    """
    block = _block(stream).removeprefix(codecs.BOM_UTF8)
    matches = itertools.islice(re.finditer(rb".*?(\r\n?|\n|\Z)", block), _SAMPLE_LINES)
    lines = [match[0] for match in matches]
    dialect = find_dialect([line.decode(errors="replace") for line in lines if line])
    if dialect.header and verbatim in dialect.header:
        dialect.times[dialect.header.index(verbatim)] = True
    block, done, used = block[sum(map(len, lines[: dialect.skip])) :], 0, None
    with ThreadPoolExecutor(1) as pool:  # reads and unpacks the next block meanwhile
        coming = pool.submit(_block, stream)
        while block:
            frame = _with_decimal_points(_parse(block, dialect), dialect)
            frame.columns = dialect.header or range(frame.shape[1])
            block = b"" if coming.result().isspace() else coming.result()
            coming = pool.submit(_block, stream)
            if used is None:
                used = _used_columns(frame, dialect)
                _refuse_thousands(frame)
            frame = frame if all(used) else frame.iloc[:, used]
            frame = _without_filler(frame, last=not block)
            yield frame.set_axis(range(done, done + len(frame)))
            done += len(frame)


def _block(stream: IO[bytes]) -> bytes:
    """Whole lines, and if possible whole quoted cells."""
    block = stream.read(BLOCK_BYTES) + stream.readline()
    if b'"' in block and block.count(b'"') % 2:
        more = []
        for line in itertools.islice(stream, _SAMPLE_LINES):
            more.append(line)
            if line.count(b'"') % 2:
                break
        block += b"".join(more)
    return block


def _parse(content: bytes, dialect: Dialect) -> pd.DataFrame:
    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(dialect.delimiter + " \x1a") else "skip"

    names = [str(i) for i in range(len(dialect.times))]
    types = dict.fromkeys(itertools.compress(names, dialect.times), pa.string())
    parsing = {"delimiter": dialect.delimiter, "newlines_in_values": b'"' in content}
    try:
        frame = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(**parsing, invalid_row_handler=skip_if_blank),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                decimal_point=dialect.decimal,
                null_values=MISSING,
                strings_can_be_null=True,
            ),
        ).to_pandas(split_blocks=True)
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("CSV parse error: ")[:_CHARACTERS_SHOWN]
        raise InputError(f"There is a broken or cut-off line. {cause}") from error
    # Files that were joined end to end repeat their header.
    if dialect.header and frame["0"].dtype.kind not in "iuf":
        repeats = frame["0"].isin([name for name in dialect.header if name])
        for row in frame[repeats].drop_duplicates().to_numpy():
            names = [cell.strip() if isinstance(cell, str) else "" for cell in row]
            if names != dialect.header and sorted(names) == sorted(dialect.header):
                raise InputError("The header comes again in another order. Split the file there.")
        return frame[frame["0"] != dialect.header[0]]
    return frame


def _with_decimal_points(frame: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    """Convert the decimal commas of columns that were left as text, unless points occur too."""
    left = [n for n, time in zip(frame, dialect.times, strict=True) if not time]
    text = {n: frame[n].astype("string") for n in left if frame[n].dtype.kind not in "iufb"}

    def written_with(mark: str) -> bool:
        return any(x.str.fullmatch(rf"\s*[-+]?\d+[{mark}]\d+\s*").any() for x in text.values())

    if dialect.decimal == "." and not written_with(","):
        return frame
    fractions = dialect.decimal == "." and (frame.select_dtypes("floating") % 1 > 0).any(axis=None)
    if fractions or written_with(".") or dialect.delimiter == ",":
        raise InputError(
            "A comma or point in the numbers may separate thousands. Save them without thousands "
            "separators, and with a point for decimals."
        )
    comma = r"^\s*([-+]?\d+),(\d+([eE][-+]?\d+)?)\s*$"
    return frame.assign(**{n: x.str.replace(comma, r"\1.\2", regex=True) for n, x in text.items()})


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
                "Save the numbers without thousands separators."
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
