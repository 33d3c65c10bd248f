"""Alarm thresholds that need no labels."""

import jax.numpy as jnp
from jax import Array

from tsad_common.folds import FOLDS

_QUANTILE = 0.98
_CEILING = 3.0


def default_threshold(scores: Array, mask: Array | None = None) -> Array:
    """The 98th percentile of held-out normal `scores` [T], plus its distance from the median.

    Quantiles ignore a heavy tail and a few faults among the training rows. The margin allows for
    neighbouring scores being alike, which makes a short series show less than its full range.
    One odd event smears over many rows, though, so the threshold is at most three times the peak
    that three of six equal blocks reach: what does not recur cannot blind the detector.
    A row raises an alarm when its score is strictly above the threshold.
    """
    keep = jnp.ones(len(scores), bool) if mask is None else mask
    ascending = jnp.sort(jnp.where(keep, scores, jnp.inf))
    ranks = jnp.ceil(jnp.array([0.5, _QUANTILE]) * (keep.sum() - 1)).astype(int)
    median, high = ascending[ranks]
    # When scores tie, rounding alone must not raise an alarm.
    threshold = high + jnp.maximum(high - median, 1e-3 * jnp.abs(high))
    block = (jnp.cumsum(keep) - 1) // -(-keep.sum() // FOLDS)
    inside = keep[None] & (block[None] == jnp.arange(FOLDS)[:, None])
    recurring = jnp.sort(jnp.where(inside, scores[None], 0).max(axis=1))[-3]
    return jnp.where(recurring > 0, jnp.minimum(threshold, _CEILING * recurring), threshold)
