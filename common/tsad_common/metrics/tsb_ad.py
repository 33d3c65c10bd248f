"""Accuracy measures, as TSB-AD defines them (Liu and Paparrizos, 2024).

They run in float64 NumPy: they sort, have data-dependent shapes and are never differentiated.
"""

import numpy as np
from numpy.typing import ArrayLike

from tsad_common.alarms.events import find_events
from tsad_common.errors import InputError
from tsad_common.metrics.f_scores import F1_NAMES, Flags, Floats, Indices, f_scores

THRESHOLD_FREE = ("AUC-PR", "AUC-ROC", "VUS-PR", "VUS-ROC")
NAMES = (*THRESHOLD_FREE, *F1_NAMES)
DEFAULT_WINDOW = 125
_VUS_THRESHOLDS = 250
_F1_THRESHOLDS = 100
_PERIOD_ROWS = 20_000
_LAGS_SEARCHED, _LAGS_ACCEPTED = slice(3, 401), range(6, 304)


def evaluate(scores: ArrayLike, labels: ArrayLike, window: int) -> dict[str, float]:
    """Compute TSB-AD's nine measures, under its names. Each runs from 0 to 1, and higher is better.

    Four need no threshold. With P for precision and R for recall, as the threshold falls:

        AUC-PR  = sum of P * (the rise in R)
        AUC-ROC = the chance that an anomalous row outscores a normal one, with ties as half
        VUS-PR  = mean over the tolerances w = 0, ..., window of AUC-PR(w)
        VUS-ROC = mean over the tolerances w = 0, ..., window of AUC-ROC(w)

    At tolerance w, an alarm d <= w/2 rows outside an event counts as sqrt(1 - d/w) of a hit, R is
    multiplied by the share of events found, and the curve has 250 thresholds.

    The other five are the F1 measures of `evaluate_at`, each at the threshold that is best for
    these labels; `tagged` renames them to say so. `Standard-F1` tries every score as the threshold,
    and the rest try 100 evenly spaced values.

    Args:
        scores: One finite score per row, [T]; higher is more anomalous.
        labels: 1 for an anomalous row and 0 for a normal one, [T].
        window: The widest tolerance around an event, in rows; see `vus_window`.

    Returns:
        The measures by name. With labels of one class they are undefined, and all NaN.

    Raises:
        InputError: If the shapes differ, a score is not finite, a label is not 0 or 1, or the
            window is negative.

    Examples:
        The two anomalous rows rank first and third, so AUC-PR is (1 + 2/3) / 2.

        >>> found = evaluate([1, 9, 8, 7, 2, 3], [0, 1, 0, 1, 0, 0], window=2)
        >>> [round(found[name], 3) for name in ("AUC-PR", "AUC-ROC", "Standard-F1")]
        [0.833, 0.875, 0.8]
    """
    values, truth = _checked(scores, labels)
    if window < 0:
        raise InputError(f"The VUS window must be 0 or more, not {window}.")
    if truth.all() or not truth.any():
        return dict.fromkeys(NAMES, float("nan"))
    ascending = np.sort(values)
    pr, roc, f1 = _areas(ascending, values[truth])
    areas = pr, roc, *_volumes(values, ascending, truth, window)
    levels = np.searchsorted(np.linspace(ascending[0], ascending[-1], _F1_THRESHOLDS), values)
    curves = f_scores(levels.astype(np.uint8), truth, _F1_THRESHOLDS)
    best = {name: float(curve.max()) for name, curve in curves.items()}
    # The standard F1 alone is searched over every distinct score.
    return dict(zip(THRESHOLD_FREE, areas, strict=True)) | best | {"Standard-F1": f1}


def tagged(measures: dict[str, float]) -> dict[str, float]:
    """Mark the measures whose threshold was chosen with the labels.

    The five F1 measures are renamed, and all values stay as they are:

        name -> name@best

    Args:
        measures: The result of `evaluate`.

    Returns:
        The same measures under those names.

    Examples:
        >>> tagged({"VUS-PR": 0.5, "Standard-F1": 0.8})
        {'VUS-PR': 0.5, 'Standard-F1@best': 0.8}
    """
    return {name + "@best" * (name in F1_NAMES): value for name, value in measures.items()}


