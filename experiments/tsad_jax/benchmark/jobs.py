"""One method, with one seed, on one labelled series. A worker needs only what is passed here."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from tsad_common.config import MethodConfig
from tsad_common.metrics import alarm_measures, root_causes, tsb_ad
from tsad_common.metrics.event_measures import event_metrics
from tsad_jax.benchmark.datasets import Series
from tsad_jax.defaults import Batching
from tsad_jax.model import FittedModel
from tsad_jax.recipe import Recipe
from tsad_jax.runtime.fitting import Fitter, chosen, start_of
from tsad_jax.runtime.programs import Seconds
from tsad_jax.runtime.training_data import TrainingData

BASELINES = ("z-score HitRate@100", "squared z-score HitRate@100", "random HitRate@100")
SECONDS = ("compile_seconds", "fit_seconds", "score_seconds")
METRICS = [
    *tsb_ad.tagged(dict.fromkeys(tsb_ad.NAMES, 0.0)),
    *tsb_ad.evaluate_at([0], [0], 0),
    *event_metrics([], []),
    *alarm_measures.NAMES,
    *root_causes.NAMES,
    *BASELINES,
    *SECONDS,
]
"""The numbers that a job's row may hold, beside its method's `diagnostics`."""

_NAME_LENGTH = 24


@dataclasses.dataclass(frozen=True)
class Variant(Recipe):
    """A recipe under a `name` for tables, perhaps with a fixed `threshold`.

    `adapt` is the alarm rule of that name.
    """

    name: str = ""
    threshold: float | int | None = None
    adapt: bool = True


@dataclasses.dataclass(frozen=True)
class Job:
    """`data` is a hash of the series' files."""

    data: str
    train_rows: int | None  # from the file's name, which the hash does not cover
    variant: Variant
    seed: int
    protocol: str

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """Everything that decides the result."""
        variant = self.variant
        return {
            **{name: getattr(self, name) for name in ("data", "train_rows", "seed", "protocol")},
            "method": variant.method,
            "config": variant.config.settings(),
            "threshold_rule": [variant.false_alarm_rate, variant.sigmas, variant.threshold],
            "version": _versions()["tsad-jax"],
            **({} if variant.adapt else {"adapt": False}),  # so that stored jobs keep their names
        }

    @functools.cached_property
    def name(self) -> str:
        record = json.dumps(self.record, sort_keys=True)
        return hashlib.sha256(record.encode()).hexdigest()[:_NAME_LENGTH]

    @property
    def program(self) -> tuple[str, MethodConfig]:
        """Jobs on one series that agree in this can be vmapped together."""
        return self.variant.method, self.variant.config.static()


class Outcome(NamedTuple):
    """A job's row of results, and the scores of the evaluated rows unless it failed."""

    job: Job
    row: dict[str, Any]
    scores: NDArray[np.float32] | None = None


def failure(job: Job, error: BaseException) -> Outcome:
    return Outcome(job, {"status": "failed", "reason": str(error) or type(error).__name__})


def run_jobs(
    series: Series,
    jobs: Sequence[Job],
    batching: Batching = "auto",
    checkpoints: Path | None = None,
    memory: float | None = None,
) -> Iterator[Outcome]:
    """Run `jobs` of one `program`, yielding each when it is done. No failure is raised."""
    train, batching, done = series.values[: series.train_rows], chosen(batching), 0
    if batching != "loop" and len(jobs) > 1:
        try:
            for outcome in _in_groups(series, jobs, batching, memory):
                done += 1
                yield outcome
        except Exception:  # such as memory running out; one at a time, each gets its own reason
            pass
    for job in jobs[done:]:
        try:
            model = job.variant.fit(TrainingData(train), job.seed, None, checkpoints)
            yield _measured(job, model, series, "loop")
        except Exception as error:  # one bad job must not end a run of hours
            yield failure(job, error)


