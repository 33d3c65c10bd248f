"""How many dimensions the embeddings really use."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr

from tsad_common.gaussian import fit_gaussian
from tsad_common.linalg import principal_axes

_ACTIVE_VARIANCE = 1e-10
_TINY_RIDGE = 1e-20  # keeps the factor regular, and counts as no active dimension


def geometry(z: Array, mask: Array | None = None) -> dict[str, Array]:
    """Summaries of the covariance spectrum of the embeddings `z` [N, D] that `mask` [N] keeps.

    Returns:
        `participation_ratio` and `entropy_rank`, two effective ranks, each divided by D;
        `active_dimensions`, the count of eigenvalues above 1e-10; and `top_share`, the share of
        the variance in the leading component.
    """
    eigenvalues = principal_axes(fit_gaussian(z, mask, ridge=_TINY_RIDGE)[1])[1]
    shares = eigenvalues / eigenvalues.sum()
    return {
        "participation_ratio": 1 / jnp.sum(shares**2) / len(shares),
        "entropy_rank": jnp.exp(entr(shares).sum()) / len(shares),
        "active_dimensions": jnp.sum(eigenvalues > _ACTIVE_VARIANCE),
        "top_share": shares[0],
    }
