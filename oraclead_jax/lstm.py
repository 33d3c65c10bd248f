"""A stack of LSTM layers. The batch is the last axis, which keeps each gate contiguous."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.recurrent import sigmoid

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
    layers = [(kernel, [gate.T for gate in jnp.split(kernel, 4)]) for kernel in kernels]

    # Keeping only the matrix products, and redoing the gates, saves most of the memory traffic.
    @functools.partial(
        jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False
    )
    def step(carry: Carry, x: Array) -> tuple[Carry, Array]:
        states = []
        for weights, (hidden, cell) in zip(layers, carry, strict=True):
            enter, forget, new, leave = _gates(*weights, jnp.concatenate([x, hidden, ones]))
            cell = sigmoid(forget) * cell + sigmoid(enter) * jnp.tanh(new)
            x = sigmoid(leave) * jnp.tanh(cell)
            states.append((x, cell))
        return states, x

    return lax.scan(step, [(start, jnp.zeros_like(start))] * len(kernels), inputs)[1]


@jax.custom_vjp
def _gates(kernel: Array, transposed: list[Array], x: Array) -> list[Array]:
    """`kernel @ x` in four parts. The gradient goes to the kernel's four `transposed` parts."""
    return jnp.split(kernel @ x, 4)


def _gates_backward(saved: tuple[list[Array], Array], gradients: list[Array]) -> tuple[Any, ...]:
    # Autodiff would join the gates' gradients and transpose on every step; both are slow on CPU.
    transposed, x = saved
    to_x = sum(part @ gradient for part, gradient in zip(transposed, gradients, strict=True))
    return None, [x @ gradient.T for gradient in gradients], to_x


_gates.defvjp(lambda kernel, parts, x: (jnp.split(kernel @ x, 4), (parts, x)), _gates_backward)
