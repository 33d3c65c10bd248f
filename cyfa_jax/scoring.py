"""Scoring a series with a fitted state. No score depends on a later row."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cyfa_jax.config import Config
from cyfa_jax.network import cycle
from cyfa_jax.state import Calibrated, State
from tsad_common.causal import Autoencoder, causal_blame, causal_scores, judge_rows
from tsad_common.contract import Segments, checked_for_scoring
from tsad_common.evidence import Parts, in_held_out_units, relation_errors
from tsad_common.vectors import safe_sqrt

# In standard deviations: a value this far out doubles its channel's blame, and none counts further.
_FAR_OUT, _FURTHEST = 3, 30


def cycle_score(
    x: Array, x_rebuilt: Array, z: Array, z_cycled: Array, latent_weight: float = 0.6
) -> Array:
    """The write-up's score of one window: how far its code moves, and how badly it is rebuilt.

    With w for `latent_weight`, and Euclidean norms over all entries:

        score = w ||z - z_cycled|| + (1 - w) ||x - x_rebuilt||

    Args:
        x: One standardised window, [W, C].
        x_rebuilt: The decoder's version of it, [W, C].
        z: The code of `x`, [D].
        z_cycled: The code of `x_rebuilt`, [D].
        latent_weight: The weight w, from 0 to 1.

    Returns:
        A scalar; higher is more anomalous.

    Examples:
        >>> x, z = jnp.ones((2, 2)), jnp.array([3.0, 4.0])
        >>> round(float(cycle_score(x, 0 * x, z, 0 * z)), 3)  # 0.6 * 5 + 0.4 * 2
        3.8
    """
    chex.assert_equal_shape([x, x_rebuilt])
    chex.assert_equal_shape([z, z_cycled])
    return _blend(jnp.sum((z - z_cycled) ** 2), jnp.sum((x - x_rebuilt) ** 2), latent_weight)


@jax.jit(static_argnames=("config", "skip"))
def score(
    state: State, series: ArrayLike, config: Config, *, segments: Segments = None, skip: int = 0
) -> Array:
    """Score each row by the window that ends at it. No score depends on a later row.

    Without `config.calibrated`, a window gets its `cycle_score`. With it, and w for
    `config.latent_weight`:

        score = w sqrt(gap) + (1 - w) sqrt(mean over channels of (error + relation_weight * r^2))

    The gap is ||z - z_cycled||^2, a channel's error is its mean squared error over the last
    `config.recent` rows, and r is its z-score given the other channels. Each is in units of its
    held-out values. The smoothing and the stuck guard come last.

    Args:
        state: From `fit`.
        series: The rows to score, [T, C]. A run's first row stands in for the rows before it, and
            the scores that rest on those are damped.
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.
        skip: This many first rows are only context. They cost nothing, and score 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    return causal_scores(_window_scores, state, series, segments, config, skip)


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give the evidence against each channel at each row.

    Without `config.calibrated`, this is the channel's squared reconstruction error, summed over the
    window. With it, this is the channel's term in `score`, times 1 + (x / 3)^2 for its standardised
    value x, which counts up to 30. The stuck guard puts a stuck channel first. The arguments are
    those of `score`, without `skip`.

    Returns:
        The evidence, [T, C]. It is not negative.
    """
    return causal_blame(_window_blame, state, series, segments, config)


@jax.jit(static_argnames="config")
def embed(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give the code of the window that ends at each row.

    The arguments are those of `score`, without `skip`.

    Returns:
        The codes, [T, D], with zeros in padding.
    """
    values, runs = checked_for_scoring(state, series, segments, config)
    return judge_rows(window_parts, state, values, runs, config, runs.fits(1))["code"]


def window_parts(trained: Autoencoder, windows: Array, config: Config) -> Parts:
    """What standardised `windows` [B, W, C] show. Errors [B, C] and the `gap` [B] are squared."""
    network = trained["params"], trained["collections"]
    z, rebuilt, cycled, _ = cycle(*network, windows, trained["scaling"], config)
    counted = config.recent if config.calibrated else config.window
    return {
        "error": ((rebuilt - windows)[:, -counted:] ** 2).mean(axis=1),
        "relation": relation_errors(trained["relation"], windows[:, -1]),
        "gap": jnp.sum((z - cycled[-1]) ** 2, axis=1),
        "code": z,
    }


def fuse(state: Calibrated, parts: Parts, config: Config) -> Array:
    """The score of each window of `window_parts`, before smoothing, [B]."""
    errors = _evidence(state, parts, config)
    if config.calibrated:
        return _blend(parts["gap"] / state["usual_gap"], errors.mean(axis=1), config.latent_weight)
    return _blend(parts["gap"], errors.sum(axis=1), config.latent_weight)


def _window_scores(state: State, windows: Array, config: Config) -> Array:
    return fuse(state, window_parts(state, windows, config), config)


def _window_blame(state: State, windows: Array, config: Config) -> Array:
    evidence = _evidence(state, window_parts(state, windows, config), config)
    # One wild value spoils the rebuilding of all channels, so blame leans to the one far out.
    far = windows[:, -1].clip(-_FURTHEST, _FURTHEST) / _FAR_OUT
    return evidence * (1 + far**2) if config.calibrated else evidence


def _evidence(state: Calibrated, parts: Parts, config: Config) -> Array:
    if not config.calibrated:
        return parts["error"] * config.window
    errors, relations = in_held_out_units(parts, state["channel_weights"])
    return errors + config.relation_weight * relations


def _blend(squared_gap: Array, squared_error: Array, latent_weight: float) -> Array:
    return latent_weight * safe_sqrt(squared_gap) + (1 - latent_weight) * safe_sqrt(squared_error)
