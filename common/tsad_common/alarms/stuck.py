"""Sensors that freeze. A frozen value is easy to predict or rebuild, so errors do not show it."""

from typing import TypedDict

import jax.numpy as jnp
from jax import Array

from tsad_common.windows import Runs, pad_axis, window_mean

STUCK_ROWS = 24
"""A live channel is stuck once it has held one value for this many rows."""

LIVE_ROWS = 8
"""A channel is live if it never held one value for this many rows in training."""

STUCK_SEVERITY = 1.25
"""The guard adds this many thresholds to the score."""


class Guarded(TypedDict):
    """What the guard needs of a state: the result of `live_channels`, and the threshold."""

    live: Array
    threshold: Array


def live_channels(train: Array, runs: Runs) -> Array:
    """Which channels of `train` [T, C] never hold one value for a third of `STUCK_ROWS`, [C]."""
    return ~_holds(train, runs, LIVE_ROWS).any(axis=0)


def raised_scores(scores: Array, state: Guarded, series: Array, runs: Runs) -> Array:
    """`scores` [T], lifted past the state's threshold where one of its `live` channels is stuck."""
    return scores + STUCK_SEVERITY * state["threshold"] * _stuck(state, series, runs).any(axis=1)


def raised_blame(blame: Array, state: Guarded, series: Array, runs: Runs) -> Array:
    """`blame` [T, C], with that of all channels together added to each stuck one."""
    return blame + _stuck(state, series, runs) * blame.sum(axis=1, keepdims=True)


def _stuck(state: Guarded, series: Array, runs: Runs) -> Array:
    return _holds(series, runs, STUCK_ROWS) & state["live"][None]


def _holds(series: Array, runs: Runs, rows: int) -> Array:
    moves = (series[1:] != series[:-1]).astype(jnp.float32)
    still = window_mean(pad_axis(moves, rows - 1, 0), rows - 1) == 0
    return still & (runs.before >= rows - 1)[:, None]
