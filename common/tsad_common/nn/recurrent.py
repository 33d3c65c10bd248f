"""What recurrent networks share."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

# tanh(x) / x on [0, 8] as a ratio of polynomials in x^2, fitted for the least largest error.
_SATURATED = 8.0
_ABOVE = 1.14750128e-05, 0.00295579864, 0.129303464, 1.0
_BELOW = 2.47319988e-07, 0.000239313628, 0.0238357486, 0.462636006, 1.0


@jax.custom_jvp
def tanh(x: Array) -> Array:
    """Within 5e-7 of the true value, in two thirds of the time of XLA's on a CPU."""
    x = jnp.clip(x, -_SATURATED, _SATURATED)
    above, below = (reduce(lambda y, c: y * (x * x) + c, terms) for terms in (_ABOVE, _BELOW))
    return x * above / below


tanh.defjvps(lambda tangent, y, _: tangent * (1 - y * y))


def sigmoid(x: Array) -> Array:
    """By tanh, which is cheaper than an exponential and a division."""
    return 0.5 * tanh(0.5 * x) + 0.5


def gru(inputs: Array, kernel: Array, bias: Array) -> Array:
    """The last state [B, H] of a GRU that starts at zero.

    Args:
        inputs: Each step's input, already mapped to the reset, update and new gates, [T, B, 3H].
        kernel: The state's map to the same gates, [H, 3H].
        bias: That map's bias, [1, 3H].
    """
    kernels, biases = jnp.split(kernel, 3, axis=1), jnp.split(bias, 3, axis=1)

    def step(state: Array, x: list[Array]) -> tuple[Array, None]:
        # One product per gate spares the backward pass a slow concatenation.
        reset, update, new = (state @ k + b for k, b in zip(kernels, biases, strict=True))
        new = tanh(x[2] + sigmoid(x[0] + reset) * new)
        return new + sigmoid(x[1] + update) * (state - new), None

    start = jnp.zeros((inputs.shape[1], len(kernel)), inputs.dtype)
    return lax.scan(step, start, jnp.split(inputs, 3, axis=2))[0]
