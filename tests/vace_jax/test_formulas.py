import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vace_jax
from tsad_common.gaussian import conditional_weights
from tsad_common.linalg import whitener

seeds = st.integers(0, 2**16)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("z_next", "loss"), [([5, 0], 0), ([1, 3], 1), ([0, 0], 2), ([1, 0], 1)])
def test_velocity_loss_by_hand(z_next, loss):
    points = np.array([[0, 0], [1, 0], z_next], np.float32)
    value, gradients = jax.value_and_grad(vace_jax.velocity_loss, (0, 1, 2))(*points)
    assert value == pytest.approx(loss, abs=1e-6) and np.isfinite(gradients).all()


@given(seeds)
def test_gaussian_scores_match_float64(seed):
    z, x = normal(seed, 50, 6) @ normal(seed + 1, 6, 6), normal(seed + 2, 6)
    mean, chol = vace_jax.fit_gaussian(z)
    precision = np.linalg.inv(np.cov(z.T.astype(float), bias=True) + 1e-6 * np.eye(6))
    d = x - z.mean(axis=0, dtype=float)
    assert vace_jax.mahalanobis_score(x, mean, chol) == pytest.approx(d @ precision @ d, rel=2e-3)
    expected = (precision @ d) ** 2 / np.diag(precision)
    np.testing.assert_allclose(
        ((x - mean) @ conditional_weights(chol)) ** 2, expected, atol=2e-3 * expected.max()
    )


def test_gaussian_of_large_flat_embeddings_is_sound():
    mean, chol = vace_jax.fit_gaussian(1e3 * normal(0, 200, 2) @ normal(1, 2, 16))
    assert np.isfinite(chol).all() and (np.diag(chol) > 0).all()
    assert vace_jax.mahalanobis_score(mean, mean, chol) == 0


@given(seeds, st.integers(1, 9))
def test_direction_score_counts_tied_and_skips_masked_prototypes(seed, members):
    bank, v = normal(seed, 5, 4)[[0, 0, 1, 2, 2, 2, 2, 3, 4]], normal(seed + 1, 4)
    cosines = (bank @ v / np.linalg.norm(bank, axis=1) / np.linalg.norm(v))[:members]
    found = vace_jax.direction_score(v, bank, mask=np.arange(9) < members)
    assert found == pytest.approx(1 - np.sort(cosines)[-3:].mean(), abs=1e-5)


def test_kmeans_finds_planted_directions_under_vmap():
    x = np.repeat(np.eye(8, dtype=np.float32)[:5], 60, axis=0) + 0.02 * normal(0, 300, 8)
    x *= np.exp(normal(1, 300, 1))
    keys = jax.random.split(jax.random.key(0), 3)
    centres = jax.vmap(lambda key: vace_jax.spherical_kmeans(key, x, 5))(keys)
    np.testing.assert_allclose(np.linalg.norm(centres, axis=-1), 1, atol=1e-5)
    assert (centres.max(axis=1)[:, :5] > 0.99).all()


def test_kmeans_with_more_centres_than_directions():
    x = np.array([[2.0, 0], [0, 0], [0, 3], [-1, 0]], np.float32)
    centres = vace_jax.spherical_kmeans(jax.random.key(0), x, 5, mask=np.arange(4) < 3, active=4)
    assert {tuple(c) for c in np.round(centres[:4], 4).tolist()} == {(1, 0), (0, 1)}
    assert not centres[4].any()


@pytest.mark.parametrize("size", [1, 2, 13, 64, 130])
def test_the_whitener_inverts_an_ill_conditioned_factor(size):
    rng = np.random.default_rng(size)
    z = rng.normal(size=(200, size)) * np.logspace(0, -3, size) @ rng.normal(size=(size, size))
    chol = np.linalg.cholesky(np.atleast_2d(np.cov(z.T))).astype(np.float32)
    found, exact = (
        np.sum((z @ w.T) ** 2, 1) for w in (whitener(chol), np.linalg.inv(chol.astype(float)))
    )
    np.testing.assert_allclose(found, exact, rtol=1e-2)
