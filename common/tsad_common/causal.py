"""Scoring for the methods that judge each row by the window that ends at it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from tsad_common.chunks import map_rows
from tsad_common.contract import State
from tsad_common.stuck import raised_blame, raised_scores
from tsad_common.windows import Runs, pad_axis, trailing_mean, warm_up


def causal_scores(
    block: Callable[[Array], Array],
    state: State,
    values: Array,
    runs: Runs,
    config: Any,
    skip: int = 0,
) -> Array:
    """`block(rows)` for `config.block` rows at a time, smoothed, [T]. The first `skip` score 0."""
    size = config.block(values.shape[1])
    first = max(skip - config.smoothing + 1, 0)
    scores = map_rows(lambda rows: block(first + rows), runs.fits(1)[first:], size)
    scores = pad_axis(scores, first, 0) * warm_up(runs, config.window)
    scores = trailing_mean(scores, runs, config.smoothing)
    if config.stuck_guard:
        scores = raised_scores(scores, state, values, runs)
    return jnp.where(jnp.arange(len(scores)) >= skip, scores, 0)


def causal_blame(
    block: Callable[[Array], Array],
    state: State,
    values: Array,
    runs: Runs,
    config: Any,
) -> Array:
    """`block(rows)` for `config.block` rows at a time, [T, C]."""
    blame = map_rows(block, runs.fits(1), config.block(values.shape[1]))
    return raised_blame(blame, state, values, runs) if config.stuck_guard else blame
