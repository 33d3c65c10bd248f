"""The commands for researchers: measuring scores, methods and studies against labels."""

import functools
import itertools
import math

import jax
import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_common.metrics import alarm_metrics, root_causes, tsb_ad
from tsad_common.metrics.event_measures import event_metrics
from tsad_jax.benchmark.datasets import find_sources
from tsad_jax.benchmark.jobs import BASELINES, Variant
from tsad_jax.benchmark.runner import Runner
from tsad_jax.benchmark.study import Study
from tsad_jax.benchmark.summary import by_family, lacks_alarms, read_published
from tsad_jax.cli import options
from tsad_jax.cli.terminal import console, stage
from tsad_jax.defaults import MERGE_GAP, Protocol
from tsad_jax.outputs.changes import Change
from tsad_jax.reading.cell_values import as_numbers
from tsad_jax.reading.files import read_frame
from tsad_jax.reading.labels import labels_for
from tsad_jax.result_files import check_writable, write_csv

_PRINTED = [*tsb_ad.THRESHOLD_FREE, "event F1", "false alarms/1000", *root_causes.NAMES, *BASELINES]
_FAMILIES_FILE = "families.csv"
_GIGABYTE = 1e9


def evaluate(given: options.Evaluate) -> None:
    scores, labels, window, threshold = given.scores, given.labels, given.window, given.threshold
    scored, labelled = read_frame(scores), read_frame(labels, given.encoding)
    if "score" not in scored and scored.shape[1] > 1:
        raise InputError(f"{scores} has no column named score.")
    try:
        marks, channels = labels_for(scored, labelled, given.label, given.dates)
    except InputError as error:
        raise InputError(f"{labels}: {error}") from error
    if window is None:
        window = tsb_ad.DEFAULT_WINDOW if channels is None else tsb_ad.vus_window(channels)
        if channels is None:
            console.print(f"{labels} has no channel to take a period from; --window sets one.")
    values = as_numbers(scored["score"] if "score" in scored else scored.iloc[:, 0])
    known = ~np.isnan(marks)
    if "alarm" in scored:  # in our own files, an empty score is that of a row that was not judged
        known &= ~np.isnan(values)
    if not known.any():
        raise InputError("No row has both a score and a label.")
    if not known.all():
        console.print(f"{np.sum(~known):,} rows have no score or no known label, and are left out.")
    scored, values, marks = scored[known], values[known], marks[known]
    found = tsb_ad.tagged(tsb_ad.evaluate(values, marks, window))
    if threshold is not None or "alarm" in scored:
        alarms = as_numbers(scored["alarm"]) > 0 if threshold is None else values > threshold
        found |= tsb_ad.evaluate_at(alarms, marks, 0) | event_metrics(alarms, marks, MERGE_GAP)
        found |= alarm_metrics(alarms, marks, MERGE_GAP)
    for name, value in found.items():
        print(f"{name:<25}", "undefined" if math.isnan(value) else f"{value:.4f}")
    if marks.min() == marks.max():
        console.print("Most measures are undefined because the labels hold only one class.")
    print(f"{'VUS window':<25} {window}")


def bench(given: options.Bench) -> None:
    settings, runner = options.parse_settings(given.settings), _runner(given, given.protocol)
    variants = [
        Variant(name, given.preset, settings, given.false_alarm_rate, given.sigmas, name).checked()
        for name in dict.fromkeys(options.split(given.method))
    ]
    sources = find_sources([given.data_dir], given.files)
    runner.claim([_FAMILIES_FILE])
    with stage(f"Benchmarking on {len(sources)} series") as progress:
        requests = list(itertools.product(sources, variants, range(given.seeds)))
        results = runner.run(requests, "results.csv", progress)
    groups = _sound(results).groupby("method", sort=False)
    means = groups[[name for name in _PRINTED if name in results]].mean().assign(jobs=groups.size())
    families = by_family(results)
    with Change(runner.out) as change:
        change.write(runner.out / _FAMILIES_FILE, functools.partial(write_csv, families))
        change.commit()
    if not families["without alarms"].any():
        families = families.drop(columns="without alarms")
    for table in (families, means.reset_index()):
        print(table.to_string(index=False, float_format="%.3f", na_rep="-"), end="\n\n")
    print(f"Means of {means['jobs'].sum()} of {len(results)} jobs. Wrote {runner.out}.")


def study(given: options.Study) -> None:
    from tsad_jax.benchmark.write_up import write_up  # Plotly is slow to import

    plan = Study.read(given.file, options.parse_settings(given.settings))
    plan, runner = plan.replace(seeds=given.seeds or plan.seeds), _runner(given, plan.protocol)
    theirs = given.published and read_published(given.published)
    sources = find_sources(given.data, given.files)
    with stage(plan.title) as progress:
        results = plan.run(sources, runner, progress)
    _sound(results)
    claimed = {entry.name: entry.published for entry in plan.entries}
    print(write_up(runner.out, plan.title, results, plan.metrics, claimed, theirs))
    print(f"Wrote {runner.out}. Open {runner.out / 'summary.html'} for the plots.")


def get(given: options.Get) -> None:
    from tsad_jax.benchmark import downloads  # Pooch is slow to import

    check_writable(given.out)
    with stage(f"Getting {given.name}") as progress:
        folder = downloads.get(given.name, given.out, progress)
    print(f"The data is in {folder}.")


def devices() -> None:
    print(f"JAX {jax.__version__} runs on: {jax.default_backend()}")
    for device in jax.devices():
        limit = (device.memory_stats() or {}).get("bytes_limit")
        memory = f", of which JAX may use {limit / _GIGABYTE:.0f} GB" if limit else ""
        print(f"{device.id}: {device.device_kind}{memory}")


def _runner(given: options.Running, protocol: Protocol) -> Runner:
    check_writable(given.out)
    memory = given.memory and given.memory * _GIGABYTE
    return Runner(given.out, protocol, given.batching, memory, given.scheduler)


def _sound(results: pd.DataFrame) -> pd.DataFrame:
    """The rows that have measures, after saying why the others have none."""
    sound = results["status"] == "ok"
    for job in results[~sound].itertuples():
        console.print(f"{job.file}, {job.variant}, seed {job.seed}: {job.status}. {job.reason}")
    if not sound.any():
        raise InputError("No job gave a result, for the reasons above.")
    if count := lacks_alarms(results).sum():
        console.print(
            f"{count} jobs have no alarm measures, and are left out of those means. An earlier "
            "version ran them, or their test rows are too few. A new --out runs them again."
        )
    return results[sound]
