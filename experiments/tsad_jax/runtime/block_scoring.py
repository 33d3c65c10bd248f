"""Scoring any stretch of a series by programs of fixed shape, for batches and streams alike."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.config import MethodConfig
from tsad_common.contract import State
from tsad_jax.runtime.programs import Program, Seconds, program


def run_ids(starts: NDArray[np.intp], first: int, stop: int) -> NDArray[np.int32]:
    """The `segments` of the rows from `first` up to `stop`, whose runs begin at `starts`."""
    return starts.searchsorted(np.arange(first, stop), "right").astype(np.int32)


@dataclasses.dataclass
class BlockScorer:
    """A method's `score` or `explain`, for one state and blocks of `size` rows with context."""

    function: Callable[..., Any]
    state: State
    config: MethodConfig
    size: int
    seconds: Seconds
    takes_skip: bool = False
    _program: Program | None = None

    @functools.cached_property
    def skip(self) -> int:
        """A small block is mostly context, which some methods can be told not to score."""
        return self.config.context.before if self.takes_skip and self.step == 1 else 0

    @property
    def step(self) -> int:
        """The rows of a block that are not context."""
        return self.size - sum(self.config.context) - self.config.phase + 1

    def whole(self, rows: NDArray[np.float32], ids: NDArray[np.int32]) -> NDArray[np.float32]:
        """The result for at most `size` rows with their run `ids`, in one call."""
        return self._awaited(self._started(rows, ids))[: len(rows)]

    def _awaited(self, result: Any) -> NDArray[np.float32]:
        with self.seconds.spent("scoring"):
            return np.asarray(result)

    def _started(self, rows: NDArray[np.float32], ids: NDArray[np.int32]) -> Any:
        if self._program is None or not self._program.is_loaded:
            with self.seconds.spent("compiling"):
                shape, own = (self.size, rows.shape[1]), {"skip": self.skip} if self.skip else {}
                self._program = self._program or program(
                    self.function, self.state, shape, config=self.config, **own
                )
                self._program.ready()
        with self.seconds.spent("scoring"):
            return self._program.started(self.state, rows, ids)

    def between(
        self, rows: Any, starts: NDArray[np.intp], first: int, stop: int
    ) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """Results from row `first` up to `stop` of clean `rows`, whose runs begin at `starts`."""
        # The device works on the next block while the caller has this one.
        blocks = itertools.chain(self._blocks(rows, starts, first, stop), [None])
        for block, _ in itertools.pairwise(blocks):
            assert block is not None
            at, result, own = block
            yield at, self._awaited(result)[own]

    def _blocks(
        self, rows: Any, starts: NDArray[np.intp], first: int, stop: int
    ) -> Iterator[tuple[slice, Any, slice]]:
        """Start each block: its rows, its result, and the part of that which is not context."""
        before, after = self.config.context
        for start in range(first, stop, self.step):
            end = min(start + self.step, stop)
            origin = starts[starts.searchsorted(start, "right") - 1]
            low = origin + max(start - before - origin, 0) // self.config.phase * self.config.phase
            block = rows[low : end + after]
            ids = run_ids(starts, low, low + len(block))
            if (short := self.skip - (start - low)) > 0:
                block, low = np.pad(block, ((short, 0), (0, 0))), low - short
                ids = np.pad(ids, (short, 0), constant_values=-1)
            yield slice(start, end), self._started(block, ids), slice(start - low, end - low)

    def joined(
        self, rows: Any, starts: NDArray[np.intp], first: int = 0, stop: int | None = None
    ) -> NDArray[np.float32]:
        """The results of `between` as one array; by default, for all the rows."""
        result, stop = np.empty(0, np.float32), stop or len(rows)
        for at, part in self.between(rows, starts, first, stop):
            if at.start == first:
                result = np.empty((stop - first, *part.shape[1:]), np.float32)
            result[at.start - first : at.stop - first] = part
        return result
