"""`tsad watch`: lines of text in, lines of JSON out."""

import codecs
import contextlib
import io
import json
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.monitor import in_order
from tsad_common.errors import InputError
from tsad_jax.cli.terminal import console
from tsad_jax.model import FittedModel
from tsad_jax.reading.live_lines import LineParser
from tsad_jax.reading.text.blocks import LONGEST_LINE
from tsad_jax.stream import Stream

_SECONDS_BETWEEN_SAVES = 10


def watch_lines(
    model: FittedModel, source: Any, out: TextIO, state: Path | None, encoding: str
) -> None:
    """Score the lines of `source` until it ends. With `state`, a later call goes on from there."""
    stream = Stream.load(model, state) if state and state.exists() else Stream(model)
    parser = LineParser(model.given, model.columns, stream.notes, console.print)
    saved = time.monotonic()
    console.print(f"Watching. A row's score comes at most {stream.delay} rows after it.")
    with _Stop() as stop, contextlib.suppress(KeyboardInterrupt):
        for lines in _arrivals(source, encoding):
            with stop.deferred():
                if table := parser.table(lines, stream.scored + stream.waiting):
                    _emit(model, stream, stream.update(table), parser.timed, out)
                if state and time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    stream.save(state)
                    saved = time.monotonic()
    if state:
        stream.save(state)
        return
    _emit(model, stream, stream.flush(), parser.timed, out)
    if not stream.scored:
        needed = model.config.min_rows
        raise InputError(f"Scoring needs at least {needed} rows, but {stream.waiting} were given.")


class _Stop(contextlib.AbstractContextManager["_Stop"]):
    """Turns Ctrl-C and SIGTERM into a `KeyboardInterrupt` that never lands inside an update."""

    def __enter__(self) -> _Stop:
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
    while arrived := source.read1(LONGEST_LINE):
        *lines, rest = (rest[: LONGEST_LINE + 2] + decode(arrived)).split("\n")
        yield [line.rstrip("\r") for line in lines]
    yield [rest.rstrip("\r")]


def _emit(
    model: FittedModel, stream: Stream, scores: NDArray[np.float32], timed: bool, out: TextIO
) -> None:
    """One line per score. An alarm names its event's channels so far; an ended event follows it."""
    moments, names = np.maximum.accumulate(stream.moments), model.names
    records: list[dict[str, Any]] = [
        {"time" if timed else "row": stamp, "score": _printed(score), "alarm": 0}
        for stamp, score in zip(stream.stamps, scores.tolist(), strict=True)
    ]
    alarming = [event for event in stream.ended if event.severity]
    for event in in_order([*alarming, *(x.event for x in stream.tracker.growing)]):
        blamed = {"alarm": 1, "channels": event.record(names)["channels"]}
        sure = event.first + model.rules.min_duration - 1
        for row in range(*moments.searchsorted([sure, event.stop])):
            if stream.alarms[row] and stream.moments[row] >= 0:
                records[row] |= blamed
    for row in np.flatnonzero(stream.moments < 0).tolist():  # sent again, and so in no new event
        records[row]["alarm"] = int(stream.alarms[row])
    ended = sorted(stream.ended, key=lambda event: event.stop)
    places = [moments.searchsorted(e.stop + model.rules.merge_gap, "right") for e in ended]
    for place, event in reversed(list(zip(places, ended, strict=True))):
        records.insert(place, {"event": event.record(names)})
    out.writelines(json.dumps(record) + "\n" for record in records)
    out.flush()


def _printed(score: float) -> float | None:
    """JSON has no NaN, so a row that was not judged has the score null."""
    return None if np.isnan(score) else float(f"{score:.7g}")
