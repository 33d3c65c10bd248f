"""Training batches: windows drawn at random, or from reshuffled passes over all of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from oraclead_jax.config import Config
from tsad_common.contract import Segments
from tsad_common.sampling import batches_per_epoch, epoch_batch
from tsad_common.training.rows import TrainingRows, rows_with_holdout
from tsad_common.windows import gather

prepare = jax.jit(rows_with_holdout, static_argnames="config")
"""A series, ready to `draw` from."""


class Batch(NamedTuple):
    """What one training step sees.

    Attributes:
        windows: Standardised windows, [B, W, C].
        real: Which of them count, [B]; false for the filling of a short batch.
        epoch_steps: How many batches make an epoch, after which the SLS is rebuilt.
    """

    windows: Array
    real: Array
    epoch_steps: Array

    def counted(self) -> Array:
        """How many windows count, as a float of at least 1 to divide by."""
        return jnp.maximum(self.real.sum(), 1).astype(jnp.float32)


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


def draw(key: Array, rows: TrainingRows, config: Config, step: Array | int | None) -> Batch:
    """`sample_batch` of rows that are prepared."""
    if config.epoch_steps:
        starts = rows.random_starts(key, step, config.batch)
        real, per_epoch = jnp.ones(config.batch, bool), jnp.int32(config.epoch_steps)
    else:
        starts, real = epoch_batch(key, rows.allowed, 0 if step is None else step, config.batch)
        per_epoch = batches_per_epoch(rows.allowed, config.batch)
    return Batch(gather(rows.inputs, starts, config.window), real, per_epoch)
