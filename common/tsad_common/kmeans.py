"""Spherical k-means with fixed shapes, so that it can be traced and vmapped."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.errors import InputError
from tsad_common.sampling import pick, uniform
from tsad_common.vectors import unit
from tsad_common.windows import take

_BLOCK = 1024
_MEMORIES_TO_A_RUN = 9  # a batch is remembered for about a ninth of the steps
_LARGEST_GAP, _SMALLEST_GAP = 2.0, 1e-9  # of 1 - cosine


def spherical_kmeans(
    key: Array,
    x: Array,
    k: int,
    *,
    mask: Array | None = None,
    active: Array | None = None,
    steps: int = 60,
    batch_size: int = 2048,
) -> Array:
    """Cluster directions by mini-batch k-means, from a k-means++ start.

    With unit(v) = v / ||v||, each step draws a batch and applies:

        cluster(x) = the j with the largest <unit(x), centre[j]>
        total[j]   = memory * total[j] + the sum of the batch's unit(x) in cluster j
        centre[j]  = unit(total[j])

    The memory is 1 - 9 / max(steps, 9), so early assignments fade. A centre that nothing was
    assigned to stays where it is.

    Args:
        key: A random key.
        x: Vectors of any length, [N, D].
        k: The number of centres.
        mask: Which vectors count, [N]; all by default.
        active: Use only this many centres, a traced number up to `k`. The rest come back as zeros.
        steps: Mini-batches to draw.
        batch_size: Vectors in each.

    Returns:
        Centres of length 1, [k, D].

    Examples:
        >>> x = jnp.array([[3.0, 4.0], [6.0, 8.0], [-4.0, 3.0], [-8.0, 6.0]])
        >>> centres = spherical_kmeans(jax.random.key(0), x, 2, steps=3, batch_size=4)
        >>> sorted([round(value, 3) for value in centre] for centre in centres.tolist())
        [[-0.8, 0.6], [0.6, 0.8]]
    """
    chex.assert_rank(x, 2)
    if k < 1:
        raise InputError(f"k-means needs at least one centre, not {k}.")
    x, memory = unit(x), 1 - _MEMORIES_TO_A_RUN / max(steps, _MEMORIES_TO_A_RUN)
    used = jnp.arange(k) < (k if active is None else active)
    draws = uniform(key, (steps + 1) * batch_size + k)
    # One draw from each of `batch_size` equal strata: a small set is then seen whole every step.
    strata = (jnp.arange(batch_size)[None] + draws[:-k].reshape(-1, batch_size)) / batch_size
    batches = pick(strata, jnp.ones(len(x), bool) if mask is None else mask)

    def step(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        centres, sums = carry
        batch = take(x, index)
        # Early assignments were made to poor centres, so their weight decays.
        sums = memory * sums + jax.ops.segment_sum(batch, assign(batch, centres, used), k)
        return (jnp.where(sums.any(axis=1, keepdims=True), unit(sums), centres), sums), None

    start = _spread_start(take(x, batches[0]), draws[-k:])
    (centres, _), _ = lax.scan(step, (start, jnp.zeros_like(start)), batches[1:])
    spoilt = jnp.isnan(x).any(axis=1).any(where=mask)  # even if no batch drew that vector
    return jnp.where(used[:, None], jnp.where(spoilt, jnp.nan, centres), 0)


def assign(x: Array, centres: Array, used: Array) -> Array:
    """For each of `x` [N, D], the nearest of the unit `centres` [K, D] that are `used`."""

    def nearest(vector: Array) -> Array:
        return jnp.where(used, jnp.dot(vector, centres.T, precision="highest"), -jnp.inf).argmax()

    return lax.map(nearest, x, batch_size=_BLOCK)


def _spread_start(x: Array, draws: Array) -> Array:
    """k-means++: draw each centre with a chance in proportion to its gap from the earlier ones."""

    def choose(gap: Array, draw: Array) -> tuple[Array, Array]:
        total = jnp.cumsum(gap)
        centre = take(x, jnp.sum(total <= draw * total[-1]))
        distance = jnp.maximum(1 - jnp.dot(x, centre, precision="highest"), _SMALLEST_GAP)
        return jnp.minimum(gap, distance), centre

    # A zero vector has no direction to offer.
    return lax.scan(choose, jnp.where(x.any(axis=1), _LARGEST_GAP, 0).astype(x.dtype), draws)[1]
