"""Running extremes, counts and medians along the rows, which go on from piece to piece."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]


def highest(x: NDArray[Any], before: int, after: int = 0) -> NDArray[Any]:
    """The largest of each entry of `x`, which is not negative, and of those around it."""
    ends = (np.zeros((count, *x.shape[1:]), x.dtype) for count in (before, after))
    found, width = np.concatenate([next(ends), x, next(ends)]), 1
    while (step := min(width, before + after + 1 - width)) > 0:  # doubling takes few passes
        found, width = np.maximum(found[:-step], found[step:]), width + step
    return found


def lasted(flags: Flags, so_far: Any) -> NDArray[np.int32]:
    """For how many rows each of `flags` [N, ...] has been true, after `so_far` rows before them."""
    numbers = np.arange(1, len(flags) + 1, dtype=np.int32).reshape(-1, *[1] * (flags.ndim - 1))
    return numbers - np.maximum.accumulate(np.where(flags, -np.int32(so_far), numbers))


@dataclasses.dataclass
class Blocks:
    """Cuts rows into blocks of `size`, counted from the first row ever.

    Attributes:
        size: The rows in a block.
        rest: The rows of the block that is not yet whole.
    """

    size: int
    rest: Any = None

    def feed(self, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """The blocks now whole, [B, size, ...], and how many of them come before each row, [N]."""
        had = 0 if self.rest is None else len(self.rest)
        joined = np.concatenate([self.rest, rows]) if had else rows
        whole = len(joined) // self.size * self.size
        self.rest = joined[whole:].copy()
        blocks = joined[:whole].reshape(-1, self.size, *rows.shape[1:])
        return blocks, np.arange(had, len(joined)) // self.size


@dataclasses.dataclass
class Following:
    """The median of the latest blocks' means, or of their peaks. It uses earlier blocks alone.

    Attributes:
        blocks: Cuts the rows.
        latest: The summaries of the latest blocks, oldest first.
        peaks: Whether a block's summary is its largest value.
    """

    blocks: Blocks
    latest: NDArray[np.float32]
    peaks: bool = False

    @classmethod
    def of(cls, usual: Any, rows: int, size: int, peaks: bool = False) -> Following:
        """One over `rows` rows in blocks of `size`, which begins as if all had been `usual`."""
        return cls(Blocks(size), np.repeat(np.float32(usual)[None], rows // size, axis=0), peaks)

    def feed(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """The value at each of the next `rows`."""
        (blocks, places), count = self.blocks.feed(rows), len(self.latest)
        new = blocks.max(axis=1) if self.peaks else blocks.mean(axis=1)
        every = np.concatenate([self.latest, new])
        windows = every[np.arange(len(new) + 1)[:, None] + np.arange(count)]
        self.latest = windows[-1].copy()
        return np.sort(windows, axis=1)[:, (count - 1) // 2][places]
