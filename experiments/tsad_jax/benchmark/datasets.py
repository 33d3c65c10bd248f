"""Benchmark data on disk, in the layouts of its publishers."""

import dataclasses
import functools
import hashlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.contract import require_channels
from tsad_common.errors import InputError
from tsad_common.metrics.root_causes import Cause, match_to_labels
from tsad_jax.reading.cell_values import as_labels
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.file_names import plain_name, train_rows_in_name
from tsad_jax.reading.files import read_frame, read_lines, read_table
from tsad_jax.reading.frames import as_table
from tsad_jax.reading.matching import coded_values
from tsad_jax.reading.table import Table

SMD_FOLDERS = ("train", "test", "test_label", "interpretation_label")
_SKAB_TRAIN_ROWS = 400


@dataclasses.dataclass(frozen=True)
class Series:
    """A labelled series whose first `train_rows` rows are for training."""

    values: NDArray[np.float64]
    labels: NDArray[np.float64]
    train_rows: int
    labels_cover_training: bool = True  # if not, only the later rows can be evaluated
    causes: tuple[Cause, ...] = ()  # their rows count from the first row after training


@dataclasses.dataclass(frozen=True)
class Source:
    """The files of one series, and the function that reads them."""

    name: str
    family: str
    paths: tuple[Path, ...]
    reader: Callable[..., Series]

    def load(self) -> Series:
        return self.reader(*self.paths)

    @functools.cached_property
    def digest(self) -> str:
        """A SHA-256 of the files' bytes."""
        files = (path for path in self.paths if path.is_file())
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def find_sources(folders: Sequence[Path], file_list: Path | None = None) -> list[Source]:
    """The series in `folders` and below; with `file_list`, those that its first column names."""
    found: dict[str, Source] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        below = [folder, *sorted(path for path in folder.rglob("[!.]*") if path.is_dir())]
        if not (sources := [source for inner in below for source in _sources_in(inner)]):
            raise InputError(
                f"{folder} holds neither TSB-AD files, named like *_tr_500_*.csv, nor data laid "
                "out like SMD, SKAB, PSM or SWaT."
            )
        for source in sources:
            twin = found.setdefault(source.name, source)
            if twin.paths[0].parent != source.paths[0].parent and twin.digest != source.digest:
                name = f"{source.paths[0].parent.as_posix()}/{source.name}"
                found[name] = dataclasses.replace(source, name=name)
    return list(found.values()) if file_list is None else _listed(found, file_list)


def _sources_in(folder: Path) -> Iterator[Source]:
    files, title = _files(folder), folder.resolve().name
    for name, path in files.items():
        if train_rows_in_name(path) and name.endswith(".csv"):
            family = re.match(r"\d+_(.+?)_id_", name)
            yield Source(name, family[1] if family else title, (path,), _one_file)
        elif re.fullmatch(r"\d+\.csv", name) and _is_skab(path):
            yield Source(f"{title}/{name}", "SKAB", (path,), _one_file)
    parts = [_files(folder / part) for part in SMD_FOLDERS]
    for name in parts[2]:
        paths = (p.get(name, folder / f / name) for p, f in zip(parts, SMD_FOLDERS, strict=True))
        yield Source(name, title, tuple(paths), _three_files)
    if all(name in files for name in ("train.csv", "test.csv", "test_label.csv")):
        trio = files["train.csv"], files["test.csv"], files["test_label.csv"]
        yield Source(title, title, trio, _three_files)
    swat = [
        [path for name, path in files.items() if re.fullmatch(rf"swat.*{part}.*", name, re.I)]
        for part in ("normal", "attack")
    ]
    if all(swat):
        yield Source("SWaT", "SWaT", (swat[0][-1], swat[1][-1]), _swat)


def _files(folder: Path) -> dict[str, Path]:
    return {plain_name(path.name): path for path in sorted(folder.glob("[!.]*")) if path.is_file()}


def _is_skab(path: Path) -> bool:
    try:
        return "anomaly" in read_lines(path)[0]
    except InputError:
        return True  # its job will say what is wrong


def _read_quietly(path: Path) -> Table:
    """A benchmark's rows count as its publishers count them, and its other columns are known."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Columns that are left out")
        return read_table(path, Columns(time=()))


def _labels(table: Table, path: Path) -> NDArray[np.float64]:
    if table.label is None:
        raise InputError(f"{path} has no Label column.")
    return as_labels(table.label)


def _one_file(path: Path) -> Series:
    train_rows = train_rows_in_name(path) or _SKAB_TRAIN_ROWS
    table = _read_quietly(path)
    if train_rows >= len(table):
        raise InputError(f"{path} has {len(table)} rows, but {train_rows} are for training alone.")
    return Series(table.values[:], _labels(table, path), train_rows)


def _two_files(train: Table, test: Table, labels: NDArray[np.float64]) -> Series:
    test = as_table(test, None, train.columns)
    require_channels(test.values.shape[1], train.values.shape[1])
    every_label = np.r_[np.zeros(len(train)), labels]
    values = np.r_[train.values[:], coded_values(test, train.columns, set())[:]]
    return Series(values, every_label, len(train), False)


def _three_files(train: Path, test: Path, marks: Path, causes: Path | None = None) -> Series:
    labels = as_labels(read_frame(marks).iloc[:, -1])
    series = _two_files(read_table(train), read_table(test), labels)
    known = match_to_labels(_read_causes(causes), labels) if causes and causes.is_file() else []
    return dataclasses.replace(series, causes=tuple(known))


def _swat(normal: Path, attack: Path) -> Series:
    train, test = map(_read_quietly, (normal, attack))
    return _two_files(train, test, _labels(test, attack))


def _read_causes(path: Path) -> list[Cause]:
    """Lines such as `120-150:3,7`: rows from 0, with the end left out, and channels from 1."""
    causes = []
    for line in filter(str.strip, read_lines(path) if path.stat().st_size else []):
        if not (match := re.fullmatch(r"(\d+)-(\d+):(\d+(,\d+)*)", "".join(line.split()))):
            raise InputError(f"{path} has the line {line.strip()!r}, not start-end:channels.")
        channels = tuple(int(number) - 1 for number in match[3].split(","))
        causes.append(Cause(int(match[1]), int(match[2]), channels))
    return causes


def _listed(sources: dict[str, Source], file_list: Path) -> list[Source]:
    try:
        column = pd.read_csv(file_list, header=None, usecols=[0], dtype=str)[0].dropna()
    except ValueError as error:
        raise InputError(f"{file_list} must be UTF-8 CSV with file names first: {error}") from error
    names = {plain_name(name.strip()) for name in column}
    if not (chosen := [source for name, source in sources.items() if name in names]):
        raise InputError(f"The first column of {file_list} names none of the data's files.")
    if absent := sorted(name for name in names - set(sources) if "." in name):
        warnings.warn(f"{len(absent)} listed files are absent: {absent[0]}, ...", stacklevel=2)
    return chosen
