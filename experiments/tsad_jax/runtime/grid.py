"""A whole series on a model's grid of times, and the way back to its own rows."""

import dataclasses
import functools
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.tracking import AlarmRules
from tsad_jax.reading.spilled_rows import SpilledRows
from tsad_jax.reading.table import Table
from tsad_jax.reading.times import Floats
from tsad_jax.reading.wall_clock import wall_clock
from tsad_jax.runtime.resampling import ON_TIME, Resampler, joined, warn_of_conflicts
from tsad_jax.runtime.timing import Timing

_CELLS_TO_A_PIECE = 1 << 18
_MANY_LOST = 0.1


@dataclasses.dataclass(frozen=True)
class Places:
    """Where the rows of the data lie on the grid. Rows that share a slot make one *moment*.

    Attributes:
        slots: The row of the grid for each row of the data; None if they are the same.
        own: Whether the row went into its slot, and does not merely share its results.
    """

    slots: Any = None
    own: Any = None

    def on_rows(self, results: Any) -> Any:
        """The `results` of the grid's rows as those of the data's."""
        return results if self.slots is None else results[self.slots]

    def moments(self, start: int, stop: int) -> tuple[Any, Any, Any]:
        """Those in some rows of the grid: their places there, and their first and last own rows."""
        if self.slots is None:
            return np.arange(stop - start), slice(start, stop), slice(start, stop)
        slots, firsts, lasts = self._moments
        cut = slice(*slots.searchsorted([start, stop]))
        return slots[cut] - start, firsts[cut], lasts[cut]

    def clock(self, times: Floats, count: int, interval: float) -> Floats:
        """The times of the grid's `count` rows, from those of the data's.

        A row has the time of the last that went into it. A lost one counts back from the next,
        which a stream has by then.
        """
        if self.slots is None or not count:
            return times[:count]
        slots, _, lasts = self._moments
        following = slots.searchsorted(rows := np.arange(count))
        return times[lasts[following]] - interval * (slots[following] - rows)

    def alarms(self, alarms: NDArray[np.bool_], rules: AlarmRules) -> NDArray[np.bool_]:
        """The alarms of the data's rows, from the `alarms` of the grid's. Rules count moments."""
        if self.slots is None:
            return rules.kept(alarms)
        return rules.kept(alarms[self._moments[0]])[self.numbers]

    def rows_of(self, first: int, stop: int) -> list[int]:
        """The range of the data's rows that make up a range of moments."""
        return (
            [first, stop]
            if self.slots is None
            else self.numbers.searchsorted([first, stop]).tolist()
        )

    @functools.cached_property
    def numbers(self) -> Any:
        """Each row's moment, counting from 0."""
        return self._moments[0].searchsorted(self.slots, "right") - 1

    @functools.cached_property
    def _moments(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        rows = np.flatnonzero(self.own)
        slots, edges = self.slots[rows], np.ones(len(rows) + 1, bool)
        edges[1:-1] = slots[1:] != slots[:-1]
        return slots[edges[:-1]], rows[edges[:-1]], rows[edges[1:]]


@dataclasses.dataclass(frozen=True)
class Grid:
    """Evenly spaced rows.

    Attributes:
        values: The rows, [T, C], with NaN for a missing value. Slice it to get an array.
        starts: The first row of each run.
        places: Where the rows of the data lie.
        table: The data.
        interval: The time from row to row; 0 if the model has none.
        elapsed: That of `Placed`, [T].
    """

    values: Any
    starts: NDArray[np.intp]
    places: Places
    table: Table
    interval: float
    elapsed: Floats

    @functools.cached_property
    def clock(self) -> Floats | None:
        """Each row's time on the local clock, as `wall_clock` has it, [T]; None without dates."""
        times = wall_clock(self.table)
        return None if times is None else self.places.clock(times, len(self.values), self.interval)

    @classmethod
    def of(cls, table: Table, values: Any, timing: Timing | None, max_gap: float | None) -> Self:
        """Place the rows of `table`, which hold `values`, by their times."""
        source = table, timing.interval if timing else 0.0, np.broadcast_to(1.0, len(table))
        if timing is None or (seconds := table.seconds) is None:
            return cls(values, table.run_starts(max_gap), Places(), *source)
        if timing.phase is None and _is_on_time(seconds, timing.interval, max_gap):
            return cls(values, np.zeros(1, np.intp), Places(), *source)
        channels, resampler, parts = values.shape[1], Resampler(timing, max_gap), []
        spilled = SpilledRows(channels) if isinstance(values, SpilledRows) else None
        step = max(_CELLS_TO_A_PIECE // channels, 1)
        for start in range(0, len(table) + step, step):
            cut, more = slice(start, start + step), start < len(table)
            part = resampler.feed(values[cut], seconds[cut]) if more else resampler.close(channels)
            if spilled is not None and len(part.values):
                spilled.append(part.values.T)  # type: ignore[arg-type]
                part = part._replace(values=np.zeros((0, channels)))
            parts.append(part)
        rows, starts, slots, own, elapsed = joined(parts)
        grid = cls(
            rows if spilled is None else spilled,
            starts,
            Places(slots, own),
            table,
            timing.interval,
            elapsed,
        )
        if conflicts := resampler.conflicts:
            warn_of_conflicts(len(conflicts), table.index[conflicts[0]])
        lost = len(grid.values) - len(grid.places.moments(0, len(grid.values))[0])
        if timing.phase is None and lost > _MANY_LOST * len(grid.values):
            message = f"{lost:,} of {len(grid.values):,} rows were lost, and are filled in."
            warnings.warn(message, stacklevel=2)
        return grid


def _is_on_time(seconds: NDArray[np.float64], interval: float, max_gap: float | None) -> bool:
    """Whether every row is where the grid has it anyway."""
    lateness = np.arange(len(seconds), dtype=float)
    lateness -= (seconds - seconds[0]) / interval
    return bool(np.abs(lateness).max() < ON_TIME) and 2 * interval < (max_gap or np.inf)
