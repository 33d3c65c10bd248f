"""CyFA's training objectives, besides the mean squared error of the reconstruction."""

import chex
import jax.numpy as jnp
from jax import Array

from cyfa_jax.config import Distance
from tsad_common.neighbours import unit


def cycle_loss(z: Array, z_cycled: Array, distance: Distance = "mse") -> Array:
    """How far a window's code `z` [D] moves when it is decoded and encoded again.

    That is mean((z - z_cycled)^2), or 1 - cosine with `distance="cosine"`.
    """
    chex.assert_rank([z, z_cycled], 1)
    chex.assert_equal_shape([z, z_cycled])
    if distance == "cosine":
        return 1 - jnp.sum(unit(z) * unit(z_cycled))
    return jnp.mean((z - z_cycled) ** 2)


def prior_loss(z: Array, mask: Array | None = None) -> Array:
    """How far a batch of codes [B, D] is from a standard normal: mean(m^2 + (variance - 1)^2)."""
    chex.assert_rank(z, 2)
    where = None if mask is None else mask[:, None]
    return jnp.mean(z.mean(0, where=where) ** 2 + (z.var(0, where=where) - 1) ** 2)
