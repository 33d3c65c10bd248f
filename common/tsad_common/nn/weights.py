"""Starting weights for Flax modules."""

import contextvars
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from tsad_common.sampling import uniform

Params = dict[str, Any]
"""Arrays by layer and name, nested as the layers are."""

_bounds_only = contextvars.ContextVar("bounds_only", default=False)


def uniform_for(fan_in: int) -> nn.initializers.Initializer:
    """An initialiser that is uniform in ±1/sqrt(`fan_in`), as PyTorch's layers start."""

    def draw(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        bound = 1 / math.sqrt(fan_in)
        if _bounds_only.get():
            return jnp.full(shape, bound, dtype)
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return draw


def starting(fan_in: int) -> dict[str, Any]:
    """The arguments that make `nn.Dense` or `nn.Conv` start by `uniform_for`."""
    return dict.fromkeys(("kernel_init", "bias_init"), uniform_for(fan_in))


def init_at_once(module: nn.Module, key: Array, *inputs: Any) -> dict[str, Params]:
    """`module.init` in one random draw, since each draw adds a fifth of a second to compiling.

    All parameters must start by `uniform_for`, but for those of layers named `..._norm`.
    """
    token = _bounds_only.set(True)
    try:
        variables = dict(module.init(key, *inputs))
    finally:
        _bounds_only.reset(token)
    bounds, unravel = ravel_pytree(
        {name: x for name, x in variables["params"].items() if not name.endswith("_norm")}
    )
    own_key: Any = module.apply({}, rngs=key, method=lambda bound: bound.make_rng("params"))
    drawn = unravel(bounds * (2 * uniform(own_key, len(bounds)) - 1))
    return variables | {"params": {**variables["params"], **drawn}}
