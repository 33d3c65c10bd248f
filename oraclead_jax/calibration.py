"""Putting a trained network's evidence into the units of held-out rows."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from oraclead_jax.batches import prepare
from oraclead_jax.config import Config
from oraclead_jax.losses import batch_distances
from oraclead_jax.network import encode
from oraclead_jax.scoring import fuse, window_parts
from oraclead_jax.state import State, Trained
from oraclead_jax.training import init
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.causal import autoencoder_of, judge_held_out
from tsad_common.chunks import sum_rows
from tsad_common.contract import FitInfo, Segments, fit_info
from tsad_common.evidence import fit_weights
from tsad_common.sampling import evenly
from tsad_common.training import TrainState
from tsad_common.training.rows import TrainingRows
from tsad_common.windows import gather, take, trailing_mean

# Distances this far below the embeddings' own size are float32 rounding.
_COLLAPSED = 1e-6
_WINDOWS_TO_AN_SLS = 4096


@jax.jit(static_argnames="config")
def calibrate(
    key: Array,
    run: TrainState | State,
    train: ArrayLike,
    config: Config,
    *,
    segments: Segments = None,
) -> tuple[State, FitInfo]:
    """Turn a run into a state that can score.

    A run that has just ended an epoch keeps that epoch's SLS. For any other, and for an encoder of
    your own, the SLS is measured on the training windows. The rows that `sample_batch` held out
    then give the units of the evidence, and the threshold. After a change to a setting of the
    score, this is all that needs to be done again.

    Args:
        key: Not used; it is there so that all methods are called alike.
        run: From `train_step`, after any number of steps; `info.run`; or a fitted state.
        train: The rows that it was trained on, [T, C].
        config: The settings.
        segments: A run id per row, [T], with -1 for padding.

    Returns:
        The state, and a `FitInfo` whose `diagnostics` hold `mean_sls`, which is near zero if the
            embeddings have collapsed. Check `info.ok`: traced code cannot raise.
    """
    rows = prepare(train, config, segments)
    if not isinstance(run, TrainState):
        return _calibrate(init(key, train, config, start=run), run["sls"], rows, config)
    measured, own = functools.partial(_measured_sls, run, rows, config), run.statistics
    if config.encoder is not None:  # its dropout or BatchNorm gave other distances in training
        return _calibrate(run, measured(), rows, config)
    ended = (own["windows"] == 0) & (own["epochs"] > 0)
    return _calibrate(run, lax.cond(ended, lambda: own["sls"], measured), rows, config)


def calibrate_after_epochs(
    key: Array, run: TrainState, train: ArrayLike, config: Config, *, segments: Segments = None
) -> tuple[State, FitInfo]:
    """`calibrate` for the method's own encoder at the end of an epoch. It has less to compile."""
    return _calibrate(run, run.statistics["sls"], prepare(train, config, segments), config)


def _calibrate(
    run: TrainState, sls: Array, rows: TrainingRows, config: Config
) -> tuple[State, FitInfo]:
    trained: Trained = {**autoencoder_of(run, rows), "sls": sls}
    values, runs = rows.values, rows.runs
    has_score = rows.held & (runs.before >= config.window - 1)
    parts = judge_held_out(window_parts, trained, values, runs, config, has_score)
    weights = fit_weights(parts, has_score)
    held_out = trailing_mean(fuse(parts, weights, config), runs, config.smoothing) * has_score
    threshold = default_threshold(held_out, has_score)
    state: State = {**trained, "channel_weights": weights, "threshold": threshold}

    tiny = _COLLAPSED**2 if config.distance == "cosine" else _COLLAPSED
    return state, fit_info(
        state,
        values,
        held_out,
        has_score,
        rows.allowed.any() & has_score.any(),
        collapsed=(sls.mean() < tiny) & (values.shape[1] > 1),
        diagnostics={"mean_sls": sls.mean()},
        run=run,
    )


def _measured_sls(run: TrainState, rows: TrainingRows, config: Config) -> Array:
    starts, real = evenly(rows.allowed, min(_WINDOWS_TO_AN_SLS, len(rows.allowed)))

    def total(slots: Array, counted: Array) -> Array:
        windows = gather(rows.inputs, take(starts, slots), config.window)
        c, _ = encode(run.params, run.statistics["collections"], windows, config)
        return batch_distances(c, config).sum(axis=0, where=counted[:, None, None])

    return sum_rows(total, real, config.block(rows.values.shape[1])) / jnp.maximum(real.sum(), 1)
