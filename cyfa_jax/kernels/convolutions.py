"""Convolutions of width 4 and stride 2 for a CPU, each as one matrix product over pairs of rows.

Their plain form is `lax.conv_general_dilated`. Kernels are [4, in, out].
"""

import jax.numpy as jnp
from jax import Array

from tsad_common.windows import zero_ends


def halve(x: Array, kernel: Array) -> Array:
    """The strided convolution, from [B, L, in] to [B, L / 2, out]."""
    pairs = zero_ends(x, 1, 1).reshape(len(x), -1, 2 * x.shape[-1])
    both = pairs @ jnp.concatenate(kernel.reshape(2, -1, kernel.shape[-1]), axis=1)
    early, late = jnp.split(both, 2, axis=-1)
    return early[:, :-1] + late[:, 1:]


def double(x: Array, kernel: Array) -> Array:
    """The transposed convolution, from [B, L, in] to [B, 2 L, out]."""
    early, late = jnp.split(x @ jnp.concatenate(jnp.unstack(kernel)[::-1], axis=1), 2, axis=-1)
    pairs = zero_ends(early, 0, 1) + zero_ends(late, 1, 0)
    return pairs.reshape(len(x), -1, kernel.shape[-1])[:, 1:-1]
