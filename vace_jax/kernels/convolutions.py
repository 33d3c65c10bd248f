"""The encoder's convolutions for a CPU. Their plain form is `lax.conv_general_dilated`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from tsad_common.windows import pad_axis
from vace_jax.kernels import winograd


@dataclasses.dataclass(frozen=True)
class Convolution:
    """A convolution of [B, L, in] by a kernel [width, in / groups, out], where width is odd."""

    spacing: int
    groups: int
    padded: bool

    def __call__(self, x: Array, kernel: Array) -> Array:
        convolve, prepared = self.prepared(kernel, x.shape[1])
        return convolve(x, prepared)

    def prepared(self, kernel: Array, rows: int) -> tuple[Callable[[Array, Any], Array], Any]:
        """The fastest way to convolve this many `rows`, and the kernel in the form it takes."""
        dense = self.spacing == self.groups == 1 and len(kernel) in winograd.WIDTHS
        if dense and self.padded and rows % winograd.TILE == 0:
            return winograd.convolve, winograd.transformed(kernel)
        return self._by_shifts, kernel

    def _by_shifts(self, x: Array, kernel: Array) -> Array:
        reach, channels = len(kernel) // 2 * self.spacing, x.shape[-1]
        x = pad_axis(x, reach, reach, axis=1) if self.padded else x
        rows = x.shape[1] - 2 * reach
        if self.groups == 1:
            taps = [x[:, i : i + rows] for i in range(0, 2 * reach + 1, self.spacing)]
            return jnp.concatenate(taps, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])
        if not self.padded:
            return depthwise(x, kernel.reshape(len(kernel), channels, -1)).reshape(len(x), rows, -1)
        # For many patches, the gradient's sums are faster along one long last axis.
        wide = jnp.repeat(x, kernel.shape[-1] // channels, axis=-1)
        return depthwise(wide, kernel.reshape(len(kernel), -1, 1))[..., 0]


def depthwise(x: Array, filters: Array) -> Array:
    """Each channel of [..., L, C] under its `filters` [width, C, E]: [..., L - width + 1, C, E]."""
    rows = x.shape[-2] - len(filters) + 1
    filters = filters.reshape(len(filters), *[1] * (x.ndim - 1), *filters.shape[1:])
    taps = [x[..., i : i + rows, :, None] * filters[i] for i in range(len(filters))]
    return functools.reduce(jnp.add, taps)
