"""Scoring a series with a fitted state. No score depends on a later row."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cyfa_jax.config import Config
from cyfa_jax.network import cycle
from tsad_common.causal import causal_blame, causal_scores
from tsad_common.chunks import map_rows
from tsad_common.contract import State, checked_for_scoring
from tsad_common.evidence import Parts, relation_errors, weighted_evidence
from tsad_common.neighbours import safe_sqrt
from tsad_common.scaling import scaled_windows, standardise
from tsad_common.windows import Runs, take


def cycle_score(
    x: Array, x_rebuilt: Array, z: Array, z_cycled: Array, latent_weight: float = 0.6
) -> Array:
    """0.6 ||z - z_cycled|| + 0.4 ||x - x_rebuilt||, for one window `x` [W, C] and its code [D]."""
    chex.assert_equal_shape([x, x_rebuilt])
    chex.assert_equal_shape([z, z_cycled])
    return _blend(jnp.sum((z - z_cycled) ** 2), jnp.sum((x - x_rebuilt) ** 2), latent_weight)


@functools.partial(jax.jit, static_argnames=("config", "skip"))
def score(
    state: State,
    series: ArrayLike,
    config: Config,
    *,
    segments: ArrayLike | None = None,
    skip: int = 0,
) -> Array:
    """One score per row, from the window that ends at it; higher is more anomalous.

    Args:
        state: From `fit`.
        series: [T, C]. A run's first row stands in for the rows before it.
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.
        skip: This many first rows are only context. They cost nothing, and score 0.
    """
    values, runs = checked_for_scoring(state, series, segments, config)

    def block(rows: Array) -> Array:
        return fuse(state, row_parts(state, values, runs, rows, config), config)

    return causal_scores(block, state, values, runs, config, skip)


@functools.partial(jax.jit, static_argnames="config")
def explain(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """Each channel's squared reconstruction error, [T, C]; the arguments are those of `score`."""
    values, runs = checked_for_scoring(state, series, segments, config)

    def block(rows: Array) -> Array:
        evidence = _evidence(state, row_parts(state, values, runs, rows, config), config)
        # One wild value spoils the rebuilding of all channels, so blame leans to the one far out.
        far = standardise(take(values, rows), state["scaling"]).clip(-30, 30) / 3
        return evidence * (1 + far**2 * config.calibrated)

    return causal_blame(block, state, values, runs, config)


@functools.partial(jax.jit, static_argnames="config")
def embed(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """The code of the window that ends at each row, [T, D]; the arguments are those of `score`."""
    values, runs = checked_for_scoring(state, series, segments, config)

    def block(rows: Array) -> Array:
        return row_parts(state, values, runs, rows, config)["code"]

    return map_rows(block, runs.fits(1), config.block(values.shape[1]))


def row_parts(state: State, series: Array, runs: Runs, rows: Array, config: Config) -> Parts:
    """What the windows ending at `rows` [B] show. Errors [B, C] and the `gap` [B] are squared."""
    windows = scaled_windows(series, runs, rows, config.window, state["scaling"])
    rebuilt, z, cycled = cycle(state["params"], windows, state["scaling"], config)
    counted = config.recent if config.calibrated else config.window
    return {
        "error": ((rebuilt - windows)[:, -counted:] ** 2).mean(axis=1),
        "relation": relation_errors(state["relation"], windows[:, -1]),
        "gap": jnp.sum((z - cycled[-1]) ** 2, axis=1),
        "code": z,
    }


def fuse(state: State, parts: Parts, config: Config) -> Array:
    """The score of each row of `row_parts`, before smoothing, [B]."""
    errors = _evidence(state, parts, config)
    if config.calibrated:
        return _blend(parts["gap"] / state["usual_gap"], errors.mean(axis=1), config.latent_weight)
    return _blend(parts["gap"], errors.sum(axis=1), config.latent_weight)


def _evidence(state: State, parts: Parts, config: Config) -> Array:
    if config.calibrated:
        return weighted_evidence(state["channel_weights"], parts, config.relation_weight)
    return parts["error"] * config.window


def _blend(squared_gap: Array, squared_error: Array, latent_weight: float) -> Array:
    return latent_weight * safe_sqrt(squared_gap) + (1 - latent_weight) * safe_sqrt(squared_error)
