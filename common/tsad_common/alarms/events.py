"""Runs of alarms, and the rules that turn them into events."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def find_events(flags: ArrayLike) -> NDArray[np.intp]:
    """First row and one past the last row of each run of true flags, [events, 2]."""
    padded = np.pad(np.asarray(flags, dtype=bool), 1)
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def alarm_events(flags: ArrayLike, min_duration: int = 1, merge_gap: int = 0) -> NDArray[np.intp]:
    """Like `find_events`, under alarm rules.

    Runs with at most `merge_gap` quiet rows between them become one event. Events that then span
    fewer than `min_duration` rows are dropped.
    """
    runs = find_events(flags)
    apart = np.repeat(runs[1:, 0] - runs[:-1, 1] > merge_gap, 2)
    events = runs.ravel()[np.r_[True, apart, True][: runs.size]].reshape(-1, 2)
    return events[events[:, 1] - events[:, 0] >= min_duration]


def event_rows(events: NDArray[np.intp], rows: int) -> NDArray[np.bool_]:
    """Which of `rows` rows lie inside one of the `events`."""
    lengths = np.diff(events.ravel(), prepend=0, append=rows)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
