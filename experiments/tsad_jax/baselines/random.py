"""Uniform random scores: what a metric gives for knowing nothing.

They are hashed from the seed and a row's values, so that chunks and streams agree with one call.
Equal rows therefore get equal scores.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from tsad_common import contract
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.config import RowConfig
from tsad_common.contract import FitInfo, Hyper, Segments
from tsad_common.sampling import uniform
from tsad_common.scaling import fit_scaling
from tsad_common.training import Progress

_MIXING_SHIFT = 15


@dataclasses.dataclass(frozen=True)
class Config(RowConfig):
    """There are no settings."""


class State(contract.State):
    """The hash, beside a `scaling` and a `threshold`.

    Attributes:
        salt: An odd multiplier for each channel, [C].
    """

    salt: Array


@jax.jit(static_argnames=("config", "progress"))
def fit(
    key: Array,
    train: ArrayLike,
    config: Config,
    *,
    segments: Segments = None,
    hyper: Hyper | None = None,
    progress: Progress | None = None,
) -> tuple[State, FitInfo]:
    """Draw the hash's multipliers, and set the threshold from the scores of the training rows.

    Args:
        key: A random key, which fixes the hash.
        train: Normal rows, [T, C].
        config: The settings, of which there are none.
        segments: A run id per row, [T], with -1 for padding.
        hyper: Must be empty.
        progress: Ignored; there are no training steps.

    Returns:
        The state and a `FitInfo`. Check `info.ok`: traced code cannot raise.
    """
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    contract.resolve_hyper(config, hyper)
    real = runs.fits(1)
    salt = jax.random.bits(key, values.shape[1:], jnp.uint32) | 1
    held_out = _draws(values, salt)[:, 0]
    threshold = default_threshold(held_out, real)
    state = State(scaling=fit_scaling(values, real), salt=salt, threshold=threshold)
    return state, contract.fit_info(state, values, held_out, real, real.any())


@jax.jit(static_argnames="config")
def score(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give each row a random score, which depends only on the state and the row's values.

    Args:
        state: From `fit`.
        series: The rows to score, [T, C].
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.

    Returns:
        Numbers from 0 to 1, [T].
    """
    return explain(state, series, config, segments=segments)[:, 0]


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Blame the channels at random. The arguments are those of `score`.

    Returns:
        Numbers from 0 to 1, [T, C]. The first column is the score.
    """
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    return _draws(values, state["salt"]) * runs.fits(1)[:, None]


def _draws(values: Array, salt: Array) -> Array:
    bits = lax.bitcast_convert_type(values, jnp.uint32)
    seeds = ((bits ^ (bits >> _MIXING_SHIFT)) * salt[None]).sum(axis=1, dtype=jnp.uint32)
    return jax.vmap(lambda seed: uniform(jax.random.key(seed), len(salt)))(seeds)
