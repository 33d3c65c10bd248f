"""Describing normal data in the space of a trained encoder."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

import vace_jax.fusion as fusion
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.chunks import map_chunks
from tsad_common.contract import FitInfo, Segments, fit_info
from tsad_common.nn.weights import uniform_for
from tsad_common.scaling import standardise
from tsad_common.training import TrainState
from tsad_common.windows import Runs
from vace_jax.batches import prepare
from vace_jax.config import KERNELS, Config
from vace_jax.features import channel_features, embeddings
from vace_jax.geometry import geometry
from vace_jax.reference import fit_reference
from vace_jax.scoring import chunk_rows
from vace_jax.state import State, Trained
from vace_jax.training import init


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

    This fits Gaussians and prototypes to what the encoder makes of the training rows, and sets the
    threshold from held-out scores. After a change to a setting of the score, it is all that needs
    to be done again.

    Args:
        key: A random key, for k-means.
        run: From `train_step`, after any number of steps; `info.run`; or a fitted state.
        train: Normal rows, [T, C].
        config: The settings.
        segments: A run id per row, [T], with -1 for padding.

    Returns:
        The state, and a `FitInfo` whose `diagnostics` are the `geometry` of the training
            embeddings. Check `info.ok`: traced code cannot raise.
    """
    run = run if isinstance(run, TrainState) else init(key, train, config, start=run)
    config = config.fitted_as(run.statistics)
    values, runs, scaling, *_ = prepare(train, config, segments)
    stride = config.fit_stride
    trained = Trained(
        scaling=scaling,
        params=run.params,
        collections=run.statistics["collections"],
        level_filters=_level_filters(key, run, values.shape[1], config),
        patch_rows=run.statistics["patch_rows"],
    )

    def encode(chunk: Array, runs: Runs) -> tuple[Array, Array]:
        return embeddings(trained, chunk, runs, config), channel_features(trained, chunk, config)

    z, features = map_chunks(encode, values, runs, config.patch_context, chunk_rows(config), stride)
    reference, parts = fit_reference(key, z, features, standardise(values, scaling), runs, config)
    channel_weights = fusion.channel_weights(parts["channels"], runs, config)
    outlier_weights = fusion.outlier_weights(parts["outlier"], runs, scaling, config)
    parts |= fusion.summed_parts(parts, channel_weights, outlier_weights)

    # Only every `stride`-th patch was kept. It stands for the next ones, if they are in its run.
    known = runs.before >= jnp.arange(len(values)) % stride
    parts = jax.tree.map(lambda x: jnp.repeat(x, stride, axis=0)[: len(values)], parts)
    calibration = fusion.part_statistics(parts, runs, known, config)
    held_out = fusion.fuse(parts, calibration, runs, config.frozen(), known)
    has_score = runs.before + runs.after + 1 >= config.span
    state: State = {
        **trained,
        "reference": reference,
        "channel_weights": channel_weights,
        "outlier_weights": outlier_weights,
        "calibration": calibration,
        "threshold": default_threshold(held_out, has_score),
    }
    long_enough = runs.fits(config.min_train_rows).any()
    shape = geometry(z, runs.fits(config.span)[::stride])
    info = fit_info(state, values, held_out, has_score, long_enough, diagnostics=shape, run=run)
    return state, info


def _level_filters(key: Array, run: TrainState, channels: int, config: Config) -> Array:
    """The depthwise layer's filters, or random ones if the encoder has no such layer."""
    shape = KERNELS[0], channels, config.expansion
    if config.encoder is None and config.channel_aware:
        return run.params["encoder"]["depthwise"]["kernel"].reshape(shape)
    return uniform_for(KERNELS[0])(jax.random.fold_in(key, 2), shape)
