"""A layer and the sums that BatchNorm needs of it, in one pass over a training batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.backend import on_cpu, stored
from tsad_common.chunks import scan_blocks

BLOCK = 32
"""Patches whose activations fit the cache together."""

Layer = Callable[[Any, Array], Array]


def with_sums(layer: Layer, params: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    """y = `layer(params, x)`, [B, L, D], and the sums of y and y^2 under `weights` [B], [2, D].

    Entries of y that have no weight may be left zero, and `weights` gets no gradient.
    """
    if len(x) <= BLOCK or len(x) % BLOCK or not on_cpu():
        return _at_once(layer, params, x, weights)
    blocks = x.reshape(-1, BLOCK, *x.shape[1:])
    y, sums = _by_block(layer, params, blocks, jnp.reshape(weights, (-1, BLOCK)))
    return y.reshape(-1, *y.shape[2:]), sums


def _at_once(layer: Layer, params: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    y = layer(params, x)
    return y, jnp.stack([(weights[:, None] * part.sum(axis=1)).sum(axis=0) for part in (y, y**2)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _by_block(layer: Layer, params: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    blocks, live = jnp.arange(len(x)), weights.any(axis=1)
    return scan_blocks(lambda i: _at_once(layer, params, x[i], weights[i]), blocks, live)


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

    to_x, to_params = scan_blocks(one, jnp.arange(len(x)), weights.any(axis=1))
    return to_params, to_x, None


_by_block.defvjp(_forward, _backward)
