"""VACE's training objective."""

import chex
import jax.numpy as jnp
from jax import Array

from tsad_common.vectors import unit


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
