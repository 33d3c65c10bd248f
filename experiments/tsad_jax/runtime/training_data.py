"""Training rows, in the form in which a method takes them."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.config import MethodConfig
from tsad_common.contract import require_channels, require_rows
from tsad_common.training.state import Start, suited
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.frames import as_table
from tsad_jax.reading.table import Table, channel_names
from tsad_jax.runtime.cleaning import CleanRows, centre_of

_NORMAL_QUANTILES, _ROWS_SAMPLED = (0.005, 0.995), 20_000
_RUNS_SHOWN = 20


class TrainingData:
    """One series or a list of them, with their runs end to end, filled and centred.

    Args:
        train: The series.
        given: The roles that the user gives to columns.
        known: The roles in other data, whose channels these must be.
        centre: What to subtract, if not a middle value of these rows.

    Attributes:
        rows: All the rows, [T, C].
        starts: The first row of each run.
        lengths: The rows in each run.
        centre: What was subtracted from each channel, [C].
        names: The channel names, if they have any.
        columns: The roles of the first series' columns, with the gap that ends a run.
    """

    def __init__(
        self,
        train: Any,
        given: Columns | None = None,
        known: Columns | None = None,
        centre: NDArray[np.float64] | None = None,
    ) -> None:
        several = isinstance(train, list | tuple) and len(train) > 0
        several = several and (isinstance(train[0], Table) or np.ndim(train[0]) == 2)
        first, *others = train if several else [train]
        first = as_table(first, given, known)
        tables = [first, *(as_table(other, given, first.columns) for other in others)]
        for table in tables:
            require_channels(table.values.shape[1], first.values.shape[1])
        gap = first.columns.max_gap or max(tables, key=len).usual_gap()
        self.names, self.columns = first.names, dataclasses.replace(first.columns, max_gap=gap)
        self.centre = centre_of([t.values[:] for t in tables]) if centre is None else centre
        require_channels(first.values.shape[1], len(self.centre))
        names = channel_names(first.names, len(self.centre))
        self.rows = np.concatenate([CleanRows(t.values, self.centre, names)[:] for t in tables])
        self.lengths = [int(n) for t in tables for n in np.diff(t.run_starts(gap), append=len(t))]
        self.starts = np.cumsum([0, *self.lengths[:-1]])

    def normal_range(self) -> NDArray[np.float64]:
        """Between which two values 99% of each channel lies, [2, C]."""
        sample = self.rows[:: -(-len(self.rows) // _ROWS_SAMPLED)]
        return np.quantile(sample, _NORMAL_QUANTILES, axis=0) + self.centre

    def suit(self, config: MethodConfig, start: Start = None) -> MethodConfig:
        """`config` with the windows of `start`, or that suit these runs. Reports short runs."""
        config = suited(config, self.lengths, start)
        require_a_run(self.lengths, config.min_train_rows, "Training")
        if short := [rows for rows in self.lengths if rows < config.min_rows][:_RUNS_SHOWN]:
            message = f"Training runs of {short} rows are too short to use"
            warnings.warn(f"{message}: the window needs {config.min_rows}.", stacklevel=2)
        return config

    def segments(self, config: MethodConfig) -> NDArray[np.int32]:
        """Each row's run id, with runs that are too short marked as padding."""
        ids = [i if rows >= config.min_rows else -1 for i, rows in enumerate(self.lengths)]
        return np.repeat(np.array(ids, np.int32), self.lengths)


def require_a_run(lengths: Sequence[int], needed: int, purpose: str) -> None:
    """Refuse runs of which none is long enough for `purpose`."""
    note = f" (in one of {len(lengths)} runs; gaps in time over max-gap end a run)"
    require_rows(max(lengths), needed, purpose + note if len(lengths) > 1 else purpose)
