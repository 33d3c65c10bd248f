"""How well a ranking of channels finds those that were labelled as an event's cause."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsad_common.alarms.events import find_events
from tsad_common.errors import InputError

NAMES = ("HitRate@100", "HitRate@150", "NDCG")
_SD_FLOOR = 0.01


class Cause(NamedTuple):
    """Rows `start` up to `stop`, and the channels to blame; all count from 0."""

    start: int
    stop: int
    channels: tuple[int, ...]


def evaluate(blame: ArrayLike, causes: Sequence[Cause]) -> dict[str, float]:
    """Rank channels by their mean `blame` [T, C] over each cause's rows; average over causes.

    For a cause with k channels, HitRate@100 is the share of them among the top k, HitRate@150
    among the top floor(1.5 k), and NDCG the discounted gain of the top k. No causes give NaN.
    """
    evidence, found = np.asarray(blame), []
    for start, stop, channels in causes:
        guilty = np.isin(np.arange(evidence.shape[1]), channels)
        if not (0 <= start < min(stop, len(evidence)) and guilty.sum() == len(set(channels)) > 0):
            raise InputError(f"The root cause of rows {start} to {stop} lies outside the data.")
        order = np.argsort(-evidence[start:stop].mean(axis=0, dtype=np.float64), kind="stable")
        hits, k = guilty[order], int(guilty.sum())
        discount = 1 / np.log2(np.arange(k) + 2)
        gain = hits[:k] @ discount / discount.sum()
        found.append([hits[:k].sum() / k, hits[: 3 * k // 2].sum() / k, gain])
    means = np.mean(found, axis=0) if found else np.full(len(NAMES), np.nan)
    return dict(zip(NAMES, means.tolist(), strict=True))


def match_to_labels(causes: Sequence[Cause], labels: ArrayLike) -> list[Cause]:
    """Give each cause the rows of the labelled event that it overlaps most, if it overlaps any."""
    events, matched = find_events(labels), []
    for cause in causes:
        ends, begins = np.minimum(events[:, 1], cause.stop), np.maximum(events[:, 0], cause.start)
        overlap = ends - begins
        start, stop = events[overlap.argmax()] if (overlap > 0).any() else cause[:2]
        matched.append(Cause(int(start), int(stop), cause.channels))
    return matched


def zscore_blame(train: NDArray[np.float64], series: NDArray[np.float64]) -> NDArray[np.float64]:
    """The baseline to beat: |x - training mean| / (training sd + 0.01), [T, C]."""
    return np.abs(series - np.nanmean(train, axis=0)) / (np.nanstd(train, axis=0) + _SD_FLOOR)


def random_hit_rate(causes: Sequence[Cause], channels: int) -> float:
    """The expected HitRate@100 of a random ranking."""
    return float(np.mean([len(set(cause.channels)) / channels for cause in causes]))
