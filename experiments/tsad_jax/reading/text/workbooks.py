"""The first sheet of an xlsx workbook, as text."""

import csv
import datetime
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import openpyxl

from tsad_common.errors import InputError

_LARGEST_UNPACKED = 1 << 30


def sheet_as_text(path: Path) -> bytes:
    """As text, a sheet's titles, units and totals are found as they are in any other file."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
            raise InputError("The workbook unpacks to more than 1 GiB. Save it as CSV.")
    rows, others = _rows(path, data_only=True)
    if others:
        warnings.warn(f"Only the first sheet of {path} is read, not {others}.", stacklevel=2)
    if any(None in row for row in rows):
        _refuse_empty_formulas(rows, _rows(path, data_only=False)[0])
    width, text = max(map(len, rows), default=0), io.StringIO()
    padded = ([*map(_as_text, row), *[None] * (width - len(row))] for row in rows)
    csv.writer(text).writerows(padded)
    return text.getvalue().encode()


def _rows(path: Path, data_only: bool) -> tuple[list[list[Any]], list[str]]:
    """The cells of the first sheet, and the names of the other sheets."""
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        sheet: Any = book.worksheets[0]
        sheet.reset_dimensions()  # programs state them wrongly
        # A formula that gives empty text has a stored value of the type "str".
        rows = [
            ["" if cell.value is None and cell.data_type == "str" else cell.value for cell in row]
            for row in sheet.iter_rows()
        ]
        return rows, book.sheetnames[1:]


def _refuse_empty_formulas(values: list[list[Any]], formulas: list[list[Any]]) -> None:
    """A program that writes a formula need not work it out. Totals below the data do not matter."""
    for number, (row, written) in enumerate(zip(values, formulas, strict=True), 1):
        for place, (value, formula) in enumerate(zip(row, written, strict=True), 1):
            if value is None and formula is not None and not str(row[0]).isalpha():
                raise InputError(
                    f"Cell {openpyxl.utils.get_column_letter(place)}{number} holds a formula with "
                    "no stored value. Open the workbook in a spreadsheet, and save it again."
                )


def _as_text(cell: Any) -> Any:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return cell
