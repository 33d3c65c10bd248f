"""Training and calibration in one call."""

from typing import Unpack

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common.contract import FitInfo, Hyper
from tsad_common.training import fitting
from tsad_common.training.fitting import FitOptions, Method
from tsad_common.training.rows import TrainingRows
from tsad_common.training.state import Terms, TrainState, suited
from vace_jax.batches import Batch, draw, prepare
from vace_jax.calibration import calibrate
from vace_jax.config import Config
from vace_jax.losses import TERMS, loss
from vace_jax.state import State
from vace_jax.training import init, train_step


def fit(
    key: Array, train: ArrayLike, config: Config, **options: Unpack[FitOptions]
) -> tuple[State, FitInfo]:
    """Learn what normal data looks like. Safe under `jit`, and under `vmap` over keys or `hyper`.

    This is `init`, then `config.steps` times `sample_batch` and `train_step`, then `calibrate`.

    Args:
        key: A random key.
        train: Normal rows, [T, C].
        config: The settings. Windows are shortened to suit T; with padding or several runs, pass
            `config.suited_to(run_lengths)`.
        **options: `segments`, `hyper`, `start`, `validation`, `callback` and `progress`.

    Returns:
        The state, and a `FitInfo` with the curves. Check `info.ok`: traced code cannot raise.

    Raises:
        InputError: If `train` has the wrong shape or too few rows.
    """
    parts = _PARTS if config.steps else _PARTS._replace(train_step=_statistics_only)
    config = suited(config, jnp.shape(train)[:1], options.get("start"))
    return fitting.fit(parts, key, train, config, **options)


def _statistics_only(
    run: TrainState, batch: Batch, config: Config, hyper: Hyper | None
) -> tuple[TrainState, Terms]:
    _, (terms, statistics) = loss(run.params, run, batch, config, hyper)
    return run._replace(statistics=statistics, step=run.step + 1), terms


def _length(_: TrainingRows, config: Config) -> tuple[int, int]:
    return max(config.steps, 1), max(config.steps, 1)


_PARTS = Method(TERMS, prepare, _length, init, draw, loss, train_step, calibrate)
