"""CyFA's training objective."""

import functools
from typing import NamedTuple, get_args

import chex
import jax
import jax.numpy as jnp
from jax import Array

from cyfa_jax.batches import Batch
from cyfa_jax.config import Config, Distance
from cyfa_jax.network import cycle
from tsad_common.contract import Hyper, resolve_hyper
from tsad_common.nn.weights import Params
from tsad_common.training import TrainState
from tsad_common.training.step import Judged, weighed
from tsad_common.validation import refuse_unknown
from tsad_common.vectors import unit

TERMS = "loss", "reconstruction", "cycle", "prior", "extra"


class Outputs(NamedTuple):
    """What the network made of a batch. An `extra_loss` is given this.

    Attributes:
        embeddings: The codes of the windows, [B, D].
        cycled: Their codes after each of N cycles, [N, B, D].
        windows: The standardised windows, [B, W, C].
        rebuilt: The decoder's version of them, [B, W, C].
        real: Which windows count, [B].
        params: The parameters.
    """

    embeddings: Array
    cycled: Array
    windows: Array
    rebuilt: Array
    real: Array
    params: Params


def cycle_loss(z: Array, z_cycled: Array, distance: Distance = "mse") -> Array:
    """How far a window's code moves when it is decoded and encoded again.

    There are two kinds:

        mse:    loss = mean((z - z_cycled)^2)
        cosine: loss = 1 - <z, z_cycled> / (||z|| ||z_cycled||)

    Args:
        z: The code of one window, [D].
        z_cycled: The code of the window that was rebuilt from it, [D].
        distance: "mse" or "cosine".

    Returns:
        A scalar, which is 0 if the code stays where it was.

    Examples:
        >>> z, z_cycled = jnp.array([1.0, 0.0]), jnp.array([3.0, 4.0])
        >>> round(float(cycle_loss(z, z_cycled)), 3)  # (4 + 16) / 2
        10.0
        >>> round(float(cycle_loss(z, z_cycled, "cosine")), 3)  # 1 - 3/5
        0.4
    """
    refuse_unknown("distance", [distance], get_args(Distance))
    chex.assert_rank([z, z_cycled], 1)
    chex.assert_equal_shape([z, z_cycled])
    if distance == "cosine":
        return 1 - jnp.sum(unit(z) * unit(z_cycled))
    return jnp.mean((z - z_cycled) ** 2)


def prior_loss(z: Array, mask: Array | None = None) -> Array:
    """How far a batch of codes is from a standard normal distribution.

    With m and v for the mean and the population variance of each dimension over the batch:

        loss = mean over the dimensions of (m^2 + (v - 1)^2)

    Args:
        z: The codes, [B, D].
        mask: Which of them count, [B]; all by default.

    Returns:
        A scalar. It is at least 1 if all codes coincide, so it works against collapse.

    Examples:
        >>> round(float(prior_loss(jnp.array([[-1.0], [3.0]]))), 3)  # m is 1 and v is 4
        10.0
    """
    chex.assert_rank(z, 2)
    where = None if mask is None else mask[:, None]
    return jnp.mean(jnp.mean(z, 0, where=where) ** 2 + (jnp.var(z, 0, where=where) - 1) ** 2)


def loss(
    params: Params,
    run: TrainState,
    batch: Batch,
    config: Config,
    hyper: Hyper | None = None,
    *,
    train: bool = True,
) -> Judged:
    """CyFA's whole objective on a batch, for `jax.value_and_grad(loss, has_aux=True)`.

    For windows x with codes z, rebuilt windows x' and the codes z' of each cycle:

        loss = reconstruction_weight * mean((x - x')^2)
               + cycle_weight * mean(cycle_loss(z, z'))
               + prior_weight * prior_loss(z)
               + extra_weight * extra_loss(outputs)

    Args:
        params: The parameters to judge, such as `run.params`.
        run: It gives the statistics, and the key for dropout.
        batch: From `sample_batch`.
        config: The settings.
        hyper: Traced values for the four weights.
        train: Whether the encoder is in training mode. Otherwise it runs as in scoring.

    Returns:
        The scalar, and a pair: the terms `loss`, `reconstruction`, `cycle`, `prior` and `extra`;
            and the run's next `statistics`.
    """
    (windows, real, scaling), key = batch, run.step_key() if train else None
    collections = run.statistics["collections"]
    z, rebuilt, cycled, collections = cycle(params, collections, windows, scaling, config, key)
    moved = jax.vmap(functools.partial(cycle_loss, distance=config.cycle_distance))
    terms = {
        "reconstruction": ((rebuilt - windows) ** 2).mean(axis=(1, 2)).mean(where=real),
        "cycle": jax.vmap(moved, (None, 0))(z, cycled).mean(axis=0).mean(where=real),
        "prior": prior_loss(z, real),
    }
    rates = resolve_hyper(config, hyper)
    outputs = Outputs(z, cycled, windows, rebuilt, real, params)
    weights = {name: rates[f"{name}_weight"] for name in terms}
    terms = weighed(terms, weights, outputs, config, rates["extra_weight"])
    return terms["loss"], (terms, {"collections": collections})
