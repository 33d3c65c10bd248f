"""One method, with one seed, on one labelled series. A worker needs only what is passed here."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from tsad_common import metrics, root_causes
from tsad_common.config import MethodConfig
from tsad_common.events import event_metrics
from tsad_jax import compiled, fitting
from tsad_jax.datasets import Series
from tsad_jax.detector import Detector

PROTOCOLS = ["all-rows", "test-only"]
BASELINES = ("z-score HitRate@100", "random HitRate@100")
SECONDS = ("compile_seconds", "fit_seconds", "score_seconds")
METRICS = [
    *metrics.tagged(dict.fromkeys(metrics.NAMES, 0.0)),
    *metrics.evaluate_at([0], [0], 0),
    *event_metrics([], []),
    *root_causes.NAMES,
    *BASELINES,
    *SECONDS,
    *("participation_ratio", "entropy_rank", "active_dimensions", "top_share"),
    *("mean_sls", "latent_spread"),
]
"""The numbers that a job's row may hold."""


@dataclasses.dataclass(frozen=True)
class Variant:
    """A method with its settings and its rule for the threshold, under a `name` for tables."""

    name: str
    method: str
    preset: str = "default"
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    false_alarm_rate: float | None = None
    sigmas: float | None = None
    threshold: float | None = None

    def detector(self, seed: int = 0) -> Detector:
        rule: Any = {"false_alarm_rate": self.false_alarm_rate, "sigmas": self.sigmas}
        return Detector(self.method, self.preset, seed, self.settings, **rule)

    @functools.cached_property
    def config(self) -> MethodConfig:
        return self.detector().requested_config()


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
            "config": dataclasses.asdict(variant.config),
            "threshold_rule": [variant.false_alarm_rate, variant.sigmas, variant.threshold],
            "version": _versions()["tsad-jax"],
        }

    @functools.cached_property
    def name(self) -> str:
        return hashlib.sha256(json.dumps(self.record, sort_keys=True).encode()).hexdigest()[:24]

    @property
    def program(self) -> tuple[str, MethodConfig]:
        """Jobs on one series that agree in this can be vmapped together."""
        return self.variant.method, self.variant.config.split_traced()[0]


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
    batching: fitting.Batching = "auto",
    checkpoints: Path | None = None,
    memory: float | None = None,
) -> Iterator[Outcome]:
    """Run `jobs` of one `program`, yielding each when it is done. No failure is raised."""
    train, batching, done = series.values[: series.train_rows], fitting.chosen(batching), 0
    if batching != "loop" and len(jobs) > 1:
        try:
            for outcome in _in_groups(series, jobs, batching, memory):
                done += 1
                yield outcome
        except Exception:  # such as memory running out; one at a time, each gets its own reason
            pass
    for job in jobs[done:]:
        try:
            detector = job.variant.detector(job.seed).fit(train, checkpoints=checkpoints)
            yield _measured(job, detector, series, "loop")
        except Exception as error:  # one bad job must not end a run of hours
            yield failure(job, error)


def _in_groups(
    series: Series, jobs: Sequence[Job], batching: fitting.Batching, memory: float | None
) -> Iterator[Outcome]:
    method = jobs[0].variant.method
    data = jobs[0].variant.detector().training_data(series.values[: series.train_rows])
    config = data.suit(jobs[0].variant.config)
    size = fitting.group_size(method, config, data, batching, memory)
    for first in range(0, len(jobs), size):
        group, seconds = jobs[first : first + size], compiled.Seconds()
        starts = [fitting.start_of(job.seed, job.variant.config) for job in group]
        results = fitting.fit_group(method, config, data, starts, batching, seconds)
        for job, result in zip(group, results, strict=True):
            share = compiled.Seconds(seconds.compiling / len(group), seconds.fitting / len(group))
            own = job.variant.config.suited_to(data.lengths)
            try:
                detector = job.variant.detector(job.seed).adopt(*result, own, data, share)
                yield _measured(job, detector, series, batching)
            except Exception as error:
                yield failure(job, error)


def _measured(job: Job, detector: Detector, series: Series, batching: str) -> Outcome:
    protocol = job.protocol if series.labels_cover_training else "test-only"
    first = series.train_rows if protocol == "test-only" else 0
    values, labels = series.values[first:], series.labels[first:]
    scores, window = (
        detector.decision_function(values, as_published=True),
        metrics.vus_window(values),
    )
    row: dict[str, Any] = dict(zip(SECONDS, dataclasses.astuple(detector.seconds_), strict=True))
    row |= {"protocol": protocol, "batching": batching, "vus_window": window}
    row |= {"device": jax.local_devices()[0].device_kind, "versions": _versions()}
    row |= {name: float(value) for name, value in detector.info_.diagnostics.items()}
    found = metrics.tagged(metrics.evaluate(scores, labels, window))
    if labels.min() == labels.max():
        row |= {"status": "undefined", "reason": "The labels hold only one class."}
        return Outcome(job, row, scores)
    # No threshold holds for scores that were normalised over the scored series.
    if detector.config_ == detector.config_.frozen():
        fixed = job.variant.threshold
        row["threshold"] = threshold = detector.threshold_ if fixed is None else fixed
        found |= metrics.evaluate_at(scores, labels, threshold)
        found |= event_metrics(scores > threshold, labels, detector.merge_gap)
    return Outcome(job, row | found | _root_causes(detector, series) | {"status": "ok"}, scores)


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
    return found | dict(zip(BASELINES, baselines, strict=True))


@functools.cache
def _versions() -> dict[str, str]:
    packages = ("tsad-jax", "jax", "jaxlib", "flax", "optax", "numpy")
    found = {name: importlib.metadata.version(name) for name in packages}
    return found | {"python": platform.python_version()}
