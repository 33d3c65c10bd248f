"""Putting rows on a model's grid of times as they come. Whole series go the same way."""

import dataclasses
import itertools
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsad_jax.reading.intervals import STEPS_TO_A_GAP
from tsad_jax.reading.times import DAY, HOUR, Floats
from tsad_jax.runtime.cleaning import filled
from tsad_jax.runtime.slots import (
    Slots,
    filled_in,
    pooled,
    read_at,
    slots_by_bins,
    slots_by_rows,
    spread,
)
from tsad_jax.runtime.timing import Timing

ON_TIME = 0.1
"""A row within this many intervals of its slot is surely in its place."""

_SLOW_STEPS, _SLOW = 8, 1.3
_LONGEST_HOLD = 1000
_ROWS_TO_A_STUCK_CLOCK = 10_000


class Placed(NamedTuple):
    """The next rows of the grid, and the places of the next rows of the data.

    Attributes:
        values: The rows of the grid, [N, C].
        starts: Those of them that begin a run, counting from the grid's first row ever.
        slots: For each row of the data, the row of the grid whose results it gets.
        own: Whether it went into that row, and does not merely share its results.
        elapsed: For each row of the grid, the intervals since the readings of the one before, [N].
            It is 1 unless finer rows were pooled, and NaN for a row that was lost.
    """

    values: Floats
    starts: NDArray[np.intp]
    slots: NDArray[np.intp]
    own: NDArray[np.bool_]
    elapsed: Floats


@dataclasses.dataclass
class Memory:
    """All that a `Resampler` remembers. Positions are in intervals since their run began.

    Attributes:
        rows: How many rows the grid has.
        placed: How many rows of the data have their place.
        time: That of the last row given; None before a run begins.
        position: That row's position.
        slow: How many steps in a row were too long.
        held: The rows that have no place yet, each after its position, [N, 1 + C].
        anchor: The same for the last row that has one, [1 + C]; None if the run has none.
        slot: That row's slot in the run.
        last: The last row of the grid, [C].
        read: The position of that row's readings; NaN if they have no single one.
    """

    rows: int = 0
    placed: int = 0
    time: float | None = None
    position: float = 0.0
    slow: int = 0
    held: Any = None
    anchor: Any = None
    slot: int = -1
    last: Any = None
    read: float = np.nan

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """The memory whose `fields` have been through JSON."""
        lists = {name: x for name, x in fields.items() if isinstance(x, list)}
        arrays: dict[str, Any] = {name: np.array(x) if x else None for name, x in lists.items()}
        return cls(**fields | arrays)


