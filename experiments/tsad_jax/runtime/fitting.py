"""Running a method's `fit`: once, or for many seeds and learning rates at a time."""

import dataclasses
import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from numpy.typing import NDArray

from tsad_common.backend import on_cpu
from tsad_common.checkpoint import Checkpoints
from tsad_common.config import MethodConfig
from tsad_common.contract import FitInfo, State
from tsad_common.files import PathLike
from tsad_common.training import Progress
from tsad_jax.defaults import Batching
from tsad_jax.registry import method_module
from tsad_jax.runtime.programs import Program, Seconds, block_rows, program, round_up
from tsad_jax.runtime.training_data import TrainingData

Start = tuple[NDArray[np.uint32], dict[str, Any]]
"""What differs between the fits of one program: the key and the `hyper`."""

Result = tuple[State, FitInfo]

_HOST_MEMORY = 8e9  # what to assume of a device that does not state its memory
_NAME_LENGTH = 24


def start_of(seed: int, config: MethodConfig) -> Start:
    """The `Start` of one fit."""
    key = np.array([0, seed], np.uint32)  # jax.random.key(seed), without compiling
    return key, {name: np.float32(value) for name, value in config.hyper().items()}


@dataclasses.dataclass
class Fitter:
    """Fits one `method` with one `config` to one set of `data`, and adds the time to `seconds`."""

    method: str
    config: MethodConfig
    data: TrainingData
    seconds: Seconds = dataclasses.field(default_factory=Seconds)

    def one(self, seed: int, progress: Progress | None, folder: PathLike | None) -> Result:
        """One fit. A slow one reports to `progress`, and keeps checkpoints in `folder`."""
        start, relay, kept = start_of(seed, self.config), None, None
        # A program that reports its steps cannot be cached on disk. Only long fits can afford that.
        if self.config.slow_fit and (progress or folder is not None):
            if folder is not None:
                identity = self.data.identity(self.config)
                path = Path(folder, f"{identity[:_NAME_LENGTH]}-{seed}")
                kept = Checkpoints(path, start[0], identity)
            relay = _relay(threading.get_ident())
            relay.progress, relay.checkpoints = progress, kept
        with self.seconds.spent("compiling"):
            fit, channels = self._program(_fit, start, progress=relay), len(self.data.centre)
            # The scoring programs compile alongside.
            module, config = method_module(self.method), self.config.static().frozen()
            state, shape = fit.result_shapes[0], (block_rows(config, channels), channels)
            scoring = module.score, module.explain
            later = [program(function, state, shape, config=config) for function in scoring]
            for each in (fit, *later):
                each.ready()
        result = self._run(fit, start)
        if kept is not None:
            kept.discard()
        return result

    def group_size(self, batching: Batching, memory: float | None) -> int:
        """How many fits go together in `memory` bytes a device; by default, half of what it has."""
        one: Any = self._program(_fit, start_of(0, self.config), progress=None).ready()
        stats, devices = one.memory_analysis(), jax.local_devices()
        memory = memory or (devices[0].memory_stats() or {}).get("bytes_limit", _HOST_MEMORY) / 2
        each = max(int(memory // (stats.temp_size_in_bytes + stats.output_size_in_bytes)), 1)
        return each * (len(devices) if batching == "shard" else 1)

    def group(self, starts: Sequence[Start], batching: Batching) -> list[Result]:
        """The fits of `starts` under `vmap`; with "shard", spread over the local devices too."""
        devices = jax.local_device_count() if batching == "shard" else 1
        padded = [*starts, *[starts[-1]] * (-len(starts) % devices)]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
        with self.seconds.spent("compiling"):
            fit = self._program(_fit_batch, stacked, devices=devices)
            fit.ready()
        results = self._run(fit, stacked)
        return [jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(starts))]

    def _program(self, function: Any, start: Start, **more: Any) -> Program:
        shape, config = (round_up(len(self.data.rows)), len(self.data.centre)), self.config.static()
        return program(function, start, shape, method=self.method, config=config, **more)

    def _run(self, fit: Program, start: Start) -> Result:
        with self.seconds.spent("fitting"):
            return fit(start, self.data.rows, self.data.segments(self.config))


def chosen(batching: Batching) -> Batching:
    """What `auto` means here. On one CPU device a loop is as fast, and compiles less."""
    if batching != "auto":
        return batching
    if jax.local_device_count() > 1:
        return "shard"
    return "loop" if on_cpu() else "vmap"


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
