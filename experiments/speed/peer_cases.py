"""Benchmarks beside other implementations. Each function runs in a process of its own."""

import functools
import json
import os
import re
import tempfile
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from measuring import TUNED_ALLOCATOR, Row, command, compiled, output, seconds, series

import cyfa_jax
import oraclead_jax
import vace_jax
from tsad_common import metrics
from tsad_common.scaling import fit_scaling
from tsad_jax import Detector
from tsad_jax.benchmark.datasets import find_sources

_WINDOWS, _TRAINED = 4096, 2048


def vace(path: str, checkout: str, python: str) -> Iterator[Row]:
    """Against the time that the authors' code reports, which leaves out start-up and reading."""
    (source,) = (s for s in find_sources([Path(path).parent]) if s.paths[0] == Path(path))
    labelled = source.load()
    with tempfile.TemporaryDirectory() as folder:
        pd.read_csv(path).to_csv(Path(folder) / source.name, index=False)
        run = [python, "main.py", "--config", "configs/full_model.yaml", "--data_dir", folder]
        printed = output(run, os.environ | TUNED_ALLOCATOR, Path(checkout))
        peer = {"peer": float(re.findall(r"RangeF1=\S+\s+\(([\d.]+)s\)", printed)[0])}
        for name, preset in (("vace", "default"), ("auto", "default"), ("vace", "paper")):
            # As the authors do, `paper` scores only the rows after training; the others, all.
            start, first = time.perf_counter(), labelled.train_rows * (preset == "paper")
            fitted = Detector(name, preset).fit(labelled.values[: labelled.train_rows])
            fitted.decision_function(labelled.values[first:], as_published=True)
            compiling = fitted.seconds_.compiling
            running = time.perf_counter() - start - compiling
            yield peer | {"part": f"{name} {preset}", "compile": compiling, "run": running}
        for part in ("first command", "warm command"):
            run = ["detect", path, "--method", "vace", "--no-report", "--out", f"{folder}/out"]
            yield peer | command(*run, cache=Path(folder) / "cache") | {"part": f"vace {part}"}


def oraclead(channels: int, python: str | None) -> Iterator[Row]:
    """The published network, and then `default` against that in PyTorch."""
    config, peer = oraclead_jax.Config.paper(), _peer_times("oraclead", channels, python)
    yield from _network(oraclead_jax, series(_WINDOWS, channels), np.int32(_WINDOWS), peer)
    fitted = Detector("oraclead").fit(long := series(23_700, channels))
    run = fitted.seconds_.fitting + seconds(lambda: fitted.decision_function(long))
    whole = len(long) * (config.epochs * peer["training"] + peer["scoring"])
    note = "23,700 rows; PyTorch's paper, scaled up"
    yield {"part": "default, fit and score", "run": run, "peer": whole, "note": note}


def cyfa(channels: int, python: str | None) -> Iterator[Row]:
    """The published network, and then one window by itself."""
    config, x = cyfa_jax.Config.paper(smoothing=1), series(_WINDOWS, channels)
    scaling = fit_scaling(jax.device_put(x), jax.numpy.ones(len(x), bool))
    state = yield from _network(cyfa_jax, x, scaling, _peer_times("cyfa", channels, python))
    one = functools.partial(cyfa_jax.score, config=config, skip=config.window - 1)
    yield compiled(one, state, x[: config.window])[0] | {"part": "one window"}


def _peer_times(method: str, channels: int, python: str | None) -> Row:
    run = [python, Path(__file__).with_name("torch_peers.py"), method, channels]
    unknown = {"training": np.nan, "scoring": np.nan}
    return json.loads(output(run, os.environ | TUNED_ALLOCATOR)) if python else unknown


