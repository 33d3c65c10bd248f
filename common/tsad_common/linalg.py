"""Matrix factorisations that are safe under `vmap`. No other module may call LAPACK.

Given a batch of matrices, jaxlib 0.10 hands parts of it to XLA's CPU threads and waits for them on
one of those same threads. When all of them wait at once, the program hangs. A single matrix is
factorised on the spot, so on a CPU these functions turn `vmap` into a loop. JAX cannot run that
loop backwards, which is why the derivatives are written out.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from tsad_common.backend import by_platform

_SMALL_FACTOR = 128


@jax.custom_jvp
@jax.jit
def gram_factor(x: Array) -> Array:
    """The lower Cholesky factor [D, D] of x' x, for `x` [N, D] with N >= D.

    Forming x' x squares the condition number, which float32 cannot afford when the rows are nearly
    flat. The R of a QR decomposition of x is the same factor.
    """
    upper = _one_at_a_time(lambda x: jnp.linalg.qr(x, mode="r"), x)
    return upper.T * jnp.sign(jnp.diag(upper))[None]


@jax.custom_jvp
@jax.jit
def whitener(chol: Array) -> Array:
    """The inverse of a lower Cholesky factor [D, D]."""
    if len(chol) > _SMALL_FACTOR:
        identity = jnp.eye(len(chol), dtype=chol.dtype)
        return _one_at_a_time(lambda a, b: solve_triangular(a, b, lower=True), chol, identity)
    # LAPACK's threads would go on spinning, and take half the cores from the product that follows.
    row, column = jnp.indices(chol.shape, sparse=True)

    def double(level: Array, inverse: Array) -> Array:
        """From the inverses of diagonal blocks of size 2^level to those of twice that size."""
        joining = jnp.where(((row ^ column) >> level == 1) & (row > column), chol, 0)
        return inverse - _product(inverse, joining, inverse)

    return lax.fori_loop(0, (len(chol) - 1).bit_length(), double, jnp.diag(1 / jnp.diag(chol)))


@jax.custom_jvp
@jax.jit
def principal_axes(chol: Array) -> tuple[Array, Array]:
    """The eigenvectors of L L', as columns [D, D], and its eigenvalues [D], largest first.

    Working on the factor L resolves eigenvalues far below the rounding of L L' itself.
    """
    axes, sds, _ = _one_at_a_time(lambda x: jnp.linalg.svd(x), chol)
    return axes, sds**2


def _one_at_a_time(factorise: Callable[..., Any], *matrices: Array) -> Any:
    return by_platform(sequential_vmap(factorise), factorise, *matrices)


def _product(*matrices: Array) -> Array:
    return jnp.linalg.multi_dot(matrices, precision="highest")


def _factor_change(dx: Array, chol: Array, x: Array) -> Array:
    """dL = L tril(L^-1 d(x' x) L^-T), with the diagonal of the triangle halved."""
    half = _product(whitener(chol), dx.T, x, whitener(chol).T)
    return _product(chol, jnp.tril(half) + jnp.tril(half.T, -1))


def _axes_change(change: Array, result: tuple[Array, Array], chol: Array) -> tuple[Array, Array]:
    """With M = U' d(L L') U, eigenvalue j changes by M_jj and axis j by U_i M_ij / (l_j - l_i)."""
    axes, variances = result
    half, gaps = _product(axes.T, change, chol.T, axes), variances[None] - variances[:, None]
    tied = variances[None] == variances[:, None]  # a fused multiply-add leaves their gap off zero
    turns = (half + half.T) / jnp.where(tied, jnp.inf, gaps)
    return _product(axes, turns), 2 * jnp.diag(half)


principal_axes.defjvps(_axes_change)
gram_factor.defjvps(_factor_change)
whitener.defjvps(lambda change, inverse, _: -_product(inverse, jnp.tril(change), inverse))
