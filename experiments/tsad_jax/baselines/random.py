"""Uniform random scores: what a metric gives for knowing nothing.

They are hashed from the seed and a row's values, so that chunks and streams agree with one call.
Equal rows therefore get equal scores.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from tsad_common import contract
from tsad_common.config import RowConfig
from tsad_common.contract import FitInfo, Hyper, State
from tsad_common.scaling import fit_scaling
from tsad_common.training import Progress


@dataclasses.dataclass(frozen=True)
class Config(RowConfig):
    """There are no settings."""


@functools.partial(jax.jit, static_argnames=("config", "progress"))
def fit(
    key: Array,
    train: ArrayLike,
    config: Config,
    *,
    segments: ArrayLike | None = None,
    hyper: Hyper | None = None,
    progress: Progress | None = None,
) -> tuple[State, FitInfo]:
    """Draw the hash's multipliers."""
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    contract.resolve_hyper(config, hyper)
    real = runs.fits(1)
    salt = jax.random.bits(key, values.shape[1:], jnp.uint32) | 1
    state = {"scaling": fit_scaling(values, real), "salt": salt}
    held_out = score(state, values, config, segments=segments)
    return contract.untrained_result(state, values, held_out, real, real.any())


@functools.partial(jax.jit, static_argnames="config")
def score(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """A number from 0 to 1 for each row, [T]."""
    return explain(state, series, config, segments=segments)[:, 0]


@functools.partial(jax.jit, static_argnames="config")
def explain(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """A number from 0 to 1 for each cell, [T, C]."""
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    bits = lax.bitcast_convert_type(values, jnp.uint32)
    seeds = ((bits ^ (bits >> 15)) * state["salt"][None]).sum(axis=1, dtype=jnp.uint32)
    draws = jax.vmap(
        lambda seed: jax.random.uniform(jax.random.key(seed), bits.shape[1:], jnp.float32)
    )(seeds)
    return draws * runs.fits(1)[:, None]
