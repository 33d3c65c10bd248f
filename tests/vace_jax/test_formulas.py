import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vace_jax
from tsad_common.gaussian import conditional_weights

seeds = st.integers(0, 2**16)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class TestByHand(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_velocity_loss(self):
        function = self.variant(jax.value_and_grad(vace_jax.velocity_loss, (0, 1, 2)))
        for z_next, loss in (([5, 0], 0), ([1, 3], 1), ([0, 0], 2), ([1, 0], 1)):
            value, gradients = function(*np.array([[0, 0], [1, 0], z_next], np.float32))
            assert value == pytest.approx(loss, abs=1e-6) and np.isfinite(gradients).all()

    @chex.variants(with_jit=True, without_jit=True)
    def test_gaussian_and_its_distance(self):
        z = np.array([[3, 0], [-1, 0], [1, 4], [1, -4]], np.float32)
        mean, chol = self.variant(vace_jax.fit_gaussian)(z)
        chex.assert_trees_all_close((mean, chol**2), (np.r_[1, 0], np.diag([2, 8])), atol=1e-4)
        found = self.variant(vace_jax.mahalanobis_score)(np.array([3.0, 4.0]), mean, chol)
        assert found == pytest.approx(4, rel=1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_direction_score(self):
        bank = np.array([[1, 0], [0, 2], [-3, 0], [5, 0]], np.float32)
        found = self.variant(vace_jax.direction_score)(np.array([2.0, 0.0]), bank)
        assert found == pytest.approx(1 / 3)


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
    z = 1e3 * normal(0, 200, 2) @ normal(1, 2, 16)
    mean, chol = vace_jax.fit_gaussian(z)
    assert np.isfinite(chol).all() and (np.diag(chol) > 0).all()
    # The mean squared distance of the fitted rows is the number of dimensions that they use.
    assert 2 <= jax.vmap(vace_jax.mahalanobis_score, (0, None, None))(z, mean, chol).mean() < 8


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
