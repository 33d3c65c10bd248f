"""Telling from training rows which channels are counters, and how each one rises."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsad_jax.reading.times import Floats
from tsad_jax.runtime.timing import READINGS_MISSED

Run = tuple[NDArray[Any], Floats]
"""The rows of one run, [T, C], and their `elapsed` as in `Placed`, [T]."""

# A state or a set point takes fewer values; a wave falls more often.
_LEAST_VALUES, _RISES_TO_A_FALL = 17, 6
_ROWS_FOR_A_GLANCE, _ROWS_SAMPLED = 500, 5000
_HIGH, _LEAP = 0.9, 3  # a leap is this many times a high rise
_NEAR_ZERO, _STRAY_SHARE = 0.1, 0.01
_TAILS, _STEADY_TAILS = (0.01, 0.99), (0.05, 0.95)
_STEADY_ROWS, _STEADY_SLACK = (3, 7, 31), 2
_ROUNDING, _LEAST_MARGIN, _MOST_MARGIN = 1e-6, 0.01, 0.25  # shares of the rate
_GUIDING, _LASTING = 0.7, 0.5  # correlations


class Counter(NamedTuple):
    """One counter. Its expected rate is `usual + slope * (guide - guide_centre)`.

    Attributes:
        place: Where it stands among the channels.
        usual: Its ordinary rate.
        leap: A fall by more than this in a row, or to below this, is a reset.
        span: Readings at most this many rows apart give a rate.
        guide: The place of the channel that the rate follows, as a total follows its flow.
        guide_centre: That channel's value at the usual rate.
        slope: How closely the rate follows it; 0 if there is no such channel.
        lasting: Whether a rate that is above the expected one tends to stay there.
        steady_low: Rates from this one up to `steady_high` differ from the usual by rounding alone.
        steady_high: Below `steady_low`, unless the counter is as steady as an hour meter.
    """

    place: int
    usual: float
    leap: float
    span: int
    guide: int
    guide_centre: float = 0.0
    slope: float = 0.0
    lasting: bool = False
    steady_low: float = 1.0
    steady_high: float = 0.0


class _Rises(NamedTuple):
    """The known rates of a counter, with their rows among those of all runs."""

    rates: Floats
    rows: NDArray[np.intp]
    leap: float
    span: int


def learnt_counters(runs: Sequence[Run], places: Sequence[int]) -> Iterator[Counter]:
    """The counters among the channels at `places`."""
    longest, elapsed = max(runs, key=lambda run: len(run[0]))
    glance = longest[:_ROWS_FOR_A_GLANCE][~np.isnan(elapsed[:_ROWS_FOR_A_GLANCE])]
    ups, downs = (np.sum(x, axis=0) for x in (glance[1:] > glance[:-1], glance[1:] < glance[:-1]))
    likely = [i for i in places if 2 * downs[i] <= ups[i] + 2]  # spares most channels a full look
    found = {i: rises for i in likely if (rises := _rises(runs, i)) is not None}
    others = [i for i in range(longest.shape[1]) if i not in found]
    values = np.concatenate([rows for rows, _ in runs]) if found else longest
    for place, (rates, rows, leap, span) in found.items():
        counter = Counter(place, float(np.quantile(rates, 0.5, method="lower")), leap, span, place)
        if band := _steady_band(rates):
            usual = float(rates[(rates >= band[0]) & (rates <= band[1])].mean())
            yield counter._replace(
                usual=usual, lasting=True, steady_low=band[0], steady_high=band[1]
            )
            continue
        step = -(-len(rows) // _ROWS_SAMPLED)
        counter = _guided(counter, rates[::step], values[rows[::step]].astype(float), others)
        guides = np.nan_to_num(
            values[rows, counter.guide] - counter.guide_centre, posinf=0, neginf=0
        )
        excess = rates - counter.slope * guides
        excess = excess.clip(*np.quantile(excess, _TAILS))
        yield counter._replace(lasting=_correlation(excess[1:], excess[:-1]) > _LASTING)


def _rises(runs: Sequence[Run], place: int) -> _Rises | None:
    """How a channel rises, unless it is no counter."""
    column = np.concatenate([values[:, place] for values, _ in runs], dtype=float)
    elapsed = np.concatenate([own for _, own in runs])
    rows = np.flatnonzero(np.isfinite(column + elapsed))
    ids = np.repeat(np.arange(len(runs)), [len(values) for values, _ in runs])
    steps = np.diff(column[rows])
    if np.sum(steps > 0) < _LEAST_VALUES - 1 or len(np.unique(column[rows])) < _LEAST_VALUES:
        return None
    leap = _LEAP * float(np.quantile(steps[steps > 0], _HIGH))
    # A stray cell leaps away, and the next reading goes on from where the counter was.
    stray = (np.minimum(np.abs(steps[1:]), np.abs(steps[:-1])) > leap) & (
        steps[1:] * steps[:-1] < 0
    )
    if stray.mean() <= _STRAY_SHARE:
        rows = rows[~np.pad(stray, 1)]
    joined = ids[rows[1:]] == ids[rows[:-1]]
    before, after, apart = (x[joined] for x in (column[rows[:-1]], column[rows[1:]], np.diff(rows)))
    falls = after < before
    if np.sum(after > before) < max(_LEAST_VALUES - 1, _RISES_TO_A_FALL * int(falls.sum())):
        return None
    near = np.maximum(leap * apart, _NEAR_ZERO * before)
    wraps = falls & (after < 0) & (np.abs(after + before) <= near)  # as a signed integer does
    if (falls & ~wraps & (np.abs(after) > near)).any() or (after.min() < 0 and not wraps.any()):
        return None
    spacing = int(np.median(apart))
    span = 1 if spacing == 1 else READINGS_MISSED * spacing
    known = ~falls & (apart <= span)
    rates = ((after - before) / (apart - 1 + elapsed[rows[1:]][joined]))[known]
    return _Rises(rates, rows[1:][joined][known], leap, span) if len(rates) > 1 else None


def _steady_band(rates: Floats) -> tuple[float, float] | None:
    """The rates that rounding explains. Its errors, unlike real changes, do not add up."""
    low, high = np.quantile(rates, _STEADY_TAILS)
    inside = rates[(rates > low * (1 - _MOST_MARGIN)) & (rates < high * (1 + _MOST_MARGIN))]
    if low <= 0 or len(inside) < 2 * max(_STEADY_ROWS):
        return None
    spread = np.ptp(tails := np.quantile(inside, _TAILS))
    totals = np.cumsum(inside.clip(*tails) - low)
    sums = (np.ptp(np.quantile(totals[n:] - totals[:-n], _STEADY_TAILS)) for n in _STEADY_ROWS)
    if max(sums) > _STEADY_SLACK * spread + _ROUNDING * low:
        return None
    margin = np.clip(2 * spread, _LEAST_MARGIN * low, _MOST_MARGIN * low)
    return float(low - margin), float(high + margin)


def _guided(counter: Counter, rates: Floats, values: Floats, others: list[int]) -> Counter:
    """`counter` with the line through the channel that its `rates` follow best, if any."""
    best, ordinary = _GUIDING, _in_the_bulk(rates)
    for place in others:
        if (good := np.isfinite(values[:, place])).mean() < 0.5:
            continue
        x, y = values[good, place], rates[good]
        keep = ordinary[good] & _in_the_bulk(x)
        x, y = x[keep], y[keep]
        if abs(correlation := _correlation(x, y)) > best:
            best, slope = abs(correlation), float(correlation * y.std() / x.std())
            line = {"usual": float(y.mean()), "guide_centre": float(x.mean()), "slope": slope}
            counter = counter._replace(guide=place, **line)  # type: ignore[arg-type]
    return counter


def _in_the_bulk(values: Floats) -> NDArray[np.bool_]:
    low, high = np.quantile(values, _TAILS)
    return (values >= low) & (values <= high)


def _correlation(x: Floats, y: Floats) -> float:
    varies = len(x) > 2 and np.ptp(x) > 0 and np.ptp(y) > 0
    return float(np.corrcoef(x, y)[0, 1]) if varies else 0.0