class Resampler:
    """Turns rows with times into evenly spaced ones, whatever pieces they come in.

    Without a `timing`, rows are taken as they come, and times only show the gaps between runs.
    """

    def __init__(self, timing: Timing | None, max_gap: float | None) -> None:
        self.timing, self.max_gap, self.memory = timing, max_gap, Memory()
        self.conflicts: list[int] = []  # rows that repeat a time with other readings

    def feed(self, values: NDArray[Any], seconds: Floats | None) -> Placed:
        """Take the next rows, [N, C], and give those whose place is now certain."""
        now, timing = self.memory, self.timing
        if seconds is None and timing and now.time is not None:
            seconds = now.time + timing.interval * np.arange(1, len(values) + 1)
        if seconds is None or self.max_gap is None or not len(values):
            return self._as_they_are(values, np.zeros(0, np.intp))
        if np.isnan(seconds).any():
            known = filled(seconds[:, None], np.array([now.time], float))[:, 0]
            if np.isnan(known[-1]):
                return self._as_they_are(values, np.zeros(0, np.intp))
            seconds = np.nan_to_num(known, nan=known[np.isfinite(known).argmax()])
        steps, breaks = self._steps(seconds, self.max_gap)
        if timing is None:
            return self._as_they_are(values, np.flatnonzero(breaks))
        if not breaks.any() and (placed := self._if_on_time(timing, values, steps)):
            return placed
        parts, cuts = [], np.union1d(np.flatnonzero(breaks), [0, len(values)])
        for start, stop in itertools.pairwise(cuts):
            if breaks[start]:
                parts.append(self._place(timing, values[:0], final=True))
                now.anchor, now.slot, now.position, steps[start] = None, -1, 0.0, 0.0
            if timing.phase is None:
                positions = now.position + np.cumsum(steps[start:stop]) / timing.interval
            else:
                positions = (seconds[start:stop] - timing.phase) / timing.interval
            rows = np.column_stack([positions, values[start:stop]])
            now.position = float(positions[-1])
            now.held = rows if now.held is None else np.concatenate([now.held, rows])
            limit = _ROWS_TO_A_STUCK_CLOCK * timing.crowd
            stuck = len(now.held) > limit and now.held[-int(limit), 0] == now.position
            parts.append(self._place(timing, values[:0], final=stuck))
        return joined(parts)

    def close(self, channels: int) -> Placed:
        """Place the rows that are still held. Later rows begin a new run."""
        none, self.memory.time = np.zeros((0, channels)), None
        return self._place(self.timing, none, final=True) if self.timing else self.feed(none, None)

    def _as_they_are(self, values: NDArray[Any], starts: NDArray[np.intp]) -> Placed:
        first, self.memory.rows = self.memory.rows, self.memory.rows + len(values)
        self.memory.placed += len(values)
        slots = np.arange(first, self.memory.rows)
        return Placed(
            values, first + starts, slots, np.ones(len(values), bool), np.ones(len(values))
        )

    def _if_on_time(self, timing: Timing, values: NDArray[Any], steps: Floats) -> Placed | None:
        """A quick way for rows that each come when the next slot is due."""
        now = self.memory
        waiting = now.held is not None and len(now.held)
        if timing.phase is not None or now.anchor is None or waiting:
            return None
        positions = now.position + np.cumsum(steps) / timing.interval
        lateness = np.append(positions - np.arange(1, len(steps) + 1), now.anchor[0]) - now.slot
        if np.abs(lateness).max() > ON_TIME:
            return None
        now.position, now.slot = float(positions[-1]), now.slot + len(steps)
        now.anchor = np.concatenate([positions[-1:], values[-1]])
        now.last, now.read = now.anchor[1:], now.position
        return self._as_they_are(values, np.zeros(0, np.intp))

    def _steps(self, seconds: Floats, max_gap: float) -> tuple[Floats, NDArray[np.bool_]]:
        """The time since the row before, and whether a run begins with each row."""
        now, timing = self.memory, self.timing
        steps = np.diff(seconds, prepend=-np.inf if now.time is None else now.time)
        now.time = float(seconds[-1])
        if timing is None:
            return steps, np.abs(steps + HOUR * _turned_back(seconds, steps, max_gap)) > max_gap
        if timing.kind == "seconds" and timing.phase is None and timing.interval <= HOUR:
            steps = steps + HOUR * clock_changes(seconds, steps, timing.interval)
        # A logger that has slowed down leaves too much to fill in.
        numbers = np.arange(1, len(steps) + 1)
        calm = np.where((steps > _SLOW * timing.slowest) & (steps < np.inf), -now.slow, numbers)
        slow = numbers - np.maximum.accumulate(calm)
        now.slow = int(slow[-1])
        return steps, (np.abs(steps) > max_gap) | (slow >= _SLOW_STEPS)

    def _place(self, timing: Timing, none: NDArray[Any], final: bool) -> Placed:
        """Place as many of the held rows as no later row can move; all if the run is `final`."""
        now = self.memory
        if now.held is None or not len(now.held):
            return self._as_they_are(none, np.zeros(0, np.intp))
        begins, held = now.anchor is None, now.held
        anchor = np.r_[held[0, 0] - 1, held[0, 1:]] if begins else now.anchor
        rows = np.vstack([anchor, held])
        positions, values = np.maximum.accumulate(rows[:, 0]), rows[:, 1:]
        if timing.phase is None:
            positions, conflicts = spread(positions, values, final)
            found: Slots = slots_by_rows(timing, positions, values, now.slot, final)
        else:
            found, conflicts = slots_by_bins(timing, positions, values, now.slot, begins, final)
        count = len(found.slots)
        self.conflicts += (now.placed + np.flatnonzero(conflicts[:count])).tolist()
        now.placed += count
        now.held = np.column_stack([positions[count + 1 :], values[count + 1 :]])
        if not count:
            return self._as_they_are(none, np.zeros(0, np.intp))
        used = np.flatnonzero(found.own)
        firsts = np.flatnonzero(np.diff(found.slots[used], prepend=-np.inf))
        steps = np.diff(found.slots, prepend=found.slots[0] - 1 if begins else now.slot)
        # Only a max_gap of the user's lets a run go on over a longer hole, and that joins its ends.
        steps = steps.clip(0, _LONGEST_HOLD)
        steps[(steps > STEPS_TO_A_GAP) & (timing.phase is None)] = 1
        slots, grid, elapsed = now.rows - 1 + np.cumsum(steps), none, np.zeros(0)
        if len(used):
            readings = pooled(
                timing, found.readings if found.own.all() else found.readings[used], firsts
            )
            places = slots[used[firsts]] - now.rows
            grid = filled_in(timing, readings, places, readings[0] if begins else now.last)
            now.last, elapsed = grid[-1].copy(), np.full(len(grid), np.nan)
            read, finer = read_at(timing, positions, found, firsts, readings)
            apart = np.diff(read, prepend=np.nan if begins else now.read)
            elapsed[places], now.read = np.where(finer & (apart > 0), apart, 1), float(read[-1])
        starts = np.array([now.rows] if begins else [], np.intp)
        now.anchor, now.slot = np.r_[positions[count], values[count]], int(found.slots[-1])
        now.rows += len(grid)
        return Placed(grid, starts, slots, found.own, elapsed)


