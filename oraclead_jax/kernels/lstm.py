"""A stack of LSTM layers: plain, and for a CPU with a hand-written backward pass.

XLA gives a matrix product to several CPU cores only if it is large, so each step of a layer is one
product for all four gates, forward and backward.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsad_common.backend import kernel_or_plain
from tsad_common.kernels.activations import rational_tanh
from tsad_common.kernels.cpu import stored

# sigmoid(x) = (1 + tanh(x / 2)) / 2, so one tanh serves all gates once their kernels are scaled.
_SCALES = np.array([0.5, 0.5, 1, 0.5], np.float32)
# A loop copies all that it keeps for the backward pass. Without one, compiling takes longer.
_UNROLL_FROM_HIDDEN, _UNROLL_UP_TO_CELLS = 32, 32


class _Kept(NamedTuple):
    """What the backward pass needs of one layer at one step."""

    joined: Array  # its input, its hidden state and a row of ones
    gates: Array  # after tanh, [4H, B]
    cell: Array  # before the step
    squashed: Array  # tanh of the cell after the step


def lstm(kernels: list[Array], inputs: Array, start: Array) -> Array:
    """The top layer's hidden state after each step, [T, H, B].

    Args:
        kernels: Per layer, [4H, inputs + H + 1]. Rows are the input, forget, cell and output
            gates; columns are the layer's input, its hidden state and the bias.
        inputs: [T, I, B]; I may be 0.
        start: The first hidden state of every layer, [H, B]. Cell states start at zero.
    """
    return kernel_or_plain(_fast, plain, kernels, inputs, start)


def plain(kernels: list[Array], inputs: Array, start: Array) -> Array:
    def step(kernel: Array, carry: tuple[Array, Array], x: Array) -> tuple[Any, Array]:
        hidden, cell = carry
        gates = kernel[:, :-1] @ jnp.concatenate([x, hidden]) + kernel[:, -1:]
        enter, forget, new, leave = jnp.split(gates, 4)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(enter) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return (hidden, cell), hidden

    start = start.astype(jnp.result_type(start, inputs, *kernels))
    for kernel in kernels:
        _, inputs = lax.scan(functools.partial(step, kernel), (start, 0 * start), inputs)
    return inputs


@jax.custom_vjp
def _fast(kernels: list[Array], inputs: Array, start: Array) -> Array:
    return _forward(kernels, inputs, start, unrolled=False)[0]


def _forward(
    kernels: Sequence[Array], inputs: Array, start: Array, unrolled: bool
) -> tuple[Array, Any]:
    ones = jnp.ones_like(start[:1])
    scaled = [kernel * np.repeat(_SCALES, len(start))[:, None] for kernel in kernels]

    def step(carry: Any, x: Array, _: None) -> tuple[Any, tuple[Array, list[_Kept]]]:
        states, kept = [], []
        for kernel, (hidden, cell) in zip(scaled, carry, strict=True):
            joined = jnp.concatenate([x, hidden, ones])
            gates = rational_tanh(kernel @ joined)
            enter, forget, new, leave = _opened(jnp.split(gates, 4))
            after = stored(forget * cell + enter * new)
            squashed = rational_tanh(after)
            x = stored(leave * squashed)
            states.append((x, after))
            kept.append(_Kept(joined, gates, cell, squashed))
        return states, (x, kept)

    first = [(start, jnp.zeros_like(start))] * len(kernels)
    states, kept = _over_time(step, first, inputs, None, unrolled)[1]
    # `vmap` needs its axis in the same place whether unrolled or not, and a reshape puts it first.
    return states.ravel().reshape(states.shape), kept


def _forward_keeping(kernels: Sequence[Array], inputs: Array, start: Array) -> tuple[Array, Any]:
    states, kept = _forward(kernels, inputs, start, _unrolled(kernels, inputs))
    return states, (kernels, kept)


def _backward(saved: Any, to_states: Array) -> tuple[list[Array], Array, Array]:
    kernels, kept = saved
    size, unrolled = to_states.shape[1], _unrolled(kernels, to_states)
    slopes = np.repeat(_SCALES**2, size)
    # Scaling after the transpose keeps XLA from folding it into a slower kind of product.
    transposed = [kernel.T[:-1] * slopes[None] for kernel in kernels]
    gate = np.arange(4)[:, None, None]

    def step(carry: Any, to_x: Array, kept: list[_Kept]) -> tuple[Any, tuple[Array, None]]:
        earlier = []
        for kernel, later, own in reversed(list(zip(transposed, carry, kept, strict=True))):
            to_hidden, gates = later[0] + to_x, own.gates.reshape(4, size, -1)
            enter, forget, new, leave = _opened(list(gates))
            to_cell = stored(later[1] + to_hidden * leave * (1 - own.squashed**2))
            # Selecting by gate runs on several cores, and concatenating does not.
            other = jnp.where(gate == 0, new, jnp.where(gate == 1, own.cell, enter))
            to_gates = jnp.where(gate == 3, to_hidden * own.squashed, to_cell[None] * other)
            to_product = (to_gates * (1 - gates**2)).reshape(4 * size, -1)
            to_joined, to_kernel = kernel @ to_product, later[2] + to_product @ own.joined.T
            to_x = to_joined[:-size]
            earlier.append((to_joined[-size:], to_cell * forget, to_kernel))
        return earlier[::-1], (to_x, None)

    zeros = jnp.zeros_like(to_states[0])
    last = [(zeros, zeros, jnp.zeros_like(kernel)) for kernel in kernels]
    first, (to_inputs, _) = _over_time(step, last, to_states, kept, unrolled, reverse=True)
    to_start = jnp.asarray(sum(layer[0] for layer in first))
    return [layer[2] * slopes[:, None] for layer in first], to_inputs, to_start


_fast.defvjp(_forward_keeping, _backward)


def _opened(gates: Sequence[Array]) -> list[Array]:
    """The values of the four gates, from their tanh."""
    return [x if scale == 1 else 0.5 * x + 0.5 for x, scale in zip(gates, _SCALES, strict=True)]


def _unrolled(kernels: Sequence[Array], steps: Array) -> bool:
    wide = len(kernels[0]) >= 4 * _UNROLL_FROM_HIDDEN
    return wide and len(steps) * len(kernels) <= _UNROLL_UP_TO_CELLS


def _over_time(
    step: Callable[..., Any],
    carry: Any,
    rows: Array,
    kept: Any,
    unrolled: bool,
    reverse: bool = False,
) -> tuple[Any, tuple[Array, Any]]:
    """`lax.scan` of `step(carry, row, kept)`. Unrolled, what is kept is a list, not a stack."""
    if not unrolled:
        return lax.scan(lambda c, entry: step(c, *entry), carry, (rows, kept), reverse=reverse)
    results = {}
    for t in sorted(range(len(rows)), reverse=reverse):
        carry, results[t] = step(carry, rows[t], kept and kept[t])
    outputs, kept = zip(*(results[t] for t in range(len(rows))), strict=True)
    return carry, (jnp.stack(outputs), kept)
