"""The commands for researchers: measuring scores, methods and studies against labels."""

import itertools
import math

import jax
import pandas as pd

from tsad_common.errors import InputError
from tsad_common.metrics import root_causes, tsb_ad
from tsad_common.metrics.event_measures import event_metrics
from tsad_jax.benchmark.datasets import find_sources
from tsad_jax.benchmark.jobs import BASELINES, Variant
from tsad_jax.benchmark.runner import Runner
from tsad_jax.benchmark.study import Study
from tsad_jax.benchmark.summary import read_published
from tsad_jax.cli import options
from tsad_jax.cli.terminal import console, stage
from tsad_jax.defaults import MERGE_GAP, Protocol
from tsad_jax.reading.cell_values import as_labels, as_numbers
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.files import read_frame
from tsad_jax.reading.frames import as_table
from tsad_jax.reading.roles import is_time, label_name
from tsad_jax.result_files import check_writable

_PRINTED = [*tsb_ad.THRESHOLD_FREE, "event F1", "false alarms/1000", *root_causes.NAMES, *BASELINES]
_GIGABYTE = 1e9


def evaluate(given: options.Evaluate) -> None:
    scores, labels, window, threshold = given.scores, given.labels, given.window, given.threshold
    scored, labelled = read_frame(scores), read_frame(labels, given.encoding)
    if "score" not in scored and scored.shape[1] > 1:
        raise InputError(f"{scores} has no column named score.")
    if (name := labelled.columns[0] if labelled.shape[1] == 1 else label_name(labelled)) is None:
        raise InputError(f"{labels} has no label column. Name it label, or give it alone.")
    if window is None:
        try:
            channels = as_table(labelled.drop(columns=name), Columns(time=()))
            window = tsb_ad.vus_window(channels.values)
        except InputError:
            window = tsb_ad.DEFAULT_WINDOW
            console.print(f"{labels} has no channel to take a period from; --window sets one.")
    values = as_numbers(scored["score"] if "score" in scored else scored.iloc[:, 0])
    marks = as_labels(labelled[name])
    if "time" in scored and (times := [n for n in labelled if is_time(labelled[n])]):
        ours = pd.Index(scored["time"].astype(str).str.strip())
        theirs = pd.Index(labelled[times[0]].astype(str).str.strip())
        if theirs.is_unique and ours.isin(theirs).all():  # pair them by time, not by place
            marks = marks[theirs.get_indexer(ours)]
    found = tsb_ad.tagged(tsb_ad.evaluate(values, marks, window))
    if threshold is not None or "alarm" in scored:
        alarms = as_numbers(scored["alarm"]) > 0 if threshold is None else values > threshold
        found |= tsb_ad.evaluate_at(alarms, marks, 0) | event_metrics(alarms, marks, MERGE_GAP)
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
    with stage(f"Benchmarking on {len(sources)} series") as progress:
        requests = list(itertools.product(sources, variants, range(given.seeds)))
        results = runner.run(requests, "results.csv", progress)
    groups = _sound(results).groupby("method", sort=False)
    means = groups[[name for name in _PRINTED if name in results]].mean().assign(jobs=groups.size())
    print(means.reset_index().to_string(index=False, float_format="%.3f"))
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
    return results[sound]