def joined(parts: list[Placed]) -> Placed:
    """Consecutive `parts` as one."""
    return parts[0] if len(parts) == 1 else Placed(*map(np.concatenate, zip(*parts, strict=True)))


def clock_changes(seconds: Floats, steps: Floats, interval: float) -> NDArray[np.int_]:
    """1 where a clock was put back an hour before a row, and -1 where it was put forward."""
    odd = np.flatnonzero(np.abs(np.abs(steps - interval) - HOUR) < interval / 2)
    changes = np.zeros(len(steps), int)
    if not len(odd):
        return changes
    # Lost or repeated rows can look the same, unless the time goes back.
    sure = (steps[odd] < -interval / 2) | _when_clocks_change(seconds[odd])
    changes[odd] = -np.sign(steps[odd] - interval) * sure
    return changes


def _turned_back(seconds: Floats, steps: Floats, max_gap: float) -> NDArray[np.bool_]:
    return (steps < 0) & (clock_changes(seconds, steps, max_gap / STEPS_TO_A_GAP) > 0)


def _when_clocks_change(seconds: Floats) -> NDArray[np.bool_]:
    """Whether times lie in the small hours of a Sunday in spring or autumn."""
    days = seconds // DAY
    months = days.clip(0, 1e6).astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12 + 1
    return (days % 7 == 3) & (seconds % DAY <= 5 * HOUR) & np.isin(months, (3, 4, 9, 10, 11))


def warn_of_conflicts(count: int, first: Any) -> None:
    """Name the `first` of the times that came again with other readings."""
    warnings.warn(
        f"{count:,} rows repeat a time with other readings, the first at {first}. Each time counts "
        "once.",
        stacklevel=3,
    )