def evaluate_at(scores: ArrayLike, labels: ArrayLike, threshold: float) -> dict[str, float]:
    """Compute TSB-AD's five F1 measures at a threshold of your own.

    Each is the harmonic mean of a precision P and a recall R, and they differ in what those count:

        F1 = 2 P R / (P + R)

        Standard-F1     rows
        PA-F1           rows, after one alarm in an event has been spread over all of it
        Event-based-F1  rows for P, and the events that hold an alarm for R
        R-based-F1      the overlap of stretches of alarms with events (Tatbul et al., 2018)
        Affiliation-F   how near in time alarms and events lie (Huet et al., 2022)

    Args:
        scores: One finite score per row, [T]; higher is more anomalous.
        labels: 1 for an anomalous row and 0 for a normal one, [T].
        threshold: A row raises an alarm when its score is above this.

    Returns:
        The measures, each with `@threshold` after its name. With labels of one class all are NaN.

    Raises:
        InputError: If the scores or labels would not do for `evaluate`, or the threshold is NaN.

    Examples:
        One true alarm finds the only event, but just a third of its rows.

        >>> found = evaluate_at([1, 9, 2, 2, 1, 1], [0, 1, 1, 1, 0, 0], threshold=5)
        >>> round(found["Standard-F1@threshold"], 3), round(found["Event-based-F1@threshold"], 3)
        (0.5, 1.0)
    """
    values, truth = _checked(scores, labels)
    if np.isnan(threshold):
        raise InputError("The threshold must be a number, not NaN.")
    if truth.all() or not truth.any():
        return {f"{name}@threshold": float("nan") for name in F1_NAMES}
    curves = f_scores((values > threshold).astype(np.uint8), truth, 1)
    return {f"{name}@threshold": float(curve[0]) for name, curve in curves.items()}


def vus_window(series: ArrayLike) -> int:
    """Find TSB-AD's window for `evaluate`: the period of the first channel.

    With x for that channel's first 20,000 rows less their mean, and 0 where one is missing:

        r[lag] = sum over t of x[t] * x[t + lag]
        window = the lag of the highest local maximum of r, over lags 3 to 400

    Args:
        series: The rows, [T] or [T, C].

    Returns:
        The window in rows; or 125 if there is no such maximum, or its lag lies outside 6 to 303.

    Examples:
        >>> vus_window(np.sin(2 * np.pi * np.arange(1000) / 20))
        20
    """
    values = np.asarray(series)
    first = values.reshape(len(values), -1)[:_PERIOD_ROWS, 0].astype(np.float64)
    known = np.ma.masked_invalid(first)
    spectrum = np.fft.rfft(np.ma.filled(known - known.mean(), 0), 2 * len(first))
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[: len(first)][_LAGS_SEARCHED]
    inner = covariance[1:-1]
    peaks = np.flatnonzero((inner > covariance[:-2]) & (inner > covariance[2:]))
    lag = int(peaks[inner[peaks].argmax()]) + 1 + _LAGS_SEARCHED.start if len(peaks) else 0
    return lag if lag in _LAGS_ACCEPTED else DEFAULT_WINDOW


def _checked(scores: ArrayLike, labels: ArrayLike) -> tuple[Floats, Flags]:
    values, marks = np.asarray(scores, dtype=np.float64), np.asarray(labels)
    if values.ndim != 1 or values.shape != marks.shape:
        raise InputError(
            f"There must be one label per score, but the scores have shape {values.shape} "
            f"and the labels {marks.shape}."
        )
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(f"Scores must be finite, but row {bad[0]} holds {values[bad[0]]}.")
    if (bad := np.flatnonzero((marks != 0) & (marks != 1))).size:
        raise InputError(f"Labels must be 0 or 1, but row {bad[0]} holds {marks[bad[0]]}.")
    return values, marks.astype(bool)


