"""Training rows, in the form in which a method takes them."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import find_events
from tsad_common.config import MethodConfig
from tsad_common.contract import require_channels, require_rows
from tsad_common.errors import InputError
from tsad_common.training.state import Start, suited
from tsad_common.validation import refuse_unknown
from tsad_jax.history.faults import faulty_stretches
from tsad_jax.history.habits import holding_habits
from tsad_jax.history.mending import mended
from tsad_jax.history.named import EXCLUDED, LABELLED, STOPPED, excluded_rows, labelled_rows
from tsad_jax.history.outages import outages
from tsad_jax.history.periods import Period
from tsad_jax.history.records import Record, records_of
from tsad_jax.history.running import running_codes, stopped_rows
from tsad_jax.history.strays import stray_cells
from tsad_jax.history.stretches import Mask, Stretch, merged, rows_of, stretches_of
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.frames import as_table, is_frame
from tsad_jax.reading.matching import coded_values, words_in
from tsad_jax.reading.states import learnt_codes
from tsad_jax.reading.table import Table, channel_names
from tsad_jax.runtime.cleaning import CleanRows, Silences, centre_of, centred, filled
from tsad_jax.runtime.counters import Counters
from tsad_jax.runtime.grid import Grid
from tsad_jax.runtime.timing import READINGS_MISSED, Timing, held_channels

_NORMAL_QUANTILES, _ROWS_SAMPLED = (0.005, 0.995), 20_000
_RUNS_SHOWN = 20
STRAY, SUSPECT = "stray value", "found by search"
# Shares of the rows: what one channel may have at fault, and what leaving rows out may cost
_FAULTY, _LOST_TO_FAULTS, _LOST_TO_OUTAGES = 0.06, 0.15, 0.5


class TrainingData:
    """One series or a list of them, with their runs end to end: on a grid, filled and centred.

    Args:
        train: The series.
        given: The roles that the user gives to columns.
        known: The roles in other data, whose channels and states these must be.
        centre: What to subtract, if not a middle value of these rows.
        timing: The grid of other data, if these rows are not to choose their own.
        counters: Those of other data, if these rows are not to show their own.
        exclude: Periods that are not to be learnt.
        labels: Whether rows that the data's label column calls faults are left out.

    Attributes:
        rows: All the rows, with their bad cells mended, [T, C].
        learnt: Which of them are learnt, [T]. `suit` settles this, and `rows` with it.
        given_rows: The rows as scoring sees them, with nothing mended, [T, C].
        starts: The first row of each run of `given_rows`.
        lengths: The rows in each run that outages and named periods leave. Windows suit these.
        slots: For each row that was given, the one of `rows` that stands for it.
        centre: What was subtracted from each channel, [C].
        fill: What missing cells hold before a channel's first reading, [C].
        names: The channel names, if they have any.
        columns: The roles of the first series' columns, with all that these rows add to them.
        timing: The grid, if the rows have times.
        counters: The channels whose `rows` hold their rise per row.
    """

    learnt: Mask
    lengths: list[int]
    centre: NDArray[np.float64]
    fill: NDArray[np.float64]

    def __init__(
        self,
        train: Any,
        given: Columns | None = None,
        known: Columns | None = None,
        centre: NDArray[np.float64] | None = None,
        timing: Timing | None = None,
        counters: Counters | None = None,
        *,
        exclude: Sequence[Period | str] = (),
        labels: bool = True,
    ) -> None:
        tables = _tables(train, given, known)
        self.names, columns = tables[0].names, tables[0].columns
        names = channel_names(self.names, tables[0].values.shape[1])
        asked = ("every", "means", "max_gap")
        every, means, gap = (getattr(given, x, None) or getattr(columns, x) for x in asked)
        named = {EXCLUDED: excluded_rows(tables, exclude)}
        named[LABELLED] = [labelled_rows(t) if labels else np.zeros(len(t), bool) for t in tables]
        normal = [~(a | b) for a, b in zip(*named.values(), strict=True)]
        running = known.running if known else columns.running or (given and given.running) or None
        refuse_unknown("channel", [running] if running else [], names)
        states = known.states if known else _codes(tables, normal, names, running)
        columns = dataclasses.replace(columns, states=states, running=running)
        with warnings.catch_warnings(action=None if all(map(np.all, normal)) else "ignore"):
            values = [coded_values(table, columns, set())[:] for table in tables]
        named[STOPPED] = [stopped_rows(x, columns) for x in values]
        self._own_timing, self._given_centre = timing is None, centre
        self.timing = timing = timing or _timing(tables, values, every, means)
        gap = gap or (timing.usual_gap if timing else None)
        for table in tables:
            if timing and table.seconds is not None and table.time_kind:
                timing.check(table.seconds, table.time_kind)
        grids = [Grid.of(t, x, timing, gap) for t, x in zip(tables, values, strict=True)]
        words = [place for place, name in enumerate(names) if name in columns.states]
        self.counters = Counters.learnt(grids, words) if counters is None else counters
        grids = [self.counters.in_memory(grid) for grid in grids]
        held = dict.fromkeys(names if timing and timing.phase is not None else (), READINGS_MISSED)
        held |= {name: columns.held[name] for name in names if name in columns.held}
        longest = max(grids, key=lambda grid: len(grid.values))
        read = longest.values[longest.places.moments(0, len(longest.values))[0]]
        held |= {name: max(n, held.get(name, 0)) for name, n in held_channels(read, names).items()}
        held |= known.held if known else given.held if given else {}
        self.columns = dataclasses.replace(
            columns, max_gap=gap, every=every, means=means, held=held
        )
        require_channels(len(names), len(names if centre is None else centre))
        self._names, self._named, self._grids = names, named, grids
        self._tables = [
            dataclasses.replace(t, values=x) for t, x in zip(tables, values, strict=True)
        ]
        self._firsts = np.cumsum([0, *(len(grid.values) for grid in grids)])
        each = list(zip(grids, self._firsts, self._firsts[1:], strict=False))
        self.starts = np.concatenate([grid.starts + first for grid, first, _ in each])
        self.slots = np.concatenate([grid.places.on_rows(np.arange(a, b)) for grid, a, b in each])
        self._runs = self.starts.searchsorted(np.arange(self._firsts[-1]), "right") - 1
        self._begin()
        self._centre_rows(grids)

    @property
    def left_out(self) -> list[Record]:
        """What is not learnt, as plain records of `start`, `end`, `channels` and `why`."""
        index = self._tables[0].index.append([table.index for table in self._tables[1:]])

        def ends(stretch: Stretch) -> list[Any]:
            first, stop = self.slots.searchsorted([stretch.start, stretch.stop])
            times = index[[min(first, stop - 1), stop - 1]].tolist()
            return [x if isinstance(x, int | float) else str(x) for x in times]

        return records_of(self._stretches, self._names, ends)

    @functools.cached_property
    def clock(self) -> NDArray[np.float64] | None:
        """Each row's time on the local clock, [T]; NaN without dates, None if no row has any."""
        if all(grid.clock is None for grid in self._grids):
            return None
        return np.concatenate(
            [np.full(len(x.values), np.nan) if x.clock is None else x.clock for x in self._grids]
        )

    def normal_range(self) -> NDArray[np.float64]:
        """Between which two values 99% of each channel lies, [2, C]."""
        learnt = np.flatnonzero(self.learnt)
        sample = self.rows[learnt[:: -(-len(learnt) // _ROWS_SAMPLED)]]
        return np.quantile(sample, _NORMAL_QUANTILES, axis=0) + self.centre

    def suit(
        self,
        config: MethodConfig,
        start: Start = None,
        screen: bool = False,
        suspects: Mask | None = None,
    ) -> MethodConfig:
        """Settle what is learnt, and give `config` with the windows of `start` or that suit it.

        Args:
            config: The method's settings.
            start: What the network begins with.
            screen: Whether to look for stray cells and faulty stretches.
            suspects: More rows to leave out, as far as the fit can spare them, [T].
        """
        self._begin()
        self._require_rows(suited(config, self.lengths, start).min_train_rows)
        grids = self._without_strays() if screen else self._grids
        values = np.concatenate([grid.values for grid in grids])
        missing = ~np.isfinite(values)
        patience = np.array([self.columns.held.get(name, 0) for name in self._names])
        dead, bad = outages(missing, patience)
        read = ~(bad.any(axis=1) & missing.all(axis=1))
        needed = holding_habits(dead, values, self.learnt)
        self._leave_out(dead, lambda x: suited(config, x, start), _LOST_TO_OUTAGES, read, needed)
        self.lengths = self._lengths(self.learnt)
        config = suited(config, self.lengths, start)
        require_rows(int(np.sum(self.learnt & read)), config.min_train_rows, "Training")
        if short := [rows for rows in self.lengths if rows < config.full_rows][:_RUNS_SHOWN]:
            message = f"Training runs of {short} rows are too short to use"
            warnings.warn(f"{message}: the window needs {config.full_rows}.", stacklevel=2)
        self._settle(grids, bad)
        faults = self._faults(missing) if screen else []
        needed = holding_habits(faults, values, self.learnt)
        # The last rows may show a new level, and must not become a run too short to learn.
        needed += [x for x in faults if x.stop > len(values) - config.full_rows]
        for fault in self._leave_out(faults, lambda _: config, _LOST_TO_FAULTS, read, needed):
            bad[fault.start : fault.stop, fault.channels] = True
        if suspects is not None:
            found = stretches_of(suspects & self.learnt, SUSPECT)
            for kept in self._leave_out(found, lambda _: config, _LOST_TO_OUTAGES, read):
                self._stretches.remove(kept)
        if faults or suspects is not None:
            self._settle(grids, bad)
        self.learnt = self.segments(config) >= 0
        return config

    def segments(self, config: MethodConfig) -> NDArray[np.int32]:
        """Each row's run id. Rows that are not learnt, and runs too short, are padding."""
        lengths = self._lengths(self.learnt)
        own = [i if rows >= config.full_rows else -1 for i, rows in enumerate(lengths)]
        ids = np.full(len(self.learnt), -1, np.int32)
        ids[self.learnt] = np.repeat(own, lengths)
        return ids

    def _begin(self) -> None:
        """Leave out the rows that are named, and no others."""
        self._stretches = [
            x for why, rows in self._named.items() for x in self._on_grid(np.concatenate(rows), why)
        ]
        self.learnt = ~rows_of(self._stretches, len(self._runs))
        self.lengths = self._lengths(self.learnt)
        if len(self.learnt) and not self.lengths:
            self._require_rows(1)

    def _require_rows(self, needed: int) -> None:
        if self._stretches and (longest := max(self.lengths, default=0)) < needed:
            whys = " or ".join(dict.fromkeys(x.why for x in self._stretches))
            cure = " If the label column does not mark faults, --ignore it." * (LABELLED in whys)
            raise InputError(
                f"Too few rows are left to learn without those that are {whys}: the longest run "
                f"has {longest}, and training needs {needed}. Give more normal rows.{cure}"
            )
        require_a_run(self.lengths, needed, "Training")

    def _on_grid(self, flags: Mask, why: str, channels: tuple[int, ...] = ()) -> list[Stretch]:
        spans = self.slots[find_events(flags) - [0, 1]].tolist()
        return [Stretch(first, last + 1, channels, why) for first, last in spans]

    def _lengths(self, learnt: Mask) -> list[int]:
        ids = np.where(learnt, self._runs, -1)
        firsts = np.flatnonzero(np.diff(ids, prepend=-2))
        return np.diff(firsts, append=len(ids))[ids[firsts] >= 0].tolist()

    def _leave_out(
        self,
        stretches: list[Stretch],
        config_for: Callable[[list[int]], MethodConfig],
        cost: float,
        read: Mask,
        needed: Sequence[Stretch] = (),
    ) -> list[Stretch]:
        """Leave out the longest of the `stretches` that the fit can spare, and give the others."""
        stretches = [x for x in stretches if self.learnt[x.start : x.stop].any()]
        self._stretches += stretches
        stretches = sorted(stretches, key=lambda x: (x in needed, x.start - x.stop))
        count = sum(x not in needed for x in stretches)
        least = (1 - cost) * np.sum(self.learnt & read)
        while count:
            learnt = self.learnt & ~rows_of(stretches[:count], len(read))
            if lengths := self._lengths(learnt):
                config = config_for(lengths)
                usable = sum(rows for rows in lengths if rows >= config.full_rows)
                if usable >= least and max(lengths) >= config.min_train_rows:
                    self.learnt = learnt
                    break
            count //= 2
        return stretches[count:]

    def _judged(self) -> Mask:
        """Which channels hold readings, and not states."""
        return ~np.isin(self._names, [*self.columns.states, self.columns.running or ""])

    def _without_strays(self) -> list[Grid]:
        """The grids of the mended tables: resampling would smear a stray cell over others."""
        values, learnt = np.concatenate([t.values for t in self._tables]), self.learnt[self.slots]
        strays, rows = np.zeros(values.shape, bool), np.flatnonzero(learnt)
        for i in np.flatnonzero(self._judged()).tolist():
            if (found := stray_cells(values[rows, i])).any():
                strays[rows[found], i] = True
                self._stretches += self._on_grid(strays[:, i], STRAY, (i,))
        if not strays.any():
            return self._grids
        cuts = np.cumsum([len(table) for table in self._tables])[:-1]
        return self._placed(np.split(mended(values, strays, learnt), cuts))

    def _placed(self, values: list[Any]) -> list[Grid]:
        with warnings.catch_warnings(action="ignore"):  # they were given the first time
            each = zip(self._tables, values, strict=True)
            grids = [Grid.of(t, x, self.timing, self.columns.max_gap) for t, x in each]
            return [self.counters.in_memory(grid) for grid in grids]

    def _faults(self, missing: Mask) -> list[Stretch]:
        rows, held = np.flatnonzero(self.learnt), self.columns.held
        slow = np.array([held.get(name, 0) > READINGS_MISSED for name in self._names])
        found = faulty_stretches(self.rows[rows], self._judged() & ~slow, _FAULTY)
        placed = [
            x._replace(start=int(rows[x.start]), stop=int(rows[x.stop - 1]) + 1) for x in found
        ]
        return merged([x for x in placed if not missing[x.start : x.stop, x.channels].all()])

    def _settle(self, grids: list[Grid], bad: Mask) -> None:
        """Take the centre and the limits of wild readings from what is learnt, and mend `bad`."""
        if not (self._stretches or bad.any()):
            return
        values = mended(np.concatenate([grid.values for grid in grids]), bad, self.learnt)
        parts = np.split(values, self._firsts[1:-1])
        if self.timing and self._own_timing:
            kept = values[self.learnt]
            kept = np.where(np.isfinite(kept), kept, np.nan)
            low, high = (np.nan_to_num(x.reduce(kept).astype(float)) for x in (np.fmin, np.fmax))
            self.timing = dataclasses.replace(
                self.timing, low=(2 * low - high).tolist(), high=(2 * high - low).tolist()
            )
        with warnings.catch_warnings(action="ignore"):
            self._centre_rows(self._placed([t.values for t in self._tables]), values)
        self.rows = np.concatenate([centred(filled(x, self.fill), self.centre) for x in parts])

    def _centre_rows(self, grids: list[Grid], values: Any = None) -> None:
        names, held, centre = self._names, self.columns.held, self._given_centre
        runs = [grid.values for grid in grids] if values is None else [values[self.learnt]]
        self.centre = centre_of(runs) if centre is None else centre
        self.fill = self.centre.copy()
        for place in (i for i, name in enumerate(names) if held.get(name, 0) > READINGS_MISSED):
            readings = runs[-1][:, place]  # the likeliest value of a set point is its last
            self.fill[place] = np.r_[self.centre[place], readings[np.isfinite(readings)]][-1]
        clean = [
            CleanRows(x.values, self.centre, Silences(names, held), self.fill)[:] for x in grids
        ]
        self.rows = self.given_rows = np.concatenate(clean)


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


def _codes(
    tables: list[Table], normal: list[Mask], names: list[str], running: str | None
) -> dict[str, dict[str, float]]:
    """The states are the words of the `normal` rows alone, whatever else their files held."""
    words = [
        words_in(table if own.all() else dataclasses.replace(table, values=table.values[:][own]))
        for table, own in zip(tables, normal, strict=True)
    ]
    seen = {names[i]: set().union(*(own.get(i, ()) for own in words)) for i in words[0]}
    return {name: (running_codes if name == running else learnt_codes)(seen[name]) for name in seen}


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
    require_rows(max(lengths, default=0), needed, purpose + note if len(lengths) > 1 else purpose)
