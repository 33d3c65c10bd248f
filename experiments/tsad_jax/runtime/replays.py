"""Rows that a feed sends again, as it may after a restart. They count once."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from tsad_jax.reading.times import Floats
from tsad_jax.runtime.cleaning import LARGEST

ROWS_REMEMBERED = 2000


@dataclasses.dataclass
class Replays:
    """Knows a stream's latest rows again.

    Attributes:
        seen: The time, a digest of the readings, and the number of each, [N, 3].
        results: The score, the alarm and the threshold of the latest rows that got them, [N, 3].
        originals: For each row without a score, the number of the row that it repeats, or -1.
    """

    seen: Floats = dataclasses.field(default_factory=lambda: np.zeros((0, 3)))
    results: NDArray[np.float32] = dataclasses.field(default_factory=lambda: np.zeros((0, 3), "f4"))
    originals: NDArray[np.intp] = dataclasses.field(default_factory=lambda: np.zeros(0, np.intp))

    def among(self, values: Floats, seconds: Floats | None, first: int) -> NDArray[np.bool_]:
        """Which of the next rows, numbered from `first`, repeat one that is not the latest."""
        originals = np.full(len(values), -1)
        if seconds is not None:
            weights = np.sqrt(np.arange(2, values.shape[1] + 2))
            finite = np.nan_to_num(values, posinf=0, neginf=0).clip(-LARGEST, LARGEST)
            digests = (finite * weights).sum(axis=1)
            seen = np.vstack([self.seen, np.c_[seconds, digests, first + np.arange(len(values))]])
            late = seen[:, 0] < np.fmax.accumulate(seen[:, 0])
            for row in np.flatnonzero(late[len(self.seen) :]):
                earlier = seen[: len(self.seen) + row][-ROWS_REMEMBERED:]
                same = (earlier[:, 0] == seconds[row]) & (earlier[:, 1] == digests[row])
                originals[row] = earlier[same.argmax(), 2] if same.any() else -1
            self.seen = seen[-ROWS_REMEMBERED:].copy()
        self.originals = np.append(self.originals, originals)
        return originals >= 0

    def spliced(self, new: NDArray[np.float32], first: int) -> NDArray[np.float32]:
        """The results of the rows from `first` on: the `new` ones, and those of the repeats."""
        fresh = np.flatnonzero(self.originals < 0)
        count = fresh[len(new)] if len(fresh) > len(new) else len(self.originals)
        originals, self.originals = self.originals[:count], self.originals[count:]
        results = np.concatenate([self.results, np.zeros((count, 3), np.float32)])
        results[len(self.results) + fresh[: len(new)]] = new
        for row in np.flatnonzero(originals >= 0):
            results[len(self.results) + row] = results[len(self.results) + originals[row] - first]
        given, self.results = results[len(self.results) :], results[-ROWS_REMEMBERED:].copy()
        return given