def _areas(ascending: Floats, anomalous: Floats) -> tuple[float, float, float]:
    """Average precision, the ROC area and the best F1, from the ranks of the anomalous rows."""
    anomalous = np.sort(anomalous)
    rows, positives = len(ascending), len(anomalous)
    below = np.searchsorted(ascending, anomalous, side="left")
    up_to = np.searchsorted(ascending, anomalous, side="right")
    hits = positives - np.searchsorted(anomalous, anomalous, side="left")
    mean_rank = (below + up_to + 1).mean() / 2
    roc = (mean_rank - (positives + 1) / 2) / (rows - positives)
    precision, recall = hits / (rows - below), hits / positives
    f1 = 2 * precision * recall / (precision + recall + 1e-5)  # TSB-AD's guard against 0 / 0
    return float(precision.mean()), float(roc), float(f1.max())


def _volumes(values: Floats, ascending: Floats, truth: Flags, window: int) -> tuple[float, float]:
    """The range-aware PR and ROC areas, averaged over every tolerance from 0 to `window`."""
    rows, positives = len(values), int(truth.sum())
    ranks = np.linspace(0, rows - 1, _VUS_THRESHOLDS).astype(int)
    thresholds = ascending[rows - 1 - ranks][::-1]
    # Bin each row once by the first threshold that flags it; every count is then a running sum.
    level = _VUS_THRESHOLDS - np.searchsorted(thresholds, values, side="right")

    def flagged(levels: Indices, weights: Floats | None = None) -> Floats:
        return np.bincount(levels, weights, _VUS_THRESHOLDS).cumsum(dtype=np.float64)

    alarms, hits = flagged(level), flagged(level[truth])
    starts, stops = find_events(truth).T
    ends = stops - 1
    beside, near, second = _rows_beside_events(truth, starts, ends, window // 2)
    near_level = level[beside]
    found_at = np.minimum.reduceat(np.where(truth, level, _VUS_THRESHOLDS), starts)

    total_pr = total_roc = 0.0
    for width in range(window + 1):
        half = width // 2
        # A normal row beside one event earns partial credit; beside two, the sum is capped at 1.
        count = np.searchsorted(near, half, side="right")
        credit = np.where(second[:count] <= half, 1.0, np.sqrt(1 - near[:count] / max(width, 1)))
        soft = flagged(near_level[:count], credit)

        for edge in (starts - half, ends + half):
            found_at = np.minimum(found_at, level[edge.clip(0, rows - 1)])
        apart = np.flatnonzero(np.r_[True, ends[:-1] + half < starts[1:] - half])
        share_found = flagged(np.minimum.reduceat(found_at, apart)) / len(apart)

        true_alarms, expected = hits + soft, positives + soft / 2
        recall = np.minimum(true_alarms / expected, 1) * share_found
        false_rate = (alarms - true_alarms) / (rows - expected)
        total_pr += float(np.diff(recall, prepend=0) @ (true_alarms / alarms))
        total_roc += float(np.trapezoid(np.r_[0, recall, 1], np.r_[0, false_rate, 1]))
    return float(total_pr / (window + 1)), float(total_roc / (window + 1))


def _rows_beside_events(
    truth: Flags, starts: Indices, ends: Indices, reach: int
) -> tuple[Indices, Floats, Floats]:
    """Normal rows within `reach` of an event, nearest first; their gaps to the two nearest."""
    rows = np.flatnonzero(~truth)
    after = np.searchsorted(starts, rows)
    past, coming = np.r_[-np.inf, -np.inf, ends], np.r_[starts, np.inf, np.inf]
    since, until = rows - past[after + 1], coming[after] - rows
    nearest = np.minimum(since, until)
    close = np.flatnonzero(nearest <= reach)
    close = close[np.argsort(nearest[close])]
    rows, after = rows[close], after[close]
    gaps = [rows - past[after + i] for i in (0, 1)] + [coming[after + i] - rows for i in (0, 1)]
    return rows, nearest[close], np.sort(np.stack(gaps), axis=0)[1]
