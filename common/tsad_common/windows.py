"""Windows over a series that may hold several separate runs.

A window is known by its first row, so an array of window values is as long as the series, and
`Runs.fits` says which of its entries are real.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_WARM_UP_POWER = 4
_MOST_TAPS = 6


class Runs(NamedTuple):
    """How many rows of the same run lie before and after each row, [T]; -1 in padding."""

    before: Array
    after: Array

    def fits(self, width: int) -> Array:
        """Whether the window of `width` rows that starts at each row stays inside its run."""
        return self.after >= width - 1


def find_runs(rows: int, segments: Array | None = None) -> Runs:
    """Split `rows` rows wherever the id in `segments` changes. A negative id marks padding."""
    index = jnp.arange(rows, dtype=jnp.int32)
    if segments is None:
        return Runs(index, index[::-1])
    change = segments[1:] != segments[:-1]
    first = lax.cummax(jnp.where(jnp.pad(change, (1, 0)), index, 0))
    last = lax.cummin(jnp.where(jnp.pad(change, (0, 1)), index, rows - 1), reverse=True)
    real = segments >= 0
    return Runs(jnp.where(real, index - first, -1), jnp.where(real, last - index, -1))


def take(x: Array, index: Array) -> Array:
    """Rows of `x` by index; an index out of range gives the nearest row."""
    return jnp.take(x, index, axis=0, mode="clip")


def gather(series: Array, starts: Array, width: int) -> Array:
    """The windows of `series` [T, C] that begin at `starts` [B], as [B, width, C]."""
    return jax.vmap(lambda start: lax.dynamic_slice_in_dim(series, start, width))(starts)


def past_windows(series: Array, runs: Runs, rows: Array, width: int) -> Array:
    """The windows that end at `rows` [B], as [B, width, C]; a run's first row fills the start."""
    back = jnp.minimum(jnp.arange(width)[None, ::-1], take(runs.before, rows).clip(0)[:, None])
    return take(series, rows[:, None] - back)


def warm_up(runs: Runs, width: int) -> Array:
    """A factor [T] that quiets a run's first rows, whose filled `past_windows` are never normal."""
    return ((runs.before + 1) / width).clip(0, 1) ** _WARM_UP_POWER


def pad_axis(x: Array, before: int, after: int, axis: int = 0, value: int = 0) -> Array:
    """`x` with `value` added at both ends of one axis."""
    widths = [(before, after, 0) if i == axis % x.ndim else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.asarray(value, x.dtype), widths)


def zero_ends(x: Array, before: int, after: int) -> Array:
    """Pad axis 1 of [B, L, F]. XLA would not vectorise what it fuses with a real pad."""
    ends = [jnp.zeros((len(x), rows, x.shape[2]), x.dtype) for rows in (before, after)]
    return jnp.concatenate([ends[0], x, ends[1]], axis=1)


def window_mean(x: Array, width: int, axis: int = 0) -> Array:
    """Mean of every `width` consecutive entries; the axis shrinks by `width - 1`.

    Short sums of short sums cost about log(width) additions. Unlike a cumulative sum they lose no
    digits on a long series, and a huge value cannot disturb windows that do not hold it.
    """
    summed = 1
    while summed < width:
        left = width // summed
        taps = next((n for n in range(_MOST_TAPS, 1, -1) if left % n == 0), left)
        shape, spacing = [1] * x.ndim, [1] * x.ndim
        shape[axis], spacing[axis] = taps, summed
        x = lax.reduce_window(x, 0.0, lax.add, shape, [1] * x.ndim, "VALID", None, spacing)
        summed *= taps
    return x / width


def any_ahead(flags: Array, width: int) -> Array:
    """Whether each of `flags` [T], or one of the `width - 1` after it, is true."""
    return window_mean(pad_axis(flags.astype(jnp.float32), 0, width - 1), width) > 0


def trailing_mean(values: Array, runs: Runs, width: int) -> Array:
    """The mean of each of `values` [T] and up to `width - 1` before it in its run; 0 in padding."""
    rows = len(values)
    total = sum(jnp.where(runs.before >= i, pad_axis(values, i, 0)[:rows], 0) for i in range(width))
    return total / (runs.before + 1).clip(1, width)


def rows_from_windows(
    values: Array,
    runs: Runs,
    width: int,
    *,
    margin: int = 0,
    known: Array | bool = True,
    fill: Array | float = 0.0,
) -> Array:
    """Give each row the mean value of the windows that cover it.

    Args:
        values: One value or vector per window, [T] or [T, C].
        runs: The runs of the series.
        width: Rows that a window covers.
        margin: Rows that a window reads on each side of those it covers. The rows at the ends of
            a run, which no window covers, share the value of the nearest row that is covered.
        known: Which windows have a value, [T], if not all that fit in a run.
        fill: The value of rows that no window reaches.

    Returns:
        One value or vector per row, in the shape of `values`.

    Examples:
        A window is known by its first row. The last one here does not fit, and is ignored.

        >>> values = jnp.array([2.0, 4.0, 8.0, 99.0])
        >>> [round(x, 3) for x in rows_from_windows(values, find_runs(4), width=2).tolist()]
        [2.0, 3.0, 6.0, 8.0]
    """
    rows = len(values)
    usable = (runs.fits(width + 2 * margin) & known)[:, None]
    both = jnp.concatenate([jnp.where(usable, values.reshape(rows, -1), 0), usable], axis=1)
    means = window_mean(pad_axis(both, width - 1, 0), width)
    if margin:
        inward = jnp.maximum(margin - runs.before, 0) - jnp.maximum(margin - runs.after, 0)
        long_enough = runs.before + runs.after >= 2 * margin
        means = take(means, jnp.arange(rows) + inward - margin) * long_enough[:, None]
    total, share = means[:, :-1], means[:, -1:]
    return jnp.where(share > 0, total / jnp.maximum(share, 1 / width), fill).reshape(values.shape)
