"""The structure of a window's embeddings, and OracleAD's training objective."""

import chex
import jax.numpy as jnp
from jax import Array

from oraclead_jax.config import Distance
from tsad_common.neighbours import safe_sqrt, unit


def pairwise_distances(c: Array, distance: Distance = "l2") -> Array:
    """D[i, j] = ||c_i - c_j||, not squared, for one window's embeddings `c` [C, H].

    The gradient is finite, and zero where embeddings coincide. `distance` may also be "l1", or
    "cosine" for 1 - cosine.
    """
    chex.assert_rank(c, 2)
    if distance == "l1":
        return jnp.abs(c[:, None] - c[None]).sum(axis=-1)
    # Attention leaves embeddings close together. Centring keeps the digits of their differences.
    c = unit(c) if distance == "cosine" else c
    centred = c - c.mean(axis=0, keepdims=True)
    products = jnp.dot(centred, centred.T, precision="highest")
    lengths = jnp.diagonal(products)
    squares = jnp.maximum(lengths[:, None] + lengths[None] - 2 * products, 0)
    return squares / 2 if distance == "cosine" else safe_sqrt(squares)


def sls_deviation_loss(d: Array, sls: Array) -> Array:
    """The mean over i and j of (D - SLS)^2, for one window's distances `d` [C, C]."""
    chex.assert_equal_shape([d, sls])
    return jnp.mean((d - sls) ** 2)
