"""CyFA's training objectives, besides the mean squared error of the reconstruction."""

import chex
import jax.numpy as jnp
from jax import Array

from cyfa_jax.config import Distance
from tsad_common.vectors import unit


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
