"""Training the network and its stable latent structure (SLS), one step at a time."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from oraclead_jax.batches import Batch
from oraclead_jax.config import Config
from oraclead_jax.kernels.gradients import loss_and_gradient
from oraclead_jax.losses import loss
from oraclead_jax.network import Decoder, Encoder
from tsad_common.backend import is_plain
from tsad_common.contract import Hyper, checked_series, resolve_hyper
from tsad_common.nn.encoders import init_encoder
from tsad_common.nn.weights import init_at_once
from tsad_common.training.state import Start, Terms, TrainState, start_training
from tsad_common.training.step import chosen_optimiser, descend


@jax.jit(static_argnames="config")
def init(key: Array, train: ArrayLike, config: Config, *, start: Start = None) -> TrainState:
    """Make the run that training begins with.

    Args:
        key: A random key.
        train: Normal rows, [T, C].
        config: The settings.
        start: A run to go on from, or a fitted state whose weights to take.

    Returns:
        A run whose `params` hold the `encoder` and the `decoder`. Its `statistics` hold the `sls`,
            [C, C]; the `sum` of this epoch's distances, [C, C], and its count of `windows`, which
            will make the next SLS; and the `epochs` that have ended.
    """
    channels = checked_series(train, None, config.min_train_rows, "Training")[0].shape[1]
    encoder_key, decoder_key = jax.random.split(key)
    past = config.encoder_input(channels)
    if config.encoder is None:
        encoder = init_at_once(Encoder(config), encoder_key, past)
        c = jnp.zeros((2, channels, config.hidden), jnp.float32)
    else:
        encoder, c = init_encoder(config.encoder, encoder_key, past, "BCD")
    decoder = init_at_once(Decoder(config), decoder_key, c)
    params = {"encoder": encoder.pop("params"), "decoder": decoder["params"]}
    matrix, zero = jnp.zeros((channels, channels), jnp.float32), jnp.zeros((), jnp.float32)
    structure = {"sls": matrix, "sum": matrix, "windows": zero, "epochs": zero}
    return start_training(
        key, params, {"collections": encoder, **structure}, optimiser(config), start
    )


def optimiser(
    config: Config, hyper: Hyper | None = None, epochs: Array | int = 0
) -> optax.GradientTransformation:
    """The config's `optimizer`, or else AdamW at the rate that follows this many `epochs`."""
    rates, last = resolve_hyper(config, hyper), max(config.epochs - 1, 1)
    rate = optax.cosine_decay_schedule(rates["learning_rate"], last, config.final_rate)(epochs)
    default = optax.adamw(rate, weight_decay=rates["weight_decay"])
    return chosen_optimiser(config, default, hyper)


@jax.jit(static_argnames="config")
def train_step(
    run: TrainState, batch: Batch, config: Config, hyper: Hyper | None = None
) -> tuple[TrainState, Terms]:
    """Take one step of the optimiser on the `loss` of a batch.

    The default optimiser is AdamW. From epoch to epoch its rate falls on a cosine, and from epoch
    `config.epochs` on it stays at `final_rate` of its start.

    Args:
        run: From `init`, or from the step before.
        batch: From `sample_batch`.
        config: The settings.
        hyper: Traced values for `learning_rate`, `weight_decay` and the weights in the loss.

    Returns:
        The new run, and the terms `loss`, `prediction`, `reconstruction`, `deviation` and `extra`.
    """
    given: dict[str, Any] = {"run": run, "batch": batch, "config": config, "hyper": hyper}
    general = is_plain() or config.encoder is not None or config.extra_loss is not None
    fast = None if general else functools.partial(loss_and_gradient, **given)
    update = optimiser(config, hyper, run.statistics["epochs"])
    return descend(run, functools.partial(loss, **given), update, fast)
