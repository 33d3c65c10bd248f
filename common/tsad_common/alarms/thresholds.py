"""Alarm thresholds. Only `two_step_threshold` uses labels; only `default_threshold` is JAX."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from tsad_common.alarms.events import find_events
from tsad_common.errors import InputError
from tsad_common.folds import FOLDS

DEFAULT_RECALL = 0.95
_QUANTILE = 0.98
_CEILING, _BLOCKS_TO_RECUR = 3.0, 3
_WIDEST_TAIL, _FEW_VALUES = 0.25, 3
_TIE_MARGIN = 1e-3  # when scores tie, rounding alone must not raise an alarm


def default_threshold(scores: Array, mask: Array | None = None) -> Array:
    """Set a threshold from normal scores: their 98th percentile, plus its distance from the median.

    Both quantiles are scores, at ranks that are rounded up. The scores are also cut into six equal
    blocks, and `peak` is the third highest of the blocks' maxima:

        threshold = min(q98 + max(q98 - median, 0.001 |q98|), 3 * peak)

    Quantiles ignore a heavy tail and a few faults among the training rows. The margin allows for
    neighbouring scores being alike, which makes a short series show less than its full range. One
    odd event smears over many rows, though, and the ceiling keeps it from blinding the detector.
    There is no ceiling unless `peak` is above 0.

    Args:
        scores: Held-out scores of normal rows, in order of time, [T].
        mask: Which of them count, [T]; all by default.

    Returns:
        A scalar. A row raises an alarm when its score is strictly above it.

    Examples:
        >>> scores = jnp.arange(1.0, 13.0)
        >>> float(default_threshold(scores))  # 12 + (12 - 7)
        17.0
        >>> float(default_threshold(scores.at[-1].set(1000)))  # 3 * 8
        24.0
    """
    keep = jnp.ones(len(scores), bool) if mask is None else mask
    ascending = jnp.sort(jnp.where(keep, scores, jnp.inf))
    ranks = jnp.ceil(jnp.array([0.5, _QUANTILE]) * (keep.sum() - 1)).astype(int)
    median, high = ascending[ranks]
    threshold = high + jnp.maximum(high - median, _TIE_MARGIN * jnp.abs(high))
    block = (jnp.cumsum(keep) - 1) // -(-keep.sum() // FOLDS)
    inside = keep[None] & (block[None] == jnp.arange(FOLDS)[:, None])
    recurring = jnp.sort(jnp.where(inside, scores[None], 0).max(axis=1))[-_BLOCKS_TO_RECUR]
    return jnp.where(recurring > 0, jnp.minimum(threshold, _CEILING * recurring), threshold)


def sigma_threshold(scores: ArrayLike, sigmas: float = 3.0) -> float:
    """The mean of held-out normal `scores`, plus `sigmas` standard deviations."""
    values = np.asarray(scores, np.float64)
    return _clear_of_ties(values.mean() + sigmas * values.std(), values)


def rate_threshold(scores: ArrayLike, rate: float) -> float:
    """A threshold that the share `rate` of normal rows exceed, from held-out `scores` in order.

    Neighbouring scores are alike, so they hold fewer independent values than rows. Where those are
    too few to show the quantile asked for, an exponential tail extends the furthest one they do.
    """
    require_rate(rate)
    values = np.asarray(scores, np.float64)
    count = _independent_values(values)
    shown = max(rate, min(1 / count, _WIDEST_TAIL))
    median, high = np.quantile(values, [0.5, 1 - shown])
    # A few values may by chance lie close together, so their spread gets a margin.
    margin = 1 + _FEW_VALUES / max(count, _FEW_VALUES)
    reach = (high - median) * np.log(2 * rate) / np.log(2 * shown) * margin
    return _clear_of_ties(median + reach, values)


def require_rate(rate: float) -> None:
    """Refuse a false-alarm rate that cannot be meant."""
    if not 0 < rate < 0.5:
        raise InputError(
            f"The false-alarm rate must lie between 0 and 0.5 (0.01 is 1%), not {rate}."
        )


def two_step_threshold(
    start: float,
    first: tuple[ArrayLike, ArrayLike],
    second: tuple[ArrayLike, ArrayLike],
    recall: float = DEFAULT_RECALL,
) -> float:
    """CyFA's rule, for two validation segments, each given as its scores and labels.

    Lower `start` until the share `recall` of the events of `first` raise an alarm. Then raise it as
    far as that recall on `second` allows. The second step never lowers it.
    """
    if not 0 < recall <= 1:
        raise InputError(f"The recall must lie between 0 and 1, not {recall}.")

    def highest(scores: ArrayLike, labels: ArrayLike) -> float:
        values = np.asarray(scores, np.float32)
        peaks = sorted(values[a:b].max() for a, b in find_events(labels))
        if not peaks:
            raise InputError("Each of the two validation segments needs a labelled event.")
        return float(np.nextafter(peaks[-math.ceil(recall * len(peaks))], np.float32(-np.inf)))

    return max(min(start, highest(*first)), highest(*second))


def _independent_values(values: NDArray[np.float64]) -> float:
    """The count of `values` over their autocorrelation time, summed up to its first zero."""
    spectrum = np.fft.rfft(values - values.mean(), 2 * len(values))
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[: len(values)]
    leading = covariance[np.minimum.accumulate(covariance) > 0]
    return float(len(values) / (2 * leading.sum() / leading[0] - 1)) if len(leading) else 1.0


def _clear_of_ties(threshold: float, values: NDArray[np.float64]) -> float:
    median = np.median(values)
    return float(max(threshold, median + _TIE_MARGIN * abs(median)))
