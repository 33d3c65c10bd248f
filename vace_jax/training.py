"""Training the encoder, one step at a time."""

import functools

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from tsad_common.contract import Hyper, checked_series, resolve_hyper
from tsad_common.nn.encoders import init_encoder
from tsad_common.nn.weights import init_at_once
from tsad_common.training.state import Start, Terms, TrainState, start_training, suited
from tsad_common.training.step import chosen_optimiser, descend
from vace_jax.batches import Batch
from vace_jax.config import Config
from vace_jax.losses import loss
from vace_jax.network import Encoder

_FINAL_RATE = 0.1


@jax.jit(static_argnames="config")
def init(key: Array, train: ArrayLike, config: Config, *, start: Start = None) -> TrainState:
    """Make the run that training begins with.

    Args:
        key: A random key.
        train: Normal rows, [T, C]. Patches are shortened to suit T, and the run remembers how.
        config: The settings.
        start: A run to go on from, or a fitted state whose weights to take.

    Returns:
        A run whose `params` hold the `encoder`.
    """
    config = suited(config, jnp.shape(train)[:1], start)
    values, _ = checked_series(train, None, config.min_train_rows, "Training")
    example = config.encoder_input(values.shape[1])
    if config.encoder is None:
        variables = init_at_once(Encoder(config), key, example)
    else:
        variables, _ = init_encoder(config.encoder, key, example, "BD")
    params = {"encoder": variables.pop("params")}
    statistics = {"collections": variables, "patch_rows": jnp.arange(config.patch)}
    return start_training(key, params, statistics, optimiser(config), start)


def optimiser(config: Config, hyper: Hyper | None = None) -> optax.GradientTransformation:
    """The config's `optimizer`, or else AdamW on the schedule that `train_step` describes."""
    rates, steps = resolve_hyper(config, hyper), max(config.steps, 1)
    cosine = optax.cosine_decay_schedule(rates["learning_rate"], steps, _FINAL_RATE)

    def fading(taken: Array) -> Array:
        return jnp.where(taken < steps, 1 - (taken + 1) / steps, 1)

    def rate(taken: Array) -> Array:
        return jnp.where(taken + 1 == steps, 0, cosine(taken + 1))

    adamw = optax.adamw(rate, weight_decay=rates["weight_decay"])
    default = optax.chain(optax.scale_by_schedule(fading), adamw)
    return chosen_optimiser(config, default, hyper)


@jax.jit(static_argnames="config")
def train_step(
    run: TrainState, batch: Batch, config: Config, hyper: Hyper | None = None
) -> tuple[TrainState, Terms]:
    """Take one step of the optimiser on the `loss` of a batch.

    The default optimiser is AdamW. At step k of n = `config.steps`, it weighs the gradient by
    1 - k/n, and its rate falls on a cosine to a tenth. Step n changes only BatchNorm's statistics.
    Any later step has the whole gradient and that final rate.

    Args:
        run: From `init`, or from the step before.
        batch: From `sample_batch`.
        config: The settings.
        hyper: Traced values for `learning_rate`, `weight_decay` and `extra_weight`.

    Returns:
        The new run, and the terms `loss`, `velocity` and `extra`.
    """
    objective = functools.partial(loss, run=run, batch=batch, config=config, hyper=hyper)
    return descend(run, objective, optimiser(config, hyper))
