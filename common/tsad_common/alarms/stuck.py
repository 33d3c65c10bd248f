"""Sensors that freeze. A frozen value is easy to predict or rebuild, so errors do not show it."""

import jax.numpy as jnp
from jax import Array

from tsad_common.windows import Runs, pad_axis, window_mean

STUCK_ROWS = 24
"""A live channel is stuck once it has held one value for this many rows."""

_LIVE_ROWS = 8
_SEVERITY = 1.25


def live_channels(train: Array, runs: Runs) -> Array:
    """Which channels of `train` [T, C] never hold one value for a third of `STUCK_ROWS`, [C]."""
    return ~_holds(train, runs, _LIVE_ROWS).any(axis=0)


def stuck_channels(live: Array, series: Array, runs: Runs) -> Array:
    """Where one of the `live` channels [C] of `series` is stuck, [T, C]."""
    return _holds(series, runs, STUCK_ROWS) & live[None]


def raised_scores(scores: Array, stuck: Array, threshold: Array) -> Array:
    """`scores` [T], lifted past the `threshold` where a channel is `stuck`."""
    return scores + _SEVERITY * threshold * stuck.any(axis=1)


def raised_blame(blame: Array, stuck: Array) -> Array:
    """`blame` [T, C], with that of all channels together added to each `stuck` one."""
    return blame + stuck * blame.sum(axis=1, keepdims=True)


def _holds(series: Array, runs: Runs, rows: int) -> Array:
    moves = (series[1:] != series[:-1]).astype(jnp.float32)
    still = window_mean(pad_axis(moves, rows - 1, 0), rows - 1) == 0
    return still & (runs.before >= rows - 1)[:, None]
