"""The commands for engineers: from a sensor export to models and alarms."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError, listed
from tsad_common.files import write_whole
from tsad_jax.cli import options
from tsad_jax.cli.input_files import Part, Reader, first_rows, roles_in
from tsad_jax.cli.model_folders import folder_name, load_model, machines_models, model_folder
from tsad_jax.cli.terminal import console, stage
from tsad_jax.cli.watching import watch_lines
from tsad_jax.detector import Detector
from tsad_jax.exporting import exported, needs_float64
from tsad_jax.reading.file_names import train_rows_in_name
from tsad_jax.reading.frames import ONE_SERIES, as_table
from tsad_jax.reading.table import Table, channel_names
from tsad_jax.result_files import check_writable, write_csv, write_events, write_results
from tsad_jax.synthetic import DEMO_FAULTS, TRAIN_ROWS, demo_plant

_EVENTS_PRINTED = 10
_CHANNELS_PRINTED = 12


def demo(given: options.Demo) -> None:
    check_writable(given.out)
    table = as_table(plant := demo_plant())
    console.print(f"A synthetic pump, normal for its first {TRAIN_ROWS:,} rows. Then:")
    for fault, (_, start, stop, *_) in DEMO_FAULTS.items():
        console.print(f"  {table.index[start]} to {table.index[stop - 1]}: {fault}")
    detector = _fit(Detector(), [table.rows(0, TRAIN_ROWS)])
    _score(detector, table, given.out, "A synthetic pump with three faults", given.out / "model")
    write_csv(plant, given.out / "sensors.csv")


def detect(given: options.Detect) -> None:
    detector, reader, train, out = _detector(given), Reader(given), given.train or [], given.out
    if train and given.train_rows is not None:
        raise InputError("Give either --train or --train-rows, not both.")
    check_writable(out, (given.data, given.validation, *train))
    normal = reader.machines(train)
    machines = reader.machines([given.data], roles_in(normal))
    checks = reader.machines(filter(None, [given.validation]), roles_in(normal))

    def one(name: str) -> pd.DataFrame:
        part, model = _only(machines[name], name), model_folder(out / "model", name)
        if train:
            runs = reader.training(_parts_for(name, normal, "--train"), None)
            table = reader.table(part, runs[0].columns)
        elif rows := given.train_rows or train_rows_in_name(part.path):
            table = reader.table(part)
            runs = [first_rows(table, rows)]
        else:
            raise InputError("Say which rows are normal, with --train FILE or --train-rows N.")
        _tune(_fit(detector, runs, out), reader, checks, name)
        title = (name or given.data.name) if given.report else None
        return _score(detector, table, out / folder_name(name), title, model)

    _for_each(machines, one, out)


def fit(given: options.Fit) -> None:
    detector, reader = _detector(given), Reader(given)
    check_writable(given.out)
    machines = reader.machines(given.train)
    checks = reader.machines(filter(None, [given.validation]), roles_in(machines))

    def one(name: str) -> None:
        model = model_folder(given.out, name)
        _fit(detector, reader.training(machines[name], given.train_rows), given.out)
        _tune(detector, reader, checks, name).save(model)
        print(f"Saved the model to {model}. Its threshold is {detector.threshold_:.4g}.")

    _for_each(machines, one)


def score(given: options.Score) -> None:
    reader, inner = Reader(given), machines_models(given.model)
    check_writable(given.out, (given.data,))
    first = Detector.load(inner[0] if inner else given.model)
    if inner and given.group is None:
        reader.columns = dataclasses.replace(reader.columns, group=first.columns_.group)
    machines = reader.machines([given.data], first.columns_)

    def one(name: str) -> pd.DataFrame:
        detector = load_model(given.model, name) if inner else first
        _with_rules(detector, given).set_params(columns=reader.columns)
        table = reader.table(_only(machines[name], name), detector.columns_)
        title = (name or given.data.name) if given.report else None
        return _score(detector, table, given.out / folder_name(name), title, None)

    _for_each(machines, one, given.out)


def watch(given: options.Watch) -> None:
    columns = Reader(given).columns
    if given.state is not None:
        check_writable(given.state.parent)
    model = _with_rules(load_model(given.model), given).set_params(columns=columns).model_
    watch_lines(model, sys.stdin.buffer, sys.stdout, given.state, given.encoding or "utf-8-sig")


def export(given: options.Export) -> None:
    check_writable(given.out.parent)
    detector = _noting_frozen(load_model(given.model))
    content = exported(detector).serialize()
    given.out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(given.out, bytes(content))
    kind = "float64 (set JAX_ENABLE_X64=1)" if needs_float64(detector.model_) else "float32"
    print(f"Wrote {given.out}. It takes {kind} rows of: {', '.join(detector.model_.names)}.")


def _detector(given: options.Fitting) -> Detector:
    settings = options.parse_settings(given.settings)
    detector = Detector(given.method, given.preset, given.seed, settings)
    detector.set_params(false_alarm_rate=given.false_alarm_rate, sigmas=given.sigmas)
    return _with_rules(detector, given)


def _with_rules(detector: Detector, given: options.Reading) -> Detector:
    rules = {"min_duration": given.min_duration, "merge_gap": given.merge_gap}
    return detector.set_params(**{name: x for name, x in rules.items() if x is not None})


def _for_each(machines: Iterable[str], work: Callable[[str], Any], out: Path | None = None) -> None:
    """One machine's mistake does not cost the others their results. `out` gets all their events."""
    if list(machines) == [ONE_SERIES]:
        work(ONE_SERIES)
        return
    events, failures = {}, []
    for name in machines:
        console.print(f"Machine {name}")
        try:
            events[name] = work(name)
        except InputError as error:
            failures.append(f"{name}: {error}")
    if out is not None and events:
        together = pd.concat(events, names=["machine"]).reset_index("machine")
        write_events(together, out / "events.csv")
    if failures:
        count = f"{len(failures)} of {len(failures) + len(events)} machines have no result."
        raise InputError("\n".join([count, *failures[:_EVENTS_PRINTED]]))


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


