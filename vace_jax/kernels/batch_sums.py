"""The published encoder's training pass for a CPU. Its plain form is `Encoder.__call__`.

A batch does not fit the cache, and BatchNorm needs sums over all of it. So each pass over the batch
goes a block at a time, and does all that it can before the next such sum: the activation that ends
one layer, the next layer's convolution, and the sums of its result.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.chunks import blocks_in_turn
from tsad_common.kernels.cpu import stored
from tsad_common.nn.weights import Params
from vace_jax.config import Config
from vace_jax.kernels.convolutions import Convolution
from vace_jax.network import BatchNorm, layers, normalise_patches

BLOCK = 32
"""Patches whose activations fit the cache together."""

Layer = Callable[[Any, Array], Array]


def train_in_blocks(
    config: Config, variables: Params, patches: Array, weights: Array, momentum: Array | float
) -> tuple[Array, Params]:
    """The embeddings [B, D] and the new `batch_stats`. B must be a multiple of `BLOCK`."""
    x, count = normalise_patches(patches, config.epsilon), weights.sum() * patches.shape[1]
    affine: Any = None
    running = {}
    for layer in layers(config, patches.shape[-1]):
        convolution = Convolution(layer.spacing, layer.groups, padded=True)
        convolve, kernel = convolution.prepared(
            variables["params"][layer.name]["kernel"], x.shape[1]
        )
        x, sums = with_sums(functools.partial(_layer, convolve), (affine, kernel), x, weights)
        if config.batch_norm:
            name, (mean, square) = f"{layer.name}_norm", sums / count
            own = {collection: of_layers[name] for collection, of_layers in variables.items()}
            batch = mean, jnp.maximum(square - mean**2, 0), count
            affine, changed = BatchNorm(layer.epsilon).apply(
                own, layer.features, batch, momentum, method="affine", mutable="batch_stats"
            )
            running[name] = changed["batch_stats"]
        else:
            affine = jnp.ones_like(sums[0]), jnp.zeros_like(sums[0])
    return _activate(x, affine).mean(axis=1), {"batch_stats": running} if running else {}


def _layer(convolve: Callable[[Array, Any], Array], params: tuple[Any, Any], x: Array) -> Array:
    return convolve(x if params[0] is None else _activate(x, params[0]), params[1])


def _activate(x: Array, affine: tuple[Array, Array]) -> Array:
    return jax.nn.relu(x * affine[0][None, None] + affine[1][None, None])


def with_sums(layer: Layer, params: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    """y = `layer(params, x)`, [B, L, D], and the sums of y and y^2 under `weights` [B], [2, D].

    Entries of y that have no weight may be left zero, and `weights` gets no gradient.
    """
    blocks = x.reshape(-1, BLOCK, *x.shape[1:])
    y, sums = _by_block(layer, params, blocks, jnp.reshape(weights, (-1, BLOCK)))
    return y.reshape(-1, *y.shape[2:]), sums


def _at_once(layer: Layer, params: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    y = layer(params, x)
    return y, jnp.stack([(weights[:, None] * part.sum(axis=1)).sum(axis=0) for part in (y, y**2)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _by_block(layer: Layer, params: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    blocks, live = jnp.arange(len(x)), weights.any(axis=1)
    return blocks_in_turn(
        jax.jit(lambda i: _at_once(layer, params, x[i], weights[i])), blocks, live
    )


def _forward(layer: Layer, params: Any, x: Array, weights: Array) -> tuple[Any, Any]:
    y, sums = _by_block(layer, params, x, weights)
    return (y, sums), (params, x, weights, y)


def _backward(layer: Layer, saved: Any, gradients: tuple[Array, Array]) -> tuple[Any, Array, None]:
    # Autodiff would either repeat the layer to get y, or go over the batch three more times.
    (params, x, weights, y), (to_y, to_sums) = saved, gradients
    plain, squared = to_sums[:, None, None]

    def one(i: Array) -> tuple[Array, Any]:
        whole = to_y[i] + weights[i][:, None, None] * (plain + 2 * squared * y[i])
        to_params, to_x = jax.vjp(layer, params, x[i])[1](stored(whole))
        return to_x, to_params

    to_x, to_params = blocks_in_turn(jax.jit(one), jnp.arange(len(x)), weights.any(axis=1))
    return to_params, to_x, None


_by_block.defvjp(_forward, _backward)
