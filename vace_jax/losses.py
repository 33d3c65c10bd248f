"""VACE's training objective."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.contract import Hyper, resolve_hyper
from tsad_common.errors import InputError
from tsad_common.nn.weights import Params
from tsad_common.training import TrainState
from tsad_common.training.step import Judged, weighed
from tsad_common.vectors import unit
from vace_jax.batches import Batch
from vace_jax.config import Config
from vace_jax.encoding import encode, encode_in_training
from vace_jax.network import MOMENTUM

TERMS = "loss", "velocity", "extra"


class Outputs(NamedTuple):
    """What the network made of a batch of A anchors. An `extra_loss` is given this.

    Attributes:
        embeddings: Those of the anchors, [A, D].
        previous: Those of the patches `loss_offset` rows earlier, [A, D].
        following: Those of the patches as many rows later, [A, D].
        real: Which anchors have both neighbours, and so count, [A].
        params: The parameters.
    """

    embeddings: Array
    previous: Array
    following: Array
    real: Array
    params: Params


def velocity_loss(z_prev: Array, z: Array, z_next: Array) -> Array:
    """How sharply the path of embeddings turns at `z`.

    With unit(v) = v / ||v||:

        loss = 1 - <unit(z - z_prev), unit(z_next - z)>

    Args:
        z_prev: The embedding a fixed number of rows earlier, [D].
        z: The anchor's embedding, [D].
        z_next: The embedding as many rows later, [D].

    Returns:
        A scalar from 0 (straight on) to 2 (straight back); 1 if the path stands still.

    Examples:
        >>> z_prev, z = jnp.array([0.0, 0.0]), jnp.array([1.0, 0.0])
        >>> round(float(velocity_loss(z_prev, z, jnp.array([4.0, 4.0]))), 3)  # the cosine is 3/5
        0.4
        >>> round(float(velocity_loss(z_prev, z, z_prev)), 3)
        2.0
    """
    chex.assert_rank([z_prev, z, z_next], 1)
    return 1 - jnp.sum(unit(z - z_prev) * unit(z_next - z))


def loss(
    params: Params,
    run: TrainState,
    batch: Batch,
    config: Config,
    hyper: Hyper | None = None,
    *,
    train: bool = True,
) -> Judged:
    """VACE's whole objective on a batch, for `jax.value_and_grad(loss, has_aux=True)`.

        loss = mean over the anchors of velocity_loss + extra_weight * extra_loss(outputs)

    Args:
        params: The parameters to judge, such as `run.params`.
        run: It gives the statistics, the number of the step, and the key for dropout.
        batch: From `sample_batch`.
        config: The settings.
        hyper: A traced value for `extra_weight`.
        train: Whether the encoder is in training mode. Otherwise it runs as in scoring.

    Returns:
        The scalar, and a pair: the terms `loss`, `velocity` and `extra`; and the run's next
            `statistics`.
    """
    config = config.fitted_as(run.statistics)
    z, collections = _embedded(params["encoder"], run, batch, config, train)
    previous, anchors, following = z[batch.triples]
    each = jax.vmap(velocity_loss)(previous, anchors, following)
    velocity = jnp.where(batch.complete, each, 0).sum() / jnp.maximum(batch.complete.sum(), 1)

    outputs = Outputs(anchors, previous, following, batch.complete, params)
    extra_weight = resolve_hyper(config, hyper)["extra_weight"]
    terms = weighed({"velocity": velocity}, {"velocity": 1}, outputs, config, extra_weight)
    return terms["loss"], (terms, run.statistics | {"collections": collections})


def _embedded(
    params: Params, run: TrainState, batch: Batch, config: Config, train: bool
) -> tuple[Array, Params]:
    if batch.windows.shape[1] != (config.crop if config.convolves_series else config.patch):
        raise InputError(
            f"The run has patches of {config.patch} rows, and the batch was cut for others. Give "
            "sample_batch config.fitted_as(run.statistics).replace(shorten=False)."
        )
    collections = run.statistics["collections"]
    if config.encoder is not None or not train:
        return encode(params, collections, batch.windows, config, run.step_key() if train else None)
    momentum: Array | float = MOMENTUM
    if config.running_statistics == "average":
        # A loop that goes on past `steps` forgets the batches that much older weights embedded.
        momentum = 1 / jnp.minimum(run.step + 1, max(config.steps, 1 / MOMENTUM)).astype("float32")
    variables = {"params": params, **collections}
    return encode_in_training(variables, batch.windows, batch.weights, momentum, config)
