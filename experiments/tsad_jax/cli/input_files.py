"""Reading what a command was given as one table per machine."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from tsad_common.errors import InputError
from tsad_jax.cli.model_folders import folder_name
from tsad_jax.cli.options import Fitting, Reading, split
from tsad_jax.cli.terminal import stage
from tsad_jax.history.periods import rows_before
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.file_names import plain_name, train_rows_in_name
from tsad_jax.reading.files import read_tables
from tsad_jax.reading.frames import ONE_SERIES
from tsad_jax.reading.table import Table

_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm", ".npy")


@dataclasses.dataclass(frozen=True)
class Part:
    """One machine's rows in one file, which is read when they are needed."""

    path: Path
    table: Table | None = None


class Reader:
    """Reads files as the options say."""

    def __init__(self, given: Reading) -> None:
        time = None if given.time is None else split(given.time)
        self.encoding = given.encoding
        self.columns = Columns(
            time=() if given.time and given.time.lower() == "none" else time,
            label=given.label,
            channels=None if given.channels is None else split(given.channels),
            ignore=split(given.ignore or ""),
            group=given.group,
            dates=given.dates,
            decimal=given.decimal,
            every=given.every,
            means=given.means,
            max_gap=given.max_gap,
            running=given.running if isinstance(given, Fitting) else None,
        )
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"Unknown encoding {self.encoding!r}. Try cp1250 or gbk.") from error

    def machines(
        self, paths: Iterable[Path], fitted: Columns | None = None
    ) -> dict[str, list[Part]]:
        """A group column or, without one, a folder's files name the machines."""
        found: dict[str, list[Part]] = {}
        for path in paths:
            for name, file in (_files(path) if path.is_dir() else {ONE_SERIES: path}).items():
                if self.columns.group is None:
                    found.setdefault(name, []).append(Part(file))
                    continue
                for machine, table in self._read(file, fitted).items():
                    found.setdefault(machine, []).append(Part(file, table))
        folders = [folder_name(name).casefold() for name in found]
        if len(set(folders)) < len(folders):
            raise InputError("Two machines' names differ only in case. Rename one.")
        return found

    def table(self, part: Part, fitted: Columns | None = None) -> Table:
        return self._read(part.path, fitted)[ONE_SERIES] if part.table is None else part.table

    def training(self, parts: Sequence[Part], rows: int | None, until: str | None) -> list[Table]:
        """Of each part, the rows before `until`, the first `rows`, those its name says, or all."""
        tables: list[Table] = []
        for part in parts:
            table = self.table(part, tables[0].columns if tables else None)
            count = rows or train_rows_in_name(part.path) or len(table)
            tables.append(
                first_rows(table, int(rows_before(table, until).sum()) if until else count)
            )
        if until and not (tables := [table for table in tables if len(table)]):
            raise InputError(f"No row comes before {until}. Give --train-until a later time.")
        return tables

    def _read(self, path: Path, fitted: Columns | None) -> dict[str, Table]:
        with stage(f"Reading {path}"):
            return read_tables(path, self.columns, fitted, self.encoding)


def roles_in(machines: dict[str, list[Part]]) -> Columns | None:
    """The column roles that all grouped files share, if they do, for files that must match them."""
    tables = [part.table for parts in machines.values() for part in parts]
    roles = [table.columns for table in tables if table is not None]
    return roles[0] if len({frozenset(own.channels or ()) for own in roles}) == 1 else None


def first_rows(table: Table, rows: int) -> Table:
    if rows > len(table):
        raise InputError(f"Cannot train on the first {rows} rows: there are only {len(table)}.")
    return table.rows(0, rows)


def _files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.~]*")):
        name = Path(plain_name(path.name))
        if path.is_file() and name.suffix.lower() in _SUFFIXES:
            files[path.name if name.stem in files else name.stem] = path
    if not files:
        raise InputError(f"{folder} holds no CSV, Parquet, xlsx or .npy files.")
    return files
