"""Training the network and its stable latent structure (SLS), then calibrating on held-out rows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from oraclead_jax.config import Config
from oraclead_jax.losses import pairwise_distances, sls_deviation_loss
from oraclead_jax.network import Decoder, Encoder
from oraclead_jax.scoring import fuse, row_parts
from tsad_common.causal import calibrate, held_out_parts
from tsad_common.contract import FitInfo, Hyper, State, checked_series, fit_status, resolve_hyper
from tsad_common.evidence import fit_relation
from tsad_common.folds import held_out_split
from tsad_common.sampling import batches_per_epoch, epoch_batch, pick
from tsad_common.scaling import fit_scaling, standardise
from tsad_common.stuck import live_channels
from tsad_common.training import (
    Progress,
    TrainState,
    apply_adamw,
    cosine_rate,
    run_steps,
    start_training,
)
from tsad_common.windows import gather, pad_axis

# Distances this far below the embeddings' own size are float32 rounding.
_COLLAPSED = 1e-6


class Batch(NamedTuple):
    """What one training step sees."""

    windows: Array  # [B, L, C], standardised
    real: Array  # [B], false for the filling of a short batch
    ends_epoch: Array  # whether the SLS is rebuilt after this step


def init(key: Array, channels: int, config: Config) -> TrainState:
    """An untrained network and its optimiser. Its `statistics` hold the SLS and the next one."""
    encoder_key, decoder_key = jax.random.split(key)
    past = jnp.zeros((1, config.window - 1, channels), jnp.float32)
    c = jnp.zeros((1, channels, config.hidden), jnp.float32)
    params = {
        "encoder": Encoder(config).init(encoder_key, past)["params"],
        "decoder": Decoder(config).init(decoder_key, c)["params"],
    }
    matrix, zero = jnp.zeros((channels, channels), jnp.float32), jnp.zeros((), jnp.float32)
    return start_training(params, {"sls": matrix, "sum": matrix, "windows": zero, "epochs": zero})


def train_step(
    state: TrainState, batch: Batch, config: Config, hyper: Hyper | None = None
) -> tuple[TrainState, Array]:
    """One AdamW step; returns the new state and the batch's mean loss.

    The deviation term starts once an epoch has ended, since there is no SLS before.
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

    # Gradients are summed over blocks, which bounds memory and skips a short batch's filling.
    size = min(config.block(batch.windows.shape[2]), len(batch.real))
    windows, real = (pad_axis(x, 0, -len(x) % size) for x in (batch.windows, batch.real))
    used = jnp.max(jnp.where(real, jnp.arange(len(real)), 0)) // size + 1

    def add(i: Array, total: Any) -> Any:
        block = (lax.dynamic_slice_in_dim(x, i * size, size) for x in (windows, real))
        found = jax.value_and_grad(loss, has_aux=True)(state.params, *block)
        return jax.tree.map(jnp.add, total, found)

    zeros = jax.tree.map(jnp.zeros_like, ((old["windows"], old["sum"]), state.params))
    (value, distances), gradients = lax.fori_loop(0, used, add, zeros)

    total, seen, ends = old["sum"] + distances, old["windows"] + count, batch.ends_epoch
    statistics = {
        "sls": jnp.where(ends, total / seen, old["sls"]),
        "sum": jnp.where(ends, 0, total),
        "windows": jnp.where(ends, 0, seen),
        "epochs": old["epochs"] + ends,
    }
    done = old["epochs"] / max(config.epochs - 1, 1)
    rate = cosine_rate(rates["learning_rate"], done, config.final_rate)
    return apply_adamw(state, gradients, statistics, rate, rates["weight_decay"]), value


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
    """
    values, runs = checked_series(train, segments, config.min_train_rows, "Training")
    init_key, batch_key = jax.random.split(key)
    scaling = fit_scaling(values, runs.fits(1))
    rows = standardise(values, scaling)
    held, allowed = held_out_split(runs, config.holdout, config.window)
    per_epoch = config.epoch_steps or batches_per_epoch(allowed, config.batch)

    def batch_at(step: Array) -> Batch:
        if config.epoch_steps:
            draws = jax.random.uniform(
                jax.random.fold_in(batch_key, step), (config.batch,), jnp.float32
            )
            starts, real = pick(draws, allowed), jnp.ones(config.batch, bool)
        else:
            starts, real = epoch_batch(batch_key, allowed, step, config.batch)
        return Batch(gather(rows, starts, config.window), real, (step + 1) % per_epoch == 0)

    trained, losses, diverged_at = run_steps(
        lambda state: train_step(state, batch_at(state.step), config, hyper),
        init(init_key, values.shape[1], config),
        config.epochs * (config.epoch_steps or -(-len(values) // config.batch)),
        jnp.asarray(config.epochs * per_epoch),
        progress,
    )
    state = {
        "scaling": scaling,
        "params": trained.params,
        "sls": trained.statistics["sls"],
        "relation": fit_relation(rows, runs.fits(1) & ~held),
        "live": live_channels(values, runs),
    }
    has_score = held & (runs.before >= config.window - 1)
    block = functools.partial(row_parts, state, values, runs, config=config)
    parts = held_out_parts(block, has_score, values.shape[1], config)
    state, held_out = calibrate(fuse, state, parts, runs, has_score, config)

    mean_sls = state["sls"].mean()
    tiny = _COLLAPSED**2 if config.distance == "cosine" else _COLLAPSED
    collapsed = (mean_sls < tiny) & (values.shape[1] > 1)
    status = fit_status(state, values, allowed.any() & has_score.any(), diverged_at, collapsed)
    return state, FitInfo(status, diverged_at, losses, held_out, has_score, {"mean_sls": mean_sls})
