"""Scoring a series with a fitted state. No score depends on a later row."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from oraclead_jax.config import Config
from oraclead_jax.losses import pairwise_distances
from oraclead_jax.network import forward
from tsad_common.causal import causal_blame, causal_scores
from tsad_common.contract import State, checked_for_scoring
from tsad_common.evidence import Parts, relation_errors, weighted_evidence
from tsad_common.neighbours import safe_sqrt
from tsad_common.scaling import scaled_windows
from tsad_common.windows import Runs


def deviation_score(d: Array, sls: Array) -> Array:
    """||D - SLS||_F: how far one window's distances `d` [C, C] are from the usual ones."""
    chex.assert_equal_shape([d, sls])
    return safe_sqrt(jnp.sum((d - sls) ** 2))


def root_cause_scores(d: Array, sls: Array) -> Array:
    """Each channel's row sum of |D - SLS|, [C]; the largest are the paper's root causes."""
    chex.assert_equal_shape([d, sls])
    return jnp.abs(d - sls).sum(axis=1)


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
        config: The one given to `fit`. Its scoring settings may differ only in `blame`.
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
    """The evidence against each channel at each row, [T, C]; the arguments are those of `score`.

    With `blame="deviation"` these are the paper's `root_cause_scores`. With "error" they are each
    channel's squared errors, in units of its held-out errors.
    """
    values, runs = checked_for_scoring(state, series, segments, config)

    def block(rows: Array) -> Array:
        parts = row_parts(state, values, runs, rows, config)
        return (
            parts["root_cause"] if config.blame == "deviation" else _evidence(state, parts, config)
        )

    return causal_blame(block, state, values, runs, config)


@functools.partial(jax.jit, static_argnames="config")
def deviation_matrix(
    state: State,
    series: ArrayLike,
    config: Config,
    start: ArrayLike,
    stop: ArrayLike | None = None,
    *,
    segments: ArrayLike | None = None,
) -> Array:
    """Mean |D - SLS| over the rows from `start` up to `stop`, or at `start` alone, [C, C]."""
    values, runs = checked_for_scoring(state, series, segments, config)
    size = config.block(values.shape[1])
    first = jnp.asarray(start, jnp.int32)
    end = jnp.minimum(first + 1 if stop is None else stop, len(values))

    def add(i: Array, total: Array) -> Array:
        rows = first + i * size + jnp.arange(size)
        d = _structure(state, values, runs, rows, config)[2]
        return total + jnp.abs(d - state["sls"][None]).sum(0, where=(rows < end)[:, None, None])

    total = jax.lax.fori_loop(0, -(-(end - first) // size), add, jnp.zeros_like(state["sls"]))
    return total / jnp.maximum(end - first, 1)


def row_parts(state: State, series: Array, runs: Runs, rows: Array, config: Config) -> Parts:
    """What the windows ending at `rows` [B] show: per channel, [B, C], but `deviation`, [B]."""
    windows, errors, d = _structure(state, series, runs, rows, config)
    return {
        "error": errors[:, -1] ** 2,
        "relation": relation_errors(state["relation"], windows[:, -1]),
        "deviation": jax.vmap(deviation_score, (0, None))(d, state["sls"]),
        "root_cause": jax.vmap(root_cause_scores, (0, None))(d, state["sls"]),
    }


def fuse(state: State, parts: Parts, config: Config) -> Array:
    """The score of each row of `row_parts`, before smoothing, [B]."""
    if config.score == "balanced" and parts["error"].shape[1] > 1:
        return _balanced(state["channel_weights"], parts)
    squares = _evidence(state, parts, config) if config.calibrated else parts["error"]
    prediction = jnp.sqrt(squares).mean(axis=1)
    # One channel has no relations to break.
    if config.score == "prediction" or parts["error"].shape[1] == 1:
        return prediction
    return parts["deviation"] * (prediction if config.score == "product" else 1)


def _balanced(weights: State, parts: Parts) -> Array:
    """Broken dynamics, times the geometric mean of two measures of broken relations."""
    errors, relations = (parts[name] * weights[name][None] for name in ("error", "relation"))
    # In a mean of logarithms, many channels that err count for more than one that is wild.
    dynamics = jnp.expm1(jnp.log1p(jnp.sqrt(errors)).mean(axis=1))
    return dynamics * jnp.sqrt(parts["deviation"] * jnp.sqrt(relations.mean(axis=1) + 0.01))


def _evidence(state: State, parts: Parts, config: Config) -> Array:
    return weighted_evidence(state["channel_weights"], parts, config.relation_weight)


def _structure(
    state: State, series: Array, runs: Runs, rows: Array, config: Config
) -> tuple[Array, Array, Array]:
    """The standardised windows that end at `rows`, their errors and their distance matrices."""
    windows = scaled_windows(series, runs, rows, config.window, state["scaling"])
    errors, c = forward(state["params"], windows, config)
    return windows, errors, jax.vmap(lambda one: pairwise_distances(one, config.distance))(c)
