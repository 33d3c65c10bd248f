"""The squared distances between all pairs of a few vectors."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.backend import is_plain, kernel_or_plain
from tsad_common.kernels.cpu import stored

_UNROLLED_UP_TO = 32


def squared(c: Array) -> Array:
    """||c_i - c_j||^2 for the rows of `c` [C, H], as [C, C]."""
    return plain(c) if is_plain() else _with_fast_derivative(c)


def plain(c: Array) -> Array:
    # Expanding the square into matrix products would cancel the distance of a close pair to 0.
    return ((c[:, None] - c[None]) ** 2).sum(axis=-1)


@jax.custom_jvp
def _with_fast_derivative(c: Array) -> Array:
    return plain(c) if c.shape[1] > _UNROLLED_UP_TO else kernel_or_plain(_unrolled, plain, c)


def _unrolled(c: Array) -> Array:
    return functools.reduce(
        jnp.add, [(x[:, None] - x[None]) ** 2 for x in jnp.unstack(stored(c.T))]
    )


def _change(dc: Array, _: Array, c: Array) -> Array:
    """2 <c_i - c_j, dc_i - dc_j> by a matrix product, where autodiff would store [C, C, H].

    A pair's slope loses as many digits as the pair is closer than the vectors are spread.
    """
    centred = c - c.mean(axis=0, keepdims=True)
    products = jnp.dot(centred, dc.T, precision="highest")
    half = (centred * dc).sum(axis=1, keepdims=True) - products
    return 2 * (half + half.T)


_with_fast_derivative.defjvps(_change)
