"""Training rows, made ready for drawing batches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common.contract import Segments, checked_series
from tsad_common.folds import held_out_split
from tsad_common.sampling import batches_per_epoch, draws_of_step, pick_counted
from tsad_common.scaling import Scaling, fit_scaling, standardise
from tsad_common.windows import Runs


class TrainingRows(NamedTuple):
    """What a method works out once about a series, before it draws batches from it.

    Attributes:
        values: The rows as float32, with zeros in padding, [T, C].
        runs: Their runs.
        scaling: The statistics of each channel in training.
        inputs: The rows that batches are cut from, [T, C].
        held: Which rows are kept from the network, for calibration, [T].
        allowed: At which rows a training window may start, [T].
        counts: How many of those there are up to each row, [T].
    """

    values: Array
    runs: Runs
    scaling: Scaling
    inputs: Array
    held: Array
    allowed: Array
    counts: Array

    def random_starts(self, key: Array, step: Array | int | None, size: int) -> Array:
        """Allowed starts, drawn with replacement for batch number `step`, [size]."""
        return pick_counted(draws_of_step(key, step, size), self.counts)

    def passes(self, epochs: int, batch: int) -> tuple[Array, int]:
        """The steps in `epochs` passes over the allowed starts, and a bound that is not traced."""
        most = -(-len(self.allowed) // batch)
        return epochs * batches_per_epoch(self.allowed, batch), epochs * most


def rows_with_holdout(
    series: ArrayLike,
    config: Any,
    segments: Segments,
    scaling: Scaling | None = None,
    shortest: int = 1,
    stride: int = 1,
    scale: Callable[[Array, Array], Scaling] = fit_scaling,
) -> TrainingRows:
    """Standardised rows, of which the share `config.holdout` is kept from the network.

    Args:
        series: The rows, [T, C].
        config: The settings. Windows have its `full_rows` rows.
        segments: A run id per row, [T], with -1 for padding; None for one run.
        scaling: That of training, if these rows are for validation. None is then held out.
        shortest: The fewest rows to hold out in one place.
        stride: The rows from the start of one window to the next.
        scale: Fits the scaling.
    """
    if scaling is None:
        values, runs = checked_series(series, segments, config.min_train_rows, "Training")
        held, allowed = held_out_split(runs, config.holdout, config.full_rows, shortest)
        scaling = scale(values, runs.fits(1))
    else:
        values, runs = checked_series(series, segments, config.min_validation_rows, "Validation")
        held, allowed = jnp.zeros(len(values), bool), runs.fits(config.full_rows)
    allowed &= runs.before % stride == 0
    inputs = standardise(values, scaling)
    return TrainingRows(values, runs, scaling, inputs, held, allowed, jnp.cumsum(allowed))
