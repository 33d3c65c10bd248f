"""What recurrent networks share."""

import jax.numpy as jnp
from jax import Array, lax


def sigmoid(x: Array) -> Array:
    """By XLA's tanh: one short rational function, cheaper than an exponential and a division."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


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
        new = jnp.tanh(x[2] + sigmoid(x[0] + reset) * new)
        return new + sigmoid(x[1] + update) * (state - new), None

    start = jnp.zeros((inputs.shape[1], len(kernel)), inputs.dtype)
    return lax.scan(step, start, jnp.split(inputs, 3, axis=2))[0]
