"""Rows that the user or the data itself says are not normal."""

import warnings
from collections.abc import Sequence

import numpy as np

from tsad_common.errors import InputError
from tsad_jax.history.periods import Period, rows_in
from tsad_jax.history.stretches import Mask
from tsad_jax.reading.cell_values import as_labels
from tsad_jax.reading.table import Table

LABELLED, EXCLUDED, STOPPED = "labelled", "excluded", "stopped"


def labelled_rows(table: Table) -> Mask:
    """Which rows the table's label column calls faults. An unknown label counts as normal."""
    try:
        if table.label is not None:
            return np.nan_to_num(as_labels(table.label)) != 0
    except InputError:
        message = f"The labels in {table.columns.label!r} cannot be read, so all rows are learnt."
        warnings.warn(message, stacklevel=2)
    return np.zeros(len(table), bool)


def excluded_rows(tables: list[Table], periods: Sequence[Period | str]) -> list[Mask]:
    """The rows of each table in the `periods`. A warning names a period that holds none."""
    found = [np.zeros(len(table), bool) for table in tables]
    for period in [periods] if isinstance(periods, str) else periods:
        inside = [rows_in(table, [period]) for table in tables]
        if not any(own.any() for own in inside):
            warnings.warn(f"No training row lies in the excluded period {period}.", stacklevel=2)
        found = [old | new for old, new in zip(found, inside, strict=True)]
    return found
