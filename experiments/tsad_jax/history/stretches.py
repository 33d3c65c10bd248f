"""`Stretch`: rows or cells that are not learnt as they are, and what tells a habit from a fault."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import event_rows, find_events

Mask = NDArray[np.bool_]
Spans = NDArray[np.intp]

BRIEF = 8
"""Fewer rows than this are a few cells, and not a stretch."""

_OFF_BEAT, _ON_BEAT = 0.05, 0.75


class Stretch(NamedTuple):
    """The rows from `start` up to `stop`, the `channels` at fault if any, and `why`."""

    start: int
    stop: int
    channels: tuple[int, ...]
    why: str


def stretches_of(flags: Mask, why: str, channels: tuple[int, ...] = ()) -> list[Stretch]:
    """One stretch for each run of true `flags`."""
    return [Stretch(start, stop, channels, why) for start, stop in find_events(flags).tolist()]


def rows_of(stretches: list[Stretch], rows: int) -> Mask:
    """Which of `rows` rows lie in one of the `stretches`."""
    inside = np.zeros(rows, bool)
    for stretch in stretches:
        inside[stretch.start : stretch.stop] = True
    return inside


def lengths_of(spans: Spans) -> NDArray[np.intp]:
    """The rows in each of the `spans` that `find_events` gave."""
    return spans[:, 1] - spans[:, 0]


def in_runs_of(flags: Mask, rows: Any) -> Mask:
    """The `flags` that lie in a run of at least so many `rows`."""
    spans = find_events(flags)
    return event_rows(spans[lengths_of(spans) >= rows], len(flags))


def keeps_time(starts: NDArray[np.intp]) -> bool:
    """Whether things that begin at `starts` come by the clock, as a nightly job does."""
    if len(steps := np.diff(starts)) < 2:
        return False
    beat = np.sort(steps)[len(steps) // 2]
    return bool(np.mean(np.abs(steps - beat) <= _OFF_BEAT * beat) >= _ON_BEAT)


def merged(stretches: list[Stretch]) -> list[Stretch]:
    """Overlapping stretches as one, which has the reason and channels of the first kind given."""
    ends = rows_of(stretches, max((x.stop for x in stretches), default=0))
    found = []
    for start, stop in find_events(ends).tolist():
        inside = [x for x in stretches if start <= x.start < stop]
        channels = sorted({i for x in inside if x.why == inside[0].why for i in x.channels})
        found.append(Stretch(start, stop, tuple(channels), inside[0].why))
    return found
