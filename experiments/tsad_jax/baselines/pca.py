"""PCA: what the leading components of the training rows leave of a row. A floor for the methods."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common import contract
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.config import RowConfig
from tsad_common.contract import FitInfo, Hyper, Segments
from tsad_common.folds import Kept, cross_fit
from tsad_common.gaussian import fit_gaussian
from tsad_common.linalg import principal_axes
from tsad_common.scaling import fit_scaling, standardise
from tsad_common.training import Progress
from tsad_common.validation import Share

_FLAT = 1e-4  # a component with less variance is never kept


@dataclasses.dataclass(frozen=True)
class Config(RowConfig):
    """Settings of PCA.

    Attributes:
        variance: Components are kept until they hold this share of the variance, but never all of
            them.
    """

    variance: Share = 0.9


class State(contract.State):
    """A fitted PCA, beside its `scaling` and `threshold`.

    Attributes:
        mean: The mean of the standardised rows, [C].
        residual: Projects a centred row on the components that were not kept, [C, C].
    """

    mean: Array
    residual: Array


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
    """Find the principal components of the standardised training rows.

    The threshold comes from scoring each of six blocks of rows by the components of the others.

    Args:
        key: Ignored; nothing is random.
        train: Normal rows, [T, C].
        config: The settings.
        segments: A run id per row, [T], with -1 for padding.
        hyper: Must be empty; no setting can be traced.
        progress: Ignored; there are no training steps.

    Returns:
        The state and a `FitInfo`. Check `info.ok`: traced code cannot raise.
    """
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    contract.resolve_hyper(config, hyper)
    real = runs.fits(1)
    scaling = fit_scaling(values, real)
    rows = standardise(values, scaling)

    def components(kept: Kept) -> tuple[Array, Array]:
        mean, chol = fit_gaussian(rows, kept(1))
        directions, variances = principal_axes(chol)
        earlier = (jnp.cumsum(variances) - variances) / variances.sum()
        dropped = ((earlier >= config.variance) | (variances < _FLAT)).at[-1].set(True)
        return mean, jnp.dot(directions * dropped[None], directions.T, precision="highest")

    (mean, residual), held_out = cross_fit(components, lambda fold: _errors(rows, *fold), real)
    threshold = default_threshold(held_out, real)
    state = State(scaling=scaling, mean=mean, residual=residual, threshold=threshold)
    return state, contract.fit_info(state, values, held_out, real, real.any())


@jax.jit(static_argnames="config")
def score(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Score each row, by itself, by its squared reconstruction error.

    For a standardised row z, and the kept components as the columns of V:

        score = ||z - V V' z||^2

    Args:
        state: From `fit`.
        series: The rows to score, [T, C].
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    rows = standardise(values, state["scaling"])
    return _errors(rows, state["mean"], state["residual"]) * runs.fits(1)


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give each channel's term of the score, z * (z - V V' z), or 0 where that is negative.

    The arguments and the symbols are those of `score`.

    Returns:
        The evidence against each channel at each row, [T, C].
    """
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    rows = standardise(values, state["scaling"]) - state["mean"][None]
    terms = rows * jnp.dot(rows, state["residual"], precision="highest")
    return terms.clip(0) * runs.fits(1)[:, None]


def _errors(rows: Array, mean: Array, residual: Array) -> Array:
    return jnp.sum(jnp.dot(rows - mean[None], residual, precision="highest") ** 2, axis=1)
