"""Compiling the methods' functions for a few fixed shapes, and timing that apart from running."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from tsad_common.backend import default_platform, only_for
from tsad_common.chunks import CONTEXTS_TO_A_CHUNK
from tsad_common.config import MethodConfig
from tsad_jax.runtime.executables import Executable
from tsad_jax.runtime.program_cache import tracing_settings, without_tracing

_CELLS_TO_A_BLOCK = 1 << 19
_ROWS_TO_A_BLOCK = 1 << 15
_FEWEST_ROWS = 1024
_PROGRAMS_KEPT = 256  # besides those of open streams; `executables` decides which stay loaded
_COMPILING = "/jax/core/compile/"


@dataclasses.dataclass
class Seconds:
    """Time spent so far."""

    compiling: float = 0.0
    fitting: float = 0.0
    scoring: float = 0.0

    @contextlib.contextmanager
    def spent(self, activity: str) -> Iterator[None]:
        """Add the time that a block takes to the field `activity`."""
        start = time.perf_counter()
        yield
        setattr(self, activity, getattr(self, activity) + time.perf_counter() - start)

    @contextlib.contextmanager
    def spent_fitting(self) -> Iterator[None]:
        """`spent`, for a fit that compiles as it goes. JAX says when it does."""
        spans, thread = [], threading.get_ident()

        def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
            if event.startswith(_COMPILING) and threading.get_ident() == thread:
                spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(note)
        try:
            with self.spent("fitting"):
                yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(note)
        reached = 0.0
        for start, end in sorted(spans):  # they nest, as traced functions do
            seconds, reached = max(end - max(start, reached), 0), max(end, reached)
            self.compiling, self.fitting = self.compiling + seconds, self.fitting - seconds


class Program(Executable):
    """A method's `fit`, `score` or `explain`, compiled for series of at most `shape[0]` rows."""

    def __init__(
        self, function: Callable[..., Any], first: Any, shape: tuple[int, int], **static: Any
    ) -> None:
        self.rows = shape[0]
        lower = functools.partial(_lowered, function, first, shape, static)
        super().__init__(lower, static["config"].compiler_options())

    def __call__(self, first: Any, series: NDArray[np.float32], segments: NDArray[np.int32]) -> Any:
        """The result, in NumPy arrays, for the key or state `first` and `series` once padded."""
        return jax.device_get(self.started(first, series, segments))

    def started(self, first: Any, series: NDArray[np.float32], segments: NDArray[np.int32]) -> Any:
        """The same result on the device, which may still be working on it."""
        return self.ready()(first, *padded(series, segments, self.rows))


def _lowered(
    function: Callable[..., Any], first: Any, shape: tuple[int, int], static: dict[str, Any]
) -> jax.stages.Lowered:
    traced = jax.jit(lambda first, x, ids: function(first, x, segments=ids, **static))
    given = (
        first,
        jax.ShapeDtypeStruct(shape, np.float32),
        jax.ShapeDtypeStruct(shape[:1], np.int32),
    )
    with only_for(default_platform()):
        # Meshes belong to one process, and a user's code may change from one to the next.
        if "devices" not in static and not static["config"].parts():
            name = f"{function.__module__}.{function.__name__}{static}"
            traced = without_tracing(traced, given, name)
        return traced.lower(*given)


def padded(
    series: NDArray[np.float32], segments: NDArray[np.int32], rows: int
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """`series` and its `segments`, padded to this many `rows`."""
    extra = rows - len(series)
    whole = np.concatenate([series, np.zeros((extra, series.shape[1]), np.float32)])
    return whole, np.concatenate([segments, np.full(extra, -1, np.int32)])


def program(
    function: Callable[..., Any], first: Any, shape: tuple[int, int], **static: Any
) -> Program:
    """The `Program` for these arguments, reused if an earlier `first` had the same shapes."""
    leaves, structure = jax.tree.flatten(first)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _program(function, structure, shapes, shape, tracing_settings(), **static)


@functools.lru_cache(_PROGRAMS_KEPT)
def _program(
    function: Callable[..., Any],
    structure: Any,
    leaves: Any,
    shape: tuple[int, int],
    _settings: str,
    **static: Any,
) -> Program:
    return Program(function, jax.tree.unflatten(structure, leaves), shape, **static)


def round_up(rows: int) -> int:
    """The next power of two, so that a new length seldom means a new shape."""
    return max(1 << (rows - 1).bit_length(), _FEWEST_ROWS)


def block_rows(config: MethodConfig, channels: int) -> int:
    """The one length, context included, at which a model's series are scored."""
    context = sum(config.context) + config.phase
    rows = min(_CELLS_TO_A_BLOCK // channels, _ROWS_TO_A_BLOCK)
    return round_up(max(rows, CONTEXTS_TO_A_CHUNK * context))
