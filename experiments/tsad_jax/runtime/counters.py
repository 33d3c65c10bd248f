"""Counters, which only rise and reset, are judged by their rise per row: their *rate*."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsad_jax.reading.spilled_rows import SpilledRows
from tsad_jax.reading.times import Floats
from tsad_jax.runtime.cleaning import LARGEST
from tsad_jax.runtime.counter_traits import Counter, Run, learnt_counters
from tsad_jax.runtime.grid import Grid
from tsad_jax.runtime.timing import Timing

_CELLS_TO_A_PIECE = 1 << 18


class Carry(NamedTuple):
    """What the rates of later rows need of earlier ones, for each of K counters, all [K].

    Attributes:
        reading: The last reading; NaN if the run has had none.
        age: The rows since then.
        excess: By how much the last known rate exceeded the expected one.
    """

    reading: Any
    age: Any
    excess: Any


@dataclasses.dataclass(frozen=True)
class Counters:
    """The channels of a model that are counters. It is false if there are none.

    A rate is unknown at a reset, on a run's first row, on a lost row, and after a lost row or a
    missing cell. There it is the expected rate, moved as far as the nearest known one was. Methods
    that take `xp` work with NumPy and with `jax.numpy`.
    """

    each: tuple[Counter, ...] = ()

    @classmethod
    def learnt(cls, grids: Sequence[Grid], words: Collection[int] = ()) -> Self:
        """The counters of training rows. The channels at the places `words` hold states."""
        runs: list[Run] = []
        for grid in grids:
            cuts = itertools.pairwise([*grid.starts, len(grid.values)])
            runs += [(grid.values[a:b], grid.elapsed[a:b]) for a, b in cuts]
        numbers = [i for i in range(grids[0].values.shape[1]) if i not in words]
        return cls(tuple(learnt_counters(runs, numbers)))

    @classmethod
    def of(cls, stored: list[dict[str, Any]]) -> Self:
        """The counters that were `stored`."""
        return cls(tuple(Counter(**fields) for fields in stored))

    def stored(self) -> list[dict[str, Any]]:
        """The counters as JSON holds them."""
        return [counter._asdict() for counter in self.each]

    def __bool__(self) -> bool:
        return bool(self.each)

    @property
    def places(self) -> list[int]:
        """Where the counters stand among the channels."""
        return [counter.place for counter in self.each]

    def tamed(self, timing: Timing) -> Timing:
        """`timing`, for which no reading of a counter is wild: it outgrows any range."""
        low, high = np.array(timing.low), np.array(timing.high)
        low[self.places], high[self.places] = -LARGEST, LARGEST
        return dataclasses.replace(timing, low=low.tolist(), high=high.tolist())

    def rated(self, grid: Grid) -> Grid:
        """`grid` with rates in place of its counters' readings. Rows on disk stay there."""
        if not self or not (count := len(grid.values)):
            return grid
        step = max(_CELLS_TO_A_PIECE // grid.values.shape[1], 2)
        spilled = SpilledRows(len(self.each)) if isinstance(grid.values, SpilledRows) else None
        parts = []
        for first, stop in itertools.pairwise([*grid.starts, count]):
            for start in range(first, stop, step):
                end = min(start + step, stop)
                values, elapsed = grid.values[start:end], grid.elapsed[start:end]
                if start == first:
                    carry = self.begun(values[:2], elapsed[:2])
                rates, carry = self.rates(carry, values, elapsed)
                if spilled is None:
                    parts.append(rates)
                else:
                    spilled.append(rates.T)
        found = np.concatenate(parts) if spilled is None else spilled
        return dataclasses.replace(grid, values=_RatedRows(grid.values, self.places, found))

    def in_memory(self, grid: Grid) -> Grid:
        """`rated`, with its values as an array."""
        return dataclasses.replace(grid, values=self.rated(grid).values[:])

    def begun(self, values: Any, elapsed: Any, xp: Any = np) -> Carry:
        """What a run begins with, given its first two rows. The first borrows from the second."""
        zeros = xp.zeros(len(self.each))
        blank = Carry(zeros + np.nan, zeros, zeros)
        return blank._replace(excess=self.rates(blank, values, elapsed, xp)[1].excess)

    def rates(self, carry: Carry, values: Any, elapsed: Any, xp: Any = np) -> tuple[Any, Carry]:
        """The rates [N, K] of a run's next rows [N, C], with their `elapsed` [N] as in `Placed`."""
        own: Any = Counter._make(map(np.array, zip(*self.each, strict=True)))  # of arrays [K]
        readings, guides = (values[:, x].astype(float) for x in (own.place, own.guide))
        readings = xp.where(xp.isfinite(readings), readings.clip(-LARGEST, LARGEST), np.nan)
        read, numbers = (
            ~xp.isnan(readings) & ~xp.isnan(elapsed)[:, None],
            xp.arange(len(values) + 1)[:, None],
        )

        def latest(good: Any, found: Any, before: Any) -> tuple[Any, Any]:
            """The last `good` value and its row, before each row and after the last."""
            rows = xp.maximum.accumulate(xp.pad(good, ((1, 0), (0, 0))) * numbers, axis=0)
            return xp.take_along_axis(xp.vstack([before[None], found]), rows, axis=0), rows

        last, rows = latest(read, readings, carry.reading)
        ages = numbers - rows + (rows == 0) * carry.age[None]
        rates = (readings - last[:-1]) / (ages[:-1] + elapsed[:, None])
        # A small step back, far from zero, is no reset: it stays, as the fault that it is.
        reset = (rates < 0) & ((rates < -own.leap[None]) | (readings <= own.leap[None]))
        known = read & ~xp.isnan(rates) & (ages[:-1] < own.span[None]) & ~reset
        # The same rounding makes a larger error in the rate of a short interval.
        rises = own.usual[None] + (rates - own.usual[None]) * xp.fmin(elapsed, 1)[:, None]
        steady = (rises >= own.steady_low[None]) & (rises <= own.steady_high[None])
        rates = xp.where(steady, own.usual[None], rates)
        guides = xp.where(xp.isfinite(guides), guides - own.guide_centre[None], 0)
        expected = own.usual[None] + own.slope[None] * guides.clip(-LARGEST, LARGEST)
        excess = latest(known, rates - expected, carry.excess)[0]
        rates = xp.where(known, rates, xp.maximum(expected + own.lasting[None] * excess[:-1], 0))
        return xp.where(xp.isnan(readings), np.nan, rates), Carry(last[-1], ages[-1], excess[-1])


class LiveRates:
    """`Counters.rated` for a grid that comes in pieces.

    Attributes:
        carry: The `Carry` of the rows so far, [3, K].
        row: The last of those rows, as it was read, [1, C].
    """

    def __init__(self, counters: Counters, channels: int) -> None:
        self._counters = counters
        self.carry, self.row = (
            np.zeros((len(Carry._fields), len(counters.each))),
            np.zeros((1, channels)),
        )

    def feed(self, values: NDArray[Any], elapsed: Floats, starts: NDArray[np.intp]) -> Any:
        """The next rows [N, C] with rates. Runs begin at `starts`, counted from the first of them.

        If a run began on the row before, that row is given again, as it is only now final.
        """
        counters = self._counters
        if -1 in starts and 0 not in starts:
            values, elapsed, starts = np.vstack([self.row, values]), np.r_[1.0, elapsed], starts + 1
        rated, carry = values.astype(np.float64), Carry(*self.carry)
        for a, b in itertools.pairwise(np.union1d(starts.clip(0), [0, len(values)])):
            if a in starts:
                carry = counters.begun(values[a:b][:2], elapsed[a:b][:2])
            rated[a:b, counters.places], carry = counters.rates(carry, values[a:b], elapsed[a:b])
        self.carry, self.row = np.array(carry), np.array(values[-1:], np.float64)
        return rated


class _RatedRows:
    """Rows [T, C] whose channels at `places` are replaced by `rates` as they are sliced."""

    def __init__(self, values: Any, places: list[int], rates: Any) -> None:
        self._values, self._places, self._rates, self.shape = values, places, rates, values.shape

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, rows: slice) -> Floats:
        values = self._values[rows].astype(np.float64)
        values[:, self._places] = self._rates[rows]
        return values
