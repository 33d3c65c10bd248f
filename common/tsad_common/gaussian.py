"""A Gaussian model of normal embeddings, and the distance from it."""

from typing import TypedDict

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common.linalg import gram_factor, whitener


class Gaussian(TypedDict):
    """What `fit_gaussian` returns, as part of a state.

    Attributes:
        mean: The mean, [..., D].
        chol: The lower Cholesky factor of the covariance, [..., D, D].
    """

    mean: Array
    chol: Array


def fit_gaussian(
    z: Array, mask: Array | None = None, *, ridge: ArrayLike = 1e-6, shrinkage: ArrayLike = 0.0
) -> tuple[Array, Array]:
    """Fit a Gaussian to embeddings, for `mahalanobis_score`.

    Over the N embeddings that count:

        mean = sum(z) / N
        S    = sum((z - mean) (z - mean)') / N
        L L' = S + (ridge + shrinkage * trace(S) / D) I

    Args:
        z: Embeddings, [N, D].
        mask: Which of them count, [N]; all by default.
        ridge: Added to every variance.
        shrinkage: This share of the mean variance is added too.

    Returns:
        The mean, [D], and the lower Cholesky factor L of the covariance, [D, D].

    Examples:
        >>> mean, chol = fit_gaussian(jnp.array([[0.0, 0.0], [2.0, 0.0], [0.0, 4.0], [2.0, 4.0]]))
        >>> mean.tolist()
        [1.0, 2.0]
        >>> [round(sd, 3) for sd in jnp.diag(chol).tolist()]
        [1.0, 2.0]
    """
    chex.assert_rank(z, 2)
    keep = (jnp.ones(len(z), bool) if mask is None else mask)[:, None]
    count = jnp.maximum(keep.sum(dtype=jnp.int32), 1)
    mean = jnp.where(keep, z, 0).sum(axis=0) / count
    centred = jnp.where(keep, z - mean[None], 0) / jnp.sqrt(count)
    unshrunk = isinstance(shrinkage, int | float) and not shrinkage  # spares a pass over z
    floor = ridge if unshrunk else ridge + shrinkage * jnp.sum(centred**2) / z.shape[1]
    added = jnp.sqrt(floor) * jnp.eye(z.shape[1], dtype=centred.dtype)
    return mean, gram_factor(jnp.vstack([centred, added]))


def mahalanobis_score(z: Array, mean: Array, chol: Array) -> Array:
    """The squared distance of an embedding from a Gaussian, in its standard deviations.

    With L L' for the covariance:

        score = ||L^-1 (z - mean)||^2

    Args:
        z: One embedding, [D].
        mean: The mean of the training embeddings, [D].
        chol: The lower Cholesky factor L of their covariance, [D, D].

    Returns:
        A scalar; higher is more anomalous.

    Examples:
        This point lies 3 standard deviations out on one axis, and 4 on the other.

        >>> mean, chol = jnp.array([1.0, 2.0]), jnp.diag(jnp.array([1.0, 2.0]))
        >>> round(float(mahalanobis_score(jnp.array([4.0, 10.0]), mean, chol)), 3)
        25.0
    """
    chex.assert_rank([z, mean, chol], [1, 1, 2])
    # Under vmap the small inverse is taken once, and the batch is one matrix product.
    return jnp.sum(jnp.dot(z - mean, whitener(chol).T, precision="highest") ** 2)


def conditional_weights(chol: Array) -> Array:
    """W [D, D], such that (x - mean) @ W holds each entry's z-score given all the other entries."""
    inverse = whitener(chol)
    precision = jnp.dot(inverse.T, inverse, precision="highest")
    return precision / jnp.sqrt(jnp.diag(precision))[None]
