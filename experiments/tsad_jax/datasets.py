"""Benchmark data on disk."""

import dataclasses
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.errors import InputError
from tsad_jax.columns import as_labels
from tsad_jax.reading import read_table


@dataclasses.dataclass(frozen=True)
class Series:
    """A labelled series whose first `train_rows` rows are for training."""

    values: NDArray[np.float64]
    labels: NDArray[np.float64]
    train_rows: int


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


def train_rows_in_name(path: Path) -> int | None:
    """The N of a TSB-AD file name such as `..._tr_N_...`."""
    match = re.search(r"_tr_(\d+)_", path.name)
    return int(match[1]) if match else None


def find_sources(folder: Path, file_list: Path | None = None) -> list[TsbAdFile]:
    """The series in `folder`; with `file_list`, only those that its first column names."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    paths = sorted(path for path in folder.glob("[!.]*.csv*") if train_rows_in_name(path))
    sources = list({source.name: source for source in map(TsbAdFile, paths)}.values())
    if not sources:
        raise InputError(f"{folder} holds no TSB-AD files, which are named like *_tr_500_*.csv.")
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
