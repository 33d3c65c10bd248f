"""TSB-AD's five F1 measures, at many thresholds at once. `tsb_ad` is their public face.

`levels` [T] counts the thresholds that each row's score exceeds, so at threshold k a row is in
alarm if its level is above k. Where TSB-AD treats an end of the series oddly, so do these.
"""

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import find_events

F1_NAMES = ("Standard-F1", "PA-F1", "Event-based-F1", "R-based-F1", "Affiliation-F")
_EXISTENCE = 0.2  # the share of range recall that is earned by touching an event at all

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


def f_scores(levels: NDArray[np.uint8], truth: Flags, count: int) -> dict[str, Floats]:
    """Each measure at each of `count` thresholds. `truth` must hold both classes."""
    events, rows, k = find_events(truth), len(truth), np.arange(count)
    lengths, positives = events[:, 1] - events[:, 0], truth.sum()
    alarms = _above(np.bincount(levels, minlength=count + 1))
    hits = _above(np.bincount(levels[truth], minlength=count + 1))
    precision = hits / np.maximum(alarms, 1)

    inside = levels * truth
    found = np.maximum.reduceat(inside, events[:, 0])[:, None] > k
    # Point adjustment never reaches back to row 0, and event recall ignores the last row.
    adjusted = lengths @ found - truth[0] * (found[0] & (levels[0] <= k))
    inside[-1] = 0
    event_recall = (np.maximum.reduceat(inside, events[:, 0])[:, None] > k).mean(axis=0)

    borders = np.r_[0, (events[:-1, 1] + events[1:, 0]) / 2, rows]
    ranged, near = np.zeros(count), np.zeros(count)
    for i in np.flatnonzero(alarms):
        runs = np.ascontiguousarray(find_events(levels > i).T)
        ranged[i] = _range_f1(runs, events) if alarms[i] < rows else 0
        near[i] = _affiliation_recall(runs, events, borders)
    measures = (
        _harmonic(precision, hits / positives),
        2 * adjusted / (adjusted + alarms - hits + positives),
        _harmonic(precision, event_recall),
        ranged,
        _harmonic(_affiliation_precision(levels, events, borders, count), near),
    )
    return dict(zip(F1_NAMES, measures, strict=True))


def _above(by_level: NDArray[np.generic]) -> Floats:
    """From totals per level, along the last axis, to totals over the levels above each one."""
    return np.cumsum(by_level[..., :0:-1], axis=-1, dtype=np.float64)[..., ::-1]


def _harmonic(a: Floats, b: Floats) -> Floats:
    return 2 * a * b / np.maximum(a + b, np.finfo(float).tiny)


def _pairs(first: Indices, stop: Indices) -> tuple[Indices, Indices]:
    """Every (i, j) with first[i] <= j < stop[i]."""
    owner = np.repeat(np.arange(len(first)), stop - first)
    return owner, np.arange(len(owner)) + (stop - np.cumsum(stop - first))[owner]


def _range_f1(runs: Indices, events: Indices) -> float:
    """Tatbul et al. (2018): overlap as a share of each range, divided among the ranges it meets."""
    starts, stops = runs
    first = np.searchsorted(stops, events[:, 0], "right")
    stop = np.searchsorted(starts, events[:, 1])
    event, run = _pairs(first, stop)
    shared = np.minimum(stops[run], events[event, 1]) - np.maximum(starts[run], events[event, 0])
    covered = np.sum(shared / ((events[:, 1] - events[:, 0]) * (stop - first))[event])
    recall = (_EXISTENCE * np.sum(stop > first) + (1 - _EXISTENCE) * covered) / len(events)
    precision = np.sum(shared / (stops[run] - starts[run]) / np.bincount(run)[run]) / len(starts)
    return float(_harmonic(precision, recall))


def _affiliation_precision(
    levels: NDArray[np.uint8], events: Indices, borders: Floats, count: int
) -> Floats:
    """Huet et al. (2022): the chance that a random time in a zone is further from its event."""
    # The chance is linear within each half of a row, so its value at the middle is exact.
    halves = np.diff(2 * borders).astype(int)
    zone, x = np.repeat(np.arange(len(events)), halves), np.arange(2 * len(levels)) / 2 + 0.25
    start, stop, size = (np.repeat(v, halves) for v in (*events.T, np.diff(borders)))
    before, after = events[:, 0] - borders[:-1], borders[1:] - events[:, 1]
    room = np.minimum(before, after).repeat(halves)
    gap = np.maximum(start - x, x - stop)
    chance = np.where(gap < 0, 1, 1 - (stop - start + np.minimum(gap, room) + gap) / size)
    bins = zone * (count + 1) + np.repeat(levels, 2)
    total, cells = (
        _above(np.bincount(bins, weights, len(events) * (count + 1)).reshape(len(events), -1))
        for weights in (chance, None)
    )
    return (total / np.maximum(cells, 1)).sum(axis=0) / np.maximum((cells > 0).sum(axis=0), 1)


def _affiliation_recall(runs: Indices, events: Indices, borders: Floats) -> float:
    """The same chance, for the distance from each time in an event to its zone's nearest alarm."""
    far = 4.0 * borders[-1]
    quiet_from, quiet_to = np.r_[-far, runs[1]], np.r_[runs[0], far]
    event, gap = _pairs(
        np.searchsorted(quiet_to, events[:, 0], "right"), np.searchsorted(quiet_from, events[:, 1])
    )
    low, high, left, right = borders[event], borders[event + 1], quiet_from[gap], quiet_to[gap]
    start, stop = np.maximum(left, events[event, 0]), np.minimum(right, events[event, 1])
    middle = (left + right) / 2
    middle = np.where(right >= high, stop, middle)
    middle = np.where(left <= low, start, middle)
    middle = middle.clip(start, stop)

    def nearer(a: Floats, b: Floats, room: Floats) -> Floats:
        """The integral of d + min(d, room - d) as the distance d from an alarm goes from a to b."""
        turn = (room / 2).clip(a, b)
        return turn**2 - a**2 + room * (b - turn)

    lost = nearer(start - left, middle - left, high - left)
    lost += nearer(right - stop, right - middle, right - low)
    lost = np.where((left <= low) & (right >= high), stop - start, lost / (high - low))
    return float(1 - np.sum(lost / (events[:, 1] - events[:, 0])[event]) / len(events))
