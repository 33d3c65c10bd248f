"""Cosine distance to the nearest members of a bank."""

import chex
import jax.numpy as jnp
from jax import Array, lax

# Below these, the gradients of a root and of a direction would overflow float32.
_ZERO, _ZERO_SQUARE = 1e-30, 1e-24
_ABSENT = -2.0  # below every cosine


def safe_sqrt(x: Array) -> Array:
    """The square root, with a zero gradient at zero."""
    positive = x > _ZERO
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, x, 1)), x * 0)


def unit(v: Array) -> Array:
    """`v` scaled to length 1 along its last axis. Zero stays zero, with a zero gradient."""
    square = jnp.sum(v**2, axis=-1, keepdims=True)
    nonzero = square > _ZERO_SQUARE
    return jnp.where(nonzero, v * lax.rsqrt(jnp.where(nonzero, square, 1)), 0)


def cosine_distance(v: Array, bank: Array, k: int = 3, mask: Array | None = None) -> Array:
    """Mean of 1 - cosine between `v` [D] and its `k` nearest members of `bank` [K, D].

    `mask` [K] says which members exist. With fewer than `k`, the mean is over those there are.
    """
    chex.assert_rank([v, bank], [1, 2])
    cosines = jnp.dot(unit(bank), unit(v), precision="highest")
    if mask is not None:
        cosines = jnp.where(mask, cosines, _ABSENT)
    total, taken = jnp.zeros((2,), jnp.float32)
    # A few passes of max are several times faster than top_k on CPU.
    for _ in range(min(k, len(bank))):
        best = cosines.max()
        tied = cosines == best
        count = jnp.where(best > _ABSENT, jnp.minimum(tied.sum(dtype=best.dtype), k - taken), 0)
        total, taken = total + count * best, taken + count
        cosines = jnp.where(tied, _ABSENT, cosines)
    return jnp.maximum(1 - total / jnp.maximum(taken, 1), 0)
