"""The one place that chooses by backend."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

_ACCELERATOR_FACTOR = 16


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def sized(for_cache: int) -> int:
    """A block size that suits a CPU's cache; on an accelerator, a far larger one."""
    return for_cache if on_cpu() else for_cache * _ACCELERATOR_FACTOR


def map_in_cache(function: Callable[[Any], Any], entries: Any) -> Any:
    """`function` on each of `entries`: in turn on a CPU, and many at once on an accelerator."""
    return lax.map(function, entries, batch_size=None if on_cpu() else _ACCELERATOR_FACTOR)


def stored(x: Array) -> Array:
    """A finite `x`, computed once. On a CPU, XLA redoes sums and products for each of their users.

    It ignores `optimization_barrier` there, but it never redoes a division.
    """
    return x / (1 + 0 * x) if on_cpu() else x
