"""Training the encoder, then describing normal data in its space."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

import vace_jax.fusion as fusion
from tsad_common import training
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.chunks import map_chunks
from tsad_common.contract import FitInfo, Hyper, Segments, checked_series, fit_status, resolve_hyper
from tsad_common.scaling import fit_scaling, standardise
from tsad_common.training import Progress, TrainState
from tsad_common.windows import Runs
from vace_jax.batches import Batch, batch_source
from vace_jax.config import Config
from vace_jax.features import channel_features, embeddings
from vace_jax.geometry import geometry
from vace_jax.losses import velocity_loss
from vace_jax.network import MOMENTUM, Encoder
from vace_jax.reference import fit_reference
from vace_jax.scoring import chunk_rows
from vace_jax.state import State, Trained

_FINAL_RATE = 0.1


def init(key: Array, channels: int, config: Config) -> TrainState:
    """Make an untrained encoder and its optimiser, for a training loop of your own.

    Args:
        key: A random key.
        channels: The number of channels, C.
        config: The settings.

    Returns:
        The state for `train_step`. Its `params` and `statistics` are the `params` and the
            `batch_stats` of the `Encoder`.
    """
    variables = Encoder(config).init(key, jnp.zeros((1, config.span, channels), jnp.float32))
    return training.start_training(variables["params"], variables.get("batch_stats", {}))


def batch_loss(
    params: Any, statistics: Any, batch: Batch, config: Config, momentum: Array | float = MOMENTUM
) -> tuple[Array, Any]:
    """The mean velocity loss of a batch's complete anchors, and the new running statistics."""
    variables = {"params": params, "batch_stats": statistics}
    z, changed = Encoder(config).apply(
        variables, batch.windows, batch.weights, momentum, mutable="batch_stats"
    )
    losses = jax.vmap(velocity_loss)(*z.reshape(-1, z.shape[-1])[batch.triples])
    mean = jnp.where(batch.complete, losses, 0).sum() / jnp.maximum(batch.complete.sum(), 1)
    return mean, changed["batch_stats"]


def train_step(
    state: TrainState, batch: Batch, config: Config, hyper: Hyper | None = None
) -> tuple[TrainState, Array]:
    """Take one AdamW step on the mean `velocity_loss` of a batch's complete anchors.

    At step k of n = `config.steps`, the loss is weighted by 1 - k/n, and the learning rate falls on
    a cosine to a tenth. The last step, or the only one when n is 0, changes the encoder's running
    statistics but not its parameters.

    Args:
        state: From `init`, or from the step before.
        batch: The windows and their anchors.
        config: The settings.
        hyper: Traced values for `learning_rate` and `weight_decay`.

    Returns:
        The new state, and the weighted loss as a scalar.
    """
    rates = resolve_hyper(config, hyper)
    number, steps = state.step + 1, max(config.steps, 1)
    done = number / steps
    rate = training.cosine_rate(rates["learning_rate"], done, _FINAL_RATE)
    rate = jnp.where(number < steps, rate, 0)
    momentum = MOMENTUM if config.running_statistics == "moving" else 1 / number

    def weighted(params: Any) -> tuple[Array, Any]:
        loss, statistics = batch_loss(params, state.statistics, batch, config, momentum)
        return (1 - done) * loss, statistics

    (loss, statistics), gradients = jax.value_and_grad(weighted, has_aux=True)(state.params)
    return training.apply_adamw(state, gradients, statistics, rate, rates["weight_decay"]), loss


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
    """Learn what normal data looks like. Safe under `jit`, and under `vmap` over keys or `hyper`.

    This trains the encoder, fits Gaussians and prototypes to what it makes of the training rows,
    and sets the threshold from held-out scores.

    Args:
        key: A random key.
        train: Normal rows, [T, C].
        config: The settings. Windows are shortened to suit T; with padding or several runs, pass
            `config.suited_to(run_lengths)`.
        segments: A run id per row, [T], with -1 for padding. No patch crosses a change of id.
        hyper: Traced values for `learning_rate` and `weight_decay`.
        progress: Called after each training step with the steps done and their total.

    Returns:
        The state, and a `FitInfo` whose `diagnostics` are the `geometry` of the training
            embeddings. Check `info.ok`: traced code cannot raise.

    Raises:
        InputError: If `train` has the wrong shape or too few rows.
    """
    config = config.suited_to(jnp.shape(train)[:1])
    values, runs = checked_series(train, segments, config.min_train_rows, "Training")
    init_key, batch_key, bank_key = jax.random.split(key, 3)
    scaling = fit_scaling(values, runs.fits(1))

    batch_at = batch_source(batch_key, values, runs, scaling, config)
    run, losses, diverged_at = training.run_steps(
        lambda state: train_step(state, batch_at(state.step), config, hyper),
        init(init_key, values.shape[1], config),
        max(config.steps, 1),
        progress=progress,
    )
    network = {"params": run.params, "batch_stats": run.statistics}
    trained = Trained(scaling=scaling, network=network, patch_rows=jnp.arange(config.patch))
    state, held_out, has_score, diagnostics = _calibrate(bank_key, trained, values, runs, config)
    status = fit_status(state, values, runs.fits(config.min_train_rows).any(), diverged_at)
    return state, FitInfo(status, diverged_at, losses, held_out, has_score, diagnostics)


def _calibrate(
    key: Array, trained: Trained, train: Array, runs: Runs, config: Config
) -> tuple[State, Array, Array, dict[str, Array]]:
    """Add the reference and its calibration; also return held-out scores, mask and geometry."""
    stride = config.fit_stride

    def encode(chunk: Array, runs: Runs) -> tuple[Array, Array]:
        return embeddings(trained, chunk, runs, config), channel_features(trained, chunk, config)

    z, features = map_chunks(encode, train, runs, config.patch_context, chunk_rows(config), stride)
    rows = standardise(train, trained["scaling"])
    reference, parts = fit_reference(key, z, features, rows, runs, config)
    channel_weights = fusion.channel_weights(parts["channels"], runs, config)
    outlier_weights = fusion.outlier_weights(parts["outlier"], runs, trained["scaling"], config)
    parts |= fusion.summed_parts(parts, channel_weights, outlier_weights)

    # Only every `stride`-th patch was kept. It stands for the next ones, if they are in its run.
    known = runs.before >= jnp.arange(len(train)) % stride
    parts = jax.tree.map(lambda x: jnp.repeat(x, stride, axis=0)[: len(train)], parts)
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
    return state, held_out, has_score, geometry(z, runs.fits(config.span)[::stride])
