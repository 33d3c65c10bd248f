import jax
import numpy as np
import pytest

from vace_jax.kernels import winograd


@pytest.mark.parametrize("width", [3, 5])
def test_values_and_gradients_match_a_plain_convolution(width):
    rng = np.random.default_rng(0)
    shapes = (3, 18, 16), (width, 16, 8), (3, 18, 8)
    x, kernel, cotangent = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    def plain(x, kernel):
        return jax.lax.conv_general_dilated(
            x, kernel, (1,), "SAME", dimension_numbers=("NHC", "HIO", "NHC")
        )

    def results(function):
        value, backward = jax.vjp(function, x, kernel)
        return value, *backward(cotangent)

    fast = jax.jit(lambda: results(lambda x, k: winograd.convolve(x, winograd.transformed(k))))()
    for found, expected in zip(fast, results(plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())
