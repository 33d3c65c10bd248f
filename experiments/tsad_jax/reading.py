"""Reading delimited text, plain or compressed, with or without a header."""

import contextlib
import io
import itertools
import lzma
import re
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.io.common import get_handle

from tsad_common.errors import InputError
from tsad_jax.columns import Table, as_table, is_time
from tsad_jax.layout import MISSING, Layout, find_layout

DEFAULT_ENCODING = "utf-8-sig"

_SAMPLE_LINES = 200
_SUMMARY = re.compile(r"\s*((grand )?totals?|sum|average|mean|min|max)\W*", re.IGNORECASE)
_BROKEN_ARCHIVE = (EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


def read_table(
    path: Path, encoding: str = DEFAULT_ENCODING, wanted: list[str] | None = None
) -> Table:
    """The channels, times and labels of a file; with `wanted`, only those channels."""
    frame = read_frame(path, encoding)
    with _naming(path):
        return as_table(frame, wanted)


def read_frame(path: Path, encoding: str = DEFAULT_ENCODING) -> pd.DataFrame:
    """Every column of a file. Without a header, the columns are numbered from 0."""
    lines = read_lines(path, encoding)
    with _naming(path):
        layout = find_layout(lines[:_SAMPLE_LINES])
        content = "".join(lines[layout.skip :]).rstrip("\r\n").encode()
        del lines
        frame = _with_decimal_points(_parse(content, layout), layout)
        frame.columns = layout.header or range(frame.shape[1])
        return _without_filler(frame, layout)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_lines(path: Path, encoding: str = DEFAULT_ENCODING) -> list[str]:
    """The lines of a text file, plain or compressed."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with get_handle(path, "r", encoding=encoding, compression="infer") as handles:
            return handles.handle.readlines()
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8 CSV, or give "
            "its encoding, such as --encoding utf-16 or --encoding cp1252."
        ) from error
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    except (OSError, ValueError, ImportError, *_BROKEN_ARCHIVE) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _parse(content: bytes, layout: Layout) -> pd.DataFrame:
    def skip_if_blank(row: "pyarrow.csv.InvalidRow") -> str:
        return "error" if row.text.strip(layout.delimiter + " ") else "skip"

    names = [str(i) for i in range(len(layout.times))]
    try:
        return pyarrow.csv.read_csv(
            io.BytesIO(content),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, invalid_row_handler=skip_if_blank),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(itertools.compress(names, layout.times), pa.string()),
                decimal_point=layout.decimal,
                null_values=MISSING,
                strings_can_be_null=True,
            ),
        ).to_pandas()
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("CSV parse error: ")[:200]
        raise InputError(f"There is a broken or cut-off line. {cause}") from error


def _with_decimal_points(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Convert the decimal commas of columns that were left as text, unless points occur too."""
    text = frame.select_dtypes(include=["object", "string"]).astype("string")

    def written_with(mark: str) -> bool:
        return any(text[name].str.fullmatch(rf"\s*[-+]?\d+[{mark}]\d+\s*").any() for name in text)

    if layout.decimal == "." and not written_with(","):
        return frame
    fractions = layout.decimal == "." and (frame.select_dtypes("floating") % 1 > 0).any(axis=None)
    if fractions or written_with(".") or layout.delimiter == ",":
        raise InputError(
            "A comma or point in the numbers may separate thousands. Save them without thousands "
            "separators, and with a point for decimals."
        )
    return frame.replace(r"^\s*([-+]?\d+),(\d+)\s*$", r"\1.\2", regex=True)


def _without_filler(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Spreadsheets save empty rows, end lines with a separator, and put totals at the bottom."""
    present = frame.notna().to_numpy()
    used = present.any(axis=0) | [bool(name) for name in layout.header or [""] * frame.shape[1]]
    used[: used.nonzero()[0].max(initial=0)] |= layout.header is None
    # Without times to say otherwise, an empty row among the data is a row of missing values.
    timed, rows = is_time(frame.iloc[:, 0]), present.any(axis=1)
    rows[: rows.nonzero()[0].max(initial=0)] |= not timed
    if not (rows.all() and used.all()):
        frame = frame.iloc[rows, used].reset_index(drop=True)
    while len(frame) > 1 and _SUMMARY.fullmatch(str(frame.iloc[-1, 0])):
        frame = frame.iloc[:-1]
    if timed and frame.iloc[-2:, 0].isna().tolist() == [False, True]:
        warnings.warn("The last row has no time, so it was taken for totals.", stacklevel=2)
        frame = frame.iloc[:-1]
    return frame
