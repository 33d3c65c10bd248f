"""Daily and weekly rhythms by the local clock, so that a night or a weekend is no anomaly."""

import dataclasses
import enum
import functools
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_DAY, _WEEK, _SATURDAY = 86400, 7, 5
_THURSDAY = 3  # the weekday on which 1970 began
_MOST_BINS, _MOST_DAYS, _LEAST_DAYS, _FOLDS = 1440, 56, 3, 4
_SMOOTHING, _BINS_TO_A_SMOOTHING = (1, 5, 25), 48
# A rhythm must cut the squared error to this share: of no rhythm's, and of a simpler one's.
_CLEARLY, _BETTER = 0.6, 0.8
_TAILS = (0.01, 0.99)
_DISAGREEMENT, _FEW_BINS, _ROUNDING = 6, 0.1, 1e-5


class Rhythm(enum.IntEnum):
    """What a channel's profile tells apart, beside the time of day."""

    NONE = 0
    DAILY = 1
    WORKWEEK = 2
    WEEKLY = 3


# The weekdays, from Monday, that share a profile
_GROUPS = {
    Rhythm.DAILY: [range(_WEEK)],
    Rhythm.WORKWEEK: [range(_SATURDAY), range(_SATURDAY, _WEEK)],
    Rhythm.WEEKLY: [range(day, day + 1) for day in range(_WEEK)],
}