def _fit(detector: Detector, runs: list[Table], out: Path | None = None) -> Detector:
    first = runs[0]
    names, roles = channel_names(first.names, first.values.shape[1]), first.columns
    console.print(f"Time: {' and '.join(roles.time or ['none'])}. Label: {roles.label or 'none'}.")
    console.print(f"{len(names)} channels: {listed(names, _CHANNELS_PRINTED)}")
    for name in np.array(names)[(first.values[1:] > first.values[:-1]).all(axis=0)]:
        console.print(f"Warning: {name} only rises. If it is a clock or a counter, --ignore it.")
    with stage(f"Fitting {detector.method} on {sum(map(len, runs)):,} rows") as progress:
        return detector.fit(runs, progress=progress, checkpoints=out and out / "checkpoints")


def _tune(detector: Detector, reader: Reader, checks: dict[str, list[Part]], name: str) -> Detector:
    if checks:
        part = _only(_parts_for(name, checks, "--validation"), name)
        detector.tune_threshold(reader.table(part, detector.columns_))
    return detector


def _noting_frozen(detector: Detector) -> Detector:
    if detector.model_.was_frozen:
        console.print("Scores are normalised by training statistics, not by the scored series.")
    return detector


def _score(
    detector: Detector, table: Table, out: Path, title: str | None, model: Path | None
) -> pd.DataFrame:
    _noting_frozen(detector)
    with stage(f"Scoring {len(table):,} rows") as progress:
        found = detector.examine(table, progress)
    write_results(out, found, title, model)

    events, alarms = found.event_table(), found.model.rules.alarms(found.scores).sum()
    print(f"Events: {len(events)}. Rows in alarm: {alarms:,} of {len(table):,}.")
    if len(events) > _EVENTS_PRINTED:
        print(f"The {_EVENTS_PRINTED} most severe:")
    for event in events.iloc[sorted(found.worst(_EVENTS_PRINTED))].itertuples():
        blamed = ", ".join(event.channels)
        print(f"  {event.start} to {event.end}, severity {event.severity:.2f}: {blamed}")
    print(f"Wrote {out}." + (f" Open {out / 'report.html'} for the picture." if title else ""))
    return events
