"""The commands for engineers: from a sensor export to models and alarms."""

import dataclasses
import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tsad_common.checkpoint import require_place
from tsad_common.errors import InputError, listed
from tsad_common.files import replacing_own, require_folder
from tsad_jax.cli import options
from tsad_jax.cli.input_files import Part, Reader, roles_in
from tsad_jax.cli.machine_runs import Results, for_each, raise_failures
from tsad_jax.cli.model_folders import load_model, machines_models, model_folder
from tsad_jax.cli.terminal import console, stage
from tsad_jax.cli.watching import watch_lines
from tsad_jax.detector import Detector
from tsad_jax.exporting import exported, jax_versions, needs_float64
from tsad_jax.findings import Findings
from tsad_jax.history.periods import parse_period
from tsad_jax.outputs.changes import Change
from tsad_jax.outputs.single_files import require_export, require_state
from tsad_jax.reading.file_names import train_rows_in_name
from tsad_jax.reading.frames import ONE_SERIES, as_table
from tsad_jax.reading.intervals import in_words
from tsad_jax.reading.table import Table, channel_names
from tsad_jax.result_files import check_writable, write_csv
from tsad_jax.synthetic import DEMO_FAULTS, TRAIN_ROWS, demo_plant

_EVENTS_PRINTED = 10
_CHANNELS_PRINTED = 12


def demo(given: options.Demo) -> None:
    out, table = given.out, as_table(plant := demo_plant())
    results = Results(out)
    results.claim(out, ["sensors.csv"])
    model = model_folder(out / "model", ONE_SERIES)
    console.print(f"A synthetic pump, normal for its first {TRAIN_ROWS:,} rows. Then:")
    for fault, (_, start, stop, *_) in DEMO_FAULTS.items():
        console.print(f"  {table.index[start]} to {table.index[stop - 1]}: {fault}")

    def one(name: str) -> None:
        found = _score(_fit(Detector(), [table.rows(0, TRAIN_ROWS)]), table)
        results.add(name, found, "A synthetic pump with three faults", model)
        results.write(out / "sensors.csv", functools.partial(write_csv, plant))

    results.gather([ONE_SERIES], one)


def detect(given: options.Detect) -> None:
    detector, reader, train, out = _detector(given), Reader(given), given.train or [], given.out
    if train and given.train_rows is not None:
        raise InputError("Give either --train or --train-rows, not both.")
    results, checkpoints = Results(out, (given.data, given.validation, *train)), _checkpoints(out)
    require_place(out / "model")
    normal = reader.machines(train)
    machines = reader.machines([given.data], roles_in(normal))
    checks = reader.machines(filter(None, [given.validation]), roles_in(normal))
    models = {name: model_folder(out / "model", name) for name in machines}

    def one(name: str) -> None:
        part = _only(machines[name], name)
        if train:
            runs = reader.training(_parts_for(name, normal, "--train"), None, given.train_until)
            table = reader.table(part, runs[0].columns)
        else:
            table = reader.table(part)
            runs = reader.training([Part(part.path, table)], given.train_rows, given.train_until)
        search = not (
            train or given.train_rows or given.train_until or train_rows_in_name(part.path)
        )
        if search:
            console.print(
                "No rows were named as normal, so the data is searched for its own faults."
            )
        _fit(detector, runs, checkpoints, exclude=given.exclude or (), search=search)
        _tune(detector, reader, checks, name)
        title = (name or given.data.name) if given.report else None
        results.add(name, _score(detector, table), title, models[name])

    results.gather(machines, one)


