"""Training and calibration in one call."""

from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from oraclead_jax.batches import draw, prepare
from oraclead_jax.calibration import calibrate, calibrate_after_epochs
from oraclead_jax.config import Config
from oraclead_jax.losses import TERMS, loss
from oraclead_jax.state import State
from oraclead_jax.training import init, train_step
from tsad_common.contract import FitInfo
from tsad_common.training import fitting
from tsad_common.training.fitting import FitOptions, Method
from tsad_common.training.rows import TrainingRows


def fit(
    key: Array, train: ArrayLike, config: Config, **options: Unpack[FitOptions]
) -> tuple[State, FitInfo]:
    """Learn what normal data looks like. Safe under `jit`, and under `vmap` over keys or `hyper`.

    This is `init`, then `sample_batch` and `train_step` for each step, then `calibrate`.

    Args:
        key: A random key.
        train: Normal rows, [T, C]. The share `config.holdout` is kept back for calibration.
        config: The settings.
        **options: `segments`, `hyper`, `start`, `validation`, `callback` and `progress`.

    Returns:
        The state, and a `FitInfo` with the curves. Check `info.ok`: traced code cannot raise.

    Raises:
        InputError: If `train` has the wrong shape or too few rows.
    """
    usual = options.get("start") is None and config.encoder is None
    parts = _PARTS._replace(calibrate=calibrate_after_epochs) if usual else _PARTS
    return fitting.fit(parts, key, train, config, **options)


def _length(rows: TrainingRows, config: Config) -> tuple[Array | int, int]:
    steps = config.epochs * config.epoch_steps
    return (steps, steps) if steps else rows.passes(config.epochs, config.batch)


_PARTS = Method(TERMS, prepare, _length, init, draw, loss, train_step, calibrate)
