"""Zero-padded convolutions by Winograd's minimal filtering, with a hand-written backward pass.

Six output rows of a width-5 convolution take 10 matrix products instead of 30, and those of a
width-3 one 8 instead of 18. The rest is additions, which suits a CPU. The plain form is
`lax.conv_general_dilated`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from tsad_common.kernels.cpu import stored
from tsad_common.windows import zero_ends

TILE, WIDTHS = 6, (3, 5)
# Points near 1 keep the rounding error near 1e-6; the last point is infinity.
_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4 / 3, -3 / 4)
_ROUNDED_ZERO = 1e-9


def transformed(kernel: Array) -> list[Array]:
    """A `kernel` [width, in, out] as `convolve` takes it."""
    return [_mix(row, list(kernel)) for row in _matrices(len(kernel))[1]]


@jax.custom_vjp
def convolve(x: Array, kernels: list[Array]) -> Array:
    """[B, L, in] to [B, L, out], where L is a multiple of `TILE`."""
    outputs = _matrices(len(kernels) - TILE + 1)[0]
    tiles = _tiles(x, len(kernels))
    products = [tile @ kernel for tile, kernel in zip(tiles, kernels, strict=True)]
    return jnp.stack([_mix(row, products) for row in outputs], axis=1).reshape(*x.shape[:2], -1)


def _backward(saved: tuple[Array, list[Array]], gradient: Array) -> tuple[Array, list[Array]]:
    x, kernels = saved
    outputs, _, inputs = _matrices(len(kernels) - TILE + 1)
    rows = list(jnp.unstack(gradient.reshape(-1, TILE, gradient.shape[-1]), axis=1))
    to_products = [_mix(column, rows) for column in outputs.T]
    to_kernels = [t.T @ g for t, g in zip(_tiles(x, len(kernels)), to_products, strict=True)]
    to_tiles = [g @ kernel.T for g, kernel in zip(to_products, kernels, strict=True)]
    # A tile reads on into the next one, so their gradients overlap.
    reach, shape = (len(kernels) - TILE) // 2, (len(x), -1, x.shape[-1])
    padded = [zero_ends(g.reshape(shape), 1, 1) for g in to_tiles]
    weights = np.pad(inputs.T, ((TILE - reach, TILE - reach), (0, 0)))
    near = [g[:, i : i + g.shape[1] - 2] for i in (2, 1, 0) for g in padded]
    rows = [_mix(weights[i : 3 * TILE : TILE].ravel(), near) for i in range(TILE)]
    # XLA would fuse a stack into the code that reads it, and then could not vectorise that.
    place = np.arange(TILE)[:, None]
    to_x = stored(rows[0])[:, :, None]
    for i in range(1, TILE):
        to_x = jnp.where(place == i, stored(rows[i])[:, :, None], to_x)
    return to_x.reshape(x.shape), to_kernels


convolve.defvjp(lambda x, kernels: (convolve(x, kernels), (x, kernels)), _backward)


def _tiles(x: Array, size: int) -> list[Array]:
    """Each of the `size` transformed rows of every tile, [B * tiles, in]."""
    reach = (size - TILE) // 2
    padded = zero_ends(x, reach, TILE - reach)
    tiles = padded.reshape(len(x), -1, TILE, x.shape[-1])
    rows = [tiles[:, :-1, i] if i < TILE else tiles[:, 1:, i - TILE] for i in range(size)]
    return [_mix(row, rows).reshape(-1, x.shape[-1]) for row in _matrices(size - TILE + 1)[2]]


def _mix(weights: NDArray[Any], arrays: Sequence[Array]) -> Array:
    terms = (float(w) * x for w, x in zip(weights, arrays, strict=True) if abs(w) > _ROUNDED_ZERO)
    return functools.reduce(jnp.add, terms)


@functools.cache
def _matrices(width: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The transforms of the output, the kernel and the input, by Toom-Cook interpolation."""
    size = TILE + width - 1

    def powers(count: int) -> NDArray[Any]:
        return np.vstack([np.vander(_POINTS[: size - 1], count, True), np.eye(count)[-1]])

    return powers(TILE).T, powers(width), np.linalg.inv(powers(size)).T
