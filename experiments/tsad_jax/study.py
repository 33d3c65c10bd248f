"""A study: a TOML file of methods and settings to cross. docs/benchmarks.md has the format."""

import dataclasses
import fnmatch
import itertools
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.config import refuse_unknown
from tsad_common.errors import InputError
from tsad_common.training import Progress
from tsad_jax import DEFAULT_METHOD
from tsad_jax.bench import Runner
from tsad_jax.datasets import Source
from tsad_jax.jobs import METRICS, Variant

_NUMBER = (int, float)
_LESS_IS_BETTER = ("delay", "false alarms/1000")
# A variant inherits these from the top of the file.
_SHARED = {"method": str, "preset": str, "settings": dict, "grid": dict}
_SHARED_RULES = {"false_alarm_rate": _NUMBER, "sigmas": _NUMBER, "threshold": _NUMBER}
_STUDY = {"title": str, "seeds": int, "protocol": str, "metrics": list, "variant": list}
_STUDY |= {"files": list, "validation": list, "tune_by": str}
_VARIANT = {"name": str, "tune": dict, "tuned_as": str, "published": dict}


@dataclasses.dataclass(frozen=True)
class Entry:
    """One line of a study's table."""

    variant: Variant
    trials: list[dict[str, Any]]  # settings to choose among, on validation data
    tuned_as: str | None  # or the entry whose choice this one takes
    published: dict[str, float]
    own: dict[str, Any]  # the settings that such a choice must not undo

    def with_trial(self, trial: Mapping[str, Any], name: str | None = None) -> Variant:
        settings = {**self.variant.settings, **trial, **(self.own if self.tuned_as else {})}
        return dataclasses.replace(self.variant, name=name or self.variant.name, settings=settings)


@dataclasses.dataclass(frozen=True)
class Study:
    """`files` and `validation` are patterns for the names of series."""

    title: str
    entries: list[Entry]
    seeds: int = 1
    protocol: str = "all-rows"
    metrics: Sequence[str] = ("VUS-PR", "AUC-PR")
    files: Sequence[str] = ("*",)
    validation: Sequence[str] = ()
    tune_by: str = "VUS-PR"

    @classmethod
    def read(cls, path: Path, settings: Mapping[str, Any] | None = None) -> "Study":
        """The study in a file, with `settings` changed wherever a variant does not set them."""
        try:
            top = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            _check(top, _STUDY | _SHARED | _SHARED_RULES)
            top["settings"] = top.get("settings", {}) | dict(settings or {})
            entries = [entry for own in top.get("variant", [{}]) for entry in _entries(top, own)]
            names = [entry.variant.name for entry in entries]
            if len(set(names)) < len(names) or not names or top.get("seeds", 1) < 1:
                raise InputError("A study needs a seed, and variants with different names.")
            if not top.get("metrics", True):
                raise InputError("A study needs a metric.")
            refuse_unknown(
                "metric", [*top.get("metrics", []), top.get("tune_by", "VUS-PR")], METRICS
            )
            tuned = [entry.variant.name for entry in entries if entry.trials]
            refuse_unknown("tuned variant", [e.tuned_as for e in entries if e.tuned_as], tuned)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error
        given = {name: top[name] for name in _STUDY if name in top and name != "variant"}
        return cls(given.pop("title", path.stem), entries, **given)

    def run(
        self, sources: Sequence[Source], runner: Runner, progress: Progress | None = None
    ) -> pd.DataFrame:
        """Tune on the validation series, then measure on the others. Writes `results.csv`."""
        validation = _matching(sources, self.validation)
        sources = [s for s in _matching(sources, self.files) if s not in validation]
        if not sources:
            raise InputError(f"No series is named like the study's files: {list(self.files)}.")
        chosen = self._tuned(validation, {source.family for source in sources}, runner, progress)
        requests = [
            (
                source,
                e.with_trial(chosen.get((e.tuned_as or e.variant.name, source.family), {})),
                seed,
            )
            for source, e, seed in itertools.product(sources, self.entries, range(self.seeds))
        ]
        results = runner.run(requests, progress)
        runner.write(results)
        return results

    def _tuned(
        self, sources: list[Source], families: set[str], runner: Runner, progress: Progress | None
    ) -> dict[tuple[str, str], dict[str, Any]]:
        """For each variant and family, the trial that does best on that family's validation."""
        trials = {
            f"{entry.variant.name}, {_label(trial)}": (entry, trial)
            for entry in self.entries
            for trial in entry.trials
        }
        if not trials:
            return {}
        if lacking := sorted(families - {source.family for source in sources}):
            raise InputError(f"Tuning needs validation series of each family; {lacking} have none.")
        variants = [entry.with_trial(trial, name) for name, (entry, trial) in trials.items()]
        sources = [source for source in sources if source.family in families]
        results = runner.run([(s, v, 0) for s in sources for v in variants], progress)
        runner.write(results, "tuning.csv")
        sign = -1 if self.tune_by in _LESS_IS_BETTER else 1
        merit = sign * results.reindex(columns=[self.tune_by])[self.tune_by]
        # A trial that failed on any series is out.
        merit = merit.mask(results["status"] == "failed", -np.inf)
        means = merit.groupby([results["variant"], results["family"]]).mean()
        ascending = means[np.isfinite(means)].sort_values(kind="stable").index
        chosen = {(trials[n][0].variant.name, family): trials[n][1] for n, family in ascending}
        for (entry, _), family in itertools.product(trials.values(), families):
            if (entry.variant.name, family) not in chosen:
                raise InputError(
                    f"No trial of {entry.variant.name} gave a {self.tune_by} on the validation "
                    f"series of {family}. {runner.out / 'tuning.csv'} has the reasons."
                )
        return chosen


