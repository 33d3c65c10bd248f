"""PCA: what the leading components of the training rows leave of a row. A floor for the methods."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common import contract
from tsad_common.config import RowConfig
from tsad_common.contract import FitInfo, Hyper, State
from tsad_common.folds import cross_fit
from tsad_common.gaussian import fit_gaussian
from tsad_common.linalg import principal_axes
from tsad_common.scaling import fit_scaling, standardise
from tsad_common.training import Progress

_FLAT = 1e-4  # a component with less variance is never kept


@dataclasses.dataclass(frozen=True)
class Config(RowConfig):
    """Components are kept until they hold the share `variance`, but never all of them."""

    variance: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("variance", 0, 1)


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
    """Find the components. Nothing is random."""
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    contract.resolve_hyper(config, hyper)
    real = runs.fits(1)
    scaling = fit_scaling(values, real)
    rows = standardise(values, scaling)

    def components(kept: Callable[[int], Array]) -> State:
        mean, chol = fit_gaussian(rows, kept(1))
        directions, variances = principal_axes(chol)
        earlier = (jnp.cumsum(variances) - variances) / variances.sum()
        dropped = ((earlier >= config.variance) | (variances < _FLAT)).at[-1].set(True)
        residual = jnp.dot(directions * dropped[None], directions.T, precision="highest")
        return {"mean": mean, "residual": residual}

    model, held_out = cross_fit(components, lambda model: _errors(model, rows).sum(axis=1), real)
    return contract.untrained_result(
        model | {"scaling": scaling}, values, held_out, real, real.any()
    )


@functools.partial(jax.jit, static_argnames="config")
def score(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """The squared reconstruction error of each row, [T]."""
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    return _errors(state, standardise(values, state["scaling"])).sum(axis=1) * runs.fits(1)


@functools.partial(jax.jit, static_argnames="config")
def explain(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """Each channel's term of the score, z * (z - its reconstruction), if above zero, [T, C]."""
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    rows = standardise(values, state["scaling"]) - state["mean"][None]
    terms = rows * jnp.dot(rows, state["residual"], precision="highest")
    return terms.clip(0) * runs.fits(1)[:, None]


def _errors(model: State, rows: Array) -> Array:
    return jnp.dot(rows - model["mean"][None], model["residual"], precision="highest") ** 2
