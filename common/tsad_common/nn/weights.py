"""Starting weights for Flax modules."""

import functools
import itertools
import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsad_common.sampling import uniform

Params = dict[str, Array]
"""The parameters of one module, by name."""

ParamSpecs = dict[str, tuple[tuple[int, ...], int]]
"""The shape and the fan-in of each parameter, by name."""


def uniform_params(module: nn.Module, specs: ParamSpecs) -> Params:
    """Declare parameters that start uniform in ±1/sqrt(fan-in)."""
    ends = list(itertools.accumulate(math.prod(shape) for shape, _ in specs.values()))

    # Every random draw adds to compile time, so the parameters share one.
    @functools.cache
    def draws() -> Params:
        values = 2 * uniform(module.make_rng("params"), ends[-1]) - 1
        return dict(zip(specs, jnp.split(values, ends[:-1]), strict=True))

    def start(name: str) -> Array:
        shape, fan_in = specs[name]
        return draws()[name].reshape(shape) / math.sqrt(fan_in)

    return {name: module.variable("params", name, start, name).value for name in specs}