def _entries(top: dict[str, Any], own: dict[str, Any]) -> list[Entry]:
    _check(own, _VARIANT | _SHARED | _SHARED_RULES)
    given, entries = top | own, []
    method, preset = given.get("method", DEFAULT_METHOD), given.get("preset", "default")
    ruling = own if own.keys() & _SHARED_RULES.keys() else top
    rule = {name: ruling.get(name) for name in _SHARED_RULES}
    refuse_unknown("metric", own.get("published", {}), list(top.get("metrics", Study.metrics)))
    trials = _crossed(own["tune"]) if "tune" in own else []
    if not all(isinstance(value, _NUMBER) for value in own.get("published", {}).values()):
        raise InputError("Published figures must be numbers.")
    for point in _crossed(top.get("grid", {}) | own.get("grid", {})):
        changed = own.get("settings", {}) | point
        name = ", ".join(
            filter(None, [own.get("name", method), _label(point if "name" in own else changed)])
        )
        variant = Variant(name, method, preset, top["settings"] | changed, **rule)
        entry = Entry(variant, trials, own.get("tuned_as"), own.get("published", {}), changed)
        for trial in ({}, *trials):
            entry.with_trial(trial).detector()  # refuses bad settings before any work is done
        entries.append(entry)
    return entries


def _check(table: Any, kinds: Mapping[str, Any]) -> None:
    if not isinstance(table, dict):
        raise InputError("Each variant must be a table, written [[variant]].")
    refuse_unknown("key", table, list(kinds))
    for key, value in table.items():
        if not isinstance(value, kinds[key]):
            wanted = {str: "text", int: "a whole number", list: "a list", dict: "a table"}
            raise InputError(f"{key} must be {wanted.get(kinds[key], 'a number')}, not {value!r}.")


def _crossed(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not all(isinstance(values, list) and values for values in grid.values()):
        raise InputError("In grid and tune, each setting takes a list of values.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _label(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _matching(sources: Sequence[Source], patterns: Sequence[str]) -> list[Source]:
    return [s for s in sources if any(fnmatch.fnmatchcase(s.name, str(p)) for p in patterns)]
