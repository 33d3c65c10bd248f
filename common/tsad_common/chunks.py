"""Work on a long series in bounded memory.

Every method states how many rows before and after a row its score depends on. Giving each chunk
that much context makes the chunked result equal to the whole one, whatever the chunk size.
The other functions here are built on one loop, `scan_blocks`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.backend import by_platform
from tsad_common.windows import Runs, pad_axis, take

CONTEXTS_TO_A_CHUNK = 4
_FEWEST_ROWS, _MOST_ROWS = 4, 1024
_BLOCKS_TOGETHER = 16  # on an accelerator


class Context(NamedTuple):
    """The rows before and after a row that its result may depend on."""

    before: int
    after: int


def scan_blocks(function: Callable[[Any], Any], blocks: Any, live: Array) -> tuple[Any, Any]:
    """Call `function` on each entry of `blocks`. Those not `live` give zeros.

    The function returns a pair of pytrees. The first ones are stacked, and the second summed. A
    block should fit a CPU's cache. A CPU takes them in turn, and an accelerator many at once.
    """
    function = jax.jit(function)  # traced once, for its shapes and for each platform's loop
    if len(live) == 1:
        return blocks_in_turn(function, blocks, live)
    loops = (functools.partial(loop, function) for loop in (blocks_in_turn, _blocks_together))
    return by_platform(*loops, blocks, live)


def map_in_cache(function: Callable[[Any], Any], entries: Any) -> Any:
    """`function` on each of `entries`: in turn on a CPU, and many at once on an accelerator."""
    in_turn = functools.partial(lax.map, jax.jit(function))
    return by_platform(in_turn, functools.partial(in_turn, batch_size=_BLOCKS_TOGETHER), entries)


def blocks_in_turn(function: Callable[[Any], Any], blocks: Any, live: Array) -> tuple[Any, Any]:
    """`scan_blocks` of a jitted `function` as a CPU does it. Blocks not `live` cost nothing."""
    nothing, zero = zeros_like_result(function, jax.tree.map(lambda x: x[0], blocks))

    def add(total: Any, block: Any) -> tuple[Any, Any]:
        own, share = function(block)
        return jax.tree.map(jnp.add, total, share), own

    # The backward pass recomputes a block while it is in cache instead of storing its insides.
    @jax.checkpoint
    def step(total: Any, entry: tuple[Array, Any]) -> tuple[Any, Any]:
        return lax.cond(entry[0], add, lambda total, _: (total, nothing), total, entry[1])

    total, stacked = lax.scan(step, zero, (live, blocks))
    return stacked, total


def map_rows(function: Callable[[Array], Any], wanted: Array, size: int) -> Any:
    """Compute a result for each wanted row, a block of rows at a time.

    Args:
        function: Maps row numbers, [B], to a pytree of arrays, [B, ...]. The last block may hold
            numbers past the end, whose results are dropped.
        wanted: Which rows need a result, [T]. Blocks that have none are not computed.
        size: Rows to a block.

    Returns:
        The same pytree with arrays [T, ...], which are zero where a row is not wanted.

    Examples:
        >>> map_rows(lambda rows: 10 * rows, jnp.array([True, True, False, True]), 2).tolist()
        [0, 10, 0, 30]
    """
    rows, flags = _in_blocks(wanted, size)
    results, _ = scan_blocks(lambda rows: (function(rows), None), rows, flags.any(axis=1))
    return jax.tree.map(
        lambda x: _only(wanted, x.reshape(-1, *x.shape[2:])[: len(wanted)]), results
    )


def sum_rows(function: Callable[[Array, Array], Any], wanted: Array, size: int) -> Any:
    """The sum of `function(rows, wanted[rows])` over blocks of `size` rows that have any wanted."""
    rows, flags = _in_blocks(wanted, size)
    return scan_blocks(lambda block: (None, function(*block)), (rows, flags), flags.any(axis=1))[1]


def block_size(per_row: int, budget: int = 1 << 20) -> int:
    """A power of two of rows, from 4 to 1,024, that need about `budget` values."""
    return min(1 << (max(budget // per_row, _FEWEST_ROWS).bit_length() - 1), _MOST_ROWS)


def chunk_size(in_cache: int, context: Context) -> int:
    """Rows to a chunk: few enough to stay `in_cache`, and many enough to dwarf the `context`."""
    return max(in_cache, CONTEXTS_TO_A_CHUNK * sum(context))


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

    Returns:
        The same pytree with arrays [ceil(T / stride), ...], which are zero for the chunks that were
            not computed.
    """
    rows = len(series)
    size = -(-min(size, rows) // stride) * stride
    starts = jnp.arange(0, rows, size)
    offsets = jnp.arange(-context.before, size + context.after)

    def one(start: Array) -> tuple[Any, None]:
        index = start + offsets
        inside = (index >= 0) & (index < rows)
        before, after = (jnp.where(inside, take(count, index), -1) for count in runs)
        # A window that runs off the chunk belongs to the next one.
        after = jnp.minimum(after, offsets[-1] - offsets)
        chunk = jnp.where((after >= 0)[:, None], take(series, index), 0)
        core = slice(context.before, context.before + size, stride)
        return jax.tree.map(lambda x: x[core], function(chunk, Runs(before, after))), None

    real = jnp.pad(runs.after >= 0, (0, -rows % size)).reshape(-1, size)
    results, _ = scan_blocks(one, starts, real.any(axis=1))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: -(-rows // stride)], results)


def zeros_like_result(function: Callable[..., Any], *arguments: Any) -> Any:
    """Zeros in the shapes of what `function` would return, without running it."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))


def _blocks_together(function: Callable[[Any], Any], blocks: Any, live: Array) -> tuple[Any, Any]:
    count = len(live)
    groups = -(-count // _BLOCKS_TOGETHER)
    size = -(-count // groups)

    def several(group: tuple[Any, Array]) -> tuple[Any, Any]:
        own, shares = jax.tree.map(lambda x: _only(group[1], x), jax.vmap(function)(group[0]))
        return own, jax.tree.map(lambda x: x.sum(axis=0), shares)

    slots = jnp.arange(groups * size).reshape(groups, size)
    flags = pad_axis(live, 0, slots.size - count).reshape(slots.shape)
    grouped = jax.tree.map(lambda x: take(x, slots), blocks), flags
    stacked, total = blocks_in_turn(jax.jit(several), grouped, flags.any(axis=1))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], stacked), total


def _only(wanted: Array, x: Array) -> Array:
    return jnp.where(wanted.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x))


def _in_blocks(wanted: Array, size: int) -> tuple[Array, Array]:
    size = min(size, len(wanted))
    flags = jnp.pad(wanted, (0, -len(wanted) % size)).reshape(-1, size)
    return jnp.arange(flags.size).reshape(flags.shape), flags
