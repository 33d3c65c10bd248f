"""How well alarms match labelled events."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsad_common.alarms.events import alarm_events, find_events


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