@dataclasses.dataclass(frozen=True)
class Calendar:
    """What each channel usually adds to its level at each time of the week.

    A day has B bins: one for each row, and at most one a minute. K channels have a rhythm. A
    *clock* is local time in seconds since 1970, and is NaN where it is unknown.

    Attributes:
        rhythms: Each channel's `Rhythm`, [C].
        profiles: The profile of each channel that has one, from Monday on, [7, B, K].
        smoothing: The bins in each profile's running median, [K].
        phase: A time at which a day's first bin begins, in seconds from midnight, [].
        seen: Which weekdays training held, from Monday on, [7]. The others get the profile of the
            days that it did hold, which is a guess.
    """

    rhythms: NDArray[np.int32]
    profiles: NDArray[np.float32]
    smoothing: NDArray[np.int32]
    phase: Floats
    seen: NDArray[np.bool_]

    @classmethod
    def learnt(cls, rows: NDArray[np.float32], clock: Floats, interval: float) -> Self | None:
        """Learn the rhythms that clearly help on days that were left out.

        A daily rhythm takes three days, and a weekly one two weeks. One whole weekend is enough to
        tell weekends from workdays, if the workdays have a daily rhythm. Only the last eight weeks
        count.

        Args:
            rows: The training rows, [T, C], with NaN for what is not to be learnt.
            clock: Their local times, [T].
            interval: The seconds from row to row.

        Returns:
            The calendar, or None if no channel has a rhythm.
        """
        bins, timed = min(round(_DAY / interval), _MOST_BINS), clock[np.isfinite(clock)]
        if not bins or not len(timed) or np.ptp(timed) < (_LEAST_DAYS - 1) * _DAY:
            return None
        # Edges lie halfway between rows, so that jitter moves no row to another bin.
        step = min(interval, _DAY / bins) if bins == _MOST_BINS else _DAY / bins
        turn = np.angle(np.exp(2j * np.pi * (timed % step) / step).mean()) / (2 * np.pi)
        phase = (turn - 0.5) * step
        layout = _Layout(clock, bins, phase)
        rhythms, profiles, smoothing = np.zeros(rows.shape[1], np.int32), [], []
        for channel in range(rows.shape[1]):
            days = _Days.of(rows[:, channel], layout)
            if days is not None and (choice := days.best()) is not None:
                rhythms[channel] = choice[0]
                profiles.append(days.profile(*choice))
                smoothing.append(choice[1])
        if not profiles:
            return None
        held = np.bincount(layout.cells // bins, minlength=len(layout.days))
        seen = np.isin(np.arange(_WEEK), layout.days[2 * held >= np.median(held[held > 0])] % _WEEK)
        stacked = np.stack(profiles, axis=-1).astype(np.float32)
        return cls(rhythms, stacked, np.array(smoothing, np.int32), np.array(phase), seen)

    def expected(self, clock: Floats) -> NDArray[np.float32]:
        """What to subtract from the rows at `clock` [N]: [N, C], and zero without a rhythm."""
        day, time = _placed(np.nan_to_num(clock), self.profiles.shape[1], float(self.phase))
        found = np.zeros((len(clock), len(self.rhythms)), np.float32)
        found[:, self.rhythms > 0] = self.profiles[day % _WEEK, time]
        found[np.isnan(clock)] = 0
        return found

    def knows(self, clock: Floats) -> NDArray[np.bool_]:
        """Whether training held a day of the kind, workday or weekend, of each time, [N]."""
        day = _placed(np.nan_to_num(clock), self.profiles.shape[1], float(self.phase))[0] % _WEEK
        kinds = np.where(day < _SATURDAY, self.seen[:_SATURDAY].any(), self.seen[_SATURDAY:].any())
        return kinds & ~np.isnan(clock)

    def held_out(self, rows: NDArray[np.float32], clock: Floats) -> NDArray[np.float32]:
        """`expected` for the `rows` [T, C] that were learnt, each from other days than its own."""
        found = self.expected(clock)
        layout = _Layout(clock, self.profiles.shape[1], float(self.phase))
        for channel, smoothing in zip(np.flatnonzero(self.rhythms), self.smoothing, strict=True):
            if (days := _Days.of(rows[:, channel], layout)) is not None:
                honest = days.held_out(Rhythm(self.rhythms[channel]), int(smoothing))
                found[layout.rows, channel] = honest.ravel()[layout.cells]
        return found


class _Layout:
    """Where rows lie in a table of D days by B bins.

    Attributes:
        days: The last days that have rows, counted from a Monday, [D].
        rows: The rows on those days.
        cells: Their places in the flattened table.
    """

    def __init__(self, clock: Floats, bins: int, phase: float) -> None:
        rows = np.flatnonzero(np.isfinite(clock))
        day, time = _placed(clock[rows], bins, phase)
        self.bins, self.days = bins, np.unique(day)[-_MOST_DAYS:]
        recent = day >= self.days[0]
        self.rows, self.cells = rows[recent], (self.days.searchsorted(day) * bins + time)[recent]


@dataclasses.dataclass
class _Days:
    """One channel's `values` [D, B] about its slow level, on the `days` [D] of a `_Layout`."""

    values: Floats
    days: NDArray[np.int64]
    _medians: dict[Any, Floats] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, column: NDArray[np.float32], layout: _Layout) -> Self | None:
        """None if the channel has too few days, or does nothing but follow its trend."""
        readings, size = column[layout.rows], len(layout.days) * layout.bins
        good = np.isfinite(readings)
        counts = np.bincount(layout.cells[good], minlength=size)
        sums = np.bincount(layout.cells[good], readings[good], size)
        values = np.where(counts > 0, sums / counts.clip(1), np.nan).reshape(-1, layout.bins)
        if _repeats(values) < _LEAST_DAYS:
            return None
        level = _detrended(values, layout.days)
        moves = np.nanmax(np.abs(level)) > _ROUNDING * np.nanmax(np.abs(values))
        return cls(level, layout.days) if moves else None

    def best(self) -> tuple[Rhythm, int] | None:
        """The simplest rhythm that nothing clearly beats, with its smoothing."""
        widest = max(self.values.shape[1] // _BINS_TO_A_SMOOTHING, 1)
        widths = [width for width in _SMOOTHING if width <= widest]
        choice, bar = None, _CLEARLY * self._flat_loss(self.values)
        for rhythm in filter(self._allows, _GROUPS):
            losses = [self._loss(self.values - self.held_out(rhythm, width)) for width in widths]
            if min(losses) < bar:
                choice, bar = (rhythm, widths[int(np.argmin(losses))]), _BETTER * min(losses)
        return choice

    def profile(self, rhythm: Rhythm, smoothing: int, without: Any = ()) -> Floats:
        """The profile [7, B] of all the days but those at the places `without`."""
        week, medians = (
            np.empty((_WEEK, self.values.shape[1])),
            self._median(rhythm, tuple(without)),
        )
        for group in _GROUPS[rhythm]:
            week[group.start : group.stop] = _smoothed(medians[group.start], smoothing)
        return week

    def held_out(self, rhythm: Rhythm, smoothing: int) -> Floats:
        """The profile of each day [D, B], learnt without it; if need be, without its week."""
        by_week = rhythm > Rhythm.DAILY and self._weekends > 1
        folds = np.unique(self.days // _WEEK if by_week else self.days, return_inverse=True)[1]
        found = np.empty_like(self.values)
        for fold in range(min(_FOLDS, int(folds.max()) + 1)):
            own = np.flatnonzero(folds % _FOLDS == fold)
            found[own] = self.profile(rhythm, smoothing, own)[self.days[own] % _WEEK]
        return found

    @functools.cached_property
    def _weekends(self) -> int:
        """How many weekends there are, counting whole ones."""
        return _repeats(self.values[self.days % _WEEK >= _SATURDAY]) // 2

    @functools.cached_property
    def _reach(self) -> float:
        """How far the channel goes every day, or every week. A fault counts as no more."""
        peaks = np.nan_to_num(np.fmax.reduce(np.abs(self.values), axis=1))
        weekdays = self.days % _WEEK
        each = [peaks[weekdays == day].min() for day in set(weekdays) if self._weekends > 1]
        return float(max([np.median(peaks), *each]))

    def _loss(self, errors: Floats) -> float:
        return float(np.nanmean(np.minimum(np.abs(errors), self._reach) ** 2))

    def _flat_loss(self, values: Floats) -> float:
        """The loss of the best constant. A profile must not win merely by being a median."""
        levels = 0, np.nanmean(values), np.nanmedian(values)
        return min(self._loss(values - level) for level in levels)

    def _allows(self, rhythm: Rhythm) -> bool:
        weekdays = self.days % _WEEK
        if rhythm == Rhythm.WEEKLY:
            return all(_repeats(self.values[weekdays == day]) > 1 for day in range(_WEEK))
        if rhythm == Rhythm.DAILY or self._weekends > 1:
            return True
        if not self._weekends or _repeats(self.values[work := weekdays < _SATURDAY]) < 2:
            return False
        # A Saturday foretells its Sunday in any slow channel, so the workdays must show a rhythm.
        errors = (self.values - self.held_out(rhythm, 1))[work]
        return self._loss(errors) < _CLEARLY * self._flat_loss(self.values[work])

    def _median(self, rhythm: Rhythm, without: tuple[int, ...]) -> Floats:
        """The profile [7, B] before smoothing. Where it has no days, it is a simpler rhythm's."""
        if rhythm == Rhythm.NONE:
            return np.zeros((_WEEK, self.values.shape[1]))
        if (rhythm, without) not in self._medians:
            week = self._median(Rhythm(rhythm - 1), without).copy()
            used = ~np.isin(np.arange(len(self.days)), without)
            for group in _GROUPS[rhythm]:
                if (own := used & np.isin(self.days % _WEEK, group)).any():
                    found = _vote(self.values[own], week[group.start])
                    if rhythm == Rhythm.DAILY and len(known := np.flatnonzero(~np.isnan(found))):
                        bins = len(found)
                        found = np.interp(np.arange(bins), known, found[known], period=bins)
                    week[group.start : group.stop] = np.where(
                        np.isnan(found), week[group.start], found
                    )
            self._medians[rhythm, without] = week
        return self._medians[rhythm, without]


def _placed(clock: Floats, bins: int, phase: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The day of each time, counted from a Monday, and its bin in that day."""
    day, time = np.divmod(np.floor((clock - phase) * bins / _DAY).astype(np.int64), bins)
    return day + _THURSDAY, time


def _repeats(values: Floats) -> int:
    """On how many days nearly all the times of day that occur in `values` [D, B] have a reading."""
    counts = np.sum(~np.isnan(values), axis=0)
    return int(np.quantile(counts[counts > 0], _FEW_BINS)) if counts.any() else 0


def _detrended(values: Floats, days: NDArray[np.int64]) -> Floats:
    """`values` [D, B] less a line, and less what is left of their level over the nearest week."""
    times = (days - days[0])[:, None] + np.arange(values.shape[1]) / values.shape[1]
    # The same time of day, and of the week if there are enough, has the same rhythm.
    lag = _WEEK if len(days) >= 2 * _WEEK else 1
    slopes = (values[lag:] - values[:-lag]) / (days[lag:] - days[:-lag])[:, None]
    if not np.isnan(slopes).all():
        values = values - np.nanmedian(slopes) * times
    counts = np.sum(~np.isnan(values), axis=1)
    whole = np.flatnonzero(2 * counts > counts.max())
    if len(whole) >= 2 * _WEEK:
        levels = np.nanmean(_clipped(values[whole]), axis=1)
        weeks = np.lib.stride_tricks.sliding_window_view(levels, _WEEK)
        middles = times[whole].mean(axis=1)[_WEEK // 2 : -(_WEEK // 2)]
        values = values - np.interp(times, middles, np.median(weeks, axis=1))
    return values - np.nanmean(_clipped(values))


def _clipped(values: Floats) -> Floats:
    """`values` whose mean withstands stray cells."""
    return values.clip(*np.nanquantile(values, _TAILS))


def _vote(values: Floats, simpler: Floats) -> Floats:
    """The median of `values` [D, B]. Of two that disagree, the nearer to the `simpler` profile."""
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    low, high = np.take_along_axis(ordered, np.stack([(counts - 1).clip(0), counts]) // 2, axis=0)
    if not (pairs := counts == 2).any():
        return (low + high) / 2
    torn = pairs & (high - low > _DISAGREEMENT * np.median((high - low)[pairs]))
    nearer = np.where(np.abs(low - simpler) < np.abs(high - simpler), low, high)
    return np.where(torn, nearer, (low + high) / 2)


def _smoothed(day: Floats, width: int) -> Floats:
    """A running median, which evens out noise and keeps steps sharp."""
    if width == 1:
        return day
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(day, width // 2, "reflect"), width)
    return np.sort(windows, axis=1)[:, width // 2]
