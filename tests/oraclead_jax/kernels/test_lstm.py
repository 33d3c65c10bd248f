import chex
import jax
import pytest

from oraclead_jax.kernels.lstm import lstm, plain


@pytest.mark.parametrize(("features", "hidden"), [(0, 4), (1, 32)], ids=["looped", "unrolled"])
def test_states_and_gradients_equal_the_plain_forms(normal, features, hidden):
    def small(*shape):
        return 0.3 * normal(sum(shape), *shape)

    kernels = [small(4 * hidden, inputs + hidden + 1) for inputs in (features, hidden)]

    def with_gradients(function):
        states, backward = jax.vjp(function, kernels, small(3, features, 5), small(hidden, 5))
        return states, backward(small(*states.shape))

    found, expected = (jax.jit(with_gradients, static_argnums=0)(f) for f in (lstm, plain))
    chex.assert_trees_all_close(found, expected, atol=1e-5)
