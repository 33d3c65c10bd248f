"""Running methods over a folder of labelled series. Finished jobs are kept and never repeated."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tsad_common import metrics, root_causes
from tsad_common.config import refuse_unknown
from tsad_common.files import replacing
from tsad_common.training import Progress
from tsad_jax.datasets import Series, Source
from tsad_jax.detector import Detector
from tsad_jax.registry import make_config
from tsad_jax.results import write_csv

PROTOCOLS = ["all-rows", "test-only"]
_BASELINES = ("z-score HitRate@100", "random HitRate@100")
ROOT_CAUSE_COLUMNS = [*root_causes.NAMES, *_BASELINES]
_SECONDS = ("compile_seconds", "fit_seconds", "score_seconds")
_COLUMNS = [
    *("file", "method", "preset", "seed", "status", *metrics.NAMES, *_SECONDS),
    *("protocol", "vus_window", "reason"),
]


def run_bench(
    sources: Sequence[Source],
    methods: Sequence[str],
    out: Path,
    *,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    seeds: int = 1,
    protocol: str = "all-rows",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Run every method and seed on every source, and write `results.csv` in `out`.

    Each finished job is a file in `out/jobs`, named by a hash of its data and all its settings, so
    a changed file or setting makes a new job. Failed jobs are tried again, and a run in which
    all failed leaves an earlier `results.csv` alone.
    """
    refuse_unknown("protocol", [protocol], PROTOCOLS)
    configs = {name: make_config(name, preset, settings or {}) for name in methods}
    (out / "jobs").mkdir(parents=True, exist_ok=True)
    version, rows = importlib.metadata.version("tsad-jax"), []
    for source in sources:
        data = hashlib.sha256(b"".join(path.read_bytes() for path in source.paths)).hexdigest()
        load = functools.cache(source.load)
        for method, seed in itertools.product(configs, range(seeds)):
            job = {"file": source.name, "method": method, "preset": preset, "seed": seed}
            job |= {"protocol": protocol, "data": data, "version": version}
            job["config"] = dataclasses.asdict(configs[method])
            name = hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:24]
            record = out / "jobs" / f"{name}.json"
            if (row := _finished(record)) is None:
                row = job | _attempt(Detector(method, preset, seed, settings), load, protocol)
                with replacing(record) as scratch:
                    scratch.write_text(json.dumps(row, indent=2), encoding="utf-8")
            rows.append(row)
            if progress is not None:
                progress(len(rows), len(sources) * len(configs) * seeds)
    ranked = any(_BASELINES[0] in row for row in rows)
    results = pd.DataFrame(rows, columns=_COLUMNS + (ROOT_CAUSE_COLUMNS if ranked else []))
    if (results["status"] != "failed").any() or not (out / "results.csv").exists():
        with replacing(out / "results.csv") as scratch:
            write_csv(results, scratch)
    return results


def _finished(record: Path) -> dict[str, Any] | None:
    try:
        row = json.loads(record.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None
    return None if row["status"] == "failed" else row


def _attempt(detector: Detector, load: Callable[[], Series], protocol: str) -> dict[str, Any]:
    try:
        series = load()
        protocol = protocol if series.labels_cover_training else "test-only"
        first = series.train_rows if protocol == "test-only" else 0
        values, labels = series.values[first:], series.labels[first:]
        detector.fit(series.values[: series.train_rows])
        scores = detector.decision_function(values, as_published=True)
        window = metrics.vus_window(values)
        row: dict[str, Any] = dict(
            zip(_SECONDS, dataclasses.astuple(detector.seconds_), strict=True)
        )
        found = metrics.evaluate(scores, labels, window) | _root_causes(detector, series)
    except Exception as error:  # one bad job must not end a run of hours
        return {"status": "failed", "reason": str(error) or type(error).__name__}
    row["protocol"] = protocol
    if labels.min() == labels.max():
        return row | {"status": "undefined", "reason": "The labels hold only one class."}
    return row | found | {"status": "ok", "vus_window": window}


def _root_causes(detector: Detector, series: Series) -> dict[str, float]:
    """The root-cause measures of `explain`, beside those of the two baselines."""
    if not series.causes:
        return {}
    train, test = series.values[: series.train_rows], series.values[series.train_rows :]
    baselines = (
        root_causes.evaluate(root_causes.zscore_blame(train, test), series.causes)["HitRate@100"],
        root_causes.random_hit_rate(series.causes, test.shape[1]),
    )
    found = root_causes.evaluate(detector.explain(test), series.causes)
    return found | dict(zip(_BASELINES, baselines, strict=True))
