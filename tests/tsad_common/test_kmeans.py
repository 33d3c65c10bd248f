import jax
import numpy as np

from tsad_common.kmeans import spherical_kmeans


def test_kmeans_finds_planted_directions_under_vmap(normal):
    x = np.repeat(np.eye(8, dtype=np.float32)[:5], 60, axis=0) + 0.02 * normal(0, 300, 8)
    x *= np.exp(normal(1, 300, 1))
    keys = jax.random.split(jax.random.key(0), 3)
    centres = jax.vmap(lambda key: spherical_kmeans(key, x, 5))(keys)
    np.testing.assert_allclose(np.linalg.norm(centres, axis=-1), 1, atol=1e-5)
    assert (centres.max(axis=1)[:, :5] > 0.99).all()


def test_kmeans_with_more_centres_than_directions():
    x = np.array([[2.0, 0], [0, 0], [0, 3], [-1, 0]], np.float32)
    centres = spherical_kmeans(jax.random.key(0), x, 5, mask=np.arange(4) < 3, active=4)
    assert {tuple(c) for c in np.round(centres[:4], 4).tolist()} == {(1, 0), (0, 1)}
    assert not centres[4].any()
