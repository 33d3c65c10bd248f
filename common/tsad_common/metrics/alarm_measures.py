"""How far alarms can be trusted: neither one endless alarm nor one row an event earns much."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsad_common.alarms.events import alarm_events, find_events

NAMES = ("alarm F1", "false", "caught", "covered", "false events")


def alarm_metrics(alarms: ArrayLike, labels: ArrayLike, merge_gap: int = 0) -> dict[str, float]:
    """Measure the alarms of one series against its labels.

    With P for the share of rows in alarm that are labelled:

        alarm F1 = 2 P R / (P + R),  where R = (caught + covered) / 2

    Args:
        alarms: Which rows are in alarm, [T].
        labels: 1 for an anomalous row and 0 for a normal one, [T].
        merge_gap: Alarms with at most this many quiet rows between them are one event.

    Returns:
        `alarm F1`; `false`, the share of normal rows in alarm; `caught`, the share of labelled
            events that hold an alarm; `covered`, the mean share of an event's rows in alarm; and
            `false events`, the number of alarm events that touch no labelled row. A share of
            nothing is NaN.

    Examples:
        >>> alarm_metrics([1, 0, 0, 1, 0, 0], [0, 0, 0, 1, 1, 0])
        {'alarm F1': 0.6, 'false': 0.25, 'caught': 1.0, 'covered': 0.5, 'false events': 1.0}
    """
    flags, truth = np.asarray(alarms, bool), np.asarray(labels, bool)
    events = find_events(truth)
    hits = _counts(flags, events)
    caught, covered = _mean(hits > 0), _mean(hits / (events[:, 1] - events[:, 0]))
    precision, recall = hits.sum() / max(flags.sum(), 1), (caught + covered) / 2
    f1 = 2 * precision * recall / (precision + recall) if recall else 0
    stray = np.sum(_counts(truth, alarm_events(flags, 1, merge_gap)) == 0)
    found = f1, _mean(flags[~truth]), caught, covered, stray
    return dict(zip(NAMES, map(float, found), strict=True))


def _counts(marks: NDArray[np.bool_], events: NDArray[np.intp]) -> NDArray[np.intp]:
    """How many marked rows each event holds."""
    return np.diff(np.flatnonzero(marks).searchsorted(events))[:, 0]


def _mean(values: NDArray[np.generic]) -> float:
    return float(np.mean(values.astype(float))) if len(values) else np.nan