def fit(given: options.Fit) -> None:
    detector, reader = _detector(given), Reader(given)
    check_writable(given.out)
    require_place(given.out)
    checkpoints, machines = _checkpoints(given.out), reader.machines(given.train)
    checks = reader.machines(filter(None, [given.validation]), roles_in(machines))
    models = {name: model_folder(given.out, name) for name in machines}
    thresholds: dict[str, float] = {}

    def one(name: str) -> None:
        runs = reader.training(machines[name], given.train_rows, given.train_until)
        _fit(detector, runs, checkpoints, exclude=given.exclude or ())
        change.save_model(models[name], _tune(detector, reader, checks, name).save)
        thresholds[name] = detector.threshold_

    with Change(given.out) as change:
        failures = for_each(machines, one)
        if thresholds:
            change.commit()
    for name, threshold in thresholds.items():
        print(f"Saved the model to {models[name]}. Its threshold is {threshold:.4g}.")
    raise_failures(failures, machines)


def score(given: options.Score) -> None:
    reader, inner = Reader(given), machines_models(given.model)
    results = Results(given.out, (given.data,))
    first = Detector.load(inner[0] if inner else given.model)
    if inner and given.group is None:
        reader.columns = dataclasses.replace(reader.columns, group=first.columns_.group)
    machines = reader.machines([given.data], first.columns_)

    def one(name: str) -> None:
        detector = load_model(given.model, name) if inner else first
        _with_rules(detector, given).set_params(columns=reader.columns)
        table = reader.table(_only(machines[name], name), detector.columns_)
        title = (name or given.data.name) if given.report else None
        results.add(name, _score(detector, table), title, None)

    results.gather(machines, one)


def watch(given: options.Watch) -> None:
    columns = Reader(given).columns
    if given.state is not None:
        check_writable(given.state.parent)
        require_state(given.state)
    model = _with_rules(load_model(given.model), given).set_params(columns=columns).model_
    watch_lines(model, sys.stdin.buffer, sys.stdout, given.state, given.encoding or "utf-8-sig")


def accept(given: options.Accept) -> None:
    reader, inner = Reader(given), machines_models(given.model)
    first = Detector.load(inner[0] if inner else given.model)
    if inner and given.group is None:
        reader.columns = dataclasses.replace(reader.columns, group=first.columns_.group)
    with Change(given.model) as change:
        for name, parts in reader.machines([given.data], first.columns_).items():
            detector = (load_model(given.model, name) if inner else first).set_params(
                columns=reader.columns
            )
            _with_rules(detector, given).accept(
                reader.table(_only(parts, name), detector.columns_), given.rows or ()
            )
            if inner:
                change.save_model(model_folder(given.model, name), detector.save)
        if not inner:
            change.save_model(given.model, first.save)
        change.commit()
    print(f"Saved {given.model}. Rows like these raise no alarm.")


def threshold(given: options.Threshold) -> None:
    detector = load_model(given.model)
    if given.value is None:
        print(f"{detector.threshold_:.7g}")
        return
    if not np.isfinite(given.value):
        raise InputError(f"The threshold must be a finite number, not {given.value}.")
    before, detector.threshold_ = detector.threshold_, given.value
    detector.save(given.model)
    print(f"Saved {given.model}. Its threshold was {before:.7g}, and is now {given.value:.7g}.")


def export(given: options.Export) -> None:
    check_writable(given.out.parent)
    require_export(given.out)
    detector = _noting_frozen(load_model(given.model))
    content = exported(detector).serialize()
    with replacing_own(given.out, require_export) as scratch:
        scratch.write_bytes(content)
    kind = "float64 (set JAX_ENABLE_X64=1)" if needs_float64(detector.model_) else "float32"
    print(f"Wrote {given.out}. It takes {kind} rows of: {', '.join(detector.model_.names)}.")
    print(f"It runs with {jax_versions()}.")
    print("An export is a program: run only files from a source that you trust.")


def _detector(given: options.Fitting) -> Detector:
    if given.train_until is not None and given.train_rows is not None:
        raise InputError("Give either --train-until or --train-rows, not both.")
    for period in given.exclude or ():  # before any long reading
        parse_period(period)
    settings = options.parse_settings(given.settings)
    detector = Detector(given.method, given.preset, given.seed, settings)
    detector.set_params(false_alarm_rate=given.false_alarm_rate, sigmas=given.sigmas)
    return _with_rules(detector, given)


