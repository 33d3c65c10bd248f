"""What holds for the formulas of all three methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cyfa_jax
import oraclead_jax
import vace_jax
from tsad_common import InputError

KEY, EYE = jax.random.key(0), np.eye(3, dtype=np.float32)
OF_A_MATRIX = {
    "velocity_loss": lambda x: vace_jax.velocity_loss(*x),
    "fit_gaussian": lambda x: vace_jax.fit_gaussian(x)[1],
    "mahalanobis_score": lambda x: vace_jax.mahalanobis_score(x[0] + x[1], x[2], EYE),
    "spherical_kmeans": lambda x: vace_jax.spherical_kmeans(KEY, x, 2, steps=1, batch_size=1),
    "direction_score": lambda x: vace_jax.direction_score(x[0], x[1:], 1),
    "direction_score, traced k": lambda x: vace_jax.direction_score(x[0], x[1:], jnp.int32(1)),
    "geometry": lambda x: vace_jax.geometry(x)["top_share"],
    "l2": oraclead_jax.pairwise_distances,
    "l1": lambda x: oraclead_jax.pairwise_distances(x, "l1"),
    "cosine": lambda x: oraclead_jax.pairwise_distances(x, "cosine"),
    "sls_deviation_loss": lambda x: oraclead_jax.sls_deviation_loss(x, EYE),
    "deviation_score": lambda x: oraclead_jax.deviation_score(x, EYE),
    "root_cause_scores": lambda x: oraclead_jax.root_cause_scores(x, EYE),
    "cycle_loss": lambda x: cyfa_jax.cycle_loss(x[0], x[1] + x[2], "cosine"),
    "prior_loss": cyfa_jax.prior_loss,
    "cycle_score": lambda x: cyfa_jax.cycle_score(x[:1], EYE[:1], x[1], x[2]),
}


@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_nan_is_passed_on(normal, name):
    formula = jax.jit(OF_A_MATRIX[name])
    assert np.isfinite(formula(x := normal(0, 3, 3))).all()
    for place in np.eye(9, dtype=bool).reshape(9, 3, 3):
        assert np.isnan(formula(np.where(place, np.nan, x))).any()


@pytest.mark.parametrize("distance", ["L1", "cos", "euclidean", None])
def test_an_unknown_distance_is_refused(distance):
    with pytest.raises(InputError, match=r"Unknown distance .* l2, l1, cosine"):
        oraclead_jax.pairwise_distances(EYE, distance)
    with pytest.raises(InputError, match=r"Unknown distance .* mse, cosine"):
        cyfa_jax.cycle_loss(EYE[0], EYE[1], distance)


def test_a_gaussians_regularisers_can_be_traced(normal):
    z = normal(0, 50, 3)
    _, chol = jax.jit(vace_jax.fit_gaussian)(z, shrinkage=0.1, ridge=0.5)
    covariance = np.cov(z.T, bias=True)
    expected = covariance + (0.5 + 0.1 * np.trace(covariance) / 3) * EYE
    np.testing.assert_allclose(np.asarray(chol) @ np.asarray(chol).T, expected, atol=1e-5)


@given(st.integers(0, 999), st.sampled_from([1, 3, 9]))
def test_a_traced_number_of_neighbours_gives_the_same_score(seed, k):
    rng = np.random.default_rng(seed)
    v, *bank = rng.integers(-1, 2, (7, 2)).astype(np.float32)  # with many ties
    given = v, np.array(bank), k, rng.random(6) < 0.7
    fixed = jax.jit(vace_jax.direction_score, static_argnums=2)
    assert jax.jit(vace_jax.direction_score)(*given) == pytest.approx(
        float(fixed(*given)), abs=1e-6
    )
