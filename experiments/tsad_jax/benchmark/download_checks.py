"""What a download must look like, for the files whose checksums are not known.

Each check says what is wrong with a file, or gives None.
"""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path

Check = Callable[[Path], str | None]

_NOT_DATA = "it is not the data, and may be a login page"
_CUT_OFF = "it is cut off"


def zipped(path: Path) -> str | None:
    """A zip file, whose directory is at its end. Unpacking checks each member."""
    return None if zipfile.is_zipfile(path) else f"{_NOT_DATA}, or {_CUT_OFF}"


def table(path: Path) -> str | None:
    """Rows of numbers of one width, under at most one line of names. Cells may be empty."""
    with path.open("rb") as file:
        commas, rows = file.readline().count(b","), 0
        for line in filter(bytes.strip, file):
            if not re.fullmatch(rb"[-+.,\de\s]*", line.lower().replace(b"nan", b"")):
                return _NOT_DATA
            if line.count(b",") != commas:
                return _CUT_OFF
            rows += 1
    return None if rows else _NOT_DATA


def lines_like(pattern: bytes) -> Check:
    """The check that there are lines, and that each matches `pattern` once its spaces are out."""

    def check(path: Path) -> str | None:
        lines = path.read_bytes().replace(b" ", b"").split()
        return None if lines and all(re.fullmatch(pattern, x) for x in lines) else _NOT_DATA

    return check