def _with_rules(detector: Detector, given: options.Reading) -> Detector:
    rules = {"min_duration": given.min_duration, "merge_gap": given.merge_gap, "adapt": given.adapt}
    return detector.set_params(**{name: x for name, x in rules.items() if x is not None})


def _checkpoints(out: Path) -> Path:
    require_folder(folder := out / "checkpoints")
    return folder


def _only(parts: list[Part], name: str) -> Part:
    if len(parts) > 1:
        raise InputError(f"{parts[0].path} and {parts[1].path} both hold {name!r}. Join them.")
    return parts[0]


def _parts_for(name: str, machines: dict[str, list[Part]], option: str) -> list[Part]:
    """A machine's own parts. A single series takes all of them, and one series serves all."""
    if name == ONE_SERIES:
        return [part for parts in machines.values() for part in parts]
    if not (parts := machines.get(name) or machines.get(ONE_SERIES)):
        raise InputError(f"The {option} data has no machine of this name.")
    return parts


def _fit(
    detector: Detector, runs: list[Table], checkpoints: Path | None = None, **history: Any
) -> Detector:
    first = runs[0]
    names, roles = channel_names(first.names, first.values.shape[1]), first.columns
    console.print(f"Time: {' and '.join(roles.time or ['none'])}. Label: {roles.label or 'none'}.")
    console.print(f"{len(names)} channels: {listed(names, _CHANNELS_PRINTED)}")
    with stage(f"Fitting {detector.method} on {sum(map(len, runs)):,} rows") as progress:
        detector.fit(runs, progress=progress, checkpoints=checkpoints, **history)
    if timing := detector.model_.timing:
        pooled = ", as means" if timing.means else ""
        console.print(f"Interval: {in_words(timing.interval, timing.kind == 'seconds')}{pooled}.")
    if counters := [names[place] for place in detector.model_.counters.places]:
        console.print(f"Counters, judged by their rise per row: {listed(counters)}")
    for name, codes in detector.columns_.states.items():
        if name == detector.columns_.running:
            continue
        console.print(f"States of {name}: {listed([f'{x} = {codes[x]:.0f}' for x in codes], 20)}")
    return detector


def _tune(detector: Detector, reader: Reader, checks: dict[str, list[Part]], name: str) -> Detector:
    if checks:
        part = _only(_parts_for(name, checks, "--validation"), name)
        detector.tune_threshold(reader.table(part, detector.columns_))
    return detector


def _noting_frozen(detector: Detector) -> Detector:
    if detector.model_.was_frozen:
        console.print("Scores are normalised by training statistics, not by the scored series.")
    return detector


def _score(detector: Detector, table: Table) -> Findings:
    _noting_frozen(detector)
    if detector.interval_ and table.seconds is None:
        console.print("The rows have no times, so they are taken to be at the model's interval.")
    with stage(f"Scoring {len(table):,} rows") as progress:
        found = detector.examine(table, progress)

    events, alarms = found.event_table(), found.alarms.sum()
    unjudged = f" Not judged: {count:,}." if (count := np.isnan(found.scores).sum()) else ""
    quiet = f", of which {n} raise no alarm" if (n := (events["severity"] == 0).sum()) else ""
    print(f"Events: {len(events)}{quiet}. Rows in alarm: {alarms:,} of {len(table):,}.{unjudged}")
    if len(events) > _EVENTS_PRINTED:
        print(f"The {_EVENTS_PRINTED} most severe:")
    for event in events.iloc[sorted(found.worst(_EVENTS_PRINTED))].itertuples():
        severity = f", severity {event.severity:.2f}" if event.severity else ""
        print(f"  {event.start} to {event.end}, {event.kind}{severity}: {event.reason}")
    return found
