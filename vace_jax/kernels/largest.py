"""The mean of the few largest cosines."""

import jax.numpy as jnp
from jax import Array

from tsad_common.backend import is_plain

ABSENT = -2.0
"""Below every cosine. It marks those that do not count."""


def mean_of_largest(cosines: Array, k: int | Array) -> Array:
    """The mean of the `k` largest of `cosines` [K], or of all that count if they are fewer."""
    return by_passes(cosines, k) if isinstance(k, int) and not is_plain() else plain(cosines, k)


def plain(cosines: Array, k: int | Array) -> Array:
    ordered = jnp.sort(cosines, descending=True)
    taken = (jnp.arange(len(cosines)) < k) & (ordered != ABSENT)
    return jnp.where(taken, ordered, 0).sum() / jnp.maximum(taken.sum(), 1)


def by_passes(cosines: Array, k: int) -> Array:
    """A few passes of `max` are several times faster than sorting, or than `top_k`."""
    total, taken = jnp.zeros((2,), cosines.dtype)
    for _ in range(min(k, len(cosines))):
        best = cosines.max()
        tied = cosines == best
        count = jnp.where(best > ABSENT, jnp.minimum(tied.sum(dtype=best.dtype), k - taken), 0)
        total, taken = total + count * best, taken + count
        cosines = jnp.where(tied, ABSENT, cosines)
    return total / jnp.maximum(taken, 1)
