"""A study: a TOML file of methods and settings to cross. docs/benchmarks.md has the format."""

import dataclasses
import fnmatch
import functools
import itertools
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from msgspec import Meta

from tsad_common.errors import InputError
from tsad_common.training import Progress
from tsad_common.validation import Count, refuse_unknown
from tsad_jax.benchmark.datasets import Source
from tsad_jax.benchmark.jobs import METRICS, Variant
from tsad_jax.benchmark.runner import STUDY_FILES, Runner
from tsad_jax.defaults import Protocol

_LESS_IS_BETTER = ("delay", "false alarms/1000", "false", "false events")
_RULES = ("false_alarm_rate", "sigmas", "threshold")

_SOME = Meta(min_length=1)
Grid = dict[str, Annotated[list[Any], _SOME]]


@dataclasses.dataclass(frozen=True)
class Entry(Variant):
    """A `[[variant]]` table; once its `grid` is crossed, one line of the study's table.

    Attributes:
        grid: Settings to cross.
        tune: Settings to choose among, on validation data.
        tuned_as: Or the name of the entry whose choice this one takes.
        published: Figures to print beside ours, by metric.
    """

    grid: Grid = field(default_factory=dict)
    tune: Grid = field(default_factory=dict)
    tuned_as: str | None = None
    published: dict[str, float] = field(default_factory=dict)

    @property
    def trials(self) -> list[dict[str, Any]]:
        return _crossed(self.tune) if self.tune else []


@dataclasses.dataclass(frozen=True)
class Study(Variant):
    """A study file. Each `variant` inherits its method, preset, settings, grid and alarm rules.

    `files` and `validation` are patterns for the names of series. One with a slash may also match
    family/name.
    """

    grid: Grid = field(default_factory=dict)
    variant: Annotated[list[dict[str, Any]], _SOME] = field(default_factory=lambda: [{}])
    title: str = ""
    seeds: Count = 1
    protocol: Protocol = "all-rows"
    metrics: Annotated[list[str], _SOME] = field(default_factory=lambda: ["VUS-PR", "AUC-PR"])
    files: list[str] = field(default_factory=lambda: ["*"])
    validation: list[str] = field(default_factory=list)
    tune_by: str = "VUS-PR"

    @classmethod
    def read(cls, path: Path, settings: Mapping[str, Any] | None = None) -> Self:
        """The study in a file, with `settings` changed wherever a variant does not set them."""
        try:
            study = cls(title=path.stem).replace(**tomllib.loads(path.read_text("utf-8-sig")))
            study = study.replace(settings={**study.settings, **(settings or {})})
            study._check()
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error
        return study

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """The lines of the table. Their settings are their own, without the study's."""
        entries = []
        for table in self.variant:
            rule = {} if table.keys() & _RULES else {name: getattr(self, name) for name in _RULES}
            own = Entry(self.method, self.preset, adapt=self.adapt, **rule).replace(**table)
            for point in _crossed(self.grid | own.grid):
                changed = own.settings | point
                words = own.name or own.method, _label(point if own.name else changed)
                entries.append(own.replace(name=", ".join(filter(None, words)), settings=changed))
        return entries

    def run(self, sources: Sequence[Source], runner: Runner, progress: Progress) -> pd.DataFrame:
        """Tune on the validation series, then measure on the others, for `write_up`."""
        runner.claim(STUDY_FILES)
        validation = _matching(sources, self.validation)
        sources = [s for s in _matching(sources, self.files) if s not in validation]
        if not sources:
            raise InputError(f"No series is named like the study's files: {self.files}.")
        chosen = self._tuned(validation, {source.family for source in sources}, runner, progress)
        requests = [
            (s, self._with_trial(e, chosen.get((e.tuned_as or e.name, s.family), {})), seed)
            for s, e, seed in itertools.product(sources, self.entries, range(self.seeds))
        ]
        return runner.run(requests, None, progress)

    def _check(self) -> None:
        if self.name or len({entry.name for entry in self.entries}) < len(self.entries):
            raise InputError("A study has a title, and its variants have different names.")
        own = {name for e in self.entries for name in self._with_trial(e, {}).config.diagnostics}
        refuse_unknown("metric", [*self.metrics, self.tune_by], [*METRICS, *sorted(own)])
        tuned = [entry.name for entry in self.entries if entry.tune]
        for entry in self.entries:
            refuse_unknown("metric", entry.published, self.metrics)
            refuse_unknown("tuned variant", filter(None, [entry.tuned_as]), tuned)
            for trial in ({}, *entry.trials):
                self._with_trial(entry, trial).checked()

    def _with_trial(self, entry: Entry, trial: Mapping[str, Any]) -> Entry:
        """Another entry's choice must not undo an entry's own settings."""
        kept = entry.settings if entry.tuned_as else {}
        return entry.replace(settings={**self.settings, **entry.settings, **trial, **kept})

    def _tuned(
        self, sources: list[Source], families: set[str], runner: Runner, progress: Progress
    ) -> dict[tuple[str, str], dict[str, Any]]:
        """For each variant and family, the trial that does best on that family's validation."""
        trials = {f"{e.name}, {_label(t)}": (e, t) for e in self.entries for t in e.trials}
        if not trials:
            return {}
        if lacking := sorted(families - {source.family for source in sources}):
            raise InputError(f"Tuning needs validation series of each family; {lacking} have none.")
        variants = [self._with_trial(*pair).replace(name=name) for name, pair in trials.items()]
        sources = [source for source in sources if source.family in families]
        results = runner.run([(s, v, 0) for s in sources for v in variants], "tuning.csv", progress)
        sign = -1 if self.tune_by in _LESS_IS_BETTER else 1
        merit = sign * results.reindex(columns=[self.tune_by])[self.tune_by]
        # A trial that failed on any series is out.
        merit = merit.mask(results["status"] == "failed", -np.inf)
        means = merit.groupby([results["variant"], results["family"]]).mean()
        ascending = means[np.isfinite(means)].sort_values(kind="stable").index
        chosen = {(trials[n][0].name, family): trials[n][1] for n, family in ascending}
        for (entry, _), family in itertools.product(trials.values(), families):
            if (entry.name, family) not in chosen:
                raise InputError(
                    f"No trial of {entry.name} gave a {self.tune_by} on the validation "
                    f"series of {family}. {runner.out / 'tuning.csv'} has the reasons."
                )
        return chosen


def _crossed(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _label(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _matching(sources: Sequence[Source], patterns: Sequence[str]) -> list[Source]:
    def matches(source: Source, pattern: str) -> bool:
        names = [source.name, f"{source.family}/{source.name}"] if "/" in pattern else [source.name]
        return any(fnmatch.fnmatchcase(name, pattern) for name in names)

    return [s for s in sources if any(matches(s, pattern) for pattern in patterns)]
