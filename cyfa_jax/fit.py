"""Training the encoder and the decoder, then calibrating on held-out rows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cyfa_jax.config import Config
from cyfa_jax.losses import cycle_loss, prior_loss
from cyfa_jax.network import Decoder, Encoder, cycle
from cyfa_jax.scoring import fuse, window_parts
from cyfa_jax.state import Calibrated, State
from tsad_common import training
from tsad_common.alarms.stuck import live_channels
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.causal import Autoencoder, judge_held_out
from tsad_common.contract import FitInfo, Hyper, Segments, checked_series, fit_status, resolve_hyper
from tsad_common.evidence import fit_relation, fit_weights
from tsad_common.folds import held_out_split
from tsad_common.sampling import batches_per_epoch, pick, uniform
from tsad_common.scaling import Scaling, fit_robust_scaling, fit_scaling, standardise
from tsad_common.training import Progress, TrainState
from tsad_common.windows import any_ahead, gather, take, trailing_mean

# The prior asks for a spread of 1, and untrained codes have about 0.03.
_COLLAPSED = 5e-3
_VARIED = 0.1  # the variance of standardised rows above which their codes should differ
_GAP_FLOOR = 1e-4
_WINDOWS_TO_A_HELD_OUT_BLOCK = 4


class Batch(NamedTuple):
    """What one training step sees.

    Attributes:
        windows: Standardised windows, [B, W, C].
        real: Which of them count, [B]; false for the filling of a short batch.
        scaling: The statistics that standardised them, from which the raw branch is rebuilt.
    """

    windows: Array
    real: Array
    scaling: Scaling


def init(key: Array, channels: int, config: Config) -> TrainState:
    """Make an untrained network and its optimiser, for a training loop of your own.

    Args:
        key: A random key.
        channels: The number of channels, C.
        config: The settings.

    Returns:
        The state for `train_step`. Its `params` hold the `encoder` and the `decoder`.
    """
    encoder_key, decoder_key = jax.random.split(key)
    x = jnp.zeros((1, config.window, channels * (1 + config.raw_branch)))
    encoder = Encoder(config).init(encoder_key, x)
    decoder = Decoder(config, channels).init(decoder_key, jnp.zeros((1, config.latent)))
    return training.start_training({"encoder": encoder["params"], "decoder": decoder["params"]}, {})


def train_step(
    state: TrainState, batch: Batch, config: Config, hyper: Hyper | None = None
) -> tuple[TrainState, Array]:
    """Take one Adam step on the loss of a batch.

    For windows x with codes z, rebuilt windows x' and cycled codes z':

        loss = reconstruction_weight * mean((x - x')^2)
               + cycle_weight * mean(cycle_loss(z, z'))
               + prior_weight * prior_loss(z)

    With several cycles, the second term is the mean over all of them.

    Args:
        state: From `init`, or from the step before.
        batch: The windows.
        config: The settings.
        hyper: Traced values for `learning_rate` and the three weights above.

    Returns:
        The new state, and the loss as a scalar.
    """
    rates = resolve_hyper(config, hyper)
    moved = jax.vmap(functools.partial(cycle_loss, distance=config.cycle_distance))

    def loss(params: Any) -> Array:
        rebuilt, z, cycled = cycle(params, batch.windows, batch.scaling, config)
        each = rates["reconstruction_weight"] * ((rebuilt - batch.windows) ** 2).mean(axis=(1, 2))
        each += rates["cycle_weight"] * jax.vmap(moved, (None, 0))(z, cycled).mean(axis=0)
        return each.mean(where=batch.real) + rates["prior_weight"] * prior_loss(z, batch.real)

    value, gradients = jax.value_and_grad(loss)(state.params)
    done = state.step / config.steps if config.steps else jnp.zeros(())
    rate = training.cosine_rate(rates["learning_rate"], done, config.final_rate)
    return training.apply_adamw(state, gradients, {}, rate, jnp.zeros(())), value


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
        hyper: Traced values for `learning_rate` and the three loss weights.
        progress: Called after each training step.

    Returns:
        The state, and a `FitInfo` whose `diagnostics` hold `latent_spread`, which is near zero if
        the codes have collapsed. Check `info.ok`: traced code cannot raise.

    Raises:
        InputError: If `train` has the wrong shape or too few rows.
    """
    values, runs = checked_series(train, segments, config.min_train_rows, "Training")
    init_key, batch_key = jax.random.split(key)
    scale = fit_robust_scaling if config.scaling == "robust" else fit_scaling
    scaling = scale(values, runs.fits(1))
    rows = standardise(values, scaling)
    shortest = _WINDOWS_TO_A_HELD_OUT_BLOCK * config.window
    held, allowed = held_out_split(runs, config.holdout, config.window, shortest)
    allowed &= runs.before % config.stride == 0

    if config.steps:
        starts = pick(uniform(batch_key, config.steps, config.batch), allowed)
        real, per_epoch, epochs = jnp.ones(starts.shape, bool), jnp.asarray(config.steps), 1
    else:
        slots = -(-len(values) // config.batch) * config.batch
        starts = jnp.nonzero(allowed, size=slots)[0].reshape(-1, config.batch)
        real = jnp.arange(slots).reshape(starts.shape) < allowed.sum()
        per_epoch, epochs = batches_per_epoch(allowed, config.batch), config.epochs

    def step(state: TrainState) -> tuple[TrainState, Array]:
        i = state.step % per_epoch
        batch = Batch(gather(rows, take(starts, i), config.window), take(real, i), scaling)
        return train_step(state, batch, config, hyper)

    start = init(init_key, values.shape[1], config)
    run, losses, diverged_at = training.run_steps(
        step, start, epochs * len(starts), epochs * per_epoch, progress
    )
    relation, live = fit_relation(rows, runs.fits(1) & ~held), live_channels(values, runs)
    trained = Autoencoder(scaling=scaling, params=run.params, relation=relation, live=live)

    # An autoencoder has seen a window if it has seen any of its rows.
    unseen = runs.fits(config.window) & ~any_ahead(~held, config.window)
    has_score = jnp.roll(unseen, config.window - 1)
    parts = judge_held_out(window_parts, trained, values, runs, config, has_score)
    weights, gap = fit_weights(parts, has_score), parts["gap"].mean(where=has_score) + _GAP_FLOOR
    calibrated: Calibrated = {**trained, "channel_weights": weights, "usual_gap": gap}
    held_out = trailing_mean(fuse(calibrated, parts, config), runs, config.smoothing) * has_score
    state: State = {**calibrated, "threshold": default_threshold(held_out, has_score)}

    spread = jnp.sqrt(parts["code"].var(0, where=has_score[:, None]).mean())
    collapsed = (spread < _COLLAPSED) & (rows.var(0, where=has_score[:, None]).mean() > _VARIED)
    status = fit_status(state, values, allowed.any() & has_score.any(), diverged_at, collapsed)
    diagnostics = {"latent_spread": spread}
    return state, FitInfo(status, diverged_at, losses, held_out, has_score, diagnostics)
