"""Scoring a series with a fitted state. No score depends on a later row."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from oraclead_jax.config import Config
from oraclead_jax.losses import batch_distances
from oraclead_jax.network import decode, encode
from oraclead_jax.state import State, Trained
from tsad_common.causal import causal_blame, causal_scores, windows_at
from tsad_common.chunks import sum_rows
from tsad_common.contract import Segments, checked_for_scoring
from tsad_common.evidence import Parts, Weights, in_held_out_units, relation_errors
from tsad_common.vectors import safe_sqrt

_RELATION_FLOOR = 0.01  # so that channels that keep their relations do not cancel the score


def deviation_score(d: Array, sls: Array) -> Array:
    """How far one window's distances are from the usual ones.

    This is the Frobenius norm of their difference:

        score = sqrt(sum over i and j of (D[i, j] - SLS[i, j])^2)

    Args:
        d: The window's `pairwise_distances` D, [C, C].
        sls: The stable latent structure SLS, their usual value, [C, C].

    Returns:
        A scalar; higher is more anomalous.

    Examples:
        >>> d, sls = jnp.array([[0.0, 5.0], [5.0, 0.0]]), jnp.array([[0.0, 3.0], [3.0, 0.0]])
        >>> round(float(deviation_score(d, sls)), 3)  # sqrt(4 + 4)
        2.828
    """
    chex.assert_equal_shape([d, sls])
    return safe_sqrt(jnp.sum((d - sls) ** 2))


def root_cause_scores(d: Array, sls: Array) -> Array:
    """How far each channel has moved from its usual distances to the others.

    The paper takes the channels with the largest values for the root causes:

        blame[i] = sum over j of |D[i, j] - SLS[i, j]|

    The arguments are those of `deviation_score`.

    Returns:
        One value for each channel, [C].

    Examples:
        All distances are usually 1, and the first channel has moved away from both others.

        >>> d = jnp.array([[0.0, 3.0, 4.0], [3.0, 0.0, 1.0], [4.0, 1.0, 0.0]])
        >>> root_cause_scores(d, 1 - jnp.eye(3)).tolist()
        [5.0, 2.0, 3.0]
    """
    chex.assert_equal_shape([d, sls])
    return jnp.abs(d - sls).sum(axis=1)


@jax.jit(static_argnames=("config", "skip"))
def score(
    state: State, series: ArrayLike, config: Config, *, segments: Segments = None, skip: int = 0
) -> Array:
    """Score each row by the window that ends at it. No score depends on a later row.

    Let e be each channel's prediction error, r its z-score given the other channels, and s the
    window's `deviation_score`. With means over the channels, `config.score` chooses:

        balanced   = (exp(mean(log(1 + |e|))) - 1) * sqrt(s * sqrt(mean(r^2) + 0.01))
        product    = mean(|e|) * s
        prediction = mean(|e|)
        deviation  = s

    In the first, e and r are in units of their held-out values. With `config.calibrated` they are
    in the others too, and |e| there becomes sqrt(e^2 + relation_weight * r^2). A single channel
    always gets `prediction`. The smoothing and the stuck guard come last.

    Args:
        state: From `fit`.
        series: The rows to score, [T, C]. A run's first row stands in for the rows before it, and
            the scores that rest on those are damped.
        config: The one given to `fit`. After a change to more than `blame`, `calibrate` again.
        segments: A run id per row, [T], with -1 for padding, which scores 0.
        skip: This many first rows are only context. They cost nothing, and score 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    return causal_scores(_window_scores, state, series, segments, config, skip)


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give the evidence against each channel at each row.

    With `blame="deviation"` this is the paper's `root_cause_scores`. With "error" it is e^2 +
    relation_weight * r^2, for the e and r of `score` in held-out units. The stuck guard puts a
    stuck channel first. The arguments are those of `score`, without `skip`.

    Returns:
        The evidence, [T, C]. It is not negative.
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
    """Show which relations between channels broke: the mean of |D - SLS| over some rows.

    Args:
        state: From `fit`.
        series: The whole series, [T, C].
        config: The one given to `fit`.
        start: The first of the rows, counting from 0.
        stop: One past the last; by default, only the row `start` counts.
        segments: A run id per row, [T], with -1 for padding.

    Returns:
        A symmetric matrix, [C, C]. It is zero if the range holds no row of the series.
    """
    values, runs = checked_for_scoring(state, series, segments, config)
    index = jnp.arange(len(values))
    chosen = index == start if stop is None else (index >= start) & (index < stop)

    def total(rows: Array, counted: Array) -> Array:
        windows = windows_at(rows, state["scaling"], values, runs, config.window)
        _, d = _errors_and_distances(state, windows, config)
        return jnp.abs(d - state["sls"][None]).sum(0, where=counted[:, None, None])

    return sum_rows(total, chosen, config.block(values.shape[1])) / jnp.maximum(chosen.sum(), 1)


def window_parts(trained: Trained, windows: Array, config: Config) -> Parts:
    """What standardised `windows` [B, W, C] show: per channel, [B, C], but `deviation`, [B]."""
    errors, d = _errors_and_distances(trained, windows, config)
    return {
        "error": errors[:, -1] ** 2,
        "relation": relation_errors(trained["relation"], windows[:, -1]),
        "deviation": jax.vmap(deviation_score, (0, None))(d, trained["sls"]),
        "root_cause": jax.vmap(root_cause_scores, (0, None))(d, trained["sls"]),
    }


def fuse(parts: Parts, weights: Weights, config: Config) -> Array:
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


def _evidence(parts: Parts, weights: Weights, config: Config) -> Array:
    errors, relations = in_held_out_units(parts, weights)
    return errors + config.relation_weight * relations


def _errors_and_distances(trained: Trained, windows: Array, config: Config) -> tuple[Array, Array]:
    c, _ = encode(trained["params"], trained["collections"], windows, config)
    return decode(trained["params"], c, config) - windows, batch_distances(c, config)
