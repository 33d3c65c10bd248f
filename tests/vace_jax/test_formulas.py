import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vace_jax

seeds = st.integers(0, 2**16)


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


@given(seeds, st.integers(1, 9))
def test_direction_score_counts_tied_and_skips_masked_prototypes(normal, seed, members):
    bank, v = normal(seed, 5, 4)[[0, 0, 1, 2, 2, 2, 2, 3, 4]], normal(seed + 1, 4)
    cosines = (bank @ v / np.linalg.norm(bank, axis=1) / np.linalg.norm(v))[:members]
    found = vace_jax.direction_score(v, bank, mask=np.arange(9) < members)
    assert found == pytest.approx(1 - np.sort(cosines)[-3:].mean(), abs=1e-5)
