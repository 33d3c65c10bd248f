import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tsad_common.kernels.activations import tanh


@given(st.integers(0, 999), st.sampled_from([1e-3, 1.0, 10.0, 1e30]))
def test_tanh(seed, scale):
    x = scale * np.random.default_rng(seed).normal(size=1000).astype(np.float32)
    np.testing.assert_allclose(tanh(x), np.tanh(x.astype(float)), rtol=6e-7)
    assert np.isnan(tanh(np.float32("nan")))
