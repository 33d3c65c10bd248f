"""Running many jobs, here or on a cluster. Finished jobs are kept and never repeated."""

import collections
import dataclasses
import functools
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_common.files import require_folder, write_whole, writing
from tsad_common.metrics.tsb_ad import NAMES
from tsad_common.training import Progress
from tsad_jax.benchmark.datasets import Series, Source
from tsad_jax.benchmark.jobs import METRICS, SECONDS, Job, Outcome, Variant, failure, run_jobs
from tsad_jax.defaults import Batching, Protocol
from tsad_jax.outputs.changes import Change
from tsad_jax.reading.file_names import train_rows_in_name
from tsad_jax.result_files import write_csv

STUDY_FILES = "results.csv", "per_file.csv", *(f"summary.{x}" for x in ("csv", "md", "tex", "html"))
_FIRST_COLUMNS = ["file", "method", "preset", "seed", "status"]
_FIRST_COLUMNS += [*METRICS[: len(NAMES)], *SECONDS, "reason"]
_ONLY_IN_RECORDS = ["config", "versions", "threshold_rule", "train_rows", "adapt"]

Request = tuple[Source, Variant, int]
"""A series, a variant and a seed."""


@dataclasses.dataclass(frozen=True)
class Runner:
    """Runs jobs and keeps each in `out/jobs`, named by a hash of its data and all its settings.

    Attributes:
        protocol: "all-rows", or "test-only" to score only the rows after training.
        batching: How the fits of one program are run: "loop", "vmap", "shard", or "auto".
        memory: Bytes of each device that a vmapped group may take.
        scheduler: The address of a Dask scheduler whose workers should do the work.
    """

    out: Path
    protocol: Protocol = "all-rows"
    batching: Batching = "auto"
    memory: float | None = None
    scheduler: str | None = None

    def claim(self, names: Iterable[str]) -> None:
        """Refuse, before any long work, to write `names` or jobs where a user's file lies."""
        Change(self.out).claim(self.out, names)
        for folder in ("jobs", "checkpoints"):
            require_folder(self.out / folder)

    def run(
        self, requests: Sequence[Request], name: str | None, progress: Progress
    ) -> pd.DataFrame:
        """One row per request, also written to any file `name`. Failed jobs are tried again."""
        self.claim(filter(None, [name]))
        jobs = [
            Job(source.digest, train_rows_in_name(source.paths[0]), variant, seed, self.protocol)
            for source, variant, seed in requests
        ]
        (self.out / "jobs").mkdir(parents=True, exist_ok=True)
        rows = {job.name: row for job in jobs if (row := self._finished(job))}
        open_jobs = {job.name: (r[0], job) for r, job in zip(requests, jobs, strict=True)}
        for outcome in self._outcomes([v for job, v in open_jobs.items() if job not in rows]):
            rows[outcome.job.name] = self._keep(outcome)
            progress(len(rows), len(open_jobs))
        table = pd.DataFrame(
            rows[job.name]
            | {"file": source.name, "family": source.family, "job": job.name}
            | {"variant": variant.name, "preset": variant.preset}
            for (source, variant, _), job in zip(requests, jobs, strict=True)
        )
        others = [key for key in table if key not in (*_FIRST_COLUMNS, *_ONLY_IN_RECORDS)]
        table = table.reindex(columns=_FIRST_COLUMNS + others)
        if name is not None:
            with Change(self.out) as change:
                change.write(self.out / name, functools.partial(write_csv, table))
                change.commit()
        return table

    def _outcomes(self, jobs: list[tuple[Source, Job]]) -> Iterator[Outcome]:
        by_source: dict[Source, Any] = collections.defaultdict(dict)
        for source, job in jobs:
            by_source[source].setdefault(job.program, []).append(job)
        unread: list[Outcome] = []

        def tasks() -> Iterator[tuple[Series, list[Job]]]:
            for source, groups in by_source.items():
                try:
                    series = source.load()
                    if dataclasses.replace(source).digest != source.digest:
                        raise InputError("The data changed during the run.")
                except Exception as error:  # one bad file must not end a run of hours
                    unread.extend(failure(j, error) for group in groups.values() for j in group)
                else:
                    yield from ((series, group) for group in groups.values())

        if self.scheduler is None:
            for series, group in tasks():
                checkpoints = self.out / "checkpoints"
                yield from run_jobs(series, group, self.batching, checkpoints, self.memory)
        elif jobs:
            from tsad_jax.benchmark.cluster import run_on_cluster

            yield from run_on_cluster(self.scheduler, tasks(), self.batching, self.memory)
        yield from unread

    def _finished(self, job: Job) -> dict[str, Any] | None:
        record = self.out / "jobs" / f"{job.name}.json"
        try:
            row = json.loads(record.read_text(encoding="utf-8"))
        except FileNotFoundError, ValueError:
            return None
        return row if row["status"] != "failed" and record.with_suffix(".npy").is_file() else None

    def _keep(self, outcome: Outcome) -> dict[str, Any]:
        """The scores are written first, so a record always has them."""
        record = self.out / "jobs" / f"{outcome.job.name}.json"
        row = outcome.job.record | outcome.row
        with writing(record.parent):
            if outcome.scores is not None:
                # Written to a file directly, NumPy would not say why a write fell short.
                np.save(content := io.BytesIO(), outcome.scores)
                write_whole(record.with_suffix(".npy"), content.getvalue())
            write_whole(record, json.dumps(row, indent=2))
        return row
