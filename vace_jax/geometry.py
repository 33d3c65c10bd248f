"""How many dimensions the embeddings really use."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr

from tsad_common.gaussian import fit_gaussian
from tsad_common.linalg import principal_axes

_ACTIVE_VARIANCE = 1e-10
_TINY_RIDGE = 1e-20  # keeps the factor regular, and counts as no active dimension


def geometry(z: Array, mask: Array | None = None) -> dict[str, Array]:
    """Say how many dimensions some embeddings really use.

    With e the eigenvalues of their covariance, and p = e / sum(e):

        participation_ratio = 1 / sum(p^2) / D
        entropy_rank        = exp(-sum(p log p)) / D
        active_dimensions   = the number of e above 1e-10
        top_share           = max(p)

    The first two are effective ranks: 1 if all directions vary alike, and 1/D if only one varies.

    Args:
        z: Embeddings, [N, D].
        mask: Which of them count, [N]; all by default.

    Returns:
        Those four scalars, by name.

    Examples:
        The variances are 2 and 0.5, so p is 0.8 and 0.2.

        >>> found = geometry(jnp.array([[2.0, 0.0], [-2.0, 0.0], [0.0, 1.0], [0.0, -1.0]]))
        >>> round(float(found["top_share"]), 3), int(found["active_dimensions"])
        (0.8, 2)
        >>> round(float(found["participation_ratio"]), 3)  # 1 / (0.64 + 0.04) / 2
        0.735
    """
    eigenvalues = principal_axes(fit_gaussian(z, mask, ridge=_TINY_RIDGE)[1])[1]
    shares = eigenvalues / eigenvalues.sum()
    return {
        "participation_ratio": 1 / jnp.sum(shares**2) / len(shares),
        "entropy_rank": jnp.exp(entr(shares).sum()) / len(shares),
        "active_dimensions": jnp.sum(eigenvalues > _ACTIVE_VARIANCE),
        "top_share": shares[0],
    }
