"""Starting weights for Flax modules."""

import functools
import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

Layout = dict[str, tuple[tuple[int, ...], int]]
"""The shape and the fan-in of each parameter, by name."""


def uniform_params(module: nn.Module, layout: Layout) -> dict[str, Array]:
    """Declare parameters that start uniform in ±1/sqrt(fan-in)."""
    ends = list(itertools.accumulate(math.prod(shape) for shape, _ in layout.values()))

    # Every random draw adds to compile time, so the parameters share one.
    @functools.cache
    def draws() -> dict[str, Array]:
        values = jax.random.uniform(module.make_rng("params"), (ends[-1],), jnp.float32, -1, 1)
        return dict(zip(layout, jnp.split(values, ends[:-1]), strict=True))

    def start(name: str) -> Array:
        shape, fan_in = layout[name]
        return draws()[name].reshape(shape) / math.sqrt(fan_in)

    return {name: module.variable("params", name, start, name).value for name in layout}
