"""Benchmarks of the methods by themselves. Each function runs in a process of its own."""

import collections
import contextlib
import functools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from measuring import Row, command, compiled, memory, seconds, series

from tsad_common.backend import default_platform
from tsad_jax import Detector
from tsad_jax.benchmark.datasets import Series
from tsad_jax.benchmark.jobs import Job, Variant, run_jobs
from tsad_jax.reading import read_table
from tsad_jax.registry import make_config, method_module

_TRAIN_ROWS = 2000
# All 20 epochs of this one would take 20 minutes at 500 channels.
_SHORTENED = collections.defaultdict(dict, {("oraclead", "paper"): {"epochs": 2}})


def functions(method: str, preset: str, rows: int, channels: int) -> Iterator[Row]:
    module, x = method_module(method), series(rows, channels)
    config, key = make_config(method, preset, _SHORTENED[method, preset]), jax.random.key(0)
    row, (state, _) = compiled(lambda k, x: module.fit(k, x, config), key, x[:_TRAIN_ROWS])
    yield row | {"part": "fit"}
    row, scores = compiled(lambda state, x: module.score(state, x, config), state, x)
    if default_platform() != "cpu":
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(module.score(jax.device_get(state), x, config))
        gap = np.abs(np.asarray(scores) - expected).max() / np.abs(expected).max()
        row["note"] = f"{gap:.0e} of the scale from CPU's scores" + ": TOO FAR" * (gap > 1e-2)
    yield row | {"part": "score"}


def detector(method: str, preset: str, rows: int, channels: int) -> Iterator[Row]:
    x = series(rows, channels)
    fitted = Detector(method, preset, settings=_SHORTENED[method, preset]).fit(x[:_TRAIN_ROWS])
    yield {"part": "fit", "compile": fitted.seconds_.compiling, "run": fitted.seconds_.fitting}
    yield {"part": "score", "run": seconds(lambda: fitted.decision_function(x), 1.0)}


def command_line(method: str, preset: str, rows: int, channels: int) -> Iterator[Row]:
    with _saved(rows, channels) as path:
        choice = ["--method", method, "--preset", preset, "--train-rows", min(rows, _TRAIN_ROWS)]
        choice += [f"--set={k}={v}" for k, v in _SHORTENED[method, preset].items()]
        run = "detect", path, *choice, "--no-report", "--out", path.parent / "out"
        first, again = (command(*run, cache=path.parent / "cache") for _ in range(2))
    yield again | {"compile": first["run"] - again["run"]}


def growth(method: str, rows: int, channels: int) -> Iterator[Row]:
    """Scoring at one and at ten times the rows."""
    x = series(10 * rows, channels)
    fitted = Detector(method).fit(x[:_TRAIN_ROWS])

    def timed(pieces: int) -> float:
        scoring = (functools.partial(fitted.decision_function, y) for y in np.split(x, pieces))
        return statistics.mean(map(seconds, scoring))

    # A machine's speed drifts, so both do the same work, in turn, and the best of three counts.
    first, before = timed(10), memory()
    times = [first, *map(timed, (1, 10, 1, 10, 1))]
    short, long = min(times[::2]), min(times[1::2])
    extra = memory() - before - 4 * 9 * rows / 1e9
    yield {"run": long, "note": f"{long / short:.1f}x the time; {extra:+.3f} GB beyond the output"}


def seeds(method: str) -> Iterator[Row]:
    """Ten seeds through the runner, against ten times one."""
    labels = (np.arange(3000) // 100 % 9 == 8).astype(float)
    labelled = Series(series(3000, 19).astype(float), labels, _TRAIN_ROWS)
    jobs = [Job("", None, Variant(method), seed, "all-rows") for seed in range(10)]

    def run(count: int) -> float:
        return seconds(lambda: [done.row["VUS-PR"] for done in run_jobs(labelled, jobs[:count])])

    first = run(10 if default_platform() != "cpu" else 1) + run(1)
    one, ten = np.mean([run(1) for _ in range(3)]), run(10)
    yield {"compile": first - 2 * one, "run": ten, "peer": 10 * one, "note": "ten single runs"}


def stream(method: str, rows: int) -> Iterator[Row]:
    """One-row updates at 38 channels, then `rows` rows in pieces."""
    x = series(5000, 38)
    live, times = Detector(method).fit(x[:_TRAIN_ROWS]).stream(), []
    for row in x[:3000]:
        start = time.perf_counter()
        live.update(row)
        times.append(time.perf_counter() - start)
    sizes = []
    for _ in range(rows // len(x)):
        live.update(x)
        sizes.append(memory("VmRSS"))
    note = f"mean {1e3 * np.mean(times[1000:]):.2f} ms; delay {live.delay} rows; "
    note += f"{sizes[-1] - sizes[len(sizes) // 10]:+.3f} GB over the last nine tenths"
    yield {"run": np.median(times[1000:]), "note": note}


def big_file(rows: int, channels: int) -> Iterator[Row]:
    with _saved(rows, channels) as path:
        size, out = f"{path.stat().st_size / 1e9:.2f} GB", path.parent / "out"
        ours = min(seconds(lambda: len(read_table(path))) for _ in range(2))
        peer = min(seconds(lambda: len(pyarrow.csv.read_csv(path))) for _ in range(2))
        note = f"pyarrow.csv; {size}"
        yield {"part": "read", "run": ours, "peer": peer, "GB": None, "note": note}
        run = "detect", path, "--train-rows", 10_000, "--out", out
        row = command(*run, cache=path.parent / "cache")
        megabytes = (out / "report.html").stat().st_size / 1e6
        yield row | {"part": "detect", "note": f"report of {megabytes:.1f} MB"}


@contextlib.contextmanager
def _saved(rows: int, channels: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        times = pa.array(pd.date_range("2024-01-01", periods=rows, freq="s", unit="s"))
        names = ["time", *map("c{}".format, range(channels))]
        table = pa.table([times, *series(rows, channels).T], names)
        pyarrow.csv.write_csv(table, path := Path(folder) / "data.csv")
        del table
        yield path