def _in_groups(
    series: Series, jobs: Sequence[Job], batching: Batching, memory: float | None
) -> Iterator[Outcome]:
    data, variant = TrainingData(series.values[: series.train_rows]), jobs[0].variant
    config = variant.suit(data)
    size = Fitter(variant.method, config, data).group_size(batching, memory)
    for first in range(0, len(jobs), size):
        group, fitter = jobs[first : first + size], Fitter(variant.method, config, data)
        results = fitter.group([start_of(job.seed, job.variant.config) for job in group], batching)
        for job, result in zip(group, results, strict=True):
            share = Seconds(*(spent / len(group) for spent in dataclasses.astuple(fitter.seconds)))
            own = Fitter(variant.method, job.variant.config.suited_to(data.lengths), data, share)
            try:
                yield _measured(job, job.variant.model_of(result, own, job.seed), series, batching)
            except Exception as error:
                yield failure(job, error)


def _measured(job: Job, model: FittedModel, series: Series, batching: str) -> Outcome:
    protocol = job.protocol if series.labels_cover_training else "test-only"
    first = series.train_rows if protocol == "test-only" else 0
    values, labels = series.values[first:], series.labels[first:]
    scores, window = model.scores(model.table(values), as_published=True), tsb_ad.vus_window(values)
    row: dict[str, Any] = dict(zip(SECONDS, dataclasses.astuple(model.seconds), strict=True))
    row |= {"protocol": protocol, "batching": batching, "vus_window": window}
    row |= {"device": jax.local_devices()[0].device_kind, "versions": _versions()}
    row |= {name: float(x) for name, x in model.info.diagnostics.items()} if model.info else {}
    found = tsb_ad.tagged(tsb_ad.evaluate(scores, labels, window))
    if labels.min() == labels.max():
        row |= {"status": "undefined", "reason": "The labels hold only one class."}
        return Outcome(job, row, scores)
    # No threshold holds for scores that were normalised over the scored series.
    if not model.was_frozen:
        fixed = job.variant.threshold
        row["threshold"] = threshold = model.rules.threshold if fixed is None else fixed
        found |= tsb_ad.evaluate_at(scores, labels, threshold)
        found |= event_metrics(scores > threshold, labels, model.rules.merge_gap)
    found |= _root_causes(model, series) | _alarm_measures(job.variant, model, series)
    return Outcome(job, row | found | {"status": "ok"}, scores)


def _alarm_measures(variant: Variant, model: FittedModel, series: Series) -> dict[str, float]:
    """The measures of the alarms that a user would get on the test rows alone."""
    values, labels = series.values[series.train_rows :], series.labels[series.train_rows :]
    if len(values) < model.config.min_rows:
        return {}
    model.rules.adapt = variant.adapt
    if variant.threshold is not None:
        model.rules.threshold = float(variant.threshold)
    alarms = model.alarms(model.table(values))
    return alarm_measures.alarm_metrics(alarms, labels, model.rules.merge_gap)


def _root_causes(model: FittedModel, series: Series) -> dict[str, float]:
    """The root-cause measures of `explain`, beside those of the `BASELINES`."""
    if not series.causes:
        return {}
    train, test = series.values[: series.train_rows], series.values[series.train_rows :]
    z = root_causes.zscore_blame(train, test)
    baselines = [root_causes.evaluate(blame, series.causes)["HitRate@100"] for blame in (z, z**2)]
    baselines.append(root_causes.random_hit_rate(series.causes, test.shape[1]))
    found = root_causes.evaluate(model.per_row("explain", model.table(test)), series.causes)
    return found | dict(zip(BASELINES, baselines, strict=True))


@functools.cache
def _versions() -> dict[str, str]:
    packages = ("tsad-jax", "jax", "jaxlib", "flax", "optax", "numpy")
    found = {name: importlib.metadata.version(name) for name in packages}
    return found | {"python": platform.python_version()}
