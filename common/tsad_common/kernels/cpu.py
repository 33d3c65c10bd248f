"""What the kernels for a CPU share."""

from collections.abc import Callable
from typing import Any

from jax import Array, lax

from tsad_common.backend import kernel_or_plain


def stored(x: Array) -> Array:
    """A finite `x`, computed once. On a CPU, XLA redoes sums and products for each of their users.

    It ignores `optimization_barrier` there, but it never redoes a division.
    """
    return x / (1 + 0 * x)


def on_cpu_by(convolve: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    """For `nn.Conv`'s `conv_general_dilated`: `convolve(x, kernel)` on a CPU, and else its own.

    XLA's convolutions are slow on a CPU under `vmap`, and so are their gradients inside a loop.
    """

    def either(x: Array, kernel: Array, *shape: Any, **options: Any) -> Array:
        def plain(x: Array, kernel: Array) -> Array:
            return lax.conv_general_dilated(x, kernel, *shape, **options)

        return kernel_or_plain(convolve, plain, x, kernel)

    return either
