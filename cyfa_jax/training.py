"""Training the encoder and the decoder, one step at a time."""

import functools

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from cyfa_jax.batches import Batch
from cyfa_jax.config import Config
from cyfa_jax.losses import loss
from cyfa_jax.network import Decoder, Encoder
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
        A run whose `params` hold the `encoder` and the `decoder`.
    """
    channels = checked_series(train, None, config.min_train_rows, "Training")[0].shape[1]
    encoder_key, decoder_key = jax.random.split(key)
    x = config.encoder_input(channels)
    if isinstance(config.encoder, str):
        encoder, z = init_at_once(Encoder(config), encoder_key, x), jnp.zeros((2, config.latent))
    else:
        encoder, z = init_encoder(config.encoder, encoder_key, x, "BD")
    decoder = init_at_once(Decoder(config, channels), decoder_key, z)
    params = {"encoder": encoder.pop("params"), "decoder": decoder["params"]}
    return start_training(key, params, {"collections": encoder}, optimiser(config), start)


def optimiser(config: Config, hyper: Hyper | None = None) -> optax.GradientTransformation:
    """The config's `optimizer`, or else Adam on the schedule that `train_step` describes."""
    rate = resolve_hyper(config, hyper)["learning_rate"]
    final = config.final_rate if config.steps else 1.0
    default = optax.adam(optax.cosine_decay_schedule(rate, max(config.steps, 1), final))
    return chosen_optimiser(config, default, hyper)


@jax.jit(static_argnames="config")
def train_step(
    run: TrainState, batch: Batch, config: Config, hyper: Hyper | None = None
) -> tuple[TrainState, Terms]:
    """Take one step of the optimiser on the `loss` of a batch.

    The default optimiser is Adam. Its rate falls on a cosine over `config.steps` steps, and then
    stays at `final_rate` of its start.

    Args:
        run: From `init`, or from the step before.
        batch: From `sample_batch`.
        config: The settings.
        hyper: Traced values for `learning_rate` and the weights in the loss.

    Returns:
        The new run, and the terms `loss`, `reconstruction`, `cycle`, `prior` and `extra`.
    """
    objective = functools.partial(loss, run=run, batch=batch, config=config, hyper=hyper)
    return descend(run, objective, optimiser(config, hyper))
