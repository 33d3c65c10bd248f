"""Lengths and directions of vectors, with gradients that stay finite at zero."""

import jax.numpy as jnp
from jax import Array, lax

# Below these, the gradients of a root and of a direction would overflow float32.
_ZERO, _ZERO_SQUARE = 1e-30, 1e-24


def safe_sqrt(x: Array) -> Array:
    """The square root, with a zero gradient at zero."""
    positive = x > _ZERO
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, x, 1)), x * 0)


def unit(v: Array) -> Array:
    """`v` scaled to length 1 along its last axis. Zero stays zero, with a zero gradient."""
    square = jnp.sum(v**2, axis=-1, keepdims=True)
    zero = square <= _ZERO_SQUARE  # false for NaN, which is thus passed on
    return jnp.where(zero, 0, v * lax.rsqrt(jnp.where(zero, 1, square)))
