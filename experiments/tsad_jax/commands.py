"""What the commands for engineers do. `cli` holds their options."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.checkpoint import MANIFEST
from tsad_common.errors import InputError
from tsad_common.files import replacing
from tsad_jax import synthetic
from tsad_jax.columns import ONE_SERIES, as_table
from tsad_jax.datasets import train_rows_in_name
from tsad_jax.detector import Detector
from tsad_jax.machines import (
    Part,
    Reader,
    first_rows,
    folder_name,
    load_model,
    model_folder,
    roles_in,
)
from tsad_jax.results import check_writable, write_csv, write_events, write_results
from tsad_jax.table import Table, channel_names
from tsad_jax.terminal import console, stage

_EVENTS_PRINTED = 10
_CHANNELS_PRINTED = 12


def demo(out: Path) -> None:
    check_writable(out)
    table = as_table(plant := synthetic.demo_plant())
    console.print(f"A synthetic pump, normal for its first {synthetic.TRAIN_ROWS:,} rows. Then:")
    for fault, (_, start, stop, *_) in synthetic.DEMO_FAULTS.items():
        console.print(f"  {table.index[start]} to {table.index[stop - 1]}: {fault}")
    detector = _fit(Detector(), [table.rows(0, synthetic.TRAIN_ROWS)])
    _score(detector, table, out, "A synthetic pump with three faults", out / "model")
    write_csv(plant, out / "sensors.csv")


def detect(
    detector: Detector,
    reader: Reader,
    data: Path,
    train: list[Path],
    train_rows: int | None,
    validation: Path | None,
    out: Path,
    report: bool,
) -> None:
    if train and train_rows is not None:
        raise InputError("Give either --train or --train-rows, not both.")
    check_writable(out, (data, validation, *train))
    normal = reader.machines(train)
    fitted = roles_in(normal)
    machines = reader.machines([data], fitted)
    checks = reader.machines([validation] if validation else [], fitted)

    def one(name: str) -> pd.DataFrame:
        part, model = _only(machines[name], name), model_folder(out / "model", name)
        if train:
            runs = reader.training(_parts_for(name, normal, "--train"), None)
            table = reader.table(part, runs[0].columns)
        elif rows := train_rows or train_rows_in_name(part.path):
            table = reader.table(part)
            runs = [first_rows(table, rows)]
        else:
            raise InputError("Say which rows are normal, with --train FILE or --train-rows N.")
        _tune(_fit(detector, runs, out), reader, checks, name)
        title = (name or data.name) if report else None
        return _score(detector, table, out / folder_name(name), title, model)

    _for_each(machines, one, out)


def fit(
    detector: Detector,
    reader: Reader,
    train: list[Path],
    train_rows: int | None,
    validation: Path | None,
    out: Path,
) -> None:
    check_writable(out)
    machines = reader.machines(train)
    checks = reader.machines([validation] if validation else [], roles_in(machines))

    def one(name: str) -> None:
        model = model_folder(out, name)
        _fit(detector, reader.training(machines[name], train_rows), out)
        _tune(detector, reader, checks, name).save(model)
        print(f"Saved the model to {model}. Its threshold is {detector.threshold_:.4g}.")

    _for_each(machines, one)


def score(
    model: Path, reader: Reader, data: Path, rules: dict[str, Any], out: Path, report: bool
) -> None:
    check_writable(out, (data,))
    inner = [] if (model / MANIFEST).exists() else sorted(model.glob(f"*/{MANIFEST}"))
    first = Detector.load(inner[0].parent if inner else model)
    fitted = first.columns_
    if inner and reader.columns.group is None:
        columns = dataclasses.replace(reader.columns, group=fitted.group)
        reader = dataclasses.replace(reader, columns=columns)
    machines = reader.machines([data], fitted)

    def one(name: str) -> pd.DataFrame:
        detector = load_model(model, name) if inner else first
        detector.set_params(**rules, columns=reader.columns)
        table = reader.table(_only(machines[name], name), detector.columns_)
        title = (name or data.name) if report else None
        return _score(detector, table, out / folder_name(name), title, None)

    _for_each(machines, one, out)


def watch(model: Path, reader: Reader, rules: dict[str, Any], state: Path | None) -> None:
    from tsad_jax.watching import watch

    if state is not None:
        check_writable(state.parent)
    detector = load_model(model, ONE_SERIES).set_params(**rules, columns=reader.columns)
    source: Any = sys.stdin.buffer
    watch(detector, source, sys.stdout, state, reader.encoding or "utf-8-sig")


def export(model: Path, out: Path) -> None:
    from tsad_jax.exporting import exported, needs_float64

    check_writable(out.parent)
    detector = load_model(model, ONE_SERIES)
    _note_frozen(detector)
    content = exported(detector).serialize()
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as scratch:
        scratch.write_bytes(content)
    kind = "float64 (set JAX_ENABLE_X64=1)" if needs_float64(detector) else "float32"
    print(f"Wrote {out}. It takes {kind} rows of: {', '.join(detector.names)}.")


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
        with replacing(out / "events.csv") as scratch:
            write_events(together, scratch)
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
    more = ", ..." if len(names) > _CHANNELS_PRINTED else ""
    console.print(f"Time: {' and '.join(roles.time or ['none'])}. Label: {roles.label or 'none'}.")
    console.print(f"{len(names)} channels: {', '.join(names[:_CHANNELS_PRINTED])}{more}")
    for name in np.array(names)[(first.values[1:] > first.values[:-1]).all(axis=0)]:
        console.print(f"Warning: {name} only rises. If it is a clock or a counter, --ignore it.")
    with stage(f"Fitting {detector.method} on {sum(map(len, runs)):,} rows") as progress:
        return detector.fit(runs, progress=progress, checkpoints=out and out / "checkpoints")


def _tune(detector: Detector, reader: Reader, checks: dict[str, list[Part]], name: str) -> Detector:
    if checks:
        part = _only(_parts_for(name, checks, "--validation"), name)
        detector.tune_threshold(reader.table(part, detector.columns_))
    return detector


def _note_frozen(detector: Detector) -> None:
    if detector.config_ != detector.config_.frozen():
        console.print("Scores are normalised by training statistics, not by the scored series.")


def _score(
    detector: Detector, table: Table, out: Path, title: str | None, model: Path | None
) -> pd.DataFrame:
    _note_frozen(detector)
    with stage(f"Scoring {len(table):,} rows") as progress:
        found = detector.examine(table, progress)
    write_results(out, found, title, model)

    events, alarms = found.event_table(), detector.alarms(found.scores).sum()
    print(f"Events: {len(events)}. Rows in alarm: {alarms:,} of {len(table):,}.")
    if len(events) > _EVENTS_PRINTED:
        print(f"The {_EVENTS_PRINTED} most severe:")
    for event in events.iloc[sorted(found.worst(_EVENTS_PRINTED))].itertuples():
        blamed = ", ".join(event.channels)
        print(f"  {event.start} to {event.end}, severity {event.severity:.2f}: {blamed}")
    print(f"Wrote {out}." + (f" Open {out / 'report.html'} for the picture." if title else ""))
    return events
