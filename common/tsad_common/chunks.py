"""Work on a long series in bounded memory.

Every method states how many rows before and after a row its score depends on. Giving each chunk
that much context makes the chunked result equal to the whole one, whatever the chunk size.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.backend import sized
from tsad_common.windows import Runs, take


class Context(NamedTuple):
    """The rows before and after a row that its result may depend on."""

    before: int
    after: int


def map_blocks(function: Callable[[Any], Any], blocks: Any, live: Array) -> Any:
    """Apply `function` to each entry of `blocks` in turn; those not `live` give zeros for free."""
    # Traced once, however often it is mentioned below.
    function = jax.jit(function)
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], blocks))

    def skip(_: Any) -> Any:
        return jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)

    # The backward pass recomputes a block while it is in cache instead of storing its insides.
    @jax.checkpoint
    def one(entry: tuple[Array, Any]) -> Any:
        return lax.cond(entry[0], function, skip, entry[1])

    return lax.map(one, (live, blocks))


def map_rows(function: Callable[[Array], Any], wanted: Array, size: int) -> Any:
    """`function(rows)` for `size` row numbers at a time, joined; zero where not `wanted` [T]."""
    count, size = len(wanted), min(size, len(wanted))
    blocks = jnp.pad(wanted, (0, -count % size)).reshape(-1, size)
    results = map_blocks(function, jnp.arange(blocks.size).reshape(-1, size), blocks.any(axis=1))

    def join(x: Array) -> Array:
        x = x.reshape(-1, *x.shape[2:])[:count]
        return jnp.where(wanted.reshape(-1, *[1] * (x.ndim - 1)), x, 0)

    return jax.tree.map(join, results)


def block_size(per_row: int, budget: int = 1 << 20) -> int:
    """A power of two of rows, from 4 to 1,024 on a CPU, that need about `budget` values."""
    return sized(min(1 << (max(budget // per_row, 4).bit_length() - 1), 1024))


def map_chunks(
    function: Callable[[Array, Runs], Any],
    series: Array,
    runs: Runs,
    context: Context,
    size: int,
    stride: int = 1,
) -> Any:
    """The result of `function(series, runs)`, computed `size` rows at a time.

    Args:
        function: Maps rows [N, C] and their runs to a pytree of arrays [N, ...].
        series: [T, C].
        runs: The runs of the series. Chunks that hold only padding are not computed.
        context: The rows that `function` reads around each row.
        size: Rows to a chunk, without the context.
        stride: Keep the result of every `stride`-th row only.
    """
    rows = len(series)
    size = -(-min(size, rows) // stride) * stride
    starts = jnp.arange(0, rows, size)
    offsets = jnp.arange(-context.before, size + context.after)

    def one(start: Array) -> Any:
        index = start + offsets
        inside = (index >= 0) & (index < rows)
        before, after = (jnp.where(inside, take(count, index), -1) for count in runs)
        # A window that runs off the chunk belongs to the next one.
        after = jnp.minimum(after, offsets[-1] - offsets)
        chunk = jnp.where((after >= 0)[:, None], take(series, index), 0)
        core = slice(context.before, context.before + size, stride)
        return jax.tree.map(lambda x: x[core], function(chunk, Runs(before, after)))

    real = jnp.pad(runs.after >= 0, (0, -rows % size)).reshape(-1, size)
    results = map_blocks(one, starts, real.any(axis=1))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: -(-rows // stride)], results)
