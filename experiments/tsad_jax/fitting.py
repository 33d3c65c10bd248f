"""Running a method's `fit`: once, or for many seeds and learning rates at a time."""

import dataclasses
import functools
import hashlib
import threading
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from numpy.typing import NDArray

from tsad_common.backend import on_cpu
from tsad_common.checkpoint import Checkpoints
from tsad_common.config import MethodConfig
from tsad_common.contract import FitInfo, State, require_channels, require_rows
from tsad_common.training import Progress
from tsad_jax import compiled
from tsad_jax.cleaning import CleanRows, centre_of
from tsad_jax.registry import method_module
from tsad_jax.table import Columns, Table, channel_names

Batching = Literal["auto", "loop", "vmap", "shard"]
Start = tuple[NDArray[np.uint32], dict[str, Any]]
"""What differs between the fits of one program: the key and the `hyper`."""

_HOST_MEMORY = 8e9  # what to assume of a device that does not state its memory


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """Tables as a method takes them: their runs end to end, filled and centred."""

    rows: NDArray[np.float32]
    starts: NDArray[np.intp]
    centre: NDArray[np.float64]
    names: list[str] | None
    columns: Columns

    @classmethod
    def of(cls, tables: Sequence[Table]) -> "TrainingData":
        first = tables[0]
        for table in tables:
            require_channels(table.values.shape[1], first.values.shape[1])
        centre = centre_of([table.values[:] for table in tables])
        names = channel_names(first.names, len(centre))
        gap = first.columns.max_gap or max(tables, key=len).usual_gap()
        offsets = np.cumsum([0, *map(len, tables)])
        return cls(
            np.concatenate([CleanRows(table.values, centre, names)[:] for table in tables]),
            np.concatenate(
                [t.run_starts(gap) + at for t, at in zip(tables, offsets, strict=False)]
            ),
            centre,
            first.names,
            dataclasses.replace(first.columns, max_gap=gap),
        )

    def normal_range(self) -> NDArray[np.float64]:
        """Between which two values 99% of each channel lies, [2, C]."""
        sample = self.rows[:: -(-len(self.rows) // 20_000)]
        return np.quantile(sample, [0.005, 0.995], axis=0) + self.centre

    @property
    def lengths(self) -> list[int]:
        return np.diff(self.starts, append=len(self.rows)).tolist()

    def suit(self, config: MethodConfig) -> MethodConfig:
        """`config` with windows that suit these runs. Refuses or reports runs that are short."""
        config, lengths = config.suited_to(self.lengths), self.lengths
        require_rows(max(lengths), config.min_train_rows, "Training" + self.gap_note(len(lengths)))
        if short := [rows for rows in lengths if rows < config.min_rows]:
            warnings.warn(
                f"Training runs of {short[:20]} rows are too short to use: the window needs "
                f"{config.min_rows}.",
                stacklevel=2,
            )
        return config

    @staticmethod
    def gap_note(runs: int) -> str:
        return f" (in one of {runs} runs; gaps in time over max-gap end a run)" * (runs > 1)

    def segments(self, config: MethodConfig) -> NDArray[np.int32]:
        ids = [i if rows >= config.min_rows else -1 for i, rows in enumerate(self.lengths)]
        return np.repeat(np.array(ids, np.int32), self.lengths)

    def identity(self, config: MethodConfig) -> str:
        """A hash of everything but the key that decides a fit."""
        settings = f"{type(config).__module__}{config}{self.lengths}".encode()
        return hashlib.sha256(settings + self.rows.tobytes()).hexdigest()


def start_of(seed: int, config: MethodConfig) -> Start:
    key = np.array([0, seed], np.uint32)  # jax.random.key(seed), without compiling
    return key, {name: np.float32(value) for name, value in config.split_traced()[1].items()}


def fit_one(
    method: str,
    config: MethodConfig,
    data: TrainingData,
    seed: int,
    seconds: compiled.Seconds,
    progress: Progress | None = None,
    checkpoints: Checkpoints | None = None,
) -> tuple[State, FitInfo]:
    """One fit. The scoring programs compile alongside its own."""
    start, relay = start_of(seed, config), None
    # A program that reports its steps cannot be cached on disk, which only long fits can afford.
    if config.slow_fit and (progress or checkpoints):
        relay = _relay(threading.get_ident())
        relay.progress, relay.checkpoints = progress, checkpoints
    with seconds.spent("compiling"):
        fit = _program(_fit, start, data, method, config, progress=relay)
        module, frozen = method_module(method), config.split_traced()[0].frozen()
        shape = compiled.block_rows(config, len(data.centre)), len(data.centre)
        later = [
            compiled.program(function, fit.result_shapes[0], shape, config=frozen)
            for function in (module.score, module.explain)
        ]
        for program in (fit, *later):
            program.ready()
    with seconds.spent("fitting"):
        return fit(start, data.rows, data.segments(config))


def chosen(batching: Batching) -> Batching:
    """What `auto` means here. On one CPU device a loop is as fast, and compiles less."""
    if batching != "auto":
        return batching
    if jax.local_device_count() > 1:
        return "shard"
    return "loop" if on_cpu() else "vmap"


def group_size(
    method: str, config: MethodConfig, data: TrainingData, batching: Batching, memory: float | None
) -> int:
    """How many fits go together in `memory` bytes a device; by default, half of what it has."""
    one: Any = _program(_fit, start_of(0, config), data, method, config, progress=None).ready()
    stats, devices = one.memory_analysis(), jax.local_devices()
    memory = memory or (devices[0].memory_stats() or {}).get("bytes_limit", _HOST_MEMORY) / 2
    each = max(int(memory // (stats.temp_size_in_bytes + stats.output_size_in_bytes)), 1)
    return each * (len(devices) if batching == "shard" else 1)


def fit_group(
    method: str,
    config: MethodConfig,
    data: TrainingData,
    starts: Sequence[Start],
    batching: Batching,
    seconds: compiled.Seconds,
) -> list[tuple[State, FitInfo]]:
    """The fits of `starts` under `vmap`; with "shard", spread over the local devices too."""
    devices = jax.local_device_count() if batching == "shard" else 1
    padded = [*starts, *[starts[-1]] * (-len(starts) % devices)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
    with seconds.spent("compiling"):
        fit = _program(_fit_batch, stacked, data, method, config, devices=devices)
        fit.ready()
    with seconds.spent("fitting"):
        results = fit(stacked, data.rows, data.segments(config))
    return [jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(starts))]


def _program(
    function: Any, start: Start, data: TrainingData, method: str, config: MethodConfig, **more: Any
) -> compiled.Program:
    shape = compiled.round_up(len(data.rows)), len(data.centre)
    shared = config.split_traced()[0]
    return compiled.program(function, start, shape, method=method, config=shared, **more)


def _fit(start: Start, rows: Any, *, method: str, **options: Any) -> Any:
    return method_module(method).fit(start[0], rows, hyper=start[1], **options)


def _fit_batch(starts: Start, rows: Any, *, segments: Any, devices: int, **options: Any) -> Any:
    fit = jax.vmap(lambda start, x, ids: _fit(start, x, segments=ids, **options), (0, None, None))
    if devices > 1:
        mesh, each = Mesh(np.array(jax.local_devices()), ("fits",)), PartitionSpec("fits")
        specs = each, PartitionSpec(), PartitionSpec()
        fit = jax.shard_map(fit, mesh=mesh, in_specs=specs, out_specs=each, check_vma=False)
    return fit(starts, rows, segments)


class _Relay:
    """Stands in for callbacks that change with every fit, so that one program serves them all."""

    progress: Progress | None = None
    checkpoints: Checkpoints | None = None

    def __call__(self, done: int, total: int) -> bool:
        if self.progress:
            self.progress(done, total)
        return bool(self.checkpoints and self.checkpoints(done, total))

    def keep(self, leaves: list[Any]) -> None:
        if self.checkpoints:
            self.checkpoints.keep(leaves)

    def resume(self, like: list[Any]) -> list[Any] | None:
        return self.checkpoints.resume(like) if self.checkpoints else None


@functools.cache
def _relay(thread: int) -> _Relay:
    return _Relay()
