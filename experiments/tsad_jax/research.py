"""What the commands for researchers do. `cli` holds their options."""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Any

import pandas as pd

from tsad_common import metrics, root_causes
from tsad_common.errors import InputError
from tsad_common.events import event_metrics
from tsad_jax import MERGE_GAP
from tsad_jax.bench import Runner
from tsad_jax.cells import as_labels, as_numbers
from tsad_jax.columns import as_table
from tsad_jax.datasets import find_sources
from tsad_jax.jobs import BASELINES, Variant
from tsad_jax.reading import read_frame
from tsad_jax.results import check_writable
from tsad_jax.roles import is_time, label_name
from tsad_jax.study import Study
from tsad_jax.summary import read_published
from tsad_jax.table import Columns
from tsad_jax.terminal import console, stage

_PRINTED = (
    *metrics.THRESHOLD_FREE,
    "event F1",
    "false alarms/1000",
    *root_causes.NAMES,
    *BASELINES,
)


def evaluate(
    scores: Path, labels: Path, window: int | None, threshold: float | None, encoding: str | None
) -> None:
    scored, labelled = read_frame(scores), read_frame(labels, encoding)
    if "score" not in scored and scored.shape[1] > 1:
        raise InputError(f"{scores} has no column named score.")
    if (name := labelled.columns[0] if labelled.shape[1] == 1 else label_name(labelled)) is None:
        raise InputError(f"{labels} has no label column. Name it label, or give it alone.")
    if window is None:
        try:
            channels = as_table(labelled.drop(columns=name), Columns(time=()))
            window = metrics.vus_window(channels.values)
        except InputError:
            window = metrics.DEFAULT_WINDOW
            console.print(f"{labels} has no channel to take a period from; --window sets one.")
    values = as_numbers(scored["score"] if "score" in scored else scored.iloc[:, 0])
    marks = as_labels(labelled[name])
    if "time" in scored and (times := [n for n in labelled if is_time(labelled[n])]):
        ours, theirs = (
            pd.Index(x.astype(str).str.strip()) for x in (scored["time"], labelled[times[0]])
        )
        if theirs.is_unique and ours.isin(theirs).all():  # pair them by time, not by place
            marks = marks[theirs.get_indexer(ours)]
    found = metrics.tagged(metrics.evaluate(values, marks, window))
    if threshold is not None or "alarm" in scored:
        alarms = as_numbers(scored["alarm"]) > 0 if threshold is None else values > threshold
        found |= metrics.evaluate_at(alarms, marks, 0.5) | event_metrics(alarms, marks, MERGE_GAP)
    for name, value in found.items():
        print(f"{name:<25}", "undefined" if math.isnan(value) else f"{value:.4f}")
    if marks.min() == marks.max():
        console.print("Most measures are undefined because the labels hold only one class.")
    print(f"{'VUS window':<25} {window}")


def bench(
    runner: Runner, folder: Path, file_list: Path | None, seeds: int, methods: list[str], **own: Any
) -> None:
    variants = [Variant(method, method, **own) for method in dict.fromkeys(methods)]
    for variant in variants:
        variant.detector()  # refuses bad settings before any work is done
    check_writable(runner.out)
    sources = find_sources([folder], file_list)
    with stage(f"Benchmarking on {len(sources)} series") as progress:
        results = runner.run(list(itertools.product(sources, variants, range(seeds))), progress)
    runner.write(results)
    groups = _sound(results).groupby("method", sort=False)
    means = groups[[name for name in _PRINTED if name in results]].mean().assign(jobs=groups.size())
    print(means.reset_index().to_string(index=False, float_format="%.3f"))
    print(f"Means of {means['jobs'].sum()} of {len(results)} jobs. Wrote {runner.out}.")


def study(
    runner: Runner,
    path: Path,
    folders: list[Path],
    file_list: Path | None,
    seeds: int | None,
    settings: dict[str, str],
    published: Path | None,
) -> None:
    from tsad_jax.write_up import write_up

    plan, theirs = Study.read(path, settings), published and read_published(published)
    plan = dataclasses.replace(plan, seeds=seeds or plan.seeds)
    check_writable(runner.out)
    sources = find_sources(folders, file_list)
    with stage(plan.title) as progress:
        results = plan.run(sources, dataclasses.replace(runner, protocol=plan.protocol), progress)
    _sound(results)
    claimed = {entry.variant.name: entry.published for entry in plan.entries}
    print(write_up(runner.out, plan.title, results, plan.metrics, claimed, theirs))
    print(f"Wrote {runner.out}. Open {runner.out / 'summary.html'} for the plots.")


def _sound(results: pd.DataFrame) -> pd.DataFrame:
    """The rows that have measures, after saying why the others have none."""
    sound = results["status"] == "ok"
    for job in results[~sound].itertuples():
        console.print(f"{job.file}, {job.variant}, seed {job.seed}: {job.status}. {job.reason}")
    if not sound.any():
        raise InputError("No job gave a result, for the reasons above.")
    return results[sound]
