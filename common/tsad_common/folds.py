"""Keeping blocks of training rows from a model, so that their scores can set its threshold."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.chunks import zeros_like_result
from tsad_common.windows import Runs, any_ahead

FOLDS = 6
_GAPS_TO_ALL_ROWS = 5  # on very short data a full gap would leave nothing to fit

Kept = Callable[[int], Array]


def held_out_split(runs: Runs, share: float, window: int, shortest: int = 1) -> tuple[Array, Array]:
    """Keep the last `share` of up to `FOLDS` equal blocks of rows from a network.

    There are fewer blocks if their held-out ends would have under `shortest` rows.

    Returns:
        Which rows are held out, and at which rows a `window` starts that touches none; both [T].
    """
    real = runs.fits(1)
    blocks = jnp.clip(share * real.sum() // shortest, 1, FOLDS).astype(int)
    size = -(-real.sum() // blocks)
    held = real & ((jnp.cumsum(real) - 1) % size >= size - jnp.ceil(share * size))
    return held, runs.fits(window) & ~any_ahead(held, window)


def cross_fit(
    fit: Callable[[Kept], Any], score: Callable[[Any], Any], real: Array, stride: int = 1
) -> tuple[Any, Any]:
    """Fit the cheap part of a model once per fold, and once on everything.

    Args:
        fit: Returns a model. It is handed `kept`: `kept(width)` is true for those rows, [T], at
            which a window of that width shares no row with a window that starts in the fold.
        score: Maps a model to a pytree of arrays, one entry for every `stride`-th window.
        real: Which rows are not padding, [T].
        stride: See `score`.

    Returns:
        The model of all rows, and for each window its result from the fold that left it out.
    """
    rank, total = jnp.cumsum(real) - 1, real.sum()
    size = -(-total // FOLDS)

    @jax.jit  # traced once, for its shapes and for the loop
    def fit_and_score(fold: Array) -> tuple[Any, Any]:
        def kept(width: int) -> Array:
            gap = jnp.minimum(width - 1, total // _GAPS_TO_ALL_ROWS)
            apart = (rank < fold * size - gap) | (rank >= (fold + 1) * size + gap)
            return real & (apart | (fold == FOLDS))

        model = fit(kept)
        return model, score(model)

    def one(held_out: Any, fold: Array) -> tuple[Any, Any]:
        def merge(old: Array, new: Array) -> Array:
            inside = (rank // size == fold)[::stride]
            return jnp.where(inside.reshape(-1, *[1] * (new.ndim - 1)), new, old)

        model, results = fit_and_score(fold)
        return jax.tree.map(merge, held_out, results), model

    folds = jnp.arange(FOLDS + 1)
    held_out, models = lax.scan(one, zeros_like_result(fit_and_score, folds[0])[1], folds)
    return jax.tree.map(lambda x: x[-1], models), held_out
