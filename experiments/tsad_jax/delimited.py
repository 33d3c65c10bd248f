"""Parsing delimited text a block at a time, so that a file's size does not matter."""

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
from tsad_jax.cells import MISSING
from tsad_jax.layout import Layout, find_layout
from tsad_jax.roles import is_time

BLOCK_BYTES = 1 << 24
_SAMPLE_LINES = 200
_WORDS = re.compile(r"\D+")
_SUMMARY = re.compile(
    r"\s*((grand )?totals?|sum|average|mean|min(imum)?|max(imum)?|std ?dev)\W*", re.IGNORECASE
)


def text_pieces(stream: IO[bytes], verbatim: str | None = None) -> Iterator[pd.DataFrame]:
    """The rows of UTF-8 text, numbered from 0. Without a header, the columns are numbered too.

    Times, and the column named `verbatim`, are kept as they were written.
    """
    block = _block(stream).removeprefix(b"\xef\xbb\xbf")
    lines = [
        m[0] for m in itertools.islice(re.finditer(rb".*?(\r\n?|\n|\Z)", block), _SAMPLE_LINES)
    ]
    layout = find_layout([line.decode(errors="replace") for line in lines if line])
    if verbatim in (layout.header or ()):
        layout.times[(layout.header or []).index(verbatim or "")] = True
    block, done, used = block[sum(map(len, lines[: layout.skip])) :], 0, None
    with ThreadPoolExecutor(1) as pool:  # reads and unpacks the next block meanwhile
        coming = pool.submit(_block, stream)
        while block:
            frame = _with_decimal_points(_parse(block, layout), layout)
            frame.columns = layout.header or range(frame.shape[1])
            block = b"" if coming.result().isspace() else coming.result()
            coming = pool.submit(_block, stream)
            if used is None:
                used = _used_columns(frame, layout)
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


def _parse(content: bytes, layout: Layout) -> pd.DataFrame:
    def skip_if_blank(row: "pyarrow.csv.InvalidRow") -> str:
        return "error" if row.text.strip(layout.delimiter + " \x1a") else "skip"

    names = [str(i) for i in range(len(layout.times))]
    types = dict.fromkeys(itertools.compress(names, layout.times), pa.string())
    parsing = {"delimiter": layout.delimiter, "newlines_in_values": b'"' in content}
    try:
        frame = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(**parsing, invalid_row_handler=skip_if_blank),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                decimal_point=layout.decimal,
                null_values=MISSING,
                strings_can_be_null=True,
            ),
        ).to_pandas(split_blocks=True)
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("CSV parse error: ")[:200]
        raise InputError(f"There is a broken or cut-off line. {cause}") from error
    # Files that were joined end to end repeat their header.
    if layout.header and frame["0"].dtype.kind not in "iuf":
        repeats = frame["0"].isin([name for name in layout.header if name])
        for row in frame[repeats].drop_duplicates().to_numpy():
            names = [cell.strip() if isinstance(cell, str) else "" for cell in row]
            if names != layout.header and sorted(names) == sorted(layout.header):
                raise InputError("The header comes again in another order. Split the file there.")
        return frame[frame["0"] != layout.header[0]]
    return frame


def _with_decimal_points(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Convert the decimal commas of columns that were left as text, unless points occur too."""
    left = [n for n, time in zip(frame, layout.times, strict=True) if not time]
    text = {n: frame[n].astype("string") for n in left if frame[n].dtype.kind not in "iufb"}

    def written_with(mark: str) -> bool:
        return any(x.str.fullmatch(rf"\s*[-+]?\d+[{mark}]\d+\s*").any() for x in text.values())

    if layout.decimal == "." and not written_with(","):
        return frame
    fractions = layout.decimal == "." and (frame.select_dtypes("floating") % 1 > 0).any(axis=None)
    if fractions or written_with(".") or layout.delimiter == ",":
        raise InputError(
            "A comma or point in the numbers may separate thousands. Save them without thousands "
            "separators, and with a point for decimals."
        )
    comma = r"^\s*([-+]?\d+),(\d+([eE][-+]?\d+)?)\s*$"
    return frame.assign(**{n: x.str.replace(comma, r"\1.\2", regex=True) for n, x in text.items()})


def _refuse_thousands(frame: pd.DataFrame) -> None:
    """Whole numbers that reach 999 and go on as 1.001 have had a separator read as decimals."""
    for name, column in frame.iloc[:20_000].select_dtypes("floating").items():
        if (
            500 < column.max() < 1000
            and (fractions := column[column % 1 > 0]).between(1, 100).all()
        ):
            thousandths = ((1000 * fractions).round(6) % 1 == 0).all()
            if len(fractions) and thousandths and column[column > 500].nunique() >= 3:
                raise InputError(
                    f"In {name!r}, the mark in {fractions.iloc[0]:.3f} may separate thousands. "
                    "Save the numbers without thousands separators."
                )


def _used_columns(frame: pd.DataFrame, layout: Layout) -> list[bool]:
    """Spreadsheets save empty columns, and end lines with a separator."""
    used = frame.notna().any().to_numpy() | [
        bool(n) for n in layout.header or [""] * frame.shape[1]
    ]
    used[: used.nonzero()[0].max(initial=0)] |= layout.header is None
    return used.tolist()


def _without_filler(frame: pd.DataFrame, last: bool) -> pd.DataFrame:
    """Spreadsheets save empty rows, and put totals at the bottom."""
    timed = is_time(frame.iloc[:, 0])
    if frame.iloc[:, 0].hasnans:
        rows = frame.notna().to_numpy().any(axis=1)
        # Without times to say otherwise, an empty row among the data is a row of missing values.
        rows[: rows.nonzero()[0].max(initial=0) if last else None] |= not timed
        frame = frame[rows]
    footer = _WORDS if timed else _SUMMARY
    while (
        last
        and len(frame) > 1
        and isinstance(cell := frame.iloc[-1, 0], str)
        and footer.fullmatch(cell)
    ):
        frame = frame.iloc[:-1]
    if last and timed and frame.iloc[-2:, 0].isna().tolist() == [False, True]:
        warnings.warn("The last row has no time, so it was taken for totals.", stacklevel=2)
        frame = frame.iloc[:-1]
    return frame
