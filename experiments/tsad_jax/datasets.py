"""Benchmark data on disk."""

import dataclasses
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.contract import require_channels
from tsad_common.errors import InputError
from tsad_common.root_causes import Cause, match_to_labels
from tsad_jax.columns import as_labels
from tsad_jax.reading import read_frame, read_lines, read_table

_SMD_FOLDERS = ("train", "test", "test_label", "interpretation_label")


@dataclasses.dataclass(frozen=True)
class Series:
    """A labelled series whose first `train_rows` rows are for training."""

    values: NDArray[np.float64]
    labels: NDArray[np.float64]
    train_rows: int
    labels_cover_training: bool = True  # if not, only the later rows can be evaluated
    causes: tuple[Cause, ...] = ()  # their rows count from the first row after training


@dataclasses.dataclass(frozen=True)
class TsbAdFile:
    """One file of TSB-AD: channels, then `Label`, with the training length in its name."""

    path: Path

    @property
    def name(self) -> str:
        return _plain_name(self.path.name)

    @property
    def paths(self) -> list[Path]:
        return [self.path]

    def load(self) -> Series:
        table = read_table(self.path)
        if table.label is None:
            raise InputError(f"{self.path} has no Label column.")
        return Series(table.values, as_labels(table.label), train_rows_in_name(self.path) or 0)


@dataclasses.dataclass(frozen=True)
class SmdMachine:
    """One machine in the layout of SMD: a file of the same name in each of four folders."""

    folder: Path
    name: str

    @property
    def paths(self) -> list[Path]:
        return [path for part in _SMD_FOLDERS if (path := self._file(part)).is_file()]

    def load(self) -> Series:
        train, test = (read_table(self._file(part)).values for part in ("train", "test"))
        labels = as_labels(read_frame(self._file("test_label")).iloc[:, 0])
        require_channels(test.shape[1], train.shape[1])
        path = self._file("interpretation_label")
        causes = match_to_labels(_read_causes(path), labels) if path.is_file() else []
        every_label = np.r_[np.zeros(len(train)), labels]
        return Series(np.r_[train, test], every_label, len(train), False, tuple(causes))

    def _file(self, part: str) -> Path:
        folder = self.folder / part
        found = (path for path in sorted(folder.glob("*")) if _plain_name(path.name) == self.name)
        return next(found, folder / self.name)


Source = TsbAdFile | SmdMachine


def _read_causes(path: Path) -> list[Cause]:
    """Lines such as `120-150:3,7`: rows from 0, with the end left out, and channels from 1."""
    causes = []
    for line in filter(str.strip, read_lines(path)):
        if not (match := re.fullmatch(r"(\d+)-(\d+):(\d+(,\d+)*)", "".join(line.split()))):
            raise InputError(f"{path} has the line {line.strip()!r}, not start-end:channels.")
        channels = tuple(int(number) - 1 for number in match[3].split(","))
        causes.append(Cause(int(match[1]), int(match[2]), channels))
    return causes


def train_rows_in_name(path: Path) -> int | None:
    """The N of a TSB-AD file name such as `..._tr_N_...`."""
    match = re.search(r"_tr_(\d+)_", path.name)
    return int(match[1]) if match else None


def find_sources(folder: Path, file_list: Path | None = None) -> list[Source]:
    """The series in `folder`; with `file_list`, only those that its first column names."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    paths = sorted(path for path in folder.glob("[!.]*.csv*") if train_rows_in_name(path))
    found: list[Source] = [TsbAdFile(path) for path in paths]
    found += [
        SmdMachine(folder, _plain_name(path.name))
        for path in sorted(folder.glob("test_label/[!.]*"))
    ]
    sources = list({source.name: source for source in found}.values())
    if not sources:
        raise InputError(
            f"{folder} holds neither TSB-AD files, named like *_tr_500_*.csv, nor the folders "
            "train, test and test_label."
        )
    if file_list is None:
        return sources
    try:
        column = pd.read_csv(file_list, header=None, usecols=[0], dtype=str)[0].dropna()
    except ValueError as error:
        raise InputError(f"{file_list} must be UTF-8 CSV with file names first: {error}") from error
    names = {_plain_name(name.strip()) for name in column}
    if not (sources := [source for source in sources if source.name in names]):
        raise InputError(f"The first column of {file_list} names no file of {folder}.")
    if absent := sorted(n for n in names - {source.name for source in sources} if "." in n):
        warnings.warn(
            f"{len(absent)} listed files are not in {folder}: {absent[0]}, ...", stacklevel=2
        )
    return sources


def _plain_name(name: str) -> str:
    """A file's name without the suffix of its compression."""
    return re.sub(r"\.(gz|bz2|xz|zip|zst)$", "", name)
