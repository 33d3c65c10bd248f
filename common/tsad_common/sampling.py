"""Drawing windows for training. Trailing padding never changes what is drawn."""

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.windows import take

_STEPS_TO_A_KEY = 64


def uniform(key: Array, *shape: int) -> Array:
    """Draws from [0, 1). They are float32 in JAX's 64-bit mode too, so a seed gives one model."""
    return jax.random.uniform(key, shape, jnp.float32)


def pick(fractions: Array, allowed: Array) -> Array:
    """Turn `fractions` in [0, 1), of any shape, into indices spread evenly over `allowed` [T]."""
    return pick_counted(fractions, jnp.cumsum(allowed))


def pick_counted(fractions: Array, counts: Array) -> Array:
    """`pick`, given how many indices are allowed up to each, [T]."""
    return nth_allowed((fractions * counts[-1]).astype(counts.dtype), counts)


def nth_allowed(ranks: Array, counts: Array) -> Array:
    """The allowed indices that have these `ranks`, from 0. The last stands in for any beyond."""
    return jnp.searchsorted(counts, jnp.minimum(ranks, counts[-1] - 1), side="right")


def draws_of_step(key: Array, step: Array | int | None, size: int) -> Array:
    """The `uniform` draws, [size], of batch number `step` in the endless stream of `key`."""
    page, line = jnp.divmod(0 if step is None else step, _STEPS_TO_A_KEY)
    page_key = jnp.where(page == 0, key, jax.random.fold_in(key, page))
    return uniform(page_key, _STEPS_TO_A_KEY, size)[line]


def evenly(allowed: Array, capacity: int) -> tuple[Array, Array]:
    """All the `allowed` [T] indices, or `capacity` spread evenly; and which entries are real."""
    count, slots = jnp.minimum(allowed.sum(), capacity), jnp.arange(capacity)
    return pick((slots + 0.5) / jnp.maximum(count, 1), allowed), slots < count


def batches_per_epoch(allowed: Array, size: int) -> Array:
    """How many batches it takes to see every `allowed` index, counting a short last one."""
    return jnp.maximum(-(-allowed.sum() // size), 1)


def epoch_batch(key: Array, allowed: Array, step: Array | int, size: int) -> tuple[Array, Array]:
    """Batch number `step` of reshuffled epochs over `allowed` [T]: indices and a mask, [size]."""
    epoch, batch = jnp.divmod(step, batches_per_epoch(allowed, size))
    order = uniform(jax.random.fold_in(key, epoch), len(allowed))
    slots = batch * size + jnp.arange(size)
    return take(jnp.argsort(jnp.where(allowed, order, jnp.inf)), slots), slots < allowed.sum()