def _network(module: Any, x: Any, last_field: Any, peer: Row) -> Generator[Row, None, Any]:
    """Seconds per 1,000 windows, against `torch_peers`. Returns a fitted state."""
    config, key = module.Config.paper(), jax.random.key(0)
    windows = np.stack([x[i : i + config.window] for i in range(config.batch)]) / 3
    batch = module.Batch(windows, np.ones(config.batch, bool), last_field)

    def train(state: Any, batch: Any) -> Any:
        steps = _TRAINED // config.batch
        return jax.lax.scan(lambda s, _: module.train_step(s, batch, config), state, length=steps)

    # Medians of three calls, as the peer's are.
    training, _ = compiled(train, module.init(key, x, config), batch, calls=3)
    state, _ = module.fit(key, x[:400], config.replace(epochs=1))
    scoring, _ = compiled(lambda s, x: module.score(s, x, config), state, x, calls=3)
    # A backward pass needs twice the products of a forward one. Those that we redo do not count.
    training["flop"] = 3 * _TRAINED * scoring["flop"] / len(x)
    for part, row, count in (("training", training, _TRAINED), ("scoring", scoring, len(x))):
        scaled = {name: row[name] * 1000 / count for name in ("run", "flop")}
        yield row | scaled | {"part": part, "peer": 1000 * peer[part]}
    return state


def formulas() -> Iterator[Row]:
    from sklearn.cluster import MiniBatchKMeans

    rng = np.random.default_rng(0)
    z = (rng.normal(size=(50_000, 12)) @ rng.normal(size=(12, 64))).astype(np.float32)
    z += 0.3 * rng.standard_normal(z.shape, np.float32)
    directions = z / np.linalg.norm(z, axis=1, keepdims=True)

    def cosine(centres: Any) -> float:
        return (directions @ centres.T / np.linalg.norm(centres, axis=1)).max(axis=1).mean()

    row, centres = compiled(lambda k, x: vace_jax.spherical_kmeans(k, x, 500), jax.random.key(0), z)
    theirs = MiniBatchKMeans(500, random_state=0)
    row["peer"] = seconds(lambda: theirs.fit(directions).inertia_, 1.0)
    found = cosine(np.asarray(centres)), cosine(theirs.cluster_centers_)
    note = "cosine {:.4f}; MiniBatchKMeans {:.4f}".format(*found)
    yield row | {"part": "spherical k-means", "note": note}

    mean, chol = map(np.asarray, vace_jax.fit_gaussian(jax.device_put(z)))
    row, _ = compiled(jax.vmap(vace_jax.mahalanobis_score, (0, None, None)), z, mean, chol)
    inverse = np.linalg.inv(chol @ chol.T)
    row["peer"] = seconds(lambda: (((d := z - mean) @ inverse) * d).sum(axis=1), 1.0)
    yield row | {"part": "Mahalanobis", "note": "NumPy's matrix form"}

    def sls(c: jax.Array) -> jax.Array:
        d = oraclead_jax.pairwise_distances(c)
        return oraclead_jax.sls_deviation_loss(d, 1 - jax.numpy.eye(len(c)))

    yield compiled(jax.vmap(vace_jax.velocity_loss), z, z[::-1], -z)[0] | {"part": "velocity loss"}
    yield compiled(jax.vmap(sls), z.reshape(-1, 50, 64))[0] | {"part": "SLS loss"}
    yield compiled(jax.vmap(cyfa_jax.cycle_loss), z, z[::-1])[0] | {"part": "cycle loss"}


def measures(rows: int, python: str | None) -> Iterator[Row]:
    """All nine measures, against the package TSB-AD if `python` has it."""
    labels = (np.arange(rows) % (rows // 10) < rows // 250)[::-1].astype(int)
    noise = np.random.default_rng(0).normal(size=rows)
    scores = np.convolve(noise, np.ones(50) / 7, "same") + 2 * labels
    row = {"run": seconds(lambda: metrics.evaluate(scores, labels, 125), 1.0)}
    if python:
        code = "import sys, time, numpy; from TSB_AD.evaluation.metrics import get_metrics; "
        code += "s, y = numpy.load(sys.argv[1]); t = time.time(); "
        code += "get_metrics(s, y.astype(int), 125); "
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := f"{folder}/x.npy", [scores, labels])
            run = [python, "-c", code + "print(time.time() - t)", path]
            row["peer"] = float(output(run, os.environ | TUNED_ALLOCATOR).split()[-1])
    yield row
