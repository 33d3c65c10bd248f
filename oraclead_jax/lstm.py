"""A stack of LSTM layers. The batch is the last axis, which keeps each gate contiguous."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

Carry = list[tuple[Array, Array]]


def lstm(kernels: Sequence[Array], inputs: Array, start: Array) -> Array:
    """The top layer's hidden state after each step, [T, H, B].

    Args:
        kernels: Per layer, [4H, inputs + H + 1]. Rows are the input, forget, cell and output
            gates; columns are the layer's input, its hidden state and the bias.
        inputs: [T, I, B]; I may be 0.
        start: The first hidden state of every layer, [H, B]. Cell states start at zero.
    """
    ones = jnp.ones((1, start.shape[1]), start.dtype)

    # Keeping only the matrix products, and redoing the gates, saves most of the memory traffic.
    @functools.partial(
        jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False
    )
    def step(carry: Carry, x: Array) -> tuple[Carry, Array]:
        states = []
        for kernel, (hidden, cell) in zip(kernels, carry, strict=True):
            enter, forget, new, leave = jnp.split(kernel @ jnp.concatenate([x, hidden, ones]), 4)
            cell = _sigmoid(forget) * cell + _sigmoid(enter) * jnp.tanh(new)
            x = _sigmoid(leave) * jnp.tanh(cell)
            states.append((x, cell))
        return states, x

    return lax.scan(step, [(start, jnp.zeros_like(start))] * len(kernels), inputs)[1]


def _sigmoid(x: Array) -> Array:
    # XLA's tanh is one short rational function, cheaper than an exponential and a division.
    return 0.5 * jnp.tanh(0.5 * x) + 0.5
