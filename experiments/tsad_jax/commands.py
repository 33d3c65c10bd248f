"""What each command does. `cli` holds their options."""

import math
import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import platformdirs

from tsad_common import metrics
from tsad_common.errors import InputError
from tsad_jax import synthetic
from tsad_jax.bench import ROOT_CAUSE_COLUMNS, run_bench
from tsad_jax.columns import Table, as_labels, as_numbers, as_table, label_column
from tsad_jax.datasets import find_sources, train_rows_in_name
from tsad_jax.detector import Detector, channel_names
from tsad_jax.reading import read_frame, read_table
from tsad_jax.results import check_writable, write_results
from tsad_jax.terminal import console, stage

_EVENTS_PRINTED = 10
_CHANNELS_PRINTED = 12


def reuse_compiled_code() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX was told of another."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("tsad-jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    """The settings given as KEY=VALUE."""
    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as --set steps=40, not {pair!r}.")
        settings[key.strip()] = value.strip()
    return settings


def demo(out: Path) -> None:
    check_writable(out)
    table = as_table(synthetic.demo_plant())
    console.print(f"A synthetic pump, normal for its first {synthetic.TRAIN_ROWS:,} rows. Then:")
    for fault, (start, stop) in synthetic.FAULTS.items():
        console.print(f"  {table.index[start]} to {table.index[stop - 1]}: {fault}")
    detector = _fit(Detector(), table.rows(0, synthetic.TRAIN_ROWS))
    _score(detector, table, out, title="A synthetic pump with three faults", model=True)


def detect(
    detector: Detector,
    data: Path,
    train: Path | None,
    train_rows: int | None,
    out: Path,
    report: bool,
    encoding: str,
) -> None:
    if train is not None and train_rows is not None:
        raise InputError("Give either --train or --train-rows, not both.")
    check_writable(out, (data, train))
    if train is not None:
        normal = _training_rows(train, None, encoding)
        table = _read(data, encoding, normal.names)
    else:
        if (train_rows := train_rows or train_rows_in_name(data)) is None:
            raise InputError("Say which rows are normal, with --train FILE or --train-rows N.")
        table = _read(data, encoding)
        normal = _first_rows(table, train_rows)
    _score(_fit(detector, normal), table, out, title=data.name if report else None, model=True)


def fit(detector: Detector, train: Path, train_rows: int | None, out: Path, encoding: str) -> None:
    check_writable(out)
    _fit(detector, _training_rows(train, train_rows, encoding)).save(out)
    print(f"Saved the model to {out}. Its threshold is {detector.threshold_:.4g}.")


def score(model: Path, data: Path, out: Path, report: bool, encoding: str) -> None:
    check_writable(out, (data,))
    detector = Detector.load(model)
    table = _read(data, encoding, detector.channels_)
    _score(detector, table, out, title=data.name if report else None, model=False)


def evaluate(scores: Path, labels: Path, window: int | None, encoding: str) -> None:
    scored, labelled = read_frame(scores), read_frame(labels, encoding)
    if "score" not in scored and scored.shape[1] > 1:
        raise InputError(f"{scores} has no column named score.")
    alone = labelled.shape[1] == 1
    if (marks := labelled.iloc[:, 0] if alone else label_column(labelled)) is None:
        raise InputError(f"{labels} has no label column. Name it label, or give it alone.")
    if window is None:
        try:
            window = metrics.vus_window(as_table(labelled.drop(columns=marks.name)).values)
        except InputError:
            window = metrics.DEFAULT_WINDOW
            console.print(f"{labels} has no channel to take a period from; --window sets one.")
    values = as_numbers(scored["score"] if "score" in scored else scored.iloc[:, 0])
    for name, value in metrics.evaluate(values, as_labels(marks), window).items():
        print(
            f"{name:<11}", "undefined: one class of label" if math.isnan(value) else f"{value:.4f}"
        )
    print(f"VUS window  {window}")


def bench(
    folder: Path,
    file_list: Path | None,
    methods: list[str],
    out: Path,
    preset: str,
    settings: dict[str, str],
    seeds: int,
    protocol: str,
) -> None:
    check_writable(out)
    sources = find_sources(folder, file_list)
    with stage(f"Benchmarking on {len(sources)} series") as progress:
        results = run_bench(
            sources,
            methods,
            out,
            preset=preset,
            settings=settings,
            seeds=seeds,
            protocol=protocol,
            progress=progress,
        )
    sound = results["status"] == "ok"
    for job in results[~sound].itertuples():
        console.print(f"{job.file}, {job.method}, seed {job.seed}: {job.status}. {job.reason}")
    if not sound.any():
        raise InputError("No job gave a result, for the reasons above.")
    groups = results[sound].groupby("method")
    measures = [name for name in (*metrics.NAMES, *ROOT_CAUSE_COLUMNS) if name in results]
    means = groups[measures].mean().assign(jobs=groups.size())
    print(means.reset_index().to_string(index=False, float_format="%.3f"))
    print(f"Means of {sound.sum()} of {len(results)} jobs. Wrote {out / 'results.csv'}.")


def _read(path: Path, encoding: str, wanted: list[str] | None = None) -> Table:
    with stage(f"Reading {path}"):
        return read_table(path, encoding, wanted)


def _training_rows(path: Path, rows: int | None, encoding: str) -> Table:
    table = _read(path, encoding)
    return _first_rows(table, rows or train_rows_in_name(path) or len(table))


def _first_rows(table: Table, rows: int) -> Table:
    if rows > len(table):
        raise InputError(f"Cannot train on the first {rows} rows: the file has only {len(table)}.")
    return table.rows(0, rows)


def _fit(detector: Detector, train: Table) -> Detector:
    names = channel_names(train.names, train.values.shape[1])
    more = ", ..." if len(names) > _CHANNELS_PRINTED else ""
    console.print(f"{len(names)} channels: {', '.join(names[:_CHANNELS_PRINTED])}{more}")
    for name in np.array(names)[(train.values[1:] > train.values[:-1]).all(axis=0)]:
        console.print(f"Warning: {name} only rises. If it is a clock or a counter, remove it.")
    with stage(f"Fitting {detector.method} on {len(train):,} rows") as progress:
        # A program that reports its steps cannot be cached, which only long fits can afford.
        return detector.fit(train, progress=progress if detector.preset == "paper" else None)


def _score(detector: Detector, table: Table, out: Path, *, title: str | None, model: bool) -> None:
    if detector.config_ != detector.config_.frozen():
        console.print("Scores are normalised by training statistics, not by the scored series.")
    with stage(f"Scoring {len(table):,} rows") as progress:
        scores = detector.decision_function(table, progress=progress)
        events = detector.detect(table, scores=scores)
    write_results(out, detector, table, scores, events, title=title, model=model)

    alarms = np.sum(scores > detector.threshold_)
    print(f"Events: {len(events)}. Rows in alarm: {alarms:,} of {len(table):,}.")
    worst: pd.DataFrame = events.nlargest(_EVENTS_PRINTED, "severity").sort_index()
    for event in worst.itertuples():
        blamed = ", ".join(event.channels)
        print(f"  {event.start} to {event.end}, severity {event.severity:.2f}: {blamed}")
    print(f"Wrote {out}." + (f" Open {out / 'report.html'} for the picture." if title else ""))
