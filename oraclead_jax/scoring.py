"""Scoring a series with a fitted state. No score depends on a later row."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from oraclead_jax.config import Config
from oraclead_jax.losses import pairwise_distances
from oraclead_jax.network import forward
from oraclead_jax.state import State, Trained
from tsad_common.causal import causal_blame, causal_scores, windows_at
from tsad_common.chunks import sum_rows
from tsad_common.contract import Segments, checked_for_scoring
from tsad_common.evidence import Parts, in_held_out_units, relation_errors
from tsad_common.neighbours import safe_sqrt

_RELATION_FLOOR = 0.01  # so that channels that keep their relations do not cancel the score


def deviation_score(d: Array, sls: Array) -> Array:
    """||D - SLS||_F: how far one window's distances `d` [C, C] are from the usual ones."""
    chex.assert_equal_shape([d, sls])
    return safe_sqrt(jnp.sum((d - sls) ** 2))


def root_cause_scores(d: Array, sls: Array) -> Array:
    """Each channel's row sum of |D - SLS|, [C]; the largest are the paper's root causes."""
    chex.assert_equal_shape([d, sls])
    return jnp.abs(d - sls).sum(axis=1)


@jax.jit(static_argnames=("config", "skip"))
def score(
    state: State,
    series: ArrayLike,
    config: Config,
    *,
    segments: Segments = None,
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
    return causal_scores(_window_scores, state, series, segments, config, skip)


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """The evidence against each channel at each row, [T, C]; the arguments are those of `score`.

    With `blame="deviation"` these are the paper's `root_cause_scores`. With "error" they are each
    channel's squared errors, in units of its held-out errors.
    """
    return causal_blame(_window_blame, state, series, segments, config)


@jax.jit(static_argnames="config")
def deviation_matrix(
    state: State,
    series: ArrayLike,
    config: Config,
    start: ArrayLike,
    stop: ArrayLike | None = None,
    *,
    segments: Segments = None,
) -> Array:
    """Mean |D - SLS| over the rows from `start` up to `stop`, or at `start` alone, [C, C]."""
    values, runs = checked_for_scoring(state, series, segments, config)
    index = jnp.arange(len(values))
    chosen = index == start if stop is None else (index >= start) & (index < stop)

    def total(rows: Array, counted: Array) -> Array:
        windows = windows_at(rows, state["scaling"], values, runs, config.window)
        _, d = _errors_and_distances(state, windows, config)
        return jnp.abs(d - state["sls"][None]).sum(0, where=counted[:, None, None])

    return sum_rows(total, chosen, config.block(values.shape[1])) / jnp.maximum(chosen.sum(), 1)


def window_parts(trained: Trained, windows: Array, config: Config) -> Parts:
    """What standardised `windows` [B, L, C] show: per channel, [B, C], but `deviation`, [B]."""
    errors, d = _errors_and_distances(trained, windows, config)
    return {
        "error": errors[:, -1] ** 2,
        "relation": relation_errors(trained["relation"], windows[:, -1]),
        "deviation": jax.vmap(deviation_score, (0, None))(d, trained["sls"]),
        "root_cause": jax.vmap(root_cause_scores, (0, None))(d, trained["sls"]),
    }


def fuse(parts: Parts, weights: Parts, config: Config) -> Array:
    """The score of each window of `window_parts`, before smoothing, [B]."""
    squares = _evidence(parts, weights, config) if config.calibrated else parts["error"]
    prediction = jnp.sqrt(squares).mean(axis=1)
    # One channel has no relations to break.
    if config.score == "prediction" or squares.shape[1] == 1:
        return prediction
    if config.score == "balanced":
        return _balanced(parts["deviation"], *in_held_out_units(parts, weights))
    return parts["deviation"] * (prediction if config.score == "product" else 1)


def _window_scores(state: State, windows: Array, config: Config) -> Array:
    return fuse(window_parts(state, windows, config), state["channel_weights"], config)


def _window_blame(state: State, windows: Array, config: Config) -> Array:
    parts = window_parts(state, windows, config)
    if config.blame == "deviation":
        return parts["root_cause"]
    return _evidence(parts, state["channel_weights"], config)


def _balanced(deviation: Array, errors: Array, relations: Array) -> Array:
    """Broken dynamics, times the geometric mean of two measures of broken relations."""
    # In a mean of logarithms, many channels that err count for more than one that is wild.
    dynamics = jnp.expm1(jnp.log1p(jnp.sqrt(errors)).mean(axis=1))
    return dynamics * jnp.sqrt(deviation * jnp.sqrt(relations.mean(axis=1) + _RELATION_FLOOR))


def _evidence(parts: Parts, weights: Parts, config: Config) -> Array:
    errors, relations = in_held_out_units(parts, weights)
    return errors + config.relation_weight * relations


def _errors_and_distances(trained: Trained, windows: Array, config: Config) -> tuple[Array, Array]:
    errors, c = forward(trained["params"], windows, config)
    return errors, jax.vmap(lambda one: pairwise_distances(one, config.distance))(c)
