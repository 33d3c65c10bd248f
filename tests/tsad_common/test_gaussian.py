import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_common.gaussian import conditional_weights, fit_gaussian, mahalanobis_score

seeds = st.integers(0, 2**16)


@given(seeds)
def test_gaussian_scores_match_float64(normal, seed):
    z, x = normal(seed, 50, 6) @ normal(seed + 1, 6, 6), normal(seed + 2, 6)
    mean, chol = fit_gaussian(z)
    precision = np.linalg.inv(np.cov(z.T.astype(float), bias=True) + 1e-6 * np.eye(6))
    d = x - z.mean(axis=0, dtype=float)
    assert mahalanobis_score(x, mean, chol) == pytest.approx(d @ precision @ d, rel=2e-3)
    expected = (precision @ d) ** 2 / np.diag(precision)
    np.testing.assert_allclose(
        ((x - mean) @ conditional_weights(chol)) ** 2, expected, atol=2e-3 * expected.max()
    )


def test_gaussian_of_large_flat_embeddings_is_sound(normal):
    z = 1e3 * normal(0, 200, 2) @ normal(1, 2, 16)
    mean, chol = fit_gaussian(z)
    assert np.isfinite(chol).all() and (np.diag(chol) > 0).all()
    # The mean squared distance of the fitted rows is the number of dimensions that they use.
    assert 2 <= jax.vmap(mahalanobis_score, (0, None, None))(z, mean, chol).mean() < 8
