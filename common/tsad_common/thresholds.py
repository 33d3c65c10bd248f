"""Alarm thresholds that need no labels."""

import jax.numpy as jnp
from jax import Array

_QUANTILE = 0.98


def default_threshold(scores: Array, mask: Array | None = None) -> Array:
    """The 98th percentile of held-out normal `scores` [T], plus its distance from the median.

    Quantiles ignore a heavy tail and a few faults among the training rows. The margin allows for
    neighbouring scores being alike, which makes a short series show less than its full range.
    A row raises an alarm when its score is strictly above the threshold.
    """
    keep = jnp.ones(len(scores), bool) if mask is None else mask
    ascending = jnp.sort(jnp.where(keep, scores, jnp.inf))
    ranks = jnp.ceil(jnp.array([0.5, _QUANTILE]) * (keep.sum() - 1)).astype(int)
    median, high = ascending[ranks]
    # When scores tie, rounding alone must not raise an alarm.
    return high + jnp.maximum(high - median, 1e-3 * jnp.abs(high))
