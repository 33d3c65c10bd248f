"""`tsad watch`: lines of text in, lines of JSON out."""

import codecs
import contextlib
import csv
import dataclasses
import io
import json
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.contract import require_channels
from tsad_common.errors import InputError
from tsad_jax import roles
from tsad_jax.cells import as_number
from tsad_jax.detector import Detector
from tsad_jax.layout import Layout, find_layout
from tsad_jax.long_form import find_long_form
from tsad_jax.stream import Stream
from tsad_jax.table import Columns, Table
from tsad_jax.terminal import console
from tsad_jax.timeline import as_seconds

_LONGEST_LINE = 1 << 20
_LINES_BEFORE_DATA = 50
_SECONDS_BETWEEN_SAVES = 10


def watch(
    detector: Detector, source: io.BufferedIOBase, out: TextIO, state: Path | None, encoding: str
) -> None:
    """Score the lines of `source` until it ends. With `state`, a later call goes on from there."""
    stream = detector.stream(state if state and state.exists() else None)
    parser, saved = _Parser(detector, stream.notes), time.monotonic()
    console.print(f"Watching. A row's score comes at most {stream.delay} rows after it.")
    with _Stop() as stop, contextlib.suppress(KeyboardInterrupt):
        for lines in _arrivals(source, encoding):
            with stop.deferred():
                if table := parser.table(lines, stream.scored + stream.waiting):
                    _emit(detector, stream, stream.update(table), parser.timed, out)
                if state and time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    stream.save(state)
                    saved = time.monotonic()
    if state:
        stream.save(state)
        return
    _emit(detector, stream, stream.flush(), parser.timed, out)
    if not stream.scored:
        needed = detector.config_.min_rows
        raise InputError(f"Scoring needs at least {needed} rows, but {stream.waiting} were given.")


class _Stop(contextlib.AbstractContextManager["_Stop"]):
    """Turns Ctrl-C and SIGTERM into a `KeyboardInterrupt` that never lands inside an update."""

    def __enter__(self) -> "_Stop":
        self._busy = self._asked = False
        self._usual = {n: signal.signal(n, self._ask) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def _ask(self, *_: object) -> None:
        self._asked = True
        if not self._busy:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        self._busy = True
        yield
        self._busy = False
        if self._asked:
            raise KeyboardInterrupt


def _arrivals(source: io.BufferedIOBase, encoding: str) -> Iterator[list[str]]:
    """The whole lines that have come so far, without waiting for more."""
    decode, rest = codecs.getincrementaldecoder(encoding)("replace").decode, ""
    while arrived := source.read1(_LONGEST_LINE):
        *lines, rest = (rest[:_LONGEST_LINE] + decode(arrived)).split("\n")
        yield [line.rstrip("\r") for line in lines]
    yield [rest.rstrip("\r")]


class _Parser:
    """Finds the layout from the first lines, then turns lines into rows and reports bad ones."""

    def __init__(self, detector: Detector, notes: dict[str, Any]) -> None:
        self._notes = notes  # a restarted feed may not send its header again
        self._detector, self._number, self.timed = detector, 0, False
        self._head: list[str] = []
        self._layout: Layout | None = None

    def table(self, lines: list[str], first_row: int) -> Table | None:
        rows, stamps = [], []
        for line in lines:
            self._number += 1
            if self._layout and self._is_header(line, self._layout):
                self._layout, self._head = None, []
            if (layout := self._layout or self._find_layout(line)) and line.strip(" \t,;|"):
                try:
                    cells = self._cells(line, layout)
                    rows.append([as_number(cells[i], self._decimal) for i in self._channels])
                    stamps.append(" ".join(cells[i].strip() for i in self._times))
                except (ValueError, csv.Error) as error:
                    console.print(f"Skipped line {self._number}: {error}.")
        if not rows:
            return None
        if not self.timed:
            return Table(np.array(rows), None, pd.RangeIndex(first_row, first_row + len(rows)))
        index, given = pd.Index(stamps), self._detector.columns or Columns()
        # One line cannot show the order of day and month, and a wrong guess would only add gaps.
        order = given.dates or self._detector.columns_.dates or "month-first"
        return Table(np.array(rows), None, index, None, as_seconds(index, None, order)[0])

    def _cells(self, line: str, layout: Layout) -> list[str]:
        cells, width = next(csv.reader([line], delimiter=layout.delimiter)), len(layout.times)
        if len(cells) != width:
            raise ValueError(f"it has {len(cells)} cells, not {width}")
        group = self._detector.columns_.group
        if layout.header and group in layout.header:
            machine = cells[layout.header.index(group)].strip()
            if self._notes.setdefault("machine", machine) != machine:
                raise ValueError(f"it is of machine {machine!r}, and a stream follows only one")
        return cells

    def _is_header(self, line: str, layout: Layout) -> bool:
        names = (cell.strip(' "\ufeff') for cell in line.split(layout.delimiter))
        return layout.header is not None and sorted(names) == sorted(layout.header)

    def _find_layout(self, line: str) -> Layout | None:
        self._head.append(line + "\n")
        detector = self._detector
        try:
            layout = find_layout(self._head)
            if layout.header is None and len(self._notes.get("header") or ()) == len(layout.times):
                layout = dataclasses.replace(layout, header=self._notes["header"])
            named, cells = layout.header is not None, self._cells(line, layout)
            names = layout.header or [str(i + 1) for i in range(len(cells))]
            frame = pd.DataFrame([cells], columns=names)
            frame = frame.loc[
                :, [bool(a.strip() or named * b) for a, b in zip(cells, names, strict=True)]
            ]
        except (ValueError, csv.Error) as error:
            if len(self._head) > _LINES_BEFORE_DATA:
                raise InputError(
                    f"The first {len(self._head)} lines hold no row of data."
                ) from error
            if any(character.isdigit() for character in line[:1]):
                console.print(f"Skipped line {self._number}: {error}")
                self._head[-1] = "\n"
            return None
        if named and find_long_form(
            frame, roles.time_columns(frame, True, Columns(), None), Columns()
        ):
            raise InputError("Each line holds one reading, but a stream needs all channels on one.")
        self._notes["header"] = layout.header
        found = roles.find_roles(frame, named, detector.columns or Columns(), detector.columns_)
        require_channels(len(found.channels or ()), len(detector.centre_))
        self._channels, self._times = (
            roles.positions(n or (), names) for n in (found.channels, found.time)
        )
        self._decimal = "." if layout.delimiter == "," else ","
        self._layout, self.timed = layout, bool(found.time)
        return layout


def _emit(
    detector: Detector, stream: Stream, scores: NDArray[np.float32], timed: bool, out: TextIO
) -> None:
    """One line per score. An alarm names its event's channels so far; an ended event follows it."""
    first, names = stream.scored - len(scores), detector.names
    records: list[dict[str, Any]] = [
        {"time" if timed else "row": stamp, "score": float(f"{score:.7g}"), "alarm": 0}
        for stamp, score in zip(stream.stamps, scores.tolist(), strict=True)
    ]
    for event in filter(None, [*stream.ended, stream.tracker.open]):
        blamed = {"alarm": 1, "channels": event.record(names)["channels"]}
        for row in range(max(event.first + detector.min_duration - 1, first), event.stop):
            if scores[row - first] > detector.threshold_:
                records[row - first] |= blamed
    places = [min(e.stop + detector.merge_gap - first + 1, len(scores)) for e in stream.ended]
    for place, event in reversed(list(zip(places, stream.ended, strict=True))):
        records.insert(place, {"event": event.record(names)})
    out.writelines(json.dumps(record) + "\n" for record in records)
    out.flush()
