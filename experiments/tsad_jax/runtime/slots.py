"""Which row of the grid, or *slot*, each row of one run goes to, and what each slot then holds.

Positions are times in intervals. They never fall, and the first is that of the *anchor*: the last
row that already has its slot. Results leave the anchor out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsad_jax.reading.times import Floats
from tsad_jax.runtime.timing import Timing, same_readings

Flags = NDArray[np.bool_]

# How far from its slot jitter may put a row. Under 1, so that a lost row shows; and no simple
# fraction, so that finer rows do not lie on the edge.
_PLAY = 0.74
_ROOM, _FINER = 1.5, 0.55
_WHOLE_BIN, _HALF = 0.9, 0.5


class Slots(NamedTuple):
    """The first rows of a run, as far as no later row can move them.

    Attributes:
        slots: Each row's slot.
        own: Whether the row goes into its slot, and does not merely share its results.
        readings: What it puts there, [N, C].
    """

    slots: NDArray[np.int64]
    own: Flags
    readings: Floats


def spread(positions: Floats, values: Floats, final: bool) -> tuple[Floats, Flags]:
    """New positions for rows that repeat a time with other readings; and those that have no room.

    Where the next time leaves room, the times were only written coarsely, and the rows are spread
    over it.
    """
    again = np.r_[False, positions[1:] == positions[:-1]]
    if not again.any():
        return positions, again[1:]
    new = again & ~_copies(values, again)
    firsts, group = np.flatnonzero(~again), np.cumsum(~again) - 1
    rank = np.cumsum(new) - np.cumsum(new)[firsts][group]
    room = np.diff(positions[firsts], append=np.inf if final else positions[-1])
    step = np.where(room > _ROOM, np.minimum(room / (np.add.reduceat(new, firsts) + 1), 1), 0)
    return positions + rank * step[group], (new & (step[group] == 0))[1:]


def slots_by_rows(
    timing: Timing, positions: Floats, values: Floats, slot: int, final: bool
) -> Slots:
    """Each row takes the slot after that of the row before, unless its time is too far from it.

    The first row that is near enough to a slot's time closes the slot. Finer rows go to the slot
    that they lead up to, and a row that repeats a time shares that time's.
    """
    own = positions[1:] > positions[:-1]
    times, steps = positions[1:][own], np.diff(positions)[own]
    counted = slot + 1 + np.arange(len(times))
    slots = counted + _with_play(times - counted)
    due = times >= slots - _PLAY * np.minimum(steps, 1)
    passed = slots == np.maximum.accumulate(np.r_[slot, np.where(due, slots, slot)])[:-1]
    slots, each = slots + passed, np.cumsum(own)
    closes = np.r_[True, due & ~passed][each]
    slots = np.r_[slot, slots][each]
    if not final:
        # Until a later time comes, it is not known whether the last one's repeats have room.
        closes &= own | (positions[1:] < positions[-1]) | _only_copies(positions, values)
        count = closes.nonzero()[0].max(initial=-1) + 1
        return Slots(slots[:count], own[:count], values[1 : count + 1])
    thin = not closes[-1] and positions[-1] < slots[-1] - _HALF
    return _with_tail(timing, Slots(slots, own, values[1:]), slot, thin)


def slots_by_bins(
    timing: Timing, positions: Floats, values: Floats, slot: int, begins: bool, final: bool
) -> tuple[Slots, Flags]:
    """Each row goes to the interval that it lies in; and which repeat a time with other readings.

    An interval that the run only clips would be a noisier mean, so it joins its neighbour.
    """
    again = np.r_[False, positions[1:] == positions[:-1]]
    conflicts = again[1:] & (np.abs(np.diff(values, axis=0)) > 0).any(axis=1)
    slots, own = np.floor(positions[1:]).astype(np.int64), ~_copies(values, again)[1:]
    readings, head = values[1:], slots == slots[0]
    if not begins:
        own &= slots > slot
    elif (
        not head.all()
        and head.sum() < _WHOLE_BIN * timing.crowd
        and not _wild(timing, readings[head])
    ):
        slots[head] = slots[~head][0]
        covered = np.isfinite(readings[(slots == slots[0]) & ~head]).any(axis=0)
        readings = np.where(head[:, None] & covered, np.nan, readings)
    count = len(slots) if final else int(slots.searchsorted(slots[-1]))
    found = Slots(slots[:count], own[:count], readings[:count])
    thin = final and np.sum(slots == slots[-1]) < _HALF * timing.crowd
    return _with_tail(timing, found, slots[0] if begins else slot, thin), conflicts


def pooled(timing: Timing, readings: Floats, firsts: NDArray[np.intp]) -> Floats:
    """One row for each stretch of `readings` that begins at one of `firsts`.

    A channel has its last reading there unless another is wild; or else their mean.
    """
    if len(firsts) == len(readings):
        return readings
    good = np.isfinite(readings)
    readings = np.where(good, readings, np.nan)
    latest = np.maximum.reduceat(good * np.arange(len(good))[:, None], firsts)
    found = np.take_along_axis(readings, np.maximum(latest, firsts[:, None]), axis=0)
    low, high = np.fmin.reduceat(readings, firsts), np.fmax.reduceat(readings, firsts)
    single = np.where(high > timing.high, high, np.where(low < timing.low, low, found))
    if not timing.means:
        return single
    # As differences from one of them, equal readings have exactly their own mean.
    each = np.repeat(found, np.diff(firsts, append=len(good)), axis=0)
    total = np.add.reduceat(np.where(good, readings - each, 0), firsts)
    return np.where(timing.stepped, single, found + total / np.add.reduceat(good, firsts).clip(1))


def read_at(
    timing: Timing, positions: Floats, found: Slots, firsts: NDArray[np.intp], rows: Floats
) -> tuple[Floats, Flags]:
    """The position of each of the `pooled` `rows`, and whether it was made of finer ones.

    It is NaN where channels were read at different moments.
    """
    used = np.flatnonzero(found.own)
    counts = np.diff(firsts, append=len(used))
    lasts = used[firsts + counts - 1]
    read = positions[lasts + 1]
    finer = (counts > 1) | (read - positions[lasts] < _FINER)
    if timing.means:
        good = np.isfinite(found.readings).any(axis=1)[used]
        total = np.add.reduceat((positions[used + 1] - np.repeat(read, counts)) * good, firsts)
        read = read + total / np.add.reduceat(good, firsts).clip(1)
    together = (np.isfinite(found.readings[lasts]) == np.isfinite(rows)).all(axis=1)
    return np.where(together, read, np.nan), finer


def filled_in(timing: Timing, rows: Floats, places: NDArray[np.intp], last: Floats) -> Floats:
    """The rows of the grid up to the last of `places`, which `rows` fill. `last` is the row before.

    In the holes a channel goes straight from one reading to the next; a stepped one stays.
    """
    if places[-1] + 1 == len(rows):
        return rows
    rows, places = np.vstack([last, rows]), np.r_[-1, places]
    wanted = np.arange(places[-1] + 1)
    before = places.searchsorted(wanted, "right") - 1
    grid, holes = rows[before], np.flatnonzero(places[before] < wanted)
    before = before[holes]
    share = (holes - places[before]) / (places[before + 1] - places[before])
    with np.errstate(invalid="ignore", over="ignore"):
        change = (rows[before + 1] - rows[before]) * share[:, None]
    grid[holes] += np.where(np.isfinite(change) & ~np.array(timing.stepped), change, 0)
    return grid


def _with_play(lateness: Floats) -> NDArray[np.int64]:
    """A whole number that starts at 0, and follows `lateness` only as far as `_PLAY` forces it."""
    low, high = np.ceil(lateness - _PLAY), np.floor(lateness + _PLAY)
    # Where two numbers are allowed, it is the one on the side that the bounds last came from.
    moves = np.diff(low + high, prepend=0)
    latest = moves[np.maximum.accumulate((moves != 0) * np.arange(len(moves)))]
    return np.where(latest > 0, low, high).astype(np.int64)


def _with_tail(timing: Timing, found: Slots, slot: int, thin: bool) -> Slots:
    """If the last slot is too `thin` to stand, its rows share the results of the one before."""
    if not thin:
        return found
    tail = found.slots == found.slots[-1]
    before = found.slots[~tail].max(initial=slot)
    if before == found.slots[-1] or _wild(timing, found.readings[tail]):
        return found
    return Slots(np.where(tail, before, found.slots), found.own & ~tail, found.readings)


def _wild(timing: Timing, readings: Floats) -> bool:
    return bool(np.any((readings < timing.low) | (readings > timing.high)))


def _copies(values: Floats, again: Flags) -> Flags:
    """Which of the rows that come `again` hold the readings of the row before them."""
    rows, copies = np.flatnonzero(again), np.zeros_like(again)
    copies[rows] = same_readings(values[rows], values[rows - 1])
    return copies


def _only_copies(positions: Floats, values: Floats) -> bool:
    """Whether the rows of the last time are all alike."""
    last = values[positions.searchsorted(positions[-1]) :]
    return bool(same_readings(last, last[:1]).all())
