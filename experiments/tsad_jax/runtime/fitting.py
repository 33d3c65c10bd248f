"""Running a method's `fit`: once, or for many seeds and learning rates at a time."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from numpy.typing import NDArray

from tsad_common.backend import default_platform
from tsad_common.config import MethodConfig
from tsad_common.contract import FitInfo, State
from tsad_common.files import PathLike
from tsad_common.training import Progress
from tsad_common.training.checkpoints import Checkpoints
from tsad_jax.defaults import Batching
from tsad_jax.registry import method_module
from tsad_jax.runtime.executables import make_room_for_jit
from tsad_jax.runtime.programs import Program, Seconds, block_rows, padded, program, round_up
from tsad_jax.runtime.training_data import TrainingData

Start = tuple[NDArray[np.uint32], dict[str, Any]]
"""What differs between the fits of one program: the key and the `hyper`."""

Result = tuple[State, FitInfo]

_HOST_MEMORY = 8e9  # what to assume of a device that does not state its memory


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

    def one(
        self, seed: int, progress: Progress | None, folder: PathLike | None, **options: Any
    ) -> Result:
        """One fit, with any `FitOptions`. A slow one shows `progress`, and is kept in `folder`."""
        start = start_of(seed, self.config)
        if not (self.config.slow_fit or self.config.parts()):  # a user's parts may be slow
            progress = folder = None
        if options or progress or folder is not None:
            return self._followed(start, progress, folder, options)
        with self.seconds.spent("compiling"):
            fit, channels = self._program(_fit, start), len(self.data.centre)
            # The scoring program compiles alongside.
            module, config = method_module(self.method), self.config.static().frozen()
            state, shape = fit.result_shapes[0], (block_rows(config, channels), channels)
            for each in (fit, program(module.score, state, shape, config=config)):
                each.ready()
        return self._run(fit, start)

    def group_size(self, batching: Batching, memory: float | None) -> int:
        """How many fits go together in `memory` bytes a device; by default, half of what it has."""
        one: Any = self._program(_fit, start_of(0, self.config)).ready()
        stats, devices = one.memory_analysis(), jax.local_devices()
        memory = memory or (devices[0].memory_stats() or {}).get("bytes_limit", _HOST_MEMORY) / 2
        each = max(int(memory // (stats.temp_size_in_bytes + stats.output_size_in_bytes)), 1)
        return each * (len(devices) if batching == "shard" else 1)

    def group(self, starts: Sequence[Start], batching: Batching) -> list[Result]:
        """The fits of `starts` under `vmap`; with "shard", spread over the local devices too."""
        devices = jax.local_device_count() if batching == "shard" else 1
        filled = [*starts, *[starts[-1]] * (-len(starts) % devices)]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *filled)
        with self.seconds.spent("compiling"):
            fit = self._program(_fit_batch, stacked, devices=devices)
            fit.ready()
        results = self._run(fit, stacked)
        return [jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(starts))]

    def _followed(
        self, start: Start, progress: Progress | None, folder: PathLike | None, options: Any
    ) -> Result:
        """A fit that the method runs from the host, in place of one program that is kept."""
        data, kept = self.data, None
        if folder is not None:
            progress = kept = _Shown(folder, progress)
        rows, ids = padded(data.rows, data.segments(self.config), round_up(len(data.rows)))
        options = options | {"segments": ids, "progress": progress or (lambda *_: None)}
        make_room_for_jit()
        with self.seconds.spent_fitting():
            result = _fit(start, rows, method=self.method, config=self.config.static(), **options)
            result = jax.device_get(result)
        if kept is not None:
            kept.discard()
        return result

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
    return "loop" if default_platform() == "cpu" else "vmap"


def _fit(start: Start, rows: Any, /, *, method: str, **options: Any) -> Any:
    return method_module(method).fit(start[0], rows, hyper=start[1], **options)


def _fit_batch(starts: Start, rows: Any, *, segments: Any, devices: int, **options: Any) -> Any:
    fit = jax.vmap(lambda start, x, ids: _fit(start, x, segments=ids, **options), (0, None, None))
    if devices > 1:
        mesh, each = Mesh(np.array(jax.local_devices()), ("fits",)), PartitionSpec("fits")
        specs = each, PartitionSpec(), PartitionSpec()
        fit = jax.shard_map(fit, mesh=mesh, in_specs=specs, out_specs=each, check_vma=False)
    return fit(starts, rows, segments)


class _Shown(Checkpoints):
    """Checkpoints that pass the progress on."""

    def __init__(self, path: PathLike, progress: Progress | None) -> None:
        super().__init__(path)
        self.progress = progress

    def __call__(self, done: int, total: int) -> None:
        if self.progress is not None:
            self.progress(done, total)
