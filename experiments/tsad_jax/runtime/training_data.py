"""Training rows, in the form in which a method takes them."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.config import MethodConfig
from tsad_common.contract import require_channels, require_rows
from tsad_common.errors import InputError
from tsad_common.training.state import Start, suited
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.frames import as_table, is_frame
from tsad_jax.reading.matching import coded_values, words_in
from tsad_jax.reading.states import learnt_codes
from tsad_jax.reading.table import Table, channel_names
from tsad_jax.runtime.cleaning import CleanRows, Silences, centre_of
from tsad_jax.runtime.grid import Grid
from tsad_jax.runtime.timing import READINGS_MISSED, Timing, held_channels

_NORMAL_QUANTILES, _ROWS_SAMPLED = (0.005, 0.995), 20_000
_RUNS_SHOWN = 20


class TrainingData:
    """One series or a list of them, with their runs end to end: on a grid, filled and centred.

    Args:
        train: The series.
        given: The roles that the user gives to columns.
        known: The roles in other data, whose channels and states these must be.
        centre: What to subtract, if not a middle value of these rows.
        timing: The grid of other data, if these rows are not to choose their own.

    Attributes:
        rows: All the rows, [T, C].
        starts: The first row of each run.
        lengths: The rows in each run.
        slots: For each row that was given, the one of `rows` that stands for it.
        centre: What was subtracted from each channel, [C].
        fill: What missing cells hold before a channel's first reading, [C].
        names: The channel names, if they have any.
        columns: The roles of the first series' columns, with all that these rows add to them.
        timing: The grid, if the rows have times.
    """

    def __init__(
        self,
        train: Any,
        given: Columns | None = None,
        known: Columns | None = None,
        centre: NDArray[np.float64] | None = None,
        timing: Timing | None = None,
    ) -> None:
        tables = _tables(train, given, known)
        self.names, columns = tables[0].names, tables[0].columns
        names = channel_names(self.names, tables[0].values.shape[1])
        asked = ("every", "means", "max_gap")
        every, means, gap = (getattr(given, x, None) or getattr(columns, x) for x in asked)
        columns = dataclasses.replace(
            columns, states=known.states if known else _codes(tables, names)
        )
        values = [coded_values(table, columns, set())[:] for table in tables]
        self.timing = timing = timing or _timing(tables, values, every, means)
        gap = gap or (timing.usual_gap if timing else None)
        for table in tables:
            if timing and table.seconds is not None and table.time_kind:
                timing.check(table.seconds, table.time_kind)
        grids = [Grid.of(t, x, timing, gap) for t, x in zip(tables, values, strict=True)]
        held = dict.fromkeys(names if timing and timing.phase is not None else (), READINGS_MISSED)
        held |= {name: columns.held[name] for name in names if name in columns.held}
        longest = max(grids, key=lambda grid: len(grid.values))
        read = longest.values[longest.places.moments(0, len(longest.values))[0]]
        held |= {name: max(n, held.get(name, 0)) for name, n in held_channels(read, names).items()}
        held |= known.held if known else given.held if given else {}
        self.columns = dataclasses.replace(
            columns, max_gap=gap, every=every, means=means, held=held
        )
        self.centre = centre_of([grid.values for grid in grids]) if centre is None else centre
        require_channels(len(names), len(self.centre))
        self.fill = self.centre.copy()
        for place in (i for i, name in enumerate(names) if held.get(name, 0) > READINGS_MISSED):
            readings = grids[-1].values[:, place]  # the likeliest value of a set point is its last
            self.fill[place] = np.r_[self.centre[place], readings[np.isfinite(readings)]][-1]
        clean = [
            CleanRows(x.values, self.centre, Silences(names, held), self.fill)[:] for x in grids
        ]
        self.rows, firsts = np.concatenate(clean), np.cumsum([0, *map(len, clean)])
        self.lengths = [int(n) for x in grids for n in np.diff(x.starts, append=len(x.values))]
        self.starts = np.cumsum([0, *self.lengths[:-1]])
        each = zip(grids, firsts, firsts[1:], strict=False)
        self.slots = np.concatenate([grid.places.on_rows(np.arange(a, b)) for grid, a, b in each])

    def normal_range(self) -> NDArray[np.float64]:
        """Between which two values 99% of each channel lies, [2, C]."""
        sample = self.rows[:: -(-len(self.rows) // _ROWS_SAMPLED)]
        return np.quantile(sample, _NORMAL_QUANTILES, axis=0) + self.centre

    def suit(self, config: MethodConfig, start: Start = None) -> MethodConfig:
        """`config` with the windows of `start`, or that suit these runs. Reports short runs."""
        config = suited(config, self.lengths, start)
        require_a_run(self.lengths, config.min_train_rows, "Training")
        if short := [rows for rows in self.lengths if rows < config.full_rows][:_RUNS_SHOWN]:
            message = f"Training runs of {short} rows are too short to use"
            warnings.warn(f"{message}: the window needs {config.full_rows}.", stacklevel=2)
        return config

    def segments(self, config: MethodConfig) -> NDArray[np.int32]:
        """Each row's run id, with runs that are too short marked as padding."""
        ids = [i if rows >= config.full_rows else -1 for i, rows in enumerate(self.lengths)]
        return np.repeat(np.array(ids, np.int32), self.lengths)


def _tables(train: Any, given: Columns | None, known: Columns | None) -> list[Table]:
    several = isinstance(train, list | tuple) and len(train) > 0
    several = several and (
        isinstance(train[0], Table) or is_frame(train[0]) or np.ndim(train[0]) == 2
    )
    first, *others = train if several else [train]
    first = as_table(first, given, known)
    width = first.values.shape[1]
    tables = [first, *(as_table(other, given, first.columns, width=width) for other in others)]
    for table in tables:
        require_channels(table.values.shape[1], width)
    return tables


def _codes(tables: list[Table], names: list[str]) -> dict[str, dict[str, float]]:
    """The states are the words of these rows alone, whatever else their files held."""
    words = [words_in(table) for table in tables]
    return {
        names[place]: learnt_codes(set().union(*(own.get(place, ()) for own in words)))
        for place in words[0]
    }


def _timing(
    tables: list[Table], values: list[Any], every: float | None, means: bool
) -> Timing | None:
    """The timing of the longest series that has times."""
    for table, rows in sorted(zip(tables, values, strict=True), key=lambda pair: -len(pair[0])):
        if table.seconds is not None and table.time_kind:
            return Timing.learnt(table.seconds, table.time_kind, rows, every, means)
    if every:
        raise InputError(
            "--every needs times, and the data has none. Name their column with --time."
        )
    return None


def require_a_run(lengths: Sequence[int], needed: int, purpose: str) -> None:
    """Refuse runs of which none is long enough for `purpose`."""
    note = f" (in one of {len(lengths)} runs; gaps in time over max-gap end a run)"
    require_rows(max(lengths), needed, purpose + note if len(lengths) > 1 else purpose)
