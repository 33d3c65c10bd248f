"""Training batches: windows drawn at random, or taken in time order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cyfa_jax.config import Config
from tsad_common.contract import Segments
from tsad_common.sampling import batches_per_epoch, nth_allowed
from tsad_common.scaling import Scaling, fit_robust_scaling, fit_scaling
from tsad_common.training.rows import TrainingRows, rows_with_holdout
from tsad_common.windows import gather

_WINDOWS_TO_A_HELD_OUT_BLOCK = 4


class Batch(NamedTuple):
    """What one training step sees.

    Attributes:
        windows: Standardised windows, [B, W, C].
        real: Which of them count, [B]; false for the filling of a short batch.
        scaling: The statistics that standardised them, from which the raw branch is rebuilt.
    """

    windows: Array
    real: Array
    scaling: Scaling


@jax.jit(static_argnames="config")
def sample_batch(
    key: Array,
    train: ArrayLike,
    config: Config,
    *,
    step: Array | int | None = None,
    segments: Segments = None,
) -> Batch:
    """Draw windows for one `train_step`. None touches a row that `calibrate` holds out.

    Args:
        key: A random key.
        train: Normal rows, [T, C].
        config: The settings.
        step: With one `key` for all steps, this gives the batches in the order of `fit`.
        segments: A run id per row, [T], with -1 for padding.
    """
    return draw(key, prepare(train, config, segments), config, step)


@jax.jit(static_argnames="config")
def prepare(
    series: ArrayLike, config: Config, segments: Segments, scaling: Scaling | None = None
) -> TrainingRows:
    """`series`, ready to `draw` from. Rows for validation take the `scaling` of training."""
    scale = fit_robust_scaling if config.scaling == "robust" else fit_scaling
    shortest = _WINDOWS_TO_A_HELD_OUT_BLOCK * config.window
    return rows_with_holdout(series, config, segments, scaling, shortest, config.stride, scale)


def draw(key: Array, rows: TrainingRows, config: Config, step: Array | int | None) -> Batch:
    """`sample_batch` of rows that are prepared."""
    if config.steps or step is None:
        starts = rows.random_starts(key, step, config.batch)
        real = jnp.ones(config.batch, bool)
    else:
        first = step % batches_per_epoch(rows.allowed, config.batch) * config.batch
        ranks = first + jnp.arange(config.batch)
        starts, real = nth_allowed(ranks, rows.counts), ranks < rows.counts[-1]
    return Batch(gather(rows.inputs, starts, config.window), real, rows.scaling)
