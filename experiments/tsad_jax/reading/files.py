"""Reading files: delimited text, plain or compressed, Parquet, xlsx and NumPy."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa

from tsad_common.errors import InputError
from tsad_common.files import PathLike
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.frames import ONE_SERIES, array_table, as_tables, only_table
from tsad_jax.reading.number_text import DecimalMarks
from tsad_jax.reading.table import Table
from tsad_jax.reading.text.blocks import LONGEST_LINE, require_short_lines
from tsad_jax.reading.text.delimited import text_pieces

_BROKEN = (
    EOFError,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    NotImplementedError,
    SyntaxError,
)
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ANY_MESS = 10  # charset-normalizer would take a table's digits and marks for garbled prose
_CELLS_TO_A_PIECE, _SAMPLE_BYTES = 1 << 22, 1 << 16


def read_tables(
    path: Path,
    given: Columns | None = None,
    fitted: Columns | None = None,
    encoding: str | None = None,
) -> dict[str, Table]:
    """One table per machine of a file; with `fitted`, of the channels that a model knows."""
    with _naming(path):
        if path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r")
            if not (array.dtype.names or (given and given.named)):
                return {ONE_SERIES: array_table(array)}
        marks = DecimalMarks(given.decimal if given else None)
        pieces = _pieces(path, encoding, marks, given and given.group)
        tables = as_tables(pieces, given, fitted, marks=marks)
        pa.default_memory_pool().release_unused()  # or it adds to the peak of compiling
        if not any(map(len, tables.values())):
            raise InputError("There are no rows of numbers below the header.")
        return tables


def read_table(path: PathLike, given: Columns | None = None, encoding: str | None = None) -> Table:
    """Read the channels, times and labels of one machine from a file, as the command line does.

    Args:
        path: Delimited text, plain or compressed, or a Parquet, xlsx or `.npy` file.
        given: The roles of the columns, where they should not be recognised.
        encoding: The encoding of text. By default it is recognised as UTF-8, UTF-16 or cp1252.

    Returns:
        The series in order of time, which a `Detector` takes as data.

    Raises:
        InputError: If the file is missing, cannot be read as a table, or holds several machines.
    """
    return only_table(read_tables(Path(path), given, None, encoding))


def read_frame(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """Every column of a file. Without a header, the columns are numbered from 0."""
    with _naming(path):
        return pd.concat(_pieces(path, encoding, DecimalMarks()))


def read_lines(path: Path) -> list[str]:
    """The lines of a small text file, plain or compressed."""
    with _naming(path), _as_utf8(path, None) as stream:
        return stream.read().decode("utf-8-sig").splitlines()


def _pieces(
    path: Path, encoding: str | None, marks: DecimalMarks, verbatim: Any = None
) -> Iterator[pd.DataFrame]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        array = np.load(path, mmap_mode="r")
        array = array if array.dtype.names else array_table(array).values
        rows = max(_CELLS_TO_A_PIECE * len(array) // max(array.size, 1), 1)
        for start in range(0, max(len(array), 1), rows):
            piece = np.array(array[start : start + rows])
            yield pd.DataFrame(piece, range(start, start + len(piece)))
    elif suffix in (".parquet", ".pq"):
        import pyarrow.parquet

        file = pyarrow.parquet.ParquetFile(path)
        if not file.metadata.num_rows:
            raise InputError("There are no rows.")
        rows = _CELLS_TO_A_PIECE // len(file.schema)
        for batch in file.iter_batches(rows):
            try:
                frame = batch.to_pandas()
            except TypeError as error:
                raise InputError(f"The types of its columns are damaged: {error}") from error
            numbered = frame.index.names == [None] and frame.index.dtype.kind in "iu"
            yield frame.reset_index(drop=numbered)
    elif suffix in (".xlsx", ".xlsm"):
        from tsad_jax.reading.text.workbooks import sheet_as_text  # openpyxl is slow to import

        yield from text_pieces(io.BytesIO(sheet_as_text(path)), marks, verbatim)
    else:
        with _as_utf8(path, encoding) as stream:
            yield from text_pieces(stream, marks, verbatim)


@contextlib.contextmanager
def _as_utf8(path: Path, encoding: str | None) -> Iterator[IO[bytes]]:
    with _unpacked(path) as stream:
        sample = stream.read(_SAMPLE_BYTES) + stream.readline(LONGEST_LINE + 2)
        require_short_lines(sample)
        if not sample.strip():
            raise InputError("The file is empty.")
        known = [codecs.lookup(encoding).name] if encoding else ["utf_8", "utf_16", "cp1252"]
        sample += stream.read(len(sample) % 2 * (b"\0" in sample))
        text = charset_normalizer.from_bytes(sample, cp_isolation=known, threshold=_ANY_MESS).best()
        if text is None or "\0" in str(text):
            raise InputError("This is not text. Give CSV, Parquet, xlsx or .npy, or an --encoding.")
        stream.seek(0)
        plain = text.encoding == "utf_8"
        yield stream if plain else codecs.EncodedFile(stream, "utf-8", text.encoding)


def _unpacked(path: Path) -> Any:
    if path.suffix.lower() != ".zip":
        return _UNPACKERS.get(path.suffix.lower(), open)(path, "rb")
    with zipfile.ZipFile(path) as archive:  # its member stays open
        # Finder and Explorer add folders and hidden files of their own.
        own = re.compile(r"(^|/)(\.|__MACOSX/|$|Thumbs\.db$|desktop\.ini$)")
        if len(members := [name for name in archive.namelist() if not own.search(name)]) != 1:
            raise InputError(f"A zip file must hold one file, not {len(members)}.")
        if archive.getinfo(members[0]).flag_bits & 1:
            raise InputError("The zip file has a password. Unpack it first.")
        return archive.open(members[0])


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeError as error:
        raise InputError(f"{path} mixes text encodings. Give one with --encoding.") from error
    except (OSError, ValueError, LookupError, ImportError, pa.ArrowException, *_BROKEN) as error:
        raise InputError(f"{path} cannot be read: {error!s:.200}") from error
