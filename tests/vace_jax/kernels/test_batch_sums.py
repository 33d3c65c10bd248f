import jax
import jax.numpy as jnp
import numpy as np

from vace_jax.kernels.batch_sums import BLOCK, with_sums


def test_blocks_give_the_values_and_gradients_of_the_whole_batch():
    rng = np.random.default_rng(0)
    shapes = (3, 4), (3 * BLOCK, 5, 3), (3 * BLOCK, 5, 4)
    kernel, x, to_y = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    weights = jnp.asarray(rng.integers(0, 3, len(x)), jnp.float32)
    weights = weights.at[BLOCK : 2 * BLOCK].set(0)  # a block that is skipped

    def layer(kernel, x):
        return jnp.tanh(x) @ kernel

    def plain(layer, kernel, x, weights):
        y = layer(kernel, x)
        return y, jnp.stack([jnp.einsum("b,bld->d", weights, part) for part in (y, y**2)])

    def results(function):
        def loss(kernel, x):
            y, sums = function(layer, kernel, x, weights)
            return jnp.sum(y * to_y * weights[:, None, None]) + jnp.sum(sums[0] * sums[1]) / 100

        return jax.tree.leaves(jax.jit(jax.value_and_grad(loss, (0, 1)))(kernel, x))

    for found, expected in zip(results(with_sums), results(plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
