"""Training the network and its stable latent structure (SLS), then calibrating on held-out rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from oraclead_jax.config import Config
from oraclead_jax.losses import pairwise_distances, sls_deviation_loss
from oraclead_jax.network import Decoder, Encoder
from oraclead_jax.scoring import fuse, window_parts
from oraclead_jax.state import State, Trained
from tsad_common import training
from tsad_common.alarms.stuck import live_channels
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.causal import judge_held_out
from tsad_common.chunks import sum_rows
from tsad_common.contract import FitInfo, Hyper, Segments, checked_series, fit_status, resolve_hyper
from tsad_common.evidence import fit_relation, fit_weights
from tsad_common.folds import held_out_split
from tsad_common.sampling import batches_per_epoch, epoch_batch, pick, uniform
from tsad_common.scaling import fit_scaling, standardise
from tsad_common.training import Progress, TrainState
from tsad_common.windows import gather, take, trailing_mean

# Distances this far below the embeddings' own size are float32 rounding.
_COLLAPSED = 1e-6


class Batch(NamedTuple):
    """What one training step sees.

    Attributes:
        windows: Standardised windows, [B, W, C].
        real: Which of them count, [B]; false for the filling of a short batch.
        ends_epoch: Whether the SLS is rebuilt after this step, as a scalar.
    """

    windows: Array
    real: Array
    ends_epoch: Array


def init(key: Array, channels: int, config: Config) -> TrainState:
    """Make an untrained network and its optimiser, for a training loop of your own.

    Args:
        key: A random key.
        channels: The number of channels, C.
        config: The settings.

    Returns:
        The state for `train_step`. Its `params` hold the `encoder` and the `decoder`. Its
            `statistics` hold the `sls`, [C, C]; the `sum` of this epoch's distances, [C, C], and
            its count of `windows`, which will make the next SLS; and the `epochs` that have ended.
    """
    encoder_key, decoder_key = jax.random.split(key)
    past = jnp.zeros((1, config.window - 1, channels), jnp.float32)
    c = jnp.zeros((1, channels, config.hidden), jnp.float32)
    encoder, decoder = Encoder(config).init(encoder_key, past), Decoder(config).init(decoder_key, c)
    params = {"encoder": encoder["params"], "decoder": decoder["params"]}
    matrix, zero = jnp.zeros((channels, channels), jnp.float32), jnp.zeros((), jnp.float32)
    statistics = {"sls": matrix, "sum": matrix, "windows": zero, "epochs": zero}
    return training.start_training(params, statistics)


def train_step(
    state: TrainState, batch: Batch, config: Config, hyper: Hyper | None = None
) -> tuple[TrainState, Array]:
    """Take one AdamW step on the mean loss of a batch's windows.

    With D for the `pairwise_distances` of a window's embeddings, its loss is:

        loss = ||prediction error||^2
               + reconstruction_weight * ||reconstruction error||^2
               + deviation_weight * sls_deviation_loss(D, SLS)

    The last term starts once an epoch has ended, since there is no SLS before. A step that ends an
    epoch sets the SLS to the mean of D over that epoch's windows.

    Args:
        state: From `init`, or from the step before.
        batch: The windows.
        config: The settings.
        hyper: Traced values for `learning_rate`, `weight_decay` and the two weights above.

    Returns:
        The new state, and the loss as a scalar.
    """
    rates, old = resolve_hyper(config, hyper), state.statistics
    # A window's last row is predicted, and the others are reconstructed.
    row_weights = jnp.full(config.window, rates["reconstruction_weight"]).at[-1].set(1)
    deviation_weight = rates["deviation_weight"] * (old["epochs"] > 0)
    count = jnp.maximum(batch.real.sum(), 1)

    def loss(params: Any, windows: Array, real: Array) -> tuple[Array, Array]:
        c = jnp.asarray(Encoder(config).apply({"params": params["encoder"]}, windows[:, :-1]))
        against = windows, real[:, None] * row_weights[None]
        squares = Decoder(config).apply({"params": params["decoder"]}, c, against)
        d = jax.vmap(lambda one: pairwise_distances(one, config.distance))(c)
        deviation = jnp.sum(jax.vmap(sls_deviation_loss, (0, None))(d, old["sls"]) * real)
        total = deviation_weight * deviation + jnp.asarray(squares)
        return total / count, jnp.sum(d * real[:, None, None], axis=0)

    def of_block(rows: Array, real: Array) -> Any:
        return jax.value_and_grad(loss, has_aux=True)(state.params, take(batch.windows, rows), real)

    # Gradients are summed over blocks, which bounds memory and skips a short batch's filling.
    size = config.block(batch.windows.shape[2])
    (value, distances), gradients = sum_rows(of_block, batch.real, size)

    total, seen, ends = old["sum"] + distances, old["windows"] + count, batch.ends_epoch
    statistics = {
        "sls": jnp.where(ends, total / seen, old["sls"]),
        "sum": jnp.where(ends, 0, total),
        "windows": jnp.where(ends, 0, seen),
        "epochs": old["epochs"] + ends,
    }
    done = old["epochs"] / max(config.epochs - 1, 1)
    rate = training.cosine_rate(rates["learning_rate"], done, config.final_rate)
    return training.apply_adamw(state, gradients, statistics, rate, rates["weight_decay"]), value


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

    Args:
        key: A random key.
        train: Normal rows, [T, C]. The share `config.holdout` is kept back for calibration.
        config: The settings.
        segments: A run id per row, [T], with -1 for padding. No window crosses a change of id.
        hyper: Traced values for `learning_rate`, `weight_decay`, `reconstruction_weight` and
            `deviation_weight`.
        progress: Called after each training step.

    Returns:
        The state, and a `FitInfo` whose `diagnostics` hold `mean_sls`, which is near zero if the
        embeddings have collapsed. Check `info.ok`: traced code cannot raise.

    Raises:
        InputError: If `train` has the wrong shape or too few rows.
    """
    values, runs = checked_series(train, segments, config.min_train_rows, "Training")
    init_key, batch_key = jax.random.split(key)
    scaling = fit_scaling(values, runs.fits(1))
    rows = standardise(values, scaling)
    held, allowed = held_out_split(runs, config.holdout, config.window)
    per_epoch = config.epoch_steps or batches_per_epoch(allowed, config.batch)

    def batch_at(step: Array) -> Batch:
        if config.epoch_steps:
            draws = uniform(jax.random.fold_in(batch_key, step), config.batch)
            starts, real = pick(draws, allowed), jnp.ones(config.batch, bool)
        else:
            starts, real = epoch_batch(batch_key, allowed, step, config.batch)
        return Batch(gather(rows, starts, config.window), real, (step + 1) % per_epoch == 0)

    run, losses, diverged_at = training.run_steps(
        lambda state: train_step(state, batch_at(state.step), config, hyper),
        init(init_key, values.shape[1], config),
        config.epochs * (config.epoch_steps or -(-len(values) // config.batch)),
        jnp.asarray(config.epochs * per_epoch),
        progress,
    )
    trained = Trained(
        scaling=scaling,
        params=run.params,
        sls=run.statistics["sls"],
        relation=fit_relation(rows, runs.fits(1) & ~held),
        live=live_channels(values, runs),
    )
    has_score = held & (runs.before >= config.window - 1)
    parts = judge_held_out(window_parts, trained, values, runs, config, has_score)
    weights = fit_weights(parts, has_score)
    held_out = trailing_mean(fuse(parts, weights, config), runs, config.smoothing) * has_score
    threshold = default_threshold(held_out, has_score)
    state: State = {**trained, "channel_weights": weights, "threshold": threshold}

    mean_sls = state["sls"].mean()
    tiny = _COLLAPSED**2 if config.distance == "cosine" else _COLLAPSED
    collapsed = (mean_sls < tiny) & (values.shape[1] > 1)
    status = fit_status(state, values, allowed.any() & has_score.any(), diverged_at, collapsed)
    return state, FitInfo(status, diverged_at, losses, held_out, has_score, {"mean_sls": mean_sls})
