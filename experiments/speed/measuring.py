"""Clocks, counts and made-up data for the benchmarks. Runs on Linux."""

import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from numpy.typing import NDArray

Row = dict[str, Any]

# Page faults on large temporaries cost the peers up to 3x. Our own code runs without these.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_TOP_PAD_": "268435456",
}


def seconds(work: Callable[[], Any], at_least: float = 0.0, calls: int = 1) -> float:
    """The median time of `work`, repeated until it has taken `at_least` seconds and `calls`."""
    times: list[float] = []
    while len(times) < calls or sum(times) < at_least:
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compiled(function: Callable[..., Any], *arguments: Any, calls: int = 1) -> tuple[Row, Any]:
    """The times of `function` under `jit`, and its result."""
    # An argument may still be being computed, which would be timed too.
    arguments, start = jax.block_until_ready(jax.device_put(arguments)), time.perf_counter()
    traced = jax.jit(function).trace(*arguments)
    program = traced.lower().compile()
    row = {"compile": time.perf_counter() - start}
    row["flop"] = _flop(dce_jaxpr(traced.jaxpr.jaxpr, True)[0])  # without unused results
    results: list[Any] = [None]

    def run() -> Any:
        results[0] = None
        results[0] = program(*arguments)
        return results[0]

    return row | {"run": seconds(run, 1.0, calls)}, results[0]


def peak_rate() -> float:
    """Operations per second of a large float32 matrix product, at best."""
    product, x = jax.jit(lambda x: x @ x), jax.numpy.ones((2048, 2048), np.float32)
    return 2 * len(x) ** 3 / min(seconds(lambda: product(x)) for _ in range(15))


def memory(field: str = "VmHWM", status: str | None = None) -> float:
    """This process's peak memory in GB; with "VmRSS", its present memory."""
    status = status or Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1.024e-6


def command(*arguments: Any, cache: Path) -> Row:
    """The wall time and peak memory of `tsad`, with compiled code kept in `cache`."""
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    code = f"{report}; from tsad_jax.cli.main import main; main()"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    start = time.perf_counter()
    printed = output([sys.executable, "-c", code, *arguments], environment)
    return {"run": time.perf_counter() - start, "GB": memory(status=printed)}


def output(arguments: list[Any], environment: Mapping[str, str], folder: Path | None = None) -> str:
    done = subprocess.run(
        [str(x) for x in arguments], env=environment, cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return done.stdout


def series(rows: int, channels: int) -> NDArray[np.float32]:
    """Noisy waves, made without a temporary of their size."""
    values = np.random.default_rng(0).standard_normal((rows, channels), np.float32)
    for start in range(0, rows, 1 << 16):
        piece = values[start : start + (1 << 16)]
        piece += 3 * np.sin(np.arange(start, start + len(piece), dtype=np.float32) / 10)[:, None]
    return values


def _flop(jaxpr: Any) -> float:
    """The operations in matrix products; NaN if a loop's length is decided as it runs."""
    total = 0.0
    for step in jaxpr.eqns:
        inner = [_flop(part) for part in jaxprs_in_params(step.params)]
        if platforms := step.params.get("branches_platforms"):  # only one of these runs
            inner = [inner[0 if jax.default_backend() in platforms[0] else -1]]
        if step.primitive.name == "dot_general":
            summed = (step.invars[0].aval.shape[i] for i in step.params["dimension_numbers"][0][0])
            total += 2 * math.prod(summed) * step.outvars[0].aval.size
        elif step.primitive.name == "while" and any(inner):
            return math.nan
        else:
            total += sum(inner) * step.params.get("length", 1)
    return total
