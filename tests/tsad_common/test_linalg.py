import re
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.linalg import solve_triangular

from tsad_common.linalg import gram_factor, principal_axes, whitener


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def everything(x):
    chol = gram_factor(x)
    return jnp.sin(chol).sum() + jnp.sin(whitener(chol)).sum() + jnp.log(principal_axes(chol)[1])[0]


def plainly(x):
    chol = jnp.linalg.cholesky(x.T @ x)
    inverse = solve_triangular(chol, jnp.eye(len(chol)), lower=True)
    return jnp.sin(chol).sum() + jnp.sin(inverse).sum() + jnp.log(jnp.linalg.eigvalsh(x.T @ x))[-1]


class TestAccuracy(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_the_factor_resolves_what_a_float32_covariance_cannot(self):
        x = normal(3, 400, 12) * np.logspace(0, -5, 12) @ np.linalg.qr(normal(12, 12))[0]
        x = x.astype(np.float32)
        chol = np.asarray(self.variant(jax.vmap(gram_factor))(x), float)
        whitened = x @ np.linalg.inv(chol).mT
        np.testing.assert_allclose(whitened.mT @ whitened, [np.eye(12)] * 3, atol=0.05)
        eigenvalues = self.variant(jax.vmap(principal_axes))(chol.astype(np.float32))[1]
        np.testing.assert_allclose(eigenvalues, np.linalg.svdvals(x.astype(float)) ** 2, rtol=0.05)


@pytest.mark.parametrize("size", [1, 2, 13, 64, 130])
def test_the_whitener_inverts_an_ill_conditioned_factor(size):
    rng = np.random.default_rng(size)
    z = rng.normal(size=(200, size)) * np.logspace(0, -3, size) @ rng.normal(size=(size, size))
    chol = np.linalg.cholesky(np.atleast_2d(np.cov(z.T))).astype(np.float32)
    found, exact = (
        np.sum((z @ w.T) ** 2, 1) for w in (whitener(chol), np.linalg.inv(chol.astype(float)))
    )
    np.testing.assert_allclose(found, exact, rtol=1e-2)


@pytest.mark.parametrize("size", [5, 130])
def test_values_and_gradients_under_vmap_match_the_plain_forms(size):
    x = normal(2, 400, size) * np.linspace(1, 3, size, dtype=np.float32)
    found = jax.jit(jax.vmap(jax.value_and_grad(everything)))(x)
    expected = jax.tree.map(lambda *each: np.stack(each), *map(jax.value_and_grad(plainly), x))
    chex.assert_trees_all_close(found, expected, rtol=1e-3, atol=1e-4)


def test_second_derivatives_match_the_plain_forms():
    found, expected = (jax.jit(jax.hessian(f))(normal(6, 3)) for f in (everything, plainly))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_lapack_gets_single_matrices_and_accelerators_whole_batches():
    traced = jax.jit(jax.vmap(jax.vmap(jax.grad(everything)))).trace(normal(2, 3, 140, 130))
    calls = re.findall(r"@lapack_s(\w+?)_ffi.*: \(tensor<(\w+)xf32>", traced.lower().as_text())
    assert {name for name, _ in calls} >= {"geqrf", "trsm", "gesdd"}
    assert {shape for _, shape in calls} == {"140x130", "130x130"}
    assert "stablehlo.while" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_derivatives_of_the_axes_survive_fused_arithmetic(as_a_user):
    script = """
import jax, numpy as np
from tsad_common.linalg import principal_axes

chol = np.tril(np.random.default_rng(0).normal(size=(5, 5))).astype("float32")
ours = lambda x: principal_axes(x)[0] ** 2
plain = lambda x: jax.numpy.linalg.svd(x)[0] ** 2
print(abs(jax.jit(jax.jacrev(ours))(chol) - jax.jacrev(plain)(chol)).max())
"""
    assert float(as_a_user(sys.executable, "-c", script)) < 1e-3
