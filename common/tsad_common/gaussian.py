"""A Gaussian model of normal embeddings, and the distance from it."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

_SMALL_FACTOR = 128

RELATION_RIDGE = 0.02
"""For standardised rows: no channel is trusted to follow the others more closely than this."""


def fit_gaussian(
    z: Array, mask: Array | None = None, *, ridge: float = 1e-6, shrinkage: float = 0.0
) -> tuple[Array, Array]:
    """Mean and Cholesky factor of the population covariance, plus a multiple of the identity.

    Args:
        z: Embeddings, [N, D].
        mask: Which of them count, [N]; all by default.
        ridge: Added to every variance.
        shrinkage: This share of the mean variance is added too.

    Returns:
        The mean [D] and the lower triangular factor [D, D].
    """
    chex.assert_rank(z, 2)
    keep = (jnp.ones(len(z), bool) if mask is None else mask)[:, None]
    count = jnp.maximum(keep.sum(dtype=jnp.int32), 1)
    mean = jnp.where(keep, z, 0).sum(axis=0) / count
    centred = jnp.where(keep, z - mean[None], 0) / jnp.sqrt(count)
    floor = ridge + shrinkage * jnp.sum(centred**2) / z.shape[1] if shrinkage else ridge
    # Forming the covariance squares the condition number, which float32 cannot afford when
    # embeddings are nearly flat. The R of a QR decomposition is the same factor.
    added = jnp.sqrt(floor) * jnp.eye(z.shape[1], dtype=centred.dtype)
    upper = jnp.linalg.qr(jnp.vstack([centred, added]), mode="r")
    return mean, upper.T * jnp.sign(jnp.diag(upper))[None]


@jax.jit
def whitener(chol: Array) -> Array:
    """The inverse of a Cholesky factor [D, D]."""
    if len(chol) > _SMALL_FACTOR:
        return solve_triangular(chol, jnp.eye(len(chol), dtype=chol.dtype), lower=True)
    # LAPACK's threads would go on spinning, and take half the cores from the product that follows.
    row, column = jnp.indices(chol.shape, sparse=True)

    def double(level: Array, inverse: Array) -> Array:
        """From the inverses of diagonal blocks of size 2^level to those of twice that size."""
        joining = jnp.where(((row ^ column) >> level == 1) & (row > column), chol, 0)
        return inverse - jnp.linalg.multi_dot([inverse, joining, inverse], precision="highest")

    return lax.fori_loop(0, (len(chol) - 1).bit_length(), double, jnp.diag(1 / jnp.diag(chol)))


def mahalanobis_score(z: Array, mean: Array, chol: Array) -> Array:
    """Squared distance from normal behaviour: ||L^-1 (z - mean)||^2.

    Args:
        z: One embedding, [D].
        mean: Mean of the training embeddings, [D].
        chol: Lower Cholesky factor L of their covariance, [D, D].
    """
    chex.assert_rank([z, mean, chol], [1, 1, 2])
    # Under vmap the small inverse is taken once, and the batch is one matrix product.
    return jnp.sum(jnp.dot(z - mean, whitener(chol).T, precision="highest") ** 2)


def conditional_weights(chol: Array) -> Array:
    """W [D, D], such that (x - mean) @ W holds each entry's z-score given all the other entries."""
    inverse = whitener(chol)
    precision = jnp.dot(inverse.T, inverse, precision="highest")
    return precision / jnp.sqrt(jnp.diag(precision))[None]
