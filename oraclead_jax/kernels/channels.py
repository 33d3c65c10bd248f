"""Running one channel's layers on all channels. The plain form is `jax.vmap`."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.backend import is_plain
from tsad_common.chunks import map_in_cache
from tsad_common.nn.weights import Params


def map_channels(
    layer: Callable[..., Array], params: Params, arrays: Sequence[Array], shared: bool
) -> Array:
    """`layer(params, *arrays)` for each channel of `arrays` [C, ..., B], as [C, ..., B].

    Unless they are `shared`, the `params` have a leading axis of C too.
    """
    if is_plain():
        return jax.vmap(layer, (None if shared else 0, *[0] * len(arrays)))(params, *arrays)
    if not shared:
        # One channel at a time keeps its gates in cache. Recomputing them for the backward pass
        # is faster than storing those of every channel.
        return map_in_cache(jax.checkpoint(lambda entry: layer(*entry)), (params, *arrays))
    # All channels as one long batch make one large matrix product.
    merged = (jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], len(x) * x.shape[-1]) for x in arrays)
    result = layer(params, *merged)
    return jnp.moveaxis(result.reshape(*result.shape[:-1], len(arrays[0]), -1), -2, 0)


def sum_over_time(x: Array) -> Array:
    """`x.sum(axis=0)`, which as a reduction would take a third of a CPU's scoring time."""
    return x.sum(axis=0) if is_plain() else functools.reduce(jnp.add, jnp.unstack(x))
