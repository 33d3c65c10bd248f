"""Putting channels on one scale, by statistics of the training rows or of nearby rows."""

from typing import TypedDict

import jax.numpy as jnp
from jax import Array, lax

from tsad_common.windows import Runs, take, window_mean

# Keeps squares and their sums finite in float32, far beyond any threshold.
_LIMIT = 1e6
_QUARTILES_IN_SD = 1.349
_LEAST_MOVE = 2


class Scaling(TypedDict):
    """The statistics of each channel in training, all [C].

    Attributes:
        mean: The mean; under robust scaling, the median.
        sd: The standard deviation. It is exactly 0 for a channel that is constant.
        range: The largest value less the smallest.
    """

    mean: Array
    sd: Array
    range: Array


def fit_scaling(train: Array, real: Array) -> Scaling:
    """Statistics of the rows of `train` [T, C] that are `real` [T]."""
    real = real[:, None]
    low = jnp.where(real, train, jnp.inf).min(axis=0)
    spread = jnp.where(real, train, -jnp.inf).max(axis=0) - low
    # Work in units of the range, so that no magnitude overflows or cancels.
    unit = jnp.where(real, (train - low[None]) / jnp.where(spread > 0, spread, 1)[None], 0)
    mean = unit.sum(axis=0, keepdims=True) / real.sum()
    variance = jnp.where(real, (unit - mean) ** 2, 0).sum(axis=0) / real.sum()
    return Scaling(mean=low + mean[0] * spread, sd=jnp.sqrt(variance) * spread, range=spread)


def fit_robust_scaling(train: Array, real: Array) -> Scaling:
    """Like `fit_scaling`, from the median and the quartiles where those differ."""
    usual = fit_scaling(train, real)
    low, median, high = quartiles(train, real)
    sd = jnp.where(high > low, (high - low) / _QUARTILES_IN_SD, usual["sd"])
    return Scaling(mean=median, sd=sd, range=usual["range"])


def quartiles(x: Array, real: Array) -> Array:
    """The three quartiles of each column of `x` [T, C] over the rows that are `real`, [3, C]."""
    return jnp.nanquantile(jnp.where(real[:, None], x, jnp.nan), jnp.array([0.25, 0.5, 0.75]), 0)


def standardise(series: Array, scaling: Scaling) -> Array:
    """(x - mean) / sd for each channel of [T, C].

    A channel that was constant in training has no scale. Any move of it counts as at least 2, so
    that it shows in any units, and a larger move counts for more.
    """
    centred, sd = series - scaling["mean"][None], scaling["sd"][None]
    moved = _LEAST_MOVE * (jnp.sign(centred) + centred)
    return jnp.where(sd > 0, centred / jnp.where(sd > 0, sd, 1), moved).clip(-_LIMIT, _LIMIT)


def normalise_locally(series: Array, runs: Runs, width: int, epsilon: float) -> Array:
    """Standardise each row of [T, C] by the `width` rows around it, moved to lie inside its run."""
    back = jnp.maximum(jnp.minimum(width // 2, runs.before), width - 1 - runs.after)
    start = jnp.arange(len(series)) - back
    mean, square = (take(window_mean(x, width), start) for x in (series, series**2))
    deviation = series - mean
    # No row can lie further out than this; the bound holds when the difference has cancelled.
    variance = jnp.maximum(square - mean**2, deviation**2 / width)
    return deviation * lax.rsqrt(variance + epsilon)
