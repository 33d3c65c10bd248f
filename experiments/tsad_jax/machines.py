"""Reading what a command was given as one table per machine."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from tsad_common.checkpoint import MANIFEST
from tsad_common.errors import InputError
from tsad_jax.columns import ONE_SERIES
from tsad_jax.datasets import plain_name, train_rows_in_name
from tsad_jax.detector import Detector
from tsad_jax.reading import read_tables
from tsad_jax.results import FILES
from tsad_jax.table import Columns, Table
from tsad_jax.terminal import stage

_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm", ".npy")


@dataclasses.dataclass(frozen=True)
class Part:
    """One machine's rows in one file, which is read when they are needed."""

    path: Path
    table: Table | None = None


@dataclasses.dataclass(frozen=True)
class Reader:
    """The options that say how to read files."""

    columns: Columns
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"Unknown encoding {self.encoding!r}. Try cp1250 or gbk.") from error

    def machines(
        self, paths: Sequence[Path], fitted: Columns | None = None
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

    def training(self, parts: Sequence[Part], rows: int | None) -> list[Table]:
        """The first `rows` rows of each part, or as many as its name says, or all."""
        tables: list[Table] = []
        for part in parts:
            table = self.table(part, tables[0].columns if tables else None)
            tables.append(first_rows(table, rows or train_rows_in_name(part.path) or len(table)))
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


def folder_name(machine: str) -> str:
    """A name that is safe as one folder on any system, and is no other machine's."""
    taken = machine.casefold() in ("model", *FILES) or re.fullmatch(
        r"(?i)con|prn|aux|nul|(com|lpt)\d", machine
    )
    unsafe = r"[^\w .-]|^[. ]|[. ]$" + "|^." * bool(taken)
    return re.sub(unsafe, lambda m: "".join(f"%{byte:02X}" for byte in m[0].encode()), machine)


def model_folder(models: Path, machine: str) -> Path:
    """Where to save a machine's model. A single model that lay above it would hide it."""
    if machine != ONE_SERIES and (models / MANIFEST).exists():
        raise InputError(f"{models} holds a single model. Remove it, or choose another --out.")
    return models / folder_name(machine)


def load_model(model: Path, machine: str) -> Detector:
    """The machine's own model in `model`, or else the one model that is there."""
    if (model / MANIFEST).exists() or not any(model.glob(f"*/{MANIFEST}")):
        return Detector.load(model)
    if not (model / folder_name(machine) / MANIFEST).exists():
        own = next(model.glob(f"*/{MANIFEST}")).parent
        subject = f"has no model for {machine!r}" if machine else "is not a model"
        raise InputError(f"{model} {subject}. It holds models such as {own}.")
    return Detector.load(model / folder_name(machine))


def _files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.~]*")):
        name = Path(plain_name(path.name))
        if path.is_file() and name.suffix.lower() in _SUFFIXES:
            files[path.name if name.stem in files else name.stem] = path
    if not files:
        raise InputError(f"{folder} holds no CSV, Parquet, xlsx or .npy files.")
    return files
