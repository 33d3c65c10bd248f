"""The structure of a window's embeddings, and OracleAD's training objective."""

import chex
import jax.numpy as jnp
from jax import Array

from oraclead_jax.config import Distance
from tsad_common.vectors import safe_sqrt, unit


def pairwise_distances(c: Array, distance: Distance = "l2") -> Array:
    """The distances D between the embeddings of one window's channels.

    There are three kinds:

        l2:     D[i, j] = ||c_i - c_j||, not squared
        l1:     D[i, j] = sum(|c_i - c_j|)
        cosine: D[i, j] = 1 - <c_i, c_j> / (||c_i|| ||c_j||)

    The gradient is finite even where embeddings coincide, as they do on the diagonal.

    Args:
        c: One embedding for each channel, [C, H].
        distance: "l2", "l1" or "cosine".

    Returns:
        A symmetric matrix with a zero diagonal, [C, C].

    Examples:
        >>> c = jnp.array([[0.0, 0.0], [3.0, 4.0]])
        >>> round(float(pairwise_distances(c)[0, 1]), 3)
        5.0
        >>> pairwise_distances(c, "l1").tolist()
        [[0.0, 7.0], [7.0, 0.0]]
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
    """The loss that pulls one window's distances toward the stable latent structure.

    Over all C^2 pairs of channels:

        loss = mean((D[i, j] - SLS[i, j])^2)

    Args:
        d: The window's `pairwise_distances` D, [C, C].
        sls: The stable latent structure SLS, their usual value, [C, C].

    Returns:
        A scalar. It is also 0 if all embeddings always coincide, so watch the mean of the SLS.

    Examples:
        >>> d, sls = jnp.array([[0.0, 5.0], [5.0, 0.0]]), jnp.array([[0.0, 3.0], [3.0, 0.0]])
        >>> round(float(sls_deviation_loss(d, sls)), 3)  # (4 + 4) / 4
        2.0
    """
    chex.assert_equal_shape([d, sls])
    return jnp.mean((d - sls) ** 2)
