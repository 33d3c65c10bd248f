"""Runs of alarms, the rules that turn them into events, and how well they match labels."""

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


def event_metrics(alarms: ArrayLike, labels: ArrayLike, merge_gap: int = 0) -> dict[str, float]:
    """What an operator sees of `alarms` [T], given `labels` [T]; NaN where undefined.

    Returns:
        `event precision`, the share of alarm events that touch a labelled one; `event recall`, the
        share of labelled events that hold an alarm; `event F1`, their harmonic mean, which an alarm
        that is always on would max out; `delay`, the mean rows from the start of a found event to
        its first alarm; and `false alarms/1000`, the normal rows in alarm per thousand.
    """
    flags, truth = np.asarray(alarms, bool), np.asarray(labels, bool)

    def wait(events: NDArray[np.intp], marks: NDArray[np.bool_]) -> NDArray[np.float64]:
        rows = np.r_[np.flatnonzero(marks), len(marks)]
        first = rows[np.searchsorted(rows, events[:, 0])]
        return np.where(first < events[:, 1], first - events[:, 0], np.nan)

    def mean(values: NDArray[np.generic]) -> float:
        return float(np.mean(values.astype(float))) if len(values) else np.nan

    delays = wait(find_events(truth), flags)
    precision = mean(np.isfinite(wait(alarm_events(flags, 1, merge_gap), truth)))
    recall = mean(np.isfinite(delays))
    return {
        "event precision": precision,
        "event recall": recall,
        "event F1": 2 * precision * recall / (precision + recall) if recall else 0.0,
        "delay": mean(delays[np.isfinite(delays)]),
        "false alarms/1000": 1000 * mean(flags[~truth]),
    }
